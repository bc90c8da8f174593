"""Solving one model at one theta on whatever boxes the searches ask for, and reading boxes off the mass."""

import numpy as np

from ofusym.planning.effort import Effort
from ofusym.planning.grid import exact
from ofusym.planning.grid.iteration.howard import GENTLE, Hint, iterate, scheme_for, solve_on
from ofusym.planning.grid.mesh import Grid, around
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.scheme import ROUGH, Field
from ofusym.planning.grid.tolls import RAMP, ramp_cells
from ofusym.planning.interface import Pinned
from ofusym.planning.shaping import Shape

_ROUNDING = 1e-9  # of a value: a narrower box around it has too few digits to be divided


class Explorer:
    def __init__(
        self, problem: Problem, theta: np.ndarray, pinned: Pinned, effort: Effort | None = None
    ) -> None:
        self.effort = effort or Effort()
        self.problem, self.theta, self._pinned = problem, theta, pinned
        self.is_free = np.array([axis not in pinned for axis in range(problem.dimension)])
        self.time = min(max(1.0, problem.system.eps), 1e4 * problem.system.eps)
        self.first = self._first_box()
        self.floor = 1e-100
        if problem.form.is_noiseless.all():
            # The state may come to rest where the reward is 0, and a relative error would mean nothing.
            rewards = self.idling(self.defined(self.first, 8, problem.start).points(0.1, 0.45, 0.8))[-1]
            self.floor += 1e-2 * float(np.ptp(rewards))

    def idling(self, points: np.ndarray) -> np.ndarray:
        """The kernel's rows under the idle action, with 0 for what is not finite."""
        rows = self.problem.kernel.packed(points, self.problem.idling(points.shape[1]), self.theta)
        return np.where(np.isfinite(rows), rows, 0.0)

    def spread(self, point: np.ndarray, time: float) -> np.ndarray:
        """How far each state's own noise carries it."""
        variances = self.problem.variances(self.idling(point[:, None]))[:, 0]
        return np.where(self.problem.form.has_own_noise, np.sqrt(variances * time), 0.0)

    def driven(self, point: np.ndarray, widths: np.ndarray, time: float) -> np.ndarray:
        """The widths, with each 0 replaced by how far the others' widths would carry that state."""
        for _ in range(len(point) - 1):
            drift = self.idling(np.column_stack([point, point[:, None] + np.diag(widths)]))[: len(point)]
            widths = np.where(widths > 0, widths, time * np.abs(drift[:, 1:] - drift[:, :1]).sum(1))
        return widths

    def _first_box(self) -> np.ndarray:
        """The declared range, or else as far as the noise or the drift carry in one unit of time.

        Each state is measured in its own units, until nothing is left to go by.
        """
        problem, start = self.problem, self.problem.start
        half = 3 * self.spread(start, self.time)
        if not (half > _ROUNDING * np.abs(start)).all():
            half = np.where(
                half > _ROUNDING * np.abs(start), half, np.maximum(self.travel(self.theta), np.abs(start))
            )
            half = self.driven(start, half, self.time)
            half = np.where(half > 0, half, 1.0)
        half = np.maximum(half, exact.first_reach(problem.lattices, problem.dimension))
        near = around(start, 2 * half)
        box = np.where(np.isfinite(np.diff(problem.limits)), problem.limits, near)
        if problem.lattices:
            # A range with too many values for an exact axis is often just generous, so it is taken as open.
            crowded = sorted(problem.lattices.keys() - problem.grid(box, 8).exact.keys())
            box[crowded] = near[crowded]
        return self.pin(box)

    def pin(self, box: np.ndarray) -> np.ndarray:
        """The box, with the ranges that the user fixed."""
        box = box.copy()
        for axis, ends in self._pinned.items():
            box[axis] = ends
        return box

    def defined(self, box: np.ndarray, nodes: np.ndarray | int, inside: np.ndarray) -> Grid:
        """A grid on the part of the box, around the point `inside`, where the model is finite."""
        problem, grid = self.problem, self.problem.grid(box, nodes)
        inside = problem.unwrap(inside[:, None], grid.centre).clip(grid.box[:, :1], grid.box[:, 1:])
        for k in np.flatnonzero(grid.is_cut.any(1)):
            points = np.repeat(inside, 129, 1)
            points[k] = grid.box[k, 0] + grid.width[k] / 128 * np.arange(129)
            is_finite = (np.abs(problem.probe(points, problem.few_actions, self.theta)) < 1e100).all(0).any(0)
            if is_finite.all():
                continue
            undefined, margin, box = points[k, ~is_finite], grid.width[k] / 128, grid.box.copy()
            low = undefined[undefined < inside[k]].max(initial=-np.inf) + margin
            high = undefined[undefined > inside[k]].min(initial=np.inf) - margin
            if low < high:
                box[k] = np.where(grid.is_cut[k], box[k].clip(low, high), box[k])
                grid = problem.grid(box, nodes)
        return grid

    def solve(
        self,
        grid: Grid,
        guess: Field | None,
        tolerance: float = ROUGH,
        is_monotone: bool = False,
        extra: int = 0,
    ) -> Field:
        """The solution keeps the shape of its guess."""
        self.effort.report(f"solving on {' x '.join(map(str, grid.shape))} nodes")
        shape = None if guess is None else guess.scheme.shape
        scheme = scheme_for(self.problem, grid, is_monotone, shape, extra)
        field = solve_on(scheme, self.theta, tolerance, guess, self.floor)
        if not field.is_solved and self.problem.dimension > 1:  # With one state, a failure costs little.
            self.effort.note_failure()
        return field

    def travel(self, theta: np.ndarray) -> np.ndarray:
        """How far the drift can carry each state from the start in one unit of time."""
        problem = self.problem
        drifts = problem.probe(problem.start[:, None], problem.few_actions, theta)[: problem.dimension, :, 0]
        return np.abs(np.where(np.isfinite(drifts), drifts, 0.0)).max(1) * self.time

    def from_shape(self, grid: Grid, shape: Shape, scale: float) -> Field:
        """A rough solution, from a quadratic guess at the bias."""
        scheme, actions = scheme_for(self.problem, grid, False, shape), self.problem.idling(grid.size)
        bias = np.zeros(grid.size) if scheme.shape else shape(grid.nodes)
        return iterate(scheme, self.theta, bias, actions, ROUGH, self.floor, GENTLE, Hint(scale))

    def sketch(
        self, box: np.ndarray, inside: np.ndarray, guess: Field | None = None, fineness: float = 1
    ) -> Field:
        """A coarse monotone solution."""
        nodes = round(self.problem.settings.sketch_nodes * fineness)
        return self.solve(self.defined(self.pin(box), nodes, inside), guess, is_monotone=True)

    def moved(self, field: Field, box: np.ndarray, nodes: np.ndarray | int) -> Field:
        """A solution of the same kind on another box."""
        grid, guess = self.defined(self.pin(box), nodes, field.mode), field if field.is_solved else None
        return self.solve(grid, guess, ROUGH, field.scheme.is_monotone, field.scheme.extra)

    def support(self, field: Field, tail: float, margin: float, of_noiseless: bool = False) -> np.ndarray:
        """The box outside which each tail holds less than `tail`, with a margin in cells."""
        grid, box = field.grid, field.grid.box.copy()
        for k, marginal in enumerate(grid.marginals(field.importance)):
            if not self.is_free[k] or (self.problem.form.is_noiseless[k] and not of_noiseless):
                continue
            shift = len(marginal) // 2 - marginal.argmax() if grid.is_periodic[k] else 0
            # Negative mass shows how large the scheme's ripples are.
            level, size = max(tail, -4 * marginal.min()), np.roll(np.abs(marginal), shift)
            first = (np.cumsum(size) > level).argmax()
            last = len(size) - 1 - (np.cumsum(size[::-1]) > level).argmax()
            ends = grid.origin[k] + grid.step[k] * (np.array([first - margin, last + margin]) - shift)
            if self.problem.has_tolls:
                ends += (ends[1] - ends[0]) * np.array([-1.5, 1.5]) * RAMP
            # A wall that is close costs little to keep, and is then exact.
            is_kept = ~grid.is_cut[k] & (np.abs(ends - box[k]) < 0.15 * (ends[1] - ends[0]))
            box[k] = ends if grid.is_periodic[k] else np.where(is_kept, box[k], ends.clip(*box[k]))
        return self.problem.grid(box, 8).box

    def edges(self, grid: Grid, weight: np.ndarray, depth: int = 1) -> np.ndarray:
        """The weight on the last nodes at each end that may move, as (axes, 2)."""
        depths = np.full(len(grid.shape), depth)
        if self.problem.has_tolls:
            # With little noise, a state that is held back stops just short of the toll.
            depths += ramp_cells(grid).astype(int) + 1
        marginals = zip(grid.marginals(weight), depths, strict=True)
        ends = [(marginal[:count].sum(), marginal[-count:].sum()) for marginal, count in marginals]
        return np.array(ends) * (grid.is_cut & self.is_free[:, None])
