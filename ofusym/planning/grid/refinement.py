"""Refining the grid and widening the box until the gain is known to a tolerance.

The error estimate adds three parts: what further refinement would change, judged from the last few
grids; what the box cuts off, judged from a wider box and from the mass at its edges; and what is left of
the Bellman residual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ofusym.planning.grid.domain.enclosure import is_arc, journey
from ofusym.planning.grid.domain.explorer import FIRST_NODES, ROUGH, Explorer, deviations
from ofusym.planning.grid.mesh import Grid, around, hull, widened
from ofusym.planning.grid.schemes.scheme import Field, Scheme
from ofusym.runtime.walls import CLIPPED

# By number of states.
_RATIO = (1.6, 1.35, 1.3, 1.25)
_MOST_NODES = (4200, 300_000, 450_000, 650_000)
_WIDENING = (0.3, 0.15, 0.12, 0.1)
_MOST_WIDENINGS = (9, 6, 4, 3)
_MOST_WORK = (3e8, 6e9, 3e10, 3e10)  # multiplications in one improvement of the policy
_MOST_STENCILS = 1.3e7  # of about 80 bytes
_MOST_FAILURES = 4
_MONOTONE_THRIFT = 30  # at a low order, the largest grids gain too little for their time
_MOST_EXTRA = (0, 10, 4, 2)  # terms for correlated noise; their cost is a power of the number of states
_ARC_WIDENINGS, _CIRCLE_NODES = 3, 120

OUT_OF_TIME = "the time limit was reached; raise it, or the tolerance"
UNSETTLED = "policy iteration did not settle on the finer grids"


@dataclass(frozen=True)
class Refined:
    field: Field
    error: float
    reason: str | None = None
    outer: Sequence[Field] = ()  # solutions on ever wider boxes, if the way in is known already


class Refinement:
    def __init__(
        self,
        explorer: Explorer,
        tol: float,
        is_monotone: bool = False,
        may_shrink: bool = True,
        shares: np.ndarray | float = 1.0,
    ) -> None:
        """`shares`, with a mean of 1, divides each refinement among the axes."""
        self._is_monotone, self._may_shrink, self._shares = is_monotone, may_shrink, shares
        self._explorer, self._problem, self._tol = explorer, explorer.problem, tol
        self._level = explorer.problem.dimension - 1
        self._ratio, self._growth = _RATIO[self._level], _WIDENING[self._level]
        self._ladder: list[Field] = []  # ever finer solutions on the present box
        self._box_error: float | None = None
        self._extra = 0
        self._fits, self._widenings = 4, _MOST_WIDENINGS[self._level] if explorer.is_free.any() else 0

    def run(self, box: np.ndarray, guess: Field | None, nodes: np.ndarray | None = None) -> Refined:
        # Small two-state grids all cost about the same, so one that is too coarse to count is skipped.
        skips = self._level == 1 and self._tol < 3e-5
        first = FIRST_NODES[self._level] * self._ratio**skips if nodes is None else nodes
        grid, failures = self._problem.grid(box, first), 0
        if guess is not None and not guess.scheme.is_monotone:
            self._fits = 0  # The box was fitted at high order.
        while True:
            field = self._solve(grid, guess)
            if field.is_solved:
                guess = field
                if refitted := self._refitted(field):
                    grid, self._ladder = refitted, []
                    continue
                self._ladder.append(field)
                self._add_terms()
                self._test_box()
                guess = field = self._ladder[-1]
                if self._is_done():
                    return self._verdict()
                if self._goes_round(field) and (circle := journey(self._explorer, field.grid)):
                    grid, guess = self._problem.grid(circle.grid.box, _CIRCLE_NODES), circle
                    self._ladder, self._box_error = [], None
                    continue
            else:
                failures += 1
            grid = self._problem.grid(field.grid.box, np.array(field.grid.shape) * self._ratio**self._shares)
            if self._explorer.effort.is_spent:
                # It takes two grids to state an error, which is worth the wait if they are solvable.
                if len(self._ladder) >= 2:
                    return replace(self._verdict(), reason=OUT_OF_TIME)
                if failures:
                    return Refined(guess or field, math.inf, OUT_OF_TIME)
            if failures == _MOST_FAILURES or not self._is_affordable(field.scheme, grid.size):
                if len(self._ladder) >= 2:
                    return self._verdict()
                return Refined(guess or field, math.inf, UNSETTLED)

    def _solve(self, grid: Grid, guess: Field | None) -> Field:
        """The gain's error is of second order in the residual; with one state, accuracy is cheap anyway."""
        residual = math.sqrt(self._tol) / 10 if self._level else max(0.3 * self._tol, 1e-9)
        return self._explorer.solve(grid, guess, min(residual, ROUGH), self._is_monotone, self._extra)

    def _add_terms(self) -> None:
        """Lengthen the series for correlated noise until the tolerance or the grid's error hides its own."""
        while len(self._ladder) > 1 and self._extra < _MOST_EXTRA[self._level]:
            before, field = self._ladder[-2:]
            if field.truncation <= max(self._tol * field.scale / 4, abs(field.gain - before.gain) / 4):
                return
            self._extra += 1
            ladder = [self._solve(rung.grid, rung) for rung in self._ladder[-3:]]
            if not all(rung.is_solved for rung in ladder):
                self._extra -= 1
                return
            self._ladder = ladder

    def _goes_round(self, field: Field) -> bool:
        is_failing = self._widenings <= _MOST_WIDENINGS[self._level] - _ARC_WIDENINGS
        return is_failing and bool(self._explorer.is_free.all()) and is_arc(field.scheme)

    def _is_affordable(self, scheme: Scheme, nodes: float) -> bool:
        """Whether so many nodes would fit the limits, going by a scheme on fewer."""
        if scheme.grid.is_exact.all():
            return len(self._ladder) < 3  # The rungs are all one grid, and serve only to test the box.
        if not self._problem.eps:
            return nodes <= max(_MOST_NODES[self._level], 60_000)
        work = nodes * scheme.effort * scheme.trials * self._ratio**self._level
        stencils = nodes * (1 + scheme.order) * (self._level + 1)
        if self._is_monotone:
            work *= _MONOTONE_THRIFT
        fits = nodes <= _MOST_NODES[self._level] and stencils < _MOST_STENCILS
        return fits and (work < _MOST_WORK[self._level] or len(self._ladder) < 2)

    def _refitted(self, field: Field) -> Grid | None:
        """A box that fits the mass better than the sketch's did, once the mass can be believed."""
        explorer, grid, ripple = self._explorer, field.grid, -float(np.minimum(field.mass, 0).sum())
        has_settled = self._ladder and abs(field.gain - self._ladder[-1].gain) < 0.02 * field.scale
        is_steady = ripple < 1e-3 or has_settled
        if not (self._fits and is_steady and self._box_error is None and explorer.is_free.any()):
            return None
        self._fits -= 1
        ripples = [[max(self._tol / 2, -3 * marginal.min())] for marginal in grid.marginals(field.importance)]
        is_crowded = explorer.edges(grid, field.importance) > ripples
        if is_crowded.any():
            box = widened(grid.box, self._growth * is_crowded)
            return explorer.defined(box, np.array(grid.shape), field.mode)
        self._fits = 0
        if not self._may_shrink:
            return None
        box = explorer.support(field, self._tol / 100, 1)
        if ripple > self._tol:
            mean, deviation = field.moments
            bulk = around(mean, 2 * deviations(self._tol) * deviation).clip(grid.box[:, :1], grid.box[:, 1:])
            box = hull(box, np.where(grid.is_periodic[:, None], box, bulk))
        shares = np.diff(box)[:, 0] / grid.width
        cuts_circle = self._problem.form.is_degenerate and (grid.is_periodic & (shares < 1)).any()
        if shares.prod() > 0.8 ** len(shares) or cuts_circle:
            return None
        return self._problem.grid(box, max(FIRST_NODES[self._level], max(grid.shape) * shares.max()))

    def _test_box(self) -> None:
        """Try a wider box once the last grid but one is nearly right, and move to it if it matters."""
        if self._box_error is not None or len(self._ladder) < 2:
            return
        before, field = self._ladder[-2:]
        allowed, change = self._tol * field.scale, abs(before.gain - field.gain)
        if change > allowed * (30 if self._widenings or len(self._ladder) > 2 else 1):
            return
        if self._level and has_full_order(field) and (at_edges := _edge_error(field)[1]) < allowed / 2:
            self._box_error = at_edges
            return
        self._box_error, wide = self._widened(before)
        nodes = field.grid.size * (1 + 2 * self._growth) ** (self._level + 1)
        if allowed / 3 < self._box_error < 3 * change and self._is_affordable(field.scheme, nodes):
            # That may be the coarser grid's own error, so ask this grid.
            self._box_error, wide = self._widened(field)
        if self._box_error > allowed / 3 and self._widenings and wide is not None:
            # With many states another test costs too much, if so small an error has just been cut down.
            is_enough = self._level > 1 and self._box_error < 4 * allowed and self._explorer.is_free.all()
            self._ladder, self._box_error, self._fits = [wide], self._box_error / 8 if is_enough else None, 0
            self._widenings -= 1
            nodes = np.array(wide.grid.shape) / self._ratio
            if nodes.min() >= FIRST_NODES[self._level]:
                coarser = self._solve(self._problem.grid(wide.grid.box, nodes), wide)
                if coarser.is_solved:
                    self._ladder.insert(0, coarser)

    def _widened(self, field: Field) -> tuple[float, Field | None]:
        """The error from cutting the state space off, and the solution on a wider box with the same nodes."""
        grid = field.grid
        if not grid.is_cut.any():
            return 0.0, None
        added = np.ceil(self._growth * np.array(grid.shape))[:, None] * grid.is_cut
        box = self._explorer.defined(grid.box + added * grid.step[:, None] * [-1, 1], 8, field.mode).box
        nodes = grid.shape + (np.diff(box)[:, 0] - grid.width) / grid.step
        wide = self._solve(self._problem.grid(box, nodes), field)
        if not wide.is_solved:
            return 10 * field.scale * abs(field.importance[grid.rim()].sum()), None
        # On a coarse grid the edge's own error can cancel the cut's, and the mass there then tells more.
        error = max(2 * abs(wide.gain - field.gain), _edge_error(self._ladder[-1])[0])
        if self._widenings and not self._explorer.is_free.all() and error > self._tol * field.scale / 3:
            wide = self._solve(self._problem.grid(self._explorer.pin(box), nodes), wide)
            self._widenings = min(self._widenings, 2)
        return error, wide if wide.is_solved else None

    def _is_done(self) -> bool:
        if self._box_error is None or len(self._ladder) < 2:
            return False
        allowed = self._tol * self._ladder[-1].scale
        return _grid_error(self._ladder) + min(self._box_error, allowed / 2) <= allowed

    def _verdict(self) -> Refined:
        field, grid_error = self._ladder[-1], _grid_error(self._ladder)
        box_error = self._widened(self._ladder[-2])[0] if self._box_error is None else self._box_error
        # A wider box would not show the toll at an end that cannot move.
        box_error = max(box_error, abs(float(field.mass @ field.scheme.tolls)))
        error = grid_error + box_error
        leashed = field.scheme.menu.is_leashed(field.actions) @ np.abs(field.mass * ~field.grid.rim(2))
        if (leashed > 1e-2 * self._tol).any():
            name = self._problem.system.actions.names[leashed.argmax()]
            reason = f"the gain may be infinite: ever larger {name} pays more; give it a range"
            return Refined(field, math.inf, reason)
        if error <= self._tol * field.scale:
            return Refined(field, error)
        if box_error > grid_error:
            cure = "the state has heavy tails" if self._explorer.is_free.all() else "widen the given range"
            return Refined(field, error, f"the gain still changes on a wider box: {cure}")
        reached = f"{error / field.scale:.0e}"
        reason = f"the largest grid allowed has a relative error of {reached}; raise the tolerance"
        return Refined(field, error, reason)


