"""Finding a box that the optimally controlled state lives in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ofusym.planning.grid.actions.search import EVALUATE
from ofusym.planning.grid.domain.explorer import FIRST_NODES, ROUGH, Explorer
from ofusym.planning.grid.iteration.howard import COLD, GENTLE, iterate, scheme_for
from ofusym.planning.grid.mesh import Grid, around, hull, widened
from ofusym.planning.grid.schemes.scheme import Field, Scheme

DEPENDS_ON_START = (
    "the gain depends on the start: some states never lead to others, or only after an immense time"
)
_SKETCH_TAIL = (1e-8, 1e-5, 1e-3, 3e-3)  # a monotone grid exaggerates the tails, the more so the coarser
_FOCUS_DEVIATIONS = (5.5, 5.5, 6.0, 6.5)  # an edge distorts three nodes, so a coarser grid needs more
_RECHECK_NODES = (0, 72, 22, 12)
_MOST_GROWTH = 1e12


@dataclass(frozen=True)
class Found:
    field: Field
    reason: str | None = None  # why the field is not to be trusted
    escapes: bool = False
    near_misses: Sequence[Field] = ()  # on the way to an escape, sketches that held all but a tail


def settle(explorer: Explorer, box: np.ndarray, inside: np.ndarray) -> Found:
    """The best place to stay that can be found from a point.

    Where noise reaches a state only through the drift, a monotone grid adds far more noise than the
    model has. It then only shows where to focus; with many states it is tried second. That extra
    noise can also make a stable model seem to run off, so a failure gets a second opinion.
    """
    problem, is_degenerate = explorer.problem, explorer.problem.form.is_degenerate
    if is_degenerate and problem.dimension > 2 and (field := focus(explorer, inside)):
        return Found(field)
    found = enclose(explorer, box, inside)
    if problem.dimension == 1 or problem.form.is_noiseless.any():
        return found
    if found.reason:
        nodes = problem.grid(box, 9).nodes
        field = focus(explorer, nodes[:, explorer.idling(nodes)[-1].argmax()])
        if field is None or not field.gain > found.field.gain:
            field = _recheck(explorer, found.near_misses)
        return found if field is None else Found(field)
    field = focus(explorer, found.field.mode) if is_degenerate else None
    return Found(field) if field and field.gain > found.field.gain - 0.2 * found.field.scale else found


def enclose(
    explorer: Explorer, box: np.ndarray, inside: np.ndarray, guess: Field | None = None, rounds: int = 60
) -> Found:
    """Grow a box while mass reaches its edges, and shrink it while the mass fills little of it."""
    tail, first = _SKETCH_TAIL[explorer.problem.dimension - 1], np.diff(box)
    streak, gains, regrowths = np.zeros_like(box), [], 0
    near_misses: list[Field] = []
    roomy: Field | None = None  # the latest solution whose box held the mass
    for _ in range(rounds):
        field = explorer.sketch(box, inside, guess)
        if math.isnan(field.residual):
            return Found(field, breakdown(explorer, field), streak.max() > 2, near_misses)
        growth = _growth(explorer, field.grid, np.abs(field.importance), tail)
        regrowths += bool(roomy and growth.any() and not streak.any())
        # The smaller box may cut off a way back, or show tails that the larger was too coarse for.
        if roomy is not None and (regrowths > 2 or not field.is_solved):
            return Found(roomy)
        is_fenced = (growth * streak > 0) & (np.abs(field.grid.box - box) > 0.1 * np.diff(field.grid.box))
        if is_fenced.any():
            return Found(field, _fenced(explorer, field.grid, is_fenced))
        box, inside, guess = field.grid.box, field.mode, field if field.is_solved else None
        streak = (streak + 1) * (growth > 0)
        gains.append(field.gain)
        if growth.any():
            if field.is_solved and growth.max() < 0.9 and len(near_misses) < 2:
                near_misses.append(field)
            is_hopeless = len(box) > 1 and streak.max() > 8 and not field.is_solved
            is_huge = (np.diff(box) > _MOST_GROWTH * first).any()
            if is_hopeless or is_huge or _is_beyond_precision(explorer, field):
                break
            # A box that overshoots leaves the mass unresolved, so only lasting pressure speeds it up.
            box = widened(box, growth * np.where(growth > 0.9, np.clip(2 ** (streak - 4), 0.4, 4), 1))
            continue
        tight = explorer.support(field, tail / 10, 2)
        if (np.diff(tight) > 0.7 * np.diff(box)).all() or (np.diff(tight) < first / _MOST_GROWTH).any():
            return Found(field, None if field.is_solved else DEPENDS_ON_START)
        box, roomy = tight, guess
    if roomy is not None and streak.max() < 8:
        return Found(roomy)
    return Found(field, _escape(explorer, gains, streak), True, near_misses)


def _recheck(explorer: Explorer, sketches: Sequence[Field]) -> Field | None:
    """A finer solution of high order on a sketch's box, if it shows that the tails were the sketch's own."""
    problem = explorer.problem
    for sketch in sketches:
        field = explorer.solve(problem.grid(sketch.grid.box, _RECHECK_NODES[problem.dimension - 1]), sketch)
        if _is_plausible(field) and np.abs(explorer.edges(field.grid, field.importance)).max() < 1e-5:
            return field
    return None


def _is_plausible(field: Field) -> bool:
    """On too coarse a grid, a high order can converge to nonsense."""
    ceiling = field.reward.max() + 0.1 * field.scale
    return field.is_solved and field.gain < ceiling and np.abs(field.mass).sum() < 30


def _growth(explorer: Explorer, grid: Grid, weight: np.ndarray, tail: float) -> np.ndarray:
    """By what share of the width each end should move out."""
    edges, peaks = explorer.edges(grid, weight), np.array([[m.max()] for m in grid.marginals(weight)])
    return np.where(edges > 0.2 * peaks, 1.0, 0.3 * (edges > tail))


def _is_beyond_precision(explorer: Explorer, field: Field) -> bool:
    """Whether one step has become too small a part of the box to survive rounding."""
    problem = explorer.problem
    outputs = problem.kernel.packed(field.grid.nodes, field.actions, field.theta)
    return 0 < problem.eps * field.scheme.crossing_rates(outputs).max() < 1e-9


def focus(explorer: Explorer, point: np.ndarray) -> Field | None:
    """A high-order solution on a box of some standard deviations. None if the mass will not stay in one."""
    from ofusym.planning.lq.linearise import regulator_near

    problem, width = explorer.problem, _small_width(explorer, point)
    nodes, reach = FIRST_NODES[problem.dimension - 1], 2 * _FOCUS_DEVIATIONS[problem.dimension - 1]
    if regulator := regulator_near(problem, explorer.theta, point, width):
        box = around(regulator.mode, reach * np.sqrt(regulator.covariance.diagonal()))
        grid = explorer.defined(explorer.pin(box), nodes, regulator.mode)
        if not grid.is_periodic.any():
            guess = explorer.from_shape(grid, regulator.shape, abs(regulator.gain))
            if field := _fitted(explorer, guess, reach):
                return field
    grid = explorer.defined(explorer.pin(around(point, width)), nodes, point)
    return _fitted(explorer, explorer.solve(grid, None), reach)


def _small_width(explorer: Explorer, point: np.ndarray) -> np.ndarray:
    """How far noise spreads in a short time, directly and then through the drift."""
    problem, time = explorer.problem, max(3 * explorer.problem.system.eps, explorer.time / 4)
    width = 6 * explorer.spread(point, time)
    for _ in range(problem.dimension - 1):
        points = np.column_stack([point, point[:, None] + np.diag(width)])
        drift = explorer.idling(points)[: problem.dimension]
        width = np.where(width > 0, width, time * np.abs(drift[:, 1:] - drift[:, :1]).sum(1))
    return np.where(width > 0, width, np.diff(explorer.first)[:, 0] / 10)


def _fitted(explorer: Explorer, field: Field, reach: float) -> Field | None:
    """Move the box until it is about `reach` standard deviations wide."""
    problem, streak, roomy = explorer.problem, np.zeros_like(field.grid.box), None
    for _ in range((0, 20, 10, 6)[problem.dimension - 1]):
        grid = field.grid
        if not _is_plausible(field) or grid.is_periodic.any():
            return None
        mean, deviation = field.moments
        wanted = problem.grid(explorer.pin(around(mean, reach * deviation)), 8).box
        change = (wanted - grid.box) * [-1, 1] / grid.width[:, None]
        change[explorer.edges(grid, field.mass, depth=2) > 0.02] = 0.4
        if change.min() > -0.2 and change.max() < 0.1:
            return field
        # An edge holds the mass in and hides its true spread, so nothing shrinks until all have moved off.
        streak = (streak + 1) * (change >= 0.1)
        if streak.any():
            change = (change * streak).clip(0, 0.6)
        else:
            roomy = field
            change = np.maximum(change, -np.abs(grid.box - mean[:, None]) / (2 * grid.width[:, None]))
        field = explorer.solve(explorer.defined(widened(grid.box, change), np.array(grid.shape), mean), field)
    return roomy


def is_arc(scheme: Scheme) -> bool:
    """Whether a focused box for two states holds only part of a circle.

    If the state often leaves it, as when a pendulum falls, the way back leads round the circle, and no
    box short of that has the right gain.
    """
    problem = scheme.problem
    is_cut = bool(scheme.grid.is_cut[problem.periods > 0].any())
    return is_cut and problem.dimension == 2 and problem.form.is_degenerate


def journey(explorer: Explorer, grid: Grid) -> Field | None:
    """A sketch that holds the way in from the start and from every angle, unless `grid` does already."""
    problem = explorer.problem
    start = problem.unwrap(problem.start[:, None], grid.centre)
    is_outside = (start - widened(grid.box, -0.05)) * [-1, 1] > 0
    if not ((is_outside | (problem.periods > 0)[:, None]) & grid.is_cut).any():
        return None
    box = hull(widened(grid.box, 0.5), around(problem.start, grid.width))
    box = np.where(problem.periods.any() & np.isfinite(np.diff(problem.limits)), problem.limits, box)
    for _ in range(8):
        field = explorer.sketch(box, grid.centre)
        if math.isnan(field.residual):
            return None
        if problem.dimension == 1:
            break
        if not (growth := _growth(explorer, field.grid, _visits(field), 1e-3)).any():
            break
        box = widened(field.grid.box, growth.clip(0, 0.5))
    finer = explorer.sketch(field.grid.box, grid.centre, field, (4, 2, 1.6, 1.5)[problem.dimension - 1])
    return field if math.isnan(finer.residual) else finer


def bridge(core: Field, outer: Grid, floor: float) -> list[Field]:
    """A solution on a few of the outer grid's cells, if those are too coarse to steer into the core."""
    problem, grid = core.scheme.problem, core.grid
    if (grid.width > 3 * outer.step)[grid.is_cut.any(1)].all():
        return []
    box = hull(grid.box, around(grid.centre, 4 * outer.step))
    between = problem.grid(np.where(grid.is_cut, box, grid.box), FIRST_NODES[problem.dimension - 1])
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


