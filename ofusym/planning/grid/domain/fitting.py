"""The loop that fits a box to the optimally controlled state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ofusym.planning import shortfalls
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.gauges import PRESSED, Gauge
from ofusym.planning.grid.domain.leaning import LEANS, LIVES_THERE, leans_hard
from ofusym.planning.grid.mesh import Grid, widened
from ofusym.planning.grid.schemes.scheme import Field

DEPENDS_ON_START = (
    "the gain depends on the start: some states never lead to others, or only after an immense time"
)
RUINOUS = "the gain is minus infinity"
ABANDONED = "the search was abandoned"
_MOST_GROWTH = 1e12  # of a box, either way; beyond it the first box is lost in rounding
_LASTING = 8  # rounds of growth at one end, by when it has moved a hundred widths
_MOST_REGROWTHS = 2


@dataclass(frozen=True)
class Found:
    field: Field
    reason: str | None = None  # why the field is not to be trusted
    escapes: bool = False
    near_misses: Sequence[Field] = ()  # on the way to an escape, solutions that held all but a tail

    @property
    def has_place(self) -> bool:
        """A policy that leans on a smaller box has still found where to stay."""
        return self.reason in (None, LEANS)


def fit(
    field: Field,
    gauge: Gauge,
    rounds: int,
    may_shrink: bool = True,
    abandons: Callable[[Field], bool] = lambda field: False,
) -> Found:
    """Grow the box while the mass reaches its edges, and shrink it while the mass fills little of it.

    An edge holds the mass in and hides its true spread, so nothing shrinks until all have moved off.
    """
    explorer, first, box = gauge.explorer, np.diff(field.grid.box), field.grid.box
    streak, gains, regrowths = np.zeros_like(box), [], 0
    near_misses: list[Field] = []
    roomy: Field | None = None  # the latest solution whose box held the mass
    for remaining in range(rounds, -1, -1):
        # The smaller box may cut off a way back, or show tails that the larger was too coarse for.
        if roomy is not None and not (gauge.believes(field) and field.is_solved):
            return Found(roomy)
        if not gauge.believes(field):
            reason = _breakdown(explorer, field) if math.isnan(field.residual) else ABANDONED
            return Found(field, reason, streak.max() > 2, near_misses)
        if abandons(field):
            return Found(field, ABANDONED)
        if explorer.effort.is_spent and not field.is_solved:
            return Found(field, explorer.effort.reason)
        growth = gauge.growth(field)
        if roomy is not None and growth.any() and leans_hard(field, LIVES_THERE):
            return Found(roomy, LEANS)
        regrowths += bool(roomy and growth.any() and not streak.any())
        if roomy is not None and regrowths > _MOST_REGROWTHS:
            return Found(roomy)
        is_fenced = (growth * streak > 0) & (np.abs(field.grid.box - box) > 0.1 * np.diff(field.grid.box))
        if is_fenced.any():
            return Found(field, _fenced(explorer, field.grid, is_fenced))
        streak = (streak + 1) * (growth > 0)
        gains.append(field.gain)
        if growth.any():
            if field.is_solved and growth.max() < PRESSED and len(near_misses) < 2:
                near_misses.append(field)
            if _is_hopeless(field, streak, first, gains):
                break
            # A box that overshoots leaves the mass unresolved, so only lasting pressure speeds it up.
            haste = np.clip(2 ** (streak - 4), 0.4, gauge.most_growth)
            box = widened(field.grid.box, np.where(growth == PRESSED, haste, growth))
        else:
            tight = gauge.tighter(field) if may_shrink else None
            if tight is None or (np.diff(tight) < first / _MOST_GROWTH).any():
                return Found(field, None if field.is_solved else DEPENDS_ON_START)
            box, roomy = tight, field if field.is_solved else None
        if remaining:
            field = explorer.moved(field, box, gauge.nodes(field, box))
    if roomy is not None and streak.max() < _LASTING:
        return Found(roomy)
    return Found(field, _escape(explorer, gains, streak), True, near_misses)


def _is_hopeless(field: Field, streak: np.ndarray, first: np.ndarray, gains: list[float]) -> bool:
    """With several states, each grid that cannot be solved takes long."""
    is_ever_worse = streak.max() > _LASTING / 2 and gains[-1] < 2 * gains[-2] < 0
    is_stuck = len(streak) > 1 and not field.is_solved and (streak.max() > _LASTING or is_ever_worse)
    return is_stuck or (np.diff(field.grid.box) > _MOST_GROWTH * first).any() or _is_beyond_precision(field)


def _is_beyond_precision(field: Field) -> bool:
    """Whether one step has become too small a part of the box to survive rounding."""
    problem = field.scheme.problem
    outputs = problem.kernel.packed(field.grid.nodes, field.actions, field.theta)
    return 0 < problem.eps * field.scheme.crossing_rates(outputs).max() < 1e-9


def _breakdown(explorer: Explorer, field: Field) -> str:
    """Why policy iteration met NaN."""
    problem, nodes = explorer.problem, field.grid.nodes
    is_finite = np.isfinite(problem.probe(nodes, problem.few_actions, explorer.theta)).all(0).any(0)
    if is_finite.all():
        return "policy iteration overflowed: the gain appears to be infinite"
    nodes = nodes[:, ~is_finite]
    nearest = nodes[:, np.abs((nodes.T - problem.start) / field.grid.width).sum(1).argmin()]
    if (constraints := problem.system.constraints) and (refusal := constraints.refusal(nearest)):
        return f"{refusal.message}; {refusal.cure}"
    return shortfalls.not_finite(problem.system.states.names, nearest)


def _fenced(explorer: Explorer, grid: Grid, is_fenced: np.ndarray) -> str:
    k, end = np.argwhere(is_fenced)[0]
    name = explorer.problem.system.states.names[k]
    flaw = "is not finite" + (" or its limits allow no action" if explorer.problem.system.constraints else "")
    return f"{name} reaches {grid.box[k, end]:.4g}, beyond which the model {flaw}; give it a range"


def _escape(explorer: Explorer, gains: list[float], streak: np.ndarray) -> str:
    name = explorer.problem.system.states.names[streak.max(1).argmax()]
    if abs(gains[-1]) > 5 * abs(gains[len(gains) // 2]):
        verdict = "the gain is plus infinity" if gains[-1] > 0 else RUINOUS
        return f"{verdict}: {name} runs off without bound, and the gain grows with the box"
    return shortfalls.runs_off(name)