def _grid_error(ladder: list[Field]) -> float:
    """Two grids can agree by chance, so earlier changes count too, shrunk at the best likely rate.

    A kink in the policy makes the error jump about from grid to grid, and then more of them must agree.
    """
    field, is_smooth = ladder[-1], has_full_order(ladder[-1])
    if field.grid.is_exact.all():
        return field.defect + 3e-9 * field.scale
    ratio = float((ladder[-2].grid.step / field.grid.step)[~field.grid.is_exact].min())
    needed = 3 if is_smooth or len(field.grid.shape) > 1 else 4
    changes = np.abs(np.diff([rung.gain for rung in ladder[-needed:]]))[::-1]
    change = (changes / ratio ** ((8 if is_smooth else 2.5) * np.arange(len(changes)))).max()
    if len(ladder) < needed:
        change *= 1.5 if is_smooth else 30
    else:
        rate = min(max(changes[1] / max(changes[0], 1e-300), ratio), ratio**4)
        if not is_smooth and field.scheme.problem.form.is_noiseless.all():
            rate = ratio  # Nothing smooths the kinks in the bias, so any order above the first is chance.
        change /= min(rate - 1, 2 if is_smooth else 0.7)
    unseen = _wall_error(field) + field.truncation
    return float(change + field.defect * max(field.residual, 0.01) + unseen + 3e-9 * field.scale)