def _visits(field: Field) -> np.ndarray:
    from ofusym.planning.grid.iteration.newton import Chain

    scheme, grid = field.scheme, field.grid
    chain = Chain(scheme, scheme.improve(field.theta, field.bias, field.actions, EVALUATE))
    is_start = (grid.nodes == grid.nodes[:, [scheme.start]]) | grid.is_periodic[:, None]
    return np.abs(chain.occupancy(is_start.all(0), 0.03 * chain.rate, 1e-5))


def breakdown(explorer: Explorer, field: Field) -> str:
    """Why policy iteration met NaN."""
    problem, nodes = explorer.problem, field.grid.nodes
    is_finite = np.isfinite(problem.probe(nodes, problem.few_actions, explorer.theta)).all(0).any(0)
    if is_finite.all():
        return "policy iteration overflowed: the gain appears to be infinite"
    nodes = nodes[:, ~is_finite]
    nearest = nodes[:, np.abs((nodes.T - problem.start) / field.grid.width).sum(1).argmin()]
    if (constraints := problem.system.constraints) and (refusal := constraints.refusal(nearest)):
        return f"{refusal.message}; {refusal.cure}"
    names = problem.system.states.names
    place = ", ".join(f"{name} = {x:.4g}" for name, x in zip(names, nearest, strict=True))
    return f"the model is not finite at {place}; give the states ranges that exclude it"


def _fenced(explorer: Explorer, grid: Grid, is_fenced: np.ndarray) -> str:
    k, end = np.argwhere(is_fenced)[0]
    name = explorer.problem.system.states.names[k]
    flaw = "is not finite" + (" or its limits allow no action" if explorer.problem.system.constraints else "")
    return f"{name} reaches {grid.box[k, end]:.4g}, beyond which the model {flaw}; give it a range"


def _escape(explorer: Explorer, gains: list[float], streak: np.ndarray) -> str:
    name = explorer.problem.system.states.names[streak.max(1).argmax()]
    if abs(gains[-1]) > 30 * abs(gains[len(gains) // 2]):
        sign = "plus" if gains[-1] > 0 else "minus"
        return f"the gain is {sign} infinity: {name} runs off without bound, and the gain grows with the box"
    return f"{name} runs off without bound, so there is no stationary distribution; give it a range"
