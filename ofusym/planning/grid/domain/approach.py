"""Coarser solutions around a plan's box, which give the way in to it."""

import math
from dataclasses import replace

import numpy as np

from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.fitting import fit
from ofusym.planning.grid.domain.gauges import Visits
from ofusym.planning.grid.iteration.howard import COLD, GENTLE, iterate, scheme_for
from ofusym.planning.grid.mesh import Grid, around, hull, widened
from ofusym.planning.grid.schemes.scheme import ROUGH, Field

_CLEARANCE = 0.15  # of the way, beyond each end: more than the toll and the rim take
_ROUNDS = 7  # by when the box is some twenty times wider, and too coarse to grow further


def approach(explorer: Explorer, grid: Grid, point: np.ndarray | None = None) -> Field | None:
    """A sketch that holds the way in from a point, or the start, and from every angle, unless `grid` does."""
    problem = explorer.problem
    point = problem.start if point is None else point
    start = problem.unwrap(point[:, None], grid.centre)
    is_outside = (start - widened(grid.box, -0.05)) * [-1, 1] > 0
    # One state's whole range is cheap to cover.
    is_whole = problem.dimension == 1 and np.isfinite(problem.limits).all() and not problem.lattices
    if not ((is_outside | (problem.periods > 0)[:, None] | is_whole) & grid.is_cut).any():
        return None
    way = widened(hull(grid.box, around(point, 0 * grid.width)), _CLEARANCE)
    box = hull(widened(grid.box, 0.5), around(point, grid.width), way)
    box = np.where(problem.periods.any() & np.isfinite(np.diff(problem.limits)), problem.limits, box)
    box = problem.limits if is_whole and not is_outside.any() else box
    # A short cut through the box's edge would be free, and in truth may be ruinous.
    explorer = Explorer(problem.with_tolls, explorer.theta, {}, explorer.effort)
    field = fit(explorer.sketch(box, grid.centre), Visits(explorer), _ROUNDS).field
    if math.isnan(field.residual):
        return None
    finer = explorer.sketch(field.grid.box, grid.centre, field, problem.settings.approach_fineness)
    return field if math.isnan(finer.residual) else finer


def bridge(core: Field, outer: Grid, floor: float) -> list[Field]:
    """A solution on a few of the outer grid's cells, if those are too coarse to steer into the core."""
    problem, grid = core.scheme.problem, core.grid
    if (grid.width > 3 * outer.step)[grid.is_cut.any(1)].all():
        return []
    box = hull(grid.box, around(grid.centre, 4 * outer.step))
    between = problem.grid(np.where(grid.is_cut, box, grid.box), problem.settings.first_nodes)
    scheme = scheme_for(problem, between, core.scheme.shape is None, core.scheme.shape)
    bias, actions = np.zeros(between.size), problem.idling(between.size)
    pace = COLD if scheme.is_monotone else GENTLE
    field = iterate(scheme, core.theta, bias.copy(), actions.copy(), ROUGH, floor, pace)
    if field.is_solved:
        return [field]
    if scheme.shape is None:
        return []
    # The shape alone still gives a feedback that steers to the centre.
    return [replace(field, bias=bias, actions=actions, mass=bias, scale=core.scale)]