def has_full_order(field: Field) -> bool:
    """Whether the full order can be expected: the mass must keep off walls and the actions' bounds."""
    grid, limits = field.grid, field.scheme.menu.limits
    is_bound = ((field.actions <= limits[:, :1]) | (field.actions >= limits[:, 1:])).any(0)
    at_walls = np.abs([marginal[[0, -1]] for marginal in grid.marginals(field.mass)]) * ~grid.is_cut
    at_limits = abs(is_bound @ field.mass) + at_walls[~grid.is_periodic].sum()
    return field.scheme.problem.form.is_smooth and not field.scheme.is_monotone and at_limits < 1e-5


def _edge_error(field: Field) -> tuple[float, float]:
    """Bounds on the error from cutting off light tails, going by the mass at the ends alone.

    On models with known answers it is 0.1 to 0.22 times the weighted density there, per deviation.
    Ripples in the mass may be what the ends show, or may hide it.
    """
    grid, deviation = field.grid, field.moments[1]
    if field.scheme.problem.form.is_degenerate or (grid.width > 18 * deviation).any():
        return 0.0, math.inf
    marginals = grid.marginals(field.importance)
    last, inner = (np.abs([marginal[pair] for marginal in marginals]) for pair in ([0, -1], [1, -2]))
    ripples = np.array([[max(-marginal.min(), 0.0)] for marginal in marginals])
    weights = field.scale * grid.is_cut * (deviation / grid.step)[:, None]
    least, most = np.maximum(last - 4 * ripples, 0), np.maximum(np.maximum(last, inner / 8), ripples)
    return 0.1 * float(np.vdot(weights, least)), 0.25 * float(np.vdot(weights, most))


def _wall_error(field: Field) -> float:
    """A clipped wall has a layer as thick as one step's noise, and coarser grids all miss it alike."""
    problem, grid, total = field.scheme.problem, field.grid, 0.0
    for k, end in np.argwhere(grid.ends == CLIPPED) if problem.eps else ():
        nodes = np.arange(grid.size).reshape(grid.shape).take(-end, k).ravel()
        rows = problem.kernel.packed(grid.nodes[:, nodes], field.actions[:, nodes], field.theta)
        spread = np.sqrt(problem.variances(rows)[k] * problem.eps) / grid.step[k]
        excess = np.abs(field.reward[nodes] - field.gain)
        total += float(np.abs(field.mass[nodes]) @ (excess * spread * np.maximum(1 - 2 * spread, 0)))
    return total
