"""Finding the box that the optimally controlled state lives in, on coarse monotone grids."""

import math
from dataclasses import dataclass

import numpy as np

from ofusym.planning.grid import Grid
from ofusym.planning.howard import scheme_for, solve_on
from ofusym.planning.problem import Problem
from ofusym.planning.scheme import Field
from ofusym.planning.search import EVALUATE

COARSE_CELLS = (64, 24, 14, 10)  # by number of states
_COARSE_TAIL = (1e-8, 1e-5, 1e-3, 3e-3)  # a monotone grid exaggerates the tails, the more so the coarser
_ROUNDS = 40
_MOST_GROWTH = 1e12


@dataclass(frozen=True)
class Found:
    field: Field
    reason: str | None = None  # why the field is not to be trusted
    escapes: bool = False


class Explorer:
    def __init__(self, problem: Problem, theta: np.ndarray, pinned: dict[int, tuple[float, float]]) -> None:
        self.problem, self.theta, self._pinned = problem, theta, pinned
        self.is_free = ~np.isin(np.arange(problem.dimension), list(pinned))
        self._cells, self._tail = COARSE_CELLS[problem.dimension - 1], _COARSE_TAIL[problem.dimension - 1]
        self.first = self._first_box()
        self._floor = self._reward_floor()

    def _first_box(self) -> np.ndarray:
        """The declared range, or else as far as the noise or the drift carry in one unit of time."""
        problem, states = self.problem, self.problem.system.states
        rows = np.nan_to_num(
            problem.kernel.packed(problem.start[:, None], problem.idling(1), self.theta), posinf=0, neginf=0
        )
        time = float(np.clip(1.0, problem.system.eps, 1e4 * problem.system.eps))
        half = 3 * np.sqrt(problem.variances(rows)[:, 0] * time)
        for fallback in (
            np.maximum(np.abs(rows[: problem.dimension, 0]) * time, np.abs(problem.start)),
            half.max(),
            1.0,
        ):
            half = np.where(half > 1e-9 * np.abs(problem.start), half, fallback)
        is_bounded = np.isfinite(states.high - states.low)[:, None]
        box = np.where(
            is_bounded,
            np.stack([states.low, states.high], 1),
            problem.start[:, None] + np.outer(half, [-1, 1]),
        )
        return self._pin(box)

    def _reward_floor(self) -> float:
        """Without noise the state may come to rest where the reward is 0, and a relative error means nothing."""
        points = self.grid(self.first, self._cells, self.problem.start).points(0.1, 0.45, 0.8)
        rewards = self.problem.kernel.packed(points, self.problem.idling(points.shape[1]), self.theta)[-1]
        spread = (
            float(np.ptp(np.nan_to_num(rewards, posinf=0, neginf=0)))
            if self.problem.is_noiseless.all()
            else 0.0
        )
        return max(1e-2 * spread, 1e-100)

    def _pin(self, box: np.ndarray) -> np.ndarray:
        box = box.copy()
        for axis, ends in self._pinned.items():
            box[axis] = ends
        return box

    def grid(self, box: np.ndarray, cells: np.ndarray | int, inside: np.ndarray) -> Grid:
        """A grid on the part of the box around the point `inside` where the model is defined."""
        problem, box = self.problem, box.copy()
        grid = problem.grid(box, cells)
        inside, trials = problem.unwrap(inside[:, None], grid.centre), problem.few_actions
        fractions = np.linspace(0, 1, 257)
        for k in np.flatnonzero(grid.is_cut.any(1)):
            points = np.repeat(inside.clip(grid.low[:, None], grid.high[:, None]), len(fractions), 1)
            points[k] = grid.low[k] + grid.width[k] * fractions
            undefined = points[k, ~(np.abs(problem.probe(points, trials, self.theta)) < 1e100).all(0).any(0)]
            margin = grid.width[k] / 200
            low = undefined[undefined < inside[k]].max(initial=-np.inf) + margin
            high = undefined[undefined > inside[k]].min(initial=np.inf) - margin
            if len(undefined) and low < high:
                box[k] = max(box[k, 0], low), min(box[k, 1], high)
                grid = problem.grid(box, cells)
        return grid

    def solve(self, grid: Grid, guess: Field | None, tolerance: float, is_monotone: bool = False) -> Field:
        return solve_on(
            scheme_for(self.problem, grid, is_monotone), self.theta, tolerance, guess, self._floor
        )

    def sketch(
        self, box: np.ndarray, inside: np.ndarray, guess: Field | None = None, fineness: float = 1
    ) -> Field:
        """A coarse monotone solution."""
        return self.solve(self.grid(self._pin(box), round(self._cells * fineness), inside), guess, 3e-3, True)

    def enclose(
        self, box: np.ndarray, inside: np.ndarray, guess: Field | None = None, rounds: int = _ROUNDS
    ) -> Found:
        """Grow a box while mass reaches its edges, and shrink it while the mass fills little of it."""
        problem, first, gains = self.problem, np.diff(box), []
        streak, zooms, outer = np.zeros_like(box), 0, None
        for _ in range(rounds):
            field = self.sketch(box, inside, guess)
            if math.isnan(field.residual):
                return Found(field, self.breakdown(field), escapes=streak.max() > 2)
            if not field.is_solved and outer is not None:
                return Found(outer)  # The smaller box cut off the way back from somewhere.
            gains.append(field.gain)
            asked, box, inside = box, problem.box(field.grid), field.mode
            guess = field if field.is_solved else None
            growth = self._growth(field.grid, field.importance, self._tail)
            streak = (streak + 1) * (growth > 0)
            if growth.any():
                if ((growth > 0) & (np.abs(box - asked) > 0.1 * np.diff(box)) & (streak > 1)).any():
                    return Found(
                        field,
                        f"the state reaches {self.place(field.mode, growth, box)}, beyond which the model is not finite",
                    )
                if (np.diff(box) > _MOST_GROWTH * first).any():
                    break
                box = box + np.diff(box) * [-1, 1] * growth * np.where(growth > 0.9, np.minimum(streak, 4), 1)
                continue
            tight = self.support(field, self._tail, 1.5)
            if (np.diff(tight) > 0.7 * np.diff(box)).all() or zooms == 16:
                return Found(field, None if field.is_solved else DEPENDS_ON_START)
            box, zooms, outer = tight, zooms + 1, guess
        return Found(field, self._escape(gains, streak), escapes=True)

    def _growth(self, grid: Grid, weight: np.ndarray, tail: float) -> np.ndarray:
        """By what share of the width each end should move out."""
        growth = np.zeros((len(grid.shape), 2))
        for k, marginal in enumerate(grid.marginals(weight)):
            edges = np.array([marginal[:2].max(), marginal[-2:].max()])
            growth[k] = np.where(edges > 0.2 * marginal.max(), 1.0, 0.3 * (marginal[[0, -1]] > tail))
        return growth * (grid.is_cut & self.is_free[:, None])

    def support(self, field: Field, tail: float, margin: float) -> np.ndarray:
        """The box outside which each tail holds less than `tail`, with a margin in cells."""
        grid, box = field.grid, self.problem.box(field.grid)
        for k, marginal in enumerate(grid.marginals(field.importance)):
            if not self.is_free[k] or self.problem.is_noiseless[k]:
                continue
            shift = len(marginal) // 2 - marginal.argmax() if grid.is_periodic[k] else 0
            marginal = np.roll(marginal, shift)
            first, last = (
                (np.cumsum(marginal) > tail).argmax(),
                len(marginal) - 1 - (np.cumsum(marginal[::-1]) > tail).argmax(),
            )
            ends = grid.low[k] + grid.step[k] * (np.array([first - margin, last + margin]) - shift)
            # A wall that is close costs little to keep, and is then exact.
            is_kept = (
                ~grid.is_cut[k] & (np.abs(ends - box[k]) < 0.15 * (ends[1] - ends[0])) & ~grid.is_periodic[k]
            )
            box[k] = ends if grid.is_periodic[k] else np.where(is_kept, box[k], ends.clip(*box[k]))
        return self.problem.box(self.problem.grid(box, self._cells))

    def journey(self, core: Field) -> Field:
        """A sketch on a box that also holds the way in from the start, and from every angle."""
        problem = self.problem
        box = hull(
            widened(problem.box(core.grid), 0.5),
            problem.start[:, None] + np.outer(core.grid.width / 2, [-1, 1]),
        )
        box[problem.periods > 0] = -np.inf, np.inf
        field = self.sketch(box, core.mode)
        for _ in range(8 if problem.dimension > 1 else 0):
            if (
                math.isnan(field.residual)
                or not (growth := self._growth(field.grid, self._visits(field), 1e-3)).any()
            ):
                break
            box = problem.box(field.grid)
            field = self.sketch(box + np.diff(box) * [-1, 1] * growth.clip(0, 0.5), core.mode)
        return field

    def _visits(self, field: Field) -> np.ndarray:
        from ofusym.planning.newton import Chain

        scheme, grid = field.scheme, field.grid
        chain = Chain(scheme, scheme.improve(self.theta, field.bias, field.actions, EVALUATE), scheme.start)
        is_start = (grid.nodes == grid.nodes[:, [scheme.start]]) | grid.is_periodic[:, None]
        return np.abs(chain.occupancy(is_start.all(0), 0.03 * chain.rate, 1e-5))

    def place(
        self, point: np.ndarray, growth: np.ndarray | None = None, box: np.ndarray | None = None
    ) -> str:
        names = self.problem.system.states.names
        if growth is not None and box is not None:
            k, end = np.unravel_index(growth.argmax(), growth.shape)
            return f"{names[k]} = {box[k, end]:.4g}"
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, point, strict=True))

    def breakdown(self, field: Field) -> str:
        problem = self.problem
        is_finite = (
            np.isfinite(problem.probe(field.grid.nodes, problem.few_actions, self.theta)).all(0).any(0)
        )
        if not is_finite.all():
            nodes = field.grid.nodes[:, ~is_finite]
            nearest = nodes[:, np.abs((nodes.T - problem.start) / field.grid.width).sum(1).argmin()]
            return f"the model is not finite at {self.place(nearest)}; give the states ranges that exclude it"
        return "policy iteration overflowed: the gain appears to be infinite"

    def _escape(self, gains: list[float], streak: np.ndarray) -> str:
        name = self.problem.system.states.names[streak.max(1).argmax()]
        if abs(gains[-1]) > 30 * abs(gains[len(gains) // 2]):
            sign = "plus" if gains[-1] > 0 else "minus"
            return (
                f"the gain is {sign} infinity: {name} runs off without bound, and the gain grows with the box"
            )
        return f"{name} runs off without bound, so there is no stationary distribution; give it a range"


DEPENDS_ON_START = (
    "the gain depends on the start: some states cannot be reached from others, or only after an immense time"
)


def widened(box: np.ndarray, share: float) -> np.ndarray:
    return box + np.diff(box) * [-share, share]


def hull(*boxes: np.ndarray) -> np.ndarray:
    return np.stack([np.min(boxes, 0)[:, 0], np.max(boxes, 0)[:, 1]], 1)
