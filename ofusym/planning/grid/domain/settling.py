"""The best place to stay that can be found from a point, by a monotone sketch or by a high order."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.fitting import Found, fit
from ofusym.planning.grid.domain.gauges import Gauge, Moments
from ofusym.planning.grid.domain.leaning import LEANS
from ofusym.planning.grid.mesh import around, holds
from ofusym.planning.grid.schemes.scheme import Field

if TYPE_CHECKING:
    from ofusym.planning.lq.regulator import Regulator

SKETCH_ERROR = 0.2  # of the scale: within it, the lower of two rough gains may prove the higher
_ROUNDS = 60  # enough to grow or shrink a box by all that rounding allows


def settle(explorer: Explorer, box: np.ndarray, inside: np.ndarray, rounds: int = _ROUNDS) -> Found:
    """Where noise reaches a state only through the drift, a monotone grid adds far more than the model has.

    It then only shows where to focus; with many states it is tried second. That extra noise can also
    make a stable model seem to run off, so a failure gets a second opinion.
    """
    problem, is_degenerate = explorer.problem, explorer.problem.form.is_degenerate
    if is_degenerate and problem.dimension > 2 and (field := focus(explorer, inside)):
        return Found(field)
    found = fit(explorer.sketch(box, inside), Gauge(explorer), rounds)
    if problem.dimension == 1 or problem.form.is_noiseless.any() or found.reason == LEANS:
        return found
    if found.reason and rounds < _ROUNDS:
        return found
    if found.reason:
        nodes = problem.grid(box, 9).nodes
        field = focus(explorer, nodes[:, explorer.idling(nodes)[-1].argmax()])
        if field is None or not field.gain > found.field.gain:
            field = _recheck(explorer, found.near_misses)
        return found if field is None else Found(field)
    field = focus(explorer, found.field.mode) if is_degenerate else None
    is_as_good = field is not None and field.gain > found.field.gain - SKETCH_ERROR * found.field.scale
    return Found(field) if field and is_as_good else found


def focus(explorer: Explorer, point: np.ndarray) -> Field | None:
    """A high-order solution on a box of some standard deviations. None if the mass will not stay in one."""
    if field := regulated(explorer, point):
        return field
    box = explorer.pin(around(point, _small_width(explorer, point)))
    grid = explorer.defined(box, explorer.problem.settings.first_nodes, point)
    return _focused(explorer, explorer.solve(grid, None))


def regulated(explorer: Explorer, point: np.ndarray) -> Field | None:
    """The same, from a linear-quadratic model at the best steady state nearby, if there is one."""
    settings = explorer.problem.settings
    if (regulator := regulator_from(explorer, point)) is None:
        return None
    box = around(regulator.mode, 2 * settings.focus_deviations * np.sqrt(regulator.covariance.diagonal()))
    grid = explorer.defined(explorer.pin(box), settings.first_nodes, regulator.mode)
    if grid.is_periodic.any():
        return None
    return _focused(explorer, explorer.from_shape(grid, regulator.shape, abs(regulator.gain)))


def regulator_from(explorer: Explorer, point: np.ndarray) -> "Regulator | None":
    from ofusym.planning.lq.linearise import regulator_near

    if explorer.problem.lattices:
        return None
    problem = explorer.problem
    regulator = regulator_near(problem, explorer.theta, point, _small_width(explorer, point))
    limits = np.where(problem.periods[:, None], [-np.inf, np.inf], problem.limits)
    return regulator if regulator and holds(limits, regulator.mode[:, None])[0] else None


def _focused(explorer: Explorer, field: Field) -> Field | None:
    found = fit(field, Moments(explorer), explorer.problem.settings.focus_rounds)
    return found.field if found.has_place else None


def _small_width(explorer: Explorer, point: np.ndarray) -> np.ndarray:
    """How far noise spreads in a short time, directly and then through the drift."""
    time = max(3 * explorer.problem.system.eps, explorer.time / 4)
    width = explorer.driven(point, 6 * explorer.spread(point, time), time)
    return np.where(width > 0, width, np.diff(explorer.first)[:, 0] / 10)


def _recheck(explorer: Explorer, sketches: Sequence[Field]) -> Field | None:
    """A finer solution of high order on a sketch's box, if it shows that the tails were the sketch's own."""
    problem = explorer.problem
    for sketch in sketches:
        field = explorer.solve(problem.grid(sketch.grid.box, problem.settings.recheck_nodes), sketch)
        if field.is_plausible and np.abs(explorer.edges(field.grid, field.importance)).max() < 1e-5:
            return field
    return None
