"""Which actions the search tries, and how far it lets an unbounded one go."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ofusym.planning.grid import Grid, lattice
from ofusym.runtime.system import Actions

if TYPE_CHECKING:
    from ofusym.planning.problem import Problem

_MOST_CANDIDATES = 2048
_POLISHING_ROUNDS = 24
_LADDER = 2.0 ** np.arange(-60, 61, 1.5)
_LEASH = 1000  # times the largest size at which an unbounded action is seen to do anything useful


class Menu:
    def __init__(self, problem: "Problem", grid: Grid) -> None:
        self._problem, self._grid, actions = problem, grid, problem.system.actions
        self.scales, self.limits = actions.high - actions.low, np.stack([actions.low, actions.high], 1)
        self.box = grid.box
        if np.isinf(self.scales).any():
            self._measure_unbounded()
        self.packed = self._pack()

    def _measure_unbounded(self) -> None:
        """An action's scale is the size from which it matters as much as the state does in the box."""
        problem, grid, d = self._problem, self._grid, self._problem.dimension
        points, unbounded = grid.points(0.2, 0.55, 0.85), np.flatnonzero(np.isinf(self.scales))
        idle = problem.kernel.packed(points, problem.idling(points.shape[1]), problem.reference)
        drift = np.abs(idle[:d]).max(1) + 4 * problem.variances(idle).max(1) / grid.width
        typical = np.append(drift, np.ptp(idle[-1]))[:, None, None]
        for action in unbounded:
            trials = problem.idling(2 * len(_LADDER))
            trials[action] = (trials[action] + np.concatenate([_LADDER, -_LADDER])).clip(*self.limits[action])
            rows = problem.probe(points[:, [points.shape[1] // 2]], trials, problem.reference)
            rows = rows[[*range(d), -1]].reshape(d + 1, 2, -1)
            matters = ((np.abs(rows - rows[..., :1]) > typical) & (typical > 0)).any(1)
            sizes = _LADDER[matters.argmax(1)[matters.any(1)]].tolist() or [1.0]
            rewards = np.fmax.reduce(rows[-1])
            best = _LADDER[rewards.argmax()] if rewards.max() > rewards[-1] else 0.0
            self.scales[action], leash = min(sizes), _LEASH * max(*sizes, best)
            leashed = problem.idle[action] + np.array([-leash, leash])
            self.limits[action] = np.where(np.isinf(self.limits[action]), leashed, self.limits[action])

    def is_leashed(self, actions: np.ndarray) -> np.ndarray:
        """Where each action is held back by a limit that the model does not have."""
        declared = self._problem.system.actions
        at_low = (actions <= self.limits[:, :1]) & np.isinf(declared.low)[:, None]
        return at_low | ((actions >= self.limits[:, 1:]) & np.isinf(declared.high)[:, None])

    def _pack(self) -> np.ndarray:
        """The search's instructions, as `layout` describes them."""
        problem, actions = self._problem, self._problem.system.actions
        continuous = int(problem.form.is_continuous.sum())
        combinations = math.prod(len(choices) for choices in actions.choices if choices is not None)
        count = max(
            5, round((problem.scan * max(continuous, 1) / combinations**0.5) ** (1 / max(continuous, 1))) | 1
        )
        if problem.form.is_quadratic_in_action:
            count = self._quadratic_scan(count)
        values, steps = (
            _candidates(actions, self.scales, count),
            problem.form.is_continuous * self.scales / (2 * count - 2),
        )
        rounds, borrows = (
            _POLISHING_ROUNDS * (continuous > 0),
            continuous > 0 and (count > 5 or continuous < len(actions)),
        )
        if problem.form.is_separable and count == 3:
            # One parabola for each action is then all but exact; the ends are for parabolas that open upward.
            ends = [
                v[[0, -1]] if np.isfinite(span) else v[:0]
                for v, span in zip(values, actions.high - actions.low, strict=True)
            ]
            scanned, steps, rounds = _one_at_a_time(ends), steps / 8, 1 if problem.dimension > 1 else rounds
        elif math.prod(map(len, values)) <= _MOST_CANDIDATES:
            scanned = lattice(values).T
        else:
            scanned = np.vstack([_one_at_a_time(values)] * 2)
        ranges = np.column_stack([self.limits, steps]).ravel()
        return np.concatenate([[len(scanned), rounds, borrows], ranges, scanned.ravel()])

    def _quadratic_scan(self, most: int) -> int:
        """Only the bias can then make hills, and only if the action moves one step across many cells."""
        problem = self._problem
        if not (problem.eps and len(self.scales)):
            return 3
        trials = _each_alone(problem.system.actions, _candidates(problem.system.actions, self.scales, 3))
        drift = problem.probe(self._grid.points(0.5), trials, problem.reference)[: problem.dimension, :, 0]
        share = np.nan_to_num(problem.eps * np.ptp(drift, axis=1) / self._grid.width).max()
        return int(np.clip(24 * share, 3, most)) | 1


def idle(actions: Actions) -> np.ndarray:
    """The admissible action nearest to zero."""
    nearest = np.clip(0.0, actions.low, actions.high)
    for action, choices in enumerate(actions.choices):
        if choices is not None:
            nearest[action] = choices[np.abs(choices).argmin()]
    return nearest


def sample(actions: Actions, scales: np.ndarray, most: int) -> np.ndarray:
    """About `most` actions from all over their range, one column each."""
    count = max(3, int(most ** (1 / max(len(scales), 1)))) | 1
    values = [v[:: max((len(v) - 1) // (count - 1), 1)] for v in _candidates(actions, scales, count)]
    if math.prod(map(len, values)) <= 3 * most:
        return np.column_stack([idle(actions), lattice(values)])
    return _each_alone(actions, values)


def _candidates(actions: Actions, scales: np.ndarray, count: int) -> list[np.ndarray]:
    """For each action, its choices or about `count` values across its range."""
    found = []
    for low, high, choices, scale in zip(actions.low, actions.high, actions.choices, scales, strict=True):
        if choices is not None:
            found.append(choices)
        elif math.isfinite(high - low):
            found.append(np.linspace(low, high, count))
        else:
            spread = scale / 4 * np.sinh(math.asinh(4.0 * count) * (np.arange(count) * 2 / (count - 1) - 1))
            found.append((min(max(0.0, low), high) + spread).clip(low, high))
    return found


def _one_at_a_time(values: list[np.ndarray]) -> np.ndarray:
    """Candidates that set one action each, one a row; NaN leaves the others as they are."""
    rows = np.full((sum(map(len, values)), len(values)), np.nan)
    columns = np.repeat(np.arange(len(values)), list(map(len, values)))
    rows[np.arange(len(rows)), columns] = np.concatenate(values)
    return rows


def _each_alone(actions: Actions, values: list[np.ndarray]) -> np.ndarray:
    """The same as columns, with the other actions idle."""
    trials = _one_at_a_time(values).T
    return np.where(np.isnan(trials), idle(actions)[:, None], trials)
