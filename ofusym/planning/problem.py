"""What planning on a grid needs to know about a model, whatever the grid."""

import itertools
import math
from functools import cached_property

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.grid import Grid, lattice
from ofusym.runtime.system import System
from ofusym.runtime.walls import FREE, PERIODIC

MOST_STATES = 4
_MOST_CANDIDATES = 2048
_LADDER = 2.0 ** np.arange(-60, 61)


class Problem:
    """`reference` is a typical theta. It sets scales only, so that a grid serves every theta."""

    def __init__(self, system: System, equation: str, reference: np.ndarray, scan: int) -> None:
        if len(system.states) > MOST_STATES:
            message = f"planning on a grid is limited to {MOST_STATES} states, and this model has {len(system.states)}"
            cure = (
                "use fewer states, or make the model linear-quadratic: affine drift, constant noise, "
                "a quadratic reward and no bounds on states or actions"
            )
            raise ModelError(message, Place(system.file), cure)
        self.system, self.reference, self.scan = system, reference, scan
        self.eps = system.eps if equation == "jump" else 0.0
        self.dimension, self.start = len(system.states), system.states.start
        self.periods = np.where(system.states.walls == PERIODIC, system.states.high - system.states.low, 0.0)
        code = system.code
        self.kernel = code.kernel("drift", "noise", "reward")
        self.noise_axis, self.noise_draw = self.kernel.blocks["noise"].entries.T
        self.is_shared = np.bincount(self.noise_draw, minlength=1)[self.noise_draw] > 1
        varies = np.hstack([code.mentions("noise", group) for group in ("states", "actions", "parameters")])
        self.noise_varies = varies.any(1)
        self.is_continuous = np.array([choices is None for choices in system.actions.choices], dtype=bool)
        self.is_quadratic_in_action = (
            code.degree("drift", "actions") <= 1
            and code.degree("noise", "actions") == 0
            and code.degree("reward", "actions") <= 2
        )

    @cached_property
    def is_smooth(self) -> bool:
        """Whether nothing in the model's form puts a kink in the policy, which lowers the order."""
        code, actions = self.system.code, self.system.actions
        quantities = itertools.product(("drift", "noise", "reward"), ("states", "actions"))
        return (
            self.is_quadratic_in_action
            and bool(np.isinf([actions.low, actions.high]).all())
            and not any(code.has_kinks(*pair) for pair in quantities)
        )

    @cached_property
    def has_closed_form(self) -> bool:
        """Whether the diffusive Hamiltonian is a sum of one parabola for each action.

        Each state that an action pushes must have noise, since the bias can otherwise have kinks.
        """
        if not (self.is_quadratic_in_action and self.is_continuous.all()):
            return False
        code = self.system.code
        bends, pushed = code.entries("reward/actions/actions"), code.entries("drift/actions")[:, 0]
        is_diagonal = len(bends) == len(self.is_continuous) > 0 and (bends[:, 0] == bends[:, 1]).all()
        return bool(is_diagonal and np.isin(pushed, self.noise_axis).all())

    @cached_property
    def is_noiseless(self) -> np.ndarray:
        """The states that noise reaches neither directly nor through the drift."""
        is_noisy, reads = (
            np.isin(np.arange(self.dimension), self.noise_axis),
            self.system.code.mentions("drift", "states"),
        )
        for _ in range(self.dimension):
            is_noisy |= reads @ is_noisy
        return ~is_noisy

    @cached_property
    def idle(self) -> np.ndarray:
        """The admissible action nearest to zero."""
        actions = self.system.actions
        return np.array(
            [
                np.clip(0.0, low, high) if choices is None else choices[np.abs(choices).argmin()]
                for low, high, choices in zip(actions.low, actions.high, actions.choices, strict=True)
            ]
        )

    def admits(self, actions: np.ndarray) -> bool:
        limits = self.system.actions
        return all(
            ((low <= row) & (row <= high) if choices is None else np.isin(row, choices)).all()
            for row, low, high, choices in zip(actions, limits.low, limits.high, limits.choices, strict=True)
        )

    def idling(self, points: int) -> np.ndarray:
        return np.repeat(self.idle[:, None], points, 1)

    def variances(self, outputs: np.ndarray) -> np.ndarray:
        """The diagonal of SS', from the kernel's rows."""
        noise = outputs[self.dimension : self.dimension + len(self.noise_axis)]
        return (self.noise_axis == np.arange(self.dimension)[:, None]) @ noise**2

    def probe(self, points: np.ndarray, actions: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The kernel's rows for every action at every point: (rows, actions, points)."""
        states, repeated = np.tile(points, actions.shape[1]), np.repeat(actions, points.shape[1], 1)
        rows = self.kernel.packed(states, repeated, theta)
        return rows.reshape(len(rows), actions.shape[1], points.shape[1])

    def grid(self, box: np.ndarray, cells: np.ndarray | int) -> Grid:
        """A grid on the part of a box, given as (axes, 2), that lies in the states' ranges.

        An arc of a circle is an ordinary axis, and may run across the seam if the equations do.
        """
        states, width = self.system.states, box[:, 1] - box[:, 0]
        limits = np.stack([states.low, states.high], 1)
        is_arc = (self.periods > 0) & (width < 0.75 * self.periods)
        is_arc &= self._is_seamless | ((box[:, 0] > states.low) & (box[:, 1] < states.high))
        inner = np.where(is_arc[:, None], box, box.clip(limits[:, :1], limits[:, 1:]))
        near = np.diff(inner) / np.maximum(np.reshape(cells, (-1, 1)), 50)
        is_wall = ((np.abs(inner - limits) <= near) | (self.periods > 0)[:, None]) & ~is_arc[:, None]
        inner, is_natural = np.where(is_wall, limits, inner), is_wall & self._is_natural
        inner += is_natural * [0.5, -0.5] * np.diff(inner) / (np.reshape(cells, (-1, 1)) + 0.5)
        ends = np.where(is_wall & ~is_natural, states.walls[:, None], FREE)
        shape = np.rint(cells).astype(int) + (ends[:, 0] != PERIODIC)
        return Grid(inner[:, 0].copy(), inner[:, 1].copy(), tuple(shape.tolist()), ends, ~is_wall)

    def box(self, grid: Grid) -> np.ndarray:
        """The box that `grid` was asked to cover."""
        states = self.system.states
        return np.where(grid.is_cut, grid.reach, np.stack([states.low, states.high], 1))

    def unwrap(self, points: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Each point's angles, moved by whole turns to be nearest to a centre."""
        if not self.periods.any():
            return points
        turns = np.rint((points - centre[:, None]) / np.where(self.periods, self.periods, np.inf)[:, None])
        return points - turns * self.periods[:, None]

    def _across(self, k: int, values: np.ndarray) -> np.ndarray:
        """The kernel's rows with state k at each of some values, for a few actions and other states."""
        states = self.system.states
        others = self.start[:, None] + np.array([0.0, 0.37, -0.61]) * (1 + np.abs(self.start[:, None]))
        points = np.repeat(others.clip(states.low[:, None], states.high[:, None]), len(values), 1)
        points[k] = np.tile(values, 3)
        rows = self.probe(points, self.few_actions, self.reference)
        return rows.reshape(len(rows), -1, len(values))

    @cached_property
    def _is_natural(self) -> np.ndarray:
        """Walls where the state would stick for ever, or the model is undefined. They get no node."""
        states, found = self.system.states, np.zeros((self.dimension, 2), dtype=bool)
        for k in np.flatnonzero((states.walls != FREE) & (self.periods == 0)):
            rows = self._across(k, np.array([states.low[k], states.high[k]]))
            moves = rows[[k, *(self.dimension + np.flatnonzero(self.noise_axis == k))]]
            found[k] = (moves == 0).all((0, 1)) | ~np.isfinite(rows).all(0).any(0)
        return found

    @cached_property
    def _is_seamless(self) -> np.ndarray:
        found = np.zeros(self.dimension, dtype=bool)
        for k in np.flatnonzero(self.periods):
            turns = np.array([-0.31, -0.07, 0.11, 0.29]) + np.array([[0.0], [1.0]])
            before, after = (self._across(k, self.system.states.low[k] + self.periods[k] * t) for t in turns)
            found[k] = np.allclose(before, after, rtol=1e-9, atol=0)
        return found

    @cached_property
    def few_actions(self) -> np.ndarray:
        return self.sample_actions(np.ones(len(self.idle)), 5)

    def sample_actions(self, scales: np.ndarray, most: int) -> np.ndarray:
        """About `most` actions from all over their range, one column each."""
        count = max(3, int(most ** (1 / max(len(scales), 1))))
        values = [
            v[np.unique(np.linspace(0, len(v) - 1, count).astype(int))]
            for v in self.candidates(scales, count | 1)
        ]
        if count ** len(values) <= 3 * most:
            return np.column_stack([self.idle, lattice(values)])
        trials = _one_at_a_time(values).T
        return np.where(np.isnan(trials), self.idle[:, None], trials)

    def action_scales(self, grid: Grid) -> np.ndarray:
        """For each unbounded action, the size from which it matters as much as the state does in the box."""
        actions, d = self.system.actions, self.dimension
        scales = actions.high - actions.low
        if np.isfinite(scales).all():
            return scales
        points = grid.points(0.2, 0.55, 0.85)
        idle = self.kernel.packed(points, self.idling(points.shape[1]), self.reference)
        drift = np.abs(idle[:d]).max(1) + 4 * self.variances(idle).max(1) / grid.width
        typical = np.append(drift, np.ptp(idle[-1]))[:, None]
        for action in np.flatnonzero(np.isinf(scales)):
            trials = self.idling(len(_LADDER))
            trials[action] += _LADDER if np.isinf(actions.high[action]) else -_LADDER
            rows = self.probe(points[:, [points.shape[1] // 2]], trials, self.reference)[
                [*range(d), -1], :, 0
            ]
            matters = ((np.abs(rows - rows[:, :1]) > typical) & (typical > 0)).any(0)
            scales[action] = _LADDER[matters.argmax()] if matters.any() else 1.0
        return scales

    def candidates(self, scales: np.ndarray, count: int) -> list[np.ndarray]:
        """For each action, its choices or about `count` values across its range."""
        actions, found = self.system.actions, []
        for low, high, choices, idle, scale in zip(
            actions.low, actions.high, actions.choices, self.idle, scales, strict=True
        ):
            if choices is not None:
                found.append(choices)
            elif math.isfinite(high - low):
                found.append(np.linspace(low, high, count))
            else:
                reach = math.asinh(4.0 * count)
                spread = scale / 4 * np.sinh(np.linspace(-reach, reach, count))
                found.append(np.unique(np.clip(idle + spread, low, high)))
        return found

    def menu(self, grid: Grid) -> np.ndarray:
        """The search's instructions, as `layout` describes them."""
        actions, scales = self.system.actions, self.action_scales(grid)
        continuous = int(self.is_continuous.sum())
        count = self.scan if continuous < 2 else max(5, round((4 * self.scan) ** (1 / continuous)) | 1)
        if self.is_quadratic_in_action:
            count = self._quadratic_scan(grid, scales, count)
        values = self.candidates(scales, count)
        is_joint = not (self.is_quadratic_in_action and continuous == len(actions) > 2)
        if is_joint and math.prod(map(len, values)) <= _MOST_CANDIDATES:
            scanned = lattice(values).T
        else:
            scanned = np.vstack([_one_at_a_time(values)] * (1 if self.is_quadratic_in_action else 2))
        steps = np.where(self.is_continuous, scales / (2 * count - 2), 0.0)
        borrows = continuous > 0 and (count > 5 or continuous < len(actions))
        ranges = np.stack([actions.low, actions.high, steps], 1)
        return np.concatenate(
            [[len(scanned), 24 * (continuous > 0), borrows], ranges.ravel(), scanned.ravel()]
        )

    def _quadratic_scan(self, grid: Grid, scales: np.ndarray, most: int) -> int:
        """Only the bias can then make hills, and only if the action moves one step across several cells."""
        ends = _one_at_a_time([values[[0, -1]] for values in self.candidates(scales, 3)]).T
        trials = np.where(np.isnan(ends), self.idle[:, None], ends)
        if not trials.size or not self.eps:
            return 3
        drift = self.probe(grid.points(0.5), trials, self.reference)[: self.dimension, :, 0]
        share = np.nan_to_num(self.eps * np.ptp(drift, axis=1) / grid.width).max()
        return int(np.clip(24 * share, 3, most)) | 1


def _one_at_a_time(values: list[np.ndarray]) -> np.ndarray:
    """Candidates that set one action each; NaN leaves the others as they are."""
    rows = np.full((sum(map(len, values)), len(values)), np.nan)
    if values:
        columns = np.repeat(np.arange(len(values)), list(map(len, values)))
        rows[np.arange(len(rows)), columns] = np.concatenate(values)
    return rows
