"""Ways to read from a solution how its box should change. Which can be believed depends on the scheme."""

import math

import numpy as np

from ofusym.planning.grid.actions.search import EVALUATE
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.mesh import around, hull, widened
from ofusym.planning.grid.schemes.scheme import Field

PRESSED = 1.0  # the growth of an end that the mass piles up against, so that it may belong far away
_GRAZED = 0.3  # and of one that only a tail reaches


class Gauge:
    """By the tails of a monotone sketch."""

    most_growth = 4.0  # of the width, at one end in one round

    def __init__(self, explorer: Explorer, tail: float | None = None) -> None:
        self.explorer, self._tail = explorer, tail or explorer.problem.settings.sketch_tail

    def believes(self, field: Field) -> bool:
        return not math.isnan(field.residual)

    def growth(self, field: Field) -> np.ndarray:
        """By what share of the width each end should move out."""
        weight = self._weight(field)
        edges = self.explorer.edges(field.grid, weight)
        peaks = np.array([[marginal.max()] for marginal in field.grid.marginals(weight)])
        return np.where(edges > 0.2 * peaks, PRESSED, _GRAZED * (edges > self._tail))

    def tighter(self, field: Field) -> np.ndarray | None:
        """A box that holds the mass, if it is so much smaller as to be worth another solve."""
        box = self.explorer.support(field, self._tail / 10, 2)
        return None if (np.diff(box) > 0.7 * np.diff(field.grid.box)).all() else box

    def nodes(self, field: Field, box: np.ndarray) -> np.ndarray | int:
        return self.explorer.problem.settings.sketch_nodes

    def _weight(self, field: Field) -> np.ndarray:
        return np.abs(field.importance)


class Visits(Gauge):
    """By where a sketch goes on its way in from the start, and from every angle."""

    most_growth = 0.5

    def __init__(self, explorer: Explorer) -> None:
        super().__init__(explorer, 1e-3)

    def tighter(self, field: Field) -> None:
        return None

    def _weight(self, field: Field) -> np.ndarray:
        from ofusym.planning.grid.iteration.newton import Chain

        scheme, grid = field.scheme, field.grid
        if len(grid.shape) == 1:
            return np.zeros(grid.size)  # On a line, the way in is what lies between.
        chain = Chain(scheme, scheme.improve(field.theta, field.bias, field.actions, EVALUATE))
        is_start = (grid.nodes == grid.nodes[:, [scheme.start]]) | grid.is_periodic[:, None]
        return np.abs(chain.occupancy(is_start.all(0), 0.03 * chain.rate, 1e-5))


class Moments(Gauge):
    """By the means and deviations of a coarse grid of high order, which are right long before its tails."""

    most_growth = 0.6  # A high order needs a good guess, and the guess ends with its box.

    def believes(self, field: Field) -> bool:
        return field.is_plausible and not field.grid.is_periodic.any()

    def growth(self, field: Field) -> np.ndarray:
        change = self._change(field)
        is_pressed = self.explorer.edges(field.grid, field.mass, depth=2) > 0.02
        return np.where(is_pressed, PRESSED, np.where(change >= 0.1, np.minimum(change, self.most_growth), 0))

    def tighter(self, field: Field) -> np.ndarray | None:
        grid, change = field.grid, self._change(field)
        halfway = np.abs(grid.box - field.moments[0][:, None]) / (2 * grid.width[:, None])
        return None if change.min() > -0.2 else widened(grid.box, np.maximum(change, -halfway))

    def nodes(self, field: Field, box: np.ndarray) -> int:
        return self.explorer.problem.settings.first_nodes

    def _change(self, field: Field) -> np.ndarray:
        problem, (mean, deviation) = self.explorer.problem, field.moments
        wanted = self.explorer.pin(around(mean, 2 * problem.settings.focus_deviations * deviation))
        return (problem.grid(wanted, 8).box - field.grid.box) * [-1, 1] / field.grid.width[:, None]


class Tolerance(Gauge):
    """By the tails of a rung of the ladder, where they stand out of its ripples. `tail` is the tolerance."""

    def believes(self, field: Field) -> bool:
        return field.is_solved

    def growth(self, field: Field) -> np.ndarray:
        grid, weight = field.grid, field.importance
        ripples = [[max(self._tail / 2, -3 * marginal.min())] for marginal in grid.marginals(weight)]
        return self.explorer.problem.settings.widening * (self.explorer.edges(grid, weight) > ripples)

    def tighter(self, field: Field) -> np.ndarray | None:
        grid, box = field.grid, self.explorer.support(field, self._tail / 100, 1)
        if field.ripple > self._tail:
            # So many deviations of a Gaussian leave tails that move the gain by less than the tolerance.
            (mean, deviation), reach = field.moments, math.sqrt(-2 * math.log(self._tail)) + 0.5
            bulk = around(mean, 2 * reach * deviation).clip(grid.box[:, :1], grid.box[:, 1:])
            box = hull(box, np.where(grid.is_periodic[:, None], box, bulk))
        shares = np.diff(box)[:, 0] / grid.width
        # A state that noise does not push directly may have no way back but round its circle.
        cuts_circle = self.explorer.problem.form.is_degenerate and (grid.is_periodic & (shares < 1)).any()
        return None if shares.prod() > 0.8 ** len(shares) or cuts_circle else box

    def nodes(self, field: Field, box: np.ndarray) -> np.ndarray:
        """A smaller box keeps its spacing, and a larger one its nodes."""
        share = min((np.diff(box)[:, 0] / field.grid.width).max(), 1)
        return np.maximum(np.array(field.grid.shape) * share, self.explorer.problem.settings.first_nodes)
