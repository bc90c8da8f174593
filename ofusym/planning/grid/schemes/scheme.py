"""A discretised equation, gain = max_a {r + G_a W}, and its solution.

G is (E W(x') - W(x))/eps for the jump equation and f.grad W + tr(SS' hess W)/2 for the diffusive one.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ofusym.planning.grid.actions import search
from ofusym.planning.grid.actions.menu import menu_for
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes import memo
from ofusym.planning.grid.tolls import tolls
from ofusym.planning.shaping import Shape
from ofusym.planning.structs import Pair, Quadratic, Setup
from ofusym.runtime.tiles import LANES

SOLVED = 1e-2  # a larger residual means that policy iteration failed
ROUGH = 3e-3  # a residual that is small enough to steer a search
_TRAPPED = 0.05  # a residual that classes with different gains leave, and slow convergence does not
_WORK_PER_CALL = 2e8  # multiplications, so that Ctrl-C is seen
_LONG_SCAN = 50  # candidates; polishing takes about fifteen scores
_NO_SHAPE = Quadratic(add=0)  # type: ignore[call-arg]


class Generator(Protocol):
    """G under one policy."""

    def __call__(self, values: np.ndarray) -> np.ndarray: ...

    def transposed(self, mass: np.ndarray) -> np.ndarray: ...


class Scheme(ABC):
    setup: Setup
    scratch = 0  # the doubles that `score` needs after the search's rows
    order = 0  # the derivatives of each stencil that correlated noise needs
    extra = 0  # the terms for that noise beyond the usual
    effort = 1.0  # roughly, the multiplications that one score takes

    def __init__(self, problem: Problem, grid: Grid, is_monotone: bool, shape: Shape | None) -> None:
        self.problem, self.grid, self.is_monotone = problem, grid, is_monotone
        self.start = grid.nearest(problem.unwrap(problem.start[:, None], grid.centre)[:, 0])
        self.centre = grid.nearest(grid.centre)
        self.menu = menu_for(problem, grid)
        # Across a wall a step does not change B as the closed form says.
        self.shape = shape if grid.is_cut.all() and not is_monotone else None
        self.rows = problem.kernel.rows - problem.kernel.inputs + 1

    @cached_property
    def local(self) -> "Scheme | None":
        """The same without the scan, where that is most of the search and polishing can go far without it."""
        scan = self.setup.menu
        if scan.count < _LONG_SCAN or not (scan.borrows and self.problem.form.is_continuous.all()):
            return None
        twin = copy.copy(self)
        twin.setup = self.setup.replaced(menu=scan.replaced(count=0))
        return twin

    def thrifty(self, tolerance: float) -> "Scheme":
        """The same for one run of policy iteration. Dear steps get a memo, and in a sketch one polish."""
        problem, points = self.problem, int(self.grid.size * self.trials)
        if not (problem.is_followed and problem.dimension > 1) or points > memo.MOST_POINTS:
            return self
        twin, kept = copy.copy(self), memo.memo_for(problem.kernel, points)
        scan = self.menu.struct
        if self.is_monotone and tolerance >= ROUGH:
            scan = scan.replaced(rounds=min(scan.rounds, 1))
        twin.setup = self.setup.replaced(kernel=memo.recall.address, numbers=kept.as_doubles(), menu=scan)
        vars(twin).update(tolls=self.tolls, leak=self.leak)
        vars(twin).pop("local", None)
        return twin

    def tile(self) -> np.ndarray:
        rows = self.problem.kernel.rows + search.rows_needed(len(self.problem.idle))
        return np.zeros(rows * LANES + self.scratch)

    @abstractmethod
    def table(self, bias: np.ndarray) -> np.ndarray:
        """What `score` reads in order to judge actions at the nodes."""

    def table_on(self, bias: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The same for the points of another lattice."""
        return self.table(bias)

    def table_at(self, table: np.ndarray, points: np.ndarray) -> np.ndarray:
        """From the table for the nodes, one for scattered points among them."""
        return table

    @abstractmethod
    def generator(self, outputs: np.ndarray) -> Generator: ...

    @abstractmethod
    def improve(self, theta: np.ndarray, bias: np.ndarray, actions: np.ndarray, slack: float) -> np.ndarray:
        """Improve the actions at the nodes in place. Returns rows of drift, noise, reward and r + GW."""

    def truncation(self, field: "Field") -> float:
        """The error in the gain that a finer grid need not reveal."""
        return 0.0

    def maximise(
        self, theta: np.ndarray, table: np.ndarray, points: np.ndarray, actions: np.ndarray, slack: float
    ) -> np.ndarray:
        if not self._groups_points:
            return self._sweep(theta, table, points, actions, slack)
        order = self._node_order if points is self.grid.nodes else self.grid.along_walls(points)
        chosen, outputs = actions.take(order, 1), np.empty((self.rows, len(order)))
        outputs[:, order] = self._sweep(theta, table, points.take(order, 1), chosen, slack)
        actions[:, order] = chosen
        return outputs

    @cached_property
    def _groups_points(self) -> bool:
        """A step that follows the equation is slow beside a wall, and a tile waits for its slowest lane."""
        return self.problem.is_followed and self.problem.dimension > 1 and bool(self.grid.is_wall.any())

    @cached_property
    def _node_order(self) -> np.ndarray:
        return self.grid.along_walls(self.grid.nodes)

    def _sweep(
        self, theta: np.ndarray, table: np.ndarray, points: np.ndarray, actions: np.ndarray, slack: float
    ) -> np.ndarray:
        count = points.shape[1]
        outputs = np.empty((self.rows, count))
        arguments = count, points, actions, outputs, self.tile(), self.setup.address, theta, table, slack
        chunk = LANES * (1 + int(_WORK_PER_CALL / (LANES * (self.effort + 20) * self.trials)))
        for begin in range(0, count, chunk):
            search.sweep(search.maximise.address, begin, min(begin + chunk, count), arguments)
        return outputs

    def gradient(self, field: "Field") -> np.ndarray:
        """The stationary mean of d(r + GW)/d theta with the policy and W held, by central differences."""
        box, table = self.problem.system.parameters, self.table(field.bias)
        gradient, outputs = np.empty(len(box)), np.empty((self.rows, len(field.mass)))
        nodes, actions, mass = self.grid.nodes, field.actions, field.mass
        if self._groups_points:
            nodes, actions, mass = (array.take(self._node_order, -1) for array in (nodes, actions, mass))
        arrays = nodes, actions, outputs, self.tile()
        arguments = len(mass), *arrays, self.setup.address, field.theta.copy(), table, search.EVALUATE
        search.slopes(search.maximise.address, arguments, mass, box.low, box.high, gradient)
        return gradient

    @cached_property
    def tolls(self) -> np.ndarray:
        """What policy iteration takes from the reward at each node."""
        if not self.problem.has_tolls:
            return np.zeros(self.grid.size)
        return tolls(self.problem, self.grid, self.menu.scales)

    @cached_property
    def leak(self) -> np.ndarray | None:
        """The rate at which each node at a cut end is sent back to the centre of the box.

        With little noise on some states, a corner of the box can be a trap that the real system lacks.
        The leak is too slow to be worth seeking, but keeps the bias there finite.
        """
        problem, grid = self.problem, self.grid
        is_indirect = problem.has_tolls and not problem.form.has_own_noise.all()
        has_corners = (
            problem.form.is_degenerate or is_indirect or (self.is_monotone and problem.dimension > 1)
        )
        if not (has_corners and grid.is_cut.any()) or grid.is_exact.all():
            return None
        points = grid.points(0.15, 0.85)
        outputs = problem.kernel.packed(points, problem.idling(points.shape[1]), problem.reference)
        return grid.rim() * (0.3 * self.crossing_rates(outputs).min())

    def crossing_rates(self, outputs: np.ndarray) -> np.ndarray:
        """Roughly how often each state could cross half the box, which sets the unit of time."""
        problem, half = self.problem, self.grid.width / 2
        drift, variance = np.abs(outputs[: problem.dimension]).sum(1), problem.variances(outputs).sum(1)
        rates = (drift + variance / half) / (half * outputs.shape[1])
        rates = np.where((rates > 0) & (rates < np.inf), rates, 1e-3 / problem.system.eps)
        return rates / (1 + rates * problem.eps)

    @cached_property
    def trials(self) -> float:
        """Roughly, the scores that one point's search takes."""
        return self.menu.struct.count + 9 * self.problem.form.is_continuous.sum() + 2

    def _pairs(self, crossed: list[tuple[int, int]]) -> list[Pair]:
        """Each pair's row is the place of its axes in `crossed`."""
        return [
            Pair(left=i, right=j, row=crossed.index(axes), per_area=1 / self.grid.step[list(axes)].prod())
            for (i, j), axes in self.problem.form.shared.items()
        ]

    def _setup(self, **own: Any) -> Setup:
        problem, form = self.problem, self.problem.form
        return Setup(
            kernel=problem.kernel.address,
            states=problem.dimension,
            actions=len(problem.idle),
            entries=len(form.noise_axis),
            value=problem.kernel.rows,
            eps=problem.eps,
            numbers=problem.kernel.numbers,
            menu=self.menu.struct,
            shape=_NO_SHAPE if self.shape is None else self.shape.struct(form.noise_axis, form.noise_draw),
            **own,
        )


