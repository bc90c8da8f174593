"""A box with room for theta to move, so that an agent can keep its grid."""

from collections.abc import Sequence

import numpy as np

from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.fitting import fit
from ofusym.planning.grid.domain.gauges import Gauge
from ofusym.planning.grid.domain.settling import regulated
from ofusym.planning.grid.domain.survey import Survey
from ofusym.planning.grid.mesh import around, hull, widened
from ofusym.planning.grid.schemes.scheme import Field

_MOST_STATES = 2  # with more, the solves at other thetas cost more than they save
_FOR_OTHER_THETAS, _FOR_THE_START = 2.5, 2.0  # how many times wider a box may be for their sake
_ROUNDS = 6  # a box that needs more has moved too far to be held


def room(served: Sequence[np.ndarray], explorer: Explorer, peak: Field, places: Survey) -> np.ndarray:
    """Another peak may be the best at another theta, so the box holds those that it can afford to."""
    problem, own = explorer.problem, _span(explorer, peak)
    extras = [(_span(explorer, other), problem.settings.agent_growth) for other in places.peaks]
    walled = problem.limits
    if len(served) and problem.dimension == 2 and (np.diff(walled) < _FOR_OTHER_THETAS * np.diff(own)).all():
        extras.append((walled, _FOR_OTHER_THETAS))  # it holds the mass at any theta, with no solve
    elif problem.dimension <= _MOST_STATES:
        others = (_at(Explorer(problem, theta, {}), peak) for theta in served)
        extras += [(box, _FOR_OTHER_THETAS) for box in others if box is not None]
    if problem.dimension == 1:
        extras.append((around(problem.start, peak.grid.width / 4), _FOR_THE_START))
    return hull(own, *(box for box, most in extras if (np.diff(hull(box, own)) < most * np.diff(own)).all()))


def _span(explorer: Explorer, field: Field) -> np.ndarray:
    if not field.scheme.is_monotone:
        return widened(field.grid.box, 0.05)
    # With next to no noise the mass fills one cell, and a single step would overshoot so small a box.
    box = hull(_support(explorer, field, 1), widened(field.grid.box, -0.3))
    return widened(box, explorer.problem.settings.agent_room)


def _support(explorer: Explorer, field: Field, tails: float) -> np.ndarray:
    box = explorer.support(field, tails * explorer.problem.settings.agent_tail, 1)
    return np.where(field.grid.is_periodic[:, None], field.grid.box, box)


def _at(explorer: Explorer, peak: Field) -> np.ndarray | None:
    """Where the mass lies at the explorer's theta."""
    if explorer.problem.dimension > 1 and (field := regulated(explorer, peak.mode)):
        return field.grid.box
    if not peak.scheme.is_monotone:
        return None
    found = fit(explorer.sketch(peak.grid.box, peak.mode, peak), Gauge(explorer), _ROUNDS)
    return _support(explorer, found.field, 3) if found.has_place else None
