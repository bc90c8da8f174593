"""The ladder of ever finer grids, climbed until the gain is known to a tolerance.

The error estimate adds three parts: what further refinement would change, judged from the last few
grids; what the box cuts off, judged from a wider box and from the mass at its edges; and what is left of
the Bellman residual.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ofusym.planning import shortfalls
from ofusym.planning.grid.costs import fits_memory, is_dear, is_quick
from ofusym.planning.grid.domain.approach import approach
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.fitting import ABANDONED, Found, fit
from ofusym.planning.grid.domain.gauges import Tolerance
from ofusym.planning.grid.domain.leaning import LEANS, leans_hard
from ofusym.planning.grid.estimates import edge_error, estimate, finer
from ofusym.planning.grid.mesh import Grid, around, hull
from ofusym.planning.grid.schemes.scheme import ROUGH, Field, Scheme

_MOST_FAILURES = 4
_LONG = 6  # rungs, by when the next costs more than a check
_FITS = 4  # rounds; the box is about right already
_LAGGING_RATIO = 1.5  # at second order, the change is then over half the error
_SHRINKING = 0.3  # the least share of a box that the next keeps, when closing in
_ARC_WIDENINGS = 3  # after so many, the way back into part of a circle is taken to lead round it
_CIRCLE_FINENESS = 2.5  # times the nodes of the way in, as the whole circle must resolve the old box too


@dataclass(frozen=True)
class Refined:
    field: Field
    error: float
    reason: str | None = None
    rungs: Sequence[Field] = ()  # the ladder, which ends with `field`
    extrapolation: float = 0.0

    @property
    def gain(self) -> float:
        return self.field.gain + self.extrapolation


class Refinement:
    def __init__(
        self,
        explorer: Explorer,
        tol: float,
        most_nodes: float,
        is_refuted: Callable[[Refined], bool],
        is_monotone: bool = False,
        may_shrink: bool = True,
        closes_in: bool = False,
    ) -> None:
        """With no noise the state may come to rest. Rungs then `close in` on it, in place of adding nodes.

        That needs tolls, since a small box could otherwise hold the state for nothing.
        `is_refuted` is asked once, before the rungs get dear, whether the plan is on the wrong track.
        """
        self._is_monotone, self._may_shrink, self._closes_in = is_monotone, may_shrink, closes_in
        self._explorer, self._problem, self._tol, self._most_nodes = (
            explorer,
            explorer.problem,
            tol,
            most_nodes,
        )
        self._settings, self._states = explorer.problem.settings, explorer.problem.dimension
        self._is_refuted, self._was_checked, self._lagging_error = is_refuted, False, 0.0
        self._ladder: list[Field] = []
        self._box_error: float | None = None
        self._extra, self._may_go_round, self._has_closed_in = 0, True, False
        self._may_fit = bool(explorer.is_free.any()) and not closes_in
        self._widenings = self._settings.most_widenings if explorer.is_free.any() else 0

    def run(self, box: np.ndarray, guess: Field | None, nodes: np.ndarray | int | None = None) -> Refined:
        grid, failures = self._problem.grid(box, self._first_nodes() if nodes is None else nodes), 0
        if guess is not None and not guess.scheme.is_monotone:
            self._may_fit = False  # The box was fitted at high order.
        while True:
            field = self._solve(grid, guess)
            if field.is_solved:
                fitted = self._fitted(field)
                if fitted.reason == LEANS or self._leans(fitted.field):
                    return Refined(fitted.field, math.inf, LEANS)
                guess = field = self._climbed(fitted.field)
                if self._is_done():
                    return self._verdict()
                if circle := self._whole_circle(field):
                    (grid, guess), self._ladder, self._box_error = circle, [], None
                    continue
            else:
                failures += 1
            grid = self._next_grid(field)
            if self._explorer.effort.is_spent:
                # It takes two grids to state an error, which is worth the wait if they are solvable.
                if len(self._ladder) >= 2:
                    return replace(self._verdict(), reason=self._explorer.effort.reason)
                if failures:
                    return Refined(guess or field, math.inf, self._explorer.effort.reason)
            if self._is_futile(grid):
                return replace(self._verdict(), reason=ABANDONED)
            if failures == _MOST_FAILURES or not self._is_affordable(field.scheme, grid.size):
                if len(self._ladder) >= 2:
                    return self._verdict()
                return Refined(guess or field, math.inf, shortfalls.UNSETTLED)

    def _leans(self, field: Field) -> bool:
        """The coarsest grid alone can seem to."""
        return bool(self._ladder) and bool(self._explorer.is_free.all()) and leans_hard(field)

    def _is_futile(self, grid: Grid) -> bool:
        if self._was_checked or len(self._ladder) < 3:
            return False
        field, error = self._ladder[-1], estimate(self._ladder).error
        is_far = 5 * self._tol * field.scale < error < 0.02 * field.scale
        if not (is_far and (is_dear(field.scheme, grid.size) or len(self._ladder) >= _LONG)):
            return False
        self._was_checked = True
        return self._is_refuted(Refined(field, error, None, self._ladder))

    def _first_nodes(self) -> float:
        if self._closes_in:
            return self._settings.still_nodes
        # Small two-state grids all cost about the same, so one that is too coarse to count is skipped.
        return self._settings.first_nodes * self._settings.ratio ** (self._states == 2 and self._tol < 3e-5)

    def _solve(self, grid: Grid, guess: Field | None) -> Field:
        """At a high order the gain's error is of second order in the residual. For one state it is cheap."""
        residual = math.sqrt(self._tol) / 10 if self._states > 1 else max(0.3 * self._tol, 1e-9)
        if self._closes_in:
            residual = self._tol / 10
        return self._explorer.solve(grid, guess, min(residual, ROUGH), self._is_monotone, self._extra)

    def _fitted(self, field: Field) -> Found:
        """The solution on a better box than the sketch's, once the mass can be believed."""
        has_settled = self._ladder and abs(field.gain - self._ladder[-1].gain) < 0.02 * field.scale
        if not (self._may_fit and self._box_error is None and (field.ripple < 1e-3 or has_settled)):
            return Found(field)
        self._may_fit = False
        found = fit(field, Tolerance(self._explorer, self._tol), _FITS, self._may_shrink)
        if found.reason == LEANS and self._explorer.is_free.all():
            return found
        if found.field is field or not (fitted := self._solve(found.field.grid, found.field)).is_solved:
            return Found(field)
        self._ladder = []
        return Found(fitted)

    def _climbed(self, field: Field) -> Field:
        """Add a rung. The top may then be on a wider box."""
        self._ladder.append(field)
        self._add_terms()
        self._test_box()
        return self._ladder[-1]

    def _next_grid(self, field: Field) -> Grid:
        grid = field.grid
        if self._closes_in and field.is_solved:
            held = self._explorer.support(field, 1e-4, 3, of_noiseless=True)
            box = hull(held, around(field.mode, _SHRINKING * grid.width))
            if (np.diff(box)[:, 0] < 0.8 * grid.width).any():
                self._has_closed_in, self._box_error = True, 0.0
                return self._explorer.defined(box, self._settings.still_nodes, field.mode)
        if self._has_closed_in:
            self._has_closed_in, self._box_error = False, None
        has_lagged, self._lagging_error = self._lagging_error > self._tol * field.scale / 3, 0.0
        ratio = self._settings.ratio
        return self._problem.grid(
            grid.box, np.array(grid.shape) * ratio if has_lagged else finer(field, ratio)
        )

    def _add_terms(self) -> None:
        """Lengthen the series for correlated noise until the tolerance or the grid's error hides its own."""
        while len(self._ladder) > 1 and self._extra < self._settings.most_extra:
            before, field = self._ladder[-2:]
            if field.truncation <= max(self._tol * field.scale / 4, abs(field.gain - before.gain) / 4):
                return
            self._extra += 1
            ladder = [self._solve(rung.grid, rung) for rung in self._ladder[-3:]]
            if not all(rung.is_solved for rung in ladder):
                self._extra -= 1
                return
            self._ladder = ladder

    def _whole_circle(self, field: Field) -> tuple[Grid, Field] | None:
        """A grid and a guess, if the state keeps leaving part of a circle: no arc has the right gain."""
        is_arc = field.grid.is_cut[self._problem.periods > 0].any() and self._explorer.is_free.all()
        if not (
            is_arc
            and self._may_go_round
            and self._widenings <= self._settings.most_widenings - _ARC_WIDENINGS
        ):
            return None
        self._may_go_round = False
        if (sketch := approach(self._explorer, field.grid)) is None:
            return None
        nodes = np.minimum(
            np.array(sketch.grid.shape) * _CIRCLE_FINENESS, self._most_nodes ** (1 / self._states) / 1.5
        )
        grid = self._problem.grid(sketch.grid.box, nodes)
        return (grid, sketch) if self._is_affordable(field.scheme, 2 * grid.size) else None

    def _is_affordable(self, scheme: Scheme, nodes: float) -> bool:
        """Two rungs are worth any wait, since it takes two to state an error."""
        if scheme.grid.is_exact.all():
            return len(self._ladder) < 3  # The rungs are all one grid, and serve only to test the box.
        is_wanted = nodes <= self._most_nodes * math.prod(map(len, scheme.grid.exact.values()))
        return fits_memory(scheme, nodes) and (
            len(self._ladder) < 2 or (is_wanted and is_quick(scheme, nodes))
        )

    def _test_box(self) -> None:
        """Try a wider box once the last grid but one is nearly right, and move to it if it matters."""
        if self._box_error is not None or len(self._ladder) < 2:
            return
        (before, field), settings = self._ladder[-2:], self._settings
        allowed, change = self._tol * field.scale, abs(before.gain - field.gain)
        if change > allowed * (30 if self._widenings or len(self._ladder) > 2 else 1):
            return
        if self._states > 1 and field.has_full_order and (at_edges := edge_error(field)[1]) < allowed / 2:
            self._box_error = at_edges
            return
        self._box_error, wide = self._widened(before)
        nodes = field.grid.size * (1 + 2 * settings.widening) ** self._states
        if allowed / 3 < self._box_error < 3 * change and self._is_affordable(field.scheme, nodes):
            # That may be the coarser grid's own error, so ask this grid.
            self._box_error, wide = self._widened(field)
        if self._box_error > allowed / 3 and self._widenings and wide is not None:
            # With many states another test costs too much, if so small an error has just been cut down.
            is_enough = self._states > 2 and self._box_error < 4 * allowed and self._explorer.is_free.all()
            self._ladder, self._box_error = [wide], self._box_error / 8 if is_enough else None
            self._widenings, self._may_fit = self._widenings - 1, False
            fewer = np.array(wide.grid.shape) / settings.ratio
            if fewer[~wide.grid.is_exact].min(initial=math.inf) >= settings.first_nodes:
                coarser = self._solve(self._problem.grid(wide.grid.box, fewer), wide)
                if coarser.is_solved:
                    self._ladder.insert(0, coarser)

    def _widened(self, field: Field) -> tuple[float, Field | None]:
        """The error from cutting the state space off, and the solution on a wider box with the same nodes."""
        grid = field.grid
        if not grid.is_cut.any():
            return 0.0, None
        added = np.ceil(self._settings.widening * np.array(grid.shape))[:, None] * grid.is_cut
        box = self._explorer.defined(grid.box + added * grid.step[:, None] * [-1, 1], 8, field.mode).box
        nodes = grid.shape + (np.diff(box)[:, 0] - grid.width) / grid.step
        wide = self._solve(self._problem.grid(box, nodes), field)
        if not wide.is_solved:
            return 10 * field.scale * abs(field.importance[grid.rim()].sum()), None
        # On a coarse grid the edge's own error can cancel the cut's, and the mass there then tells more.
        error = max(2 * abs(wide.gain - field.gain), edge_error(self._ladder[-1])[0])
        if self._widenings and not self._explorer.is_free.all() and error > self._tol * field.scale / 3:
            wide = self._solve(self._problem.grid(self._explorer.pin(box), nodes), wide)
            self._widenings = min(self._widenings, 2)
        return error, wide if wide.is_solved else None

    def _is_done(self) -> bool:
        if self._box_error is None or len(self._ladder) < 2:
            return False
        allowed = self._tol * self._ladder[-1].scale
        left = allowed - estimate(self._ladder).error - min(self._box_error, allowed / 2)
        if left >= 0:
            self._lagging_error = self._test_lagging_axes()
        return self._lagging_error <= left

    def _test_lagging_axes(self) -> float:
        """The error from axes that the last rung did not refine, going by the rung before."""
        before, field = self._ladder[-2:]
        is_lagging = (before.grid.step == field.grid.step) & ~field.grid.is_exact
        if self._has_closed_in or not is_lagging.any():
            return 0.0
        nodes = np.array(before.grid.shape) * _LAGGING_RATIO**is_lagging
        other = self._solve(self._problem.grid(before.grid.box, nodes), before)
        return 2 * abs(other.gain - before.gain) if other.is_solved else math.inf

    def _verdict(self) -> Refined:
        field, (of_grid, gain) = self._ladder[-1], estimate(self._ladder)
        of_grid += self._lagging_error
        of_box = self._widened(self._ladder[-2])[0] if self._box_error is None else self._box_error
        # A wider box would not show the toll at an end that cannot move.
        of_box = max(of_box, abs(float(field.mass @ field.scheme.tolls)))
        found = Refined(field, of_grid + of_box, None, self._ladder, gain - field.gain)
        leashed = field.scheme.menu.is_leashed(field.actions) @ np.abs(field.mass * ~field.grid.rim(2))
        if (leashed > 1e-2 * self._tol).any():
            name = self._problem.system.actions.names[leashed.argmax()]
            return Refined(field, math.inf, shortfalls.ever_larger(name))
        if found.error <= self._tol * field.scale:
            return found
        if of_box > of_grid:
            return replace(found, reason=shortfalls.cut_off(not self._explorer.is_free.all()))
        return replace(found, reason=shortfalls.too_coarse(found.error / field.scale))