@dataclass(frozen=True, eq=False)
class Field:
    """The outcome of policy iteration on one grid. Arrays run over the nodes."""

    scheme: Scheme
    theta: np.ndarray
    gain: float
    bias: np.ndarray  # less the scheme's shape, if it has one
    actions: np.ndarray
    reward: np.ndarray
    mass: np.ndarray  # stationary; a high order leaves small negative entries
    residual: float  # the largest of |r + GW - gain| / (scale + |r - gain|); NaN after a breakdown
    defect: float  # the mean of |r + GW - gain|, which bounds what further iterations would change
    scale: float  # the larger of |gain| and the reward's standard deviation
    # The same as the residual, among the nodes that fall short of the gain. A trap that pays less does so
    # for ever. Under a monotone scheme the gain is still the best if no node promises more.
    shortfall: float = 0.0

    @property
    def has_one_gain(self) -> bool:
        return max(self.residual, self.shortfall) < _TRAPPED

    @property
    def grid(self) -> Grid:
        return self.scheme.grid

    @property
    def is_solved(self) -> bool:
        return self.residual < SOLVED

    @property
    def is_plausible(self) -> bool:
        """On too coarse a grid, a high order can converge to nonsense."""
        return self.is_solved and self.gain < self.reward.max() + 0.1 * self.scale and self.ripple < 15

    @property
    def ripple(self) -> float:
        """The negative mass, which grows as the density outruns the grid."""
        return -float(np.minimum(self.mass, 0).sum())

    @cached_property
    def has_full_order(self) -> bool:
        """Whether the full order can be expected: the mass must keep off walls and the actions' bounds."""
        grid, limits = self.grid, self.scheme.menu.limits
        is_bound = ((self.actions <= limits[:, :1]) | (self.actions >= limits[:, 1:])).any(0)
        at_walls = np.abs([marginal[[0, -1]] for marginal in grid.marginals(self.mass)]) * ~grid.is_cut
        at_limits = abs(is_bound @ self.mass) + at_walls[~grid.is_periodic].sum()
        return self.scheme.problem.form.is_smooth and not self.scheme.is_monotone and at_limits < 1e-5

    @cached_property
    def whole_bias(self) -> np.ndarray:
        """With a stationary mean of zero."""
        if self.scheme.shape is None:
            return self.bias
        whole = self.bias + self.scheme.shape(self.grid.nodes)
        return whole - self.mass @ whole

    @cached_property
    def truncation(self) -> float:
        return self.scheme.truncation(self)

    @property
    def mode(self) -> np.ndarray:
        return self.grid.nodes[:, self.mass.argmax()]

    @property
    def importance(self) -> np.ndarray:
        """The mass, weighted by how much each node could move the gain."""
        return self.mass * (1 + np.abs(self.reward - self.gain) / self.scale)

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each state's mean and standard deviation. They are accurate long before the mass itself is."""
        offsets = self.grid.nodes - self.grid.centre[:, None]
        mean = offsets @ self.mass
        return self.grid.centre + mean, np.sqrt(np.maximum(offsets**2 @ self.mass - mean**2, 0))

    @property
    def variance(self) -> float:
        """The mean of Var[W(x')|x]/eps, from GW = gain - r and the mean of G(W^2) being zero."""
        excess = self.reward - self.gain
        centred = self.whole_bias
        return max(float(self.mass @ (excess * (2 * centred - self.scheme.problem.eps * excess))), 0.0)
