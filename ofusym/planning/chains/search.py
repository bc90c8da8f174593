"""The best action at many states: a scan of candidates, and then a polish of the continuous actions."""

import itertools
import math
from dataclasses import replace
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy import sparse

from ofusym.planning.chains.problem import Problem
from ofusym.planning.grid.candidates import idle, one_at_a_time, spanning
from ofusym.planning.grid.mesh import lattice
from ofusym.runtime.system import Actions

QUICK_SCAN, CAREFUL_SCAN = 12, 32  # values of a single continuous action
_MOST_CANDIDATES = 2048
_SAMPLED = 128  # states
_MOST_POINTS = 2**20  # of one scan at a time
_MOST_ENTRIES = 6e7  # of a table of all the finite actions, at 12 bytes each
_MOST_ROUNDS, _MOST_COUPLED = 30, 4
# Of an action's scale.
_FIRST_RADIUS, _SMOOTH_RADIUS, _LEAST_RADIUS, _LONGEST_LEAP = 0.01, 1e-3, 1e-10, 0.1
_FLAT = 30  # tolerances: where the neighbours are this near, even a kink between them hides little
_NEWTON = 300  # tolerances: a step of Newton's that gains no more leaves less than one


def scales_of(actions: Actions) -> np.ndarray:
    width = actions.high - actions.low
    return np.where((width > 0) & (width < np.inf), width, 1.0)


def continuous(actions: Actions) -> np.ndarray:
    return np.flatnonzero(
        np.array([choices is None for choices in actions.choices], bool) & (actions.low < actions.high)
    )


@lru_cache(maxsize=32)
def _candidates(actions: Actions, scan: int) -> tuple[np.ndarray, int]:
    """One a column, where NaN keeps the present value, and how many values a continuous action gets."""
    count = max(round(scan ** (1 / max(len(continuous(actions)), 1) ** 0.7)), 3) | 1
    values = spanning(actions, scales_of(actions), count)
    if math.prod(map(len, values)) > _MOST_CANDIDATES and len(values) > 1:
        return one_at_a_time(values).T, count
    found = lattice(values)
    # A tie goes to the first, which should be the least effort.
    return found[:, np.abs(found - idle(actions)[:, None]).sum(axis=0).argsort(kind="stable")], count


@cache
def _pattern(size: int) -> np.ndarray:
    """The centre, both ways along each axis, and then the four diagonals of each pair."""
    unit = np.eye(size)
    pairs = itertools.combinations(unit, 2) if size <= _MOST_COUPLED else ()
    diagonals = [side for a, b in pairs for side in (a + b, -a - b, a - b, b - a)]
    return np.array([np.zeros(size), *unit, *-unit, *diagonals]).T


def _vertex(values: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """The top of the quadratic through the values at the pattern, in its units; else a way uphill."""
    size = len(is_free)
    centre, up, down = values[0], values[1 : 1 + size], values[1 + size : 1 + 2 * size]
    slope, bend = (up - down) / 2, 2 * centre - up - down
    least = np.abs(slope).max(axis=0) / 64 + 1e-300
    if len(values) == 1 + 2 * size:
        return slope / np.maximum(bend, least)
    hessian = np.eye(size) * bend.T[:, None]
    corners = values[1 + 2 * size :].reshape(-1, 4, len(centre))
    for (i, j), (a, b, c, d) in zip(itertools.combinations(range(size), 2), corners, strict=True):
        hessian[:, i, j] = hessian[:, j, i] = (c + d - a - b) / 4 * is_free[i] * is_free[j]
    bends, axes = np.linalg.eigh(np.nan_to_num(hessian))
    along = np.einsum("nij,in->nj", axes, slope) / np.maximum(bends, least[:, None])
    return np.einsum("nij,nj->in", axes, along)


class Search:
    """At the mesh's nodes, or at other `states`. A careful `scan` has its best distant candidate polished."""

    def __init__(self, problem: Problem, scan: int, states: np.ndarray | None = None) -> None:
        self._problem, self._limits = problem, problem.dynamics.system.actions
        self._scanned, self._is_thorough = scan, scan > QUICK_SCAN
        self._is_at_nodes, self._states = states is None, problem.mesh.nodes if states is None else states
        self._candidates, self._count = _candidates(self._limits, scan)
        self._moving, self._size = continuous(self._limits), self._states.shape[1]
        self._rows = np.arange(self._size)  # of the table, for the actions last chosen

    @property
    def polishes(self) -> bool:
        return len(self._moving) > 0

    @cached_property
    def _table(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray] | None:
        """The chain's row, the reward and the action, for every node under every finite action."""
        problem, candidates, size = self._problem, self._candidates, self._size
        if self.polishes or not self._is_at_nodes or np.isnan(candidates).any():
            return None
        if (rows := size * candidates.shape[1]) > _MOST_POINTS / 64:
            last = problem.allowed(self._states, np.tile(candidates[:, -1:], size))
            if rows * min(problem.fanout(self._states, last) + 1, size) > _MOST_ENTRIES:
                return None
        nodes = np.tile(np.arange(size), candidates.shape[1])
        actions = problem.allowed(np.tile(self._states, candidates.shape[1]), candidates.repeat(size, axis=1))
        return *problem.chain(nodes, actions), actions

    def chain(self, actions: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """That of the actions that `improve` last gave."""
        if self._table:
            return self._table[0][self._rows], self._table[1][self._rows]
        return self._problem.chain(np.arange(self._size), actions)

    def improve(
        self, bias: np.ndarray, actions: np.ndarray, slack: np.ndarray, scans: bool, is_sampled: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions within about `slack` of the best, and their worth. Unless it `scans`, they are local.

        If the scan `is_sampled`, a smooth problem's goes on to all the states only if some gain by it.
        """
        everywhere = np.arange(self._size)
        if self._table:
            matrix, reward, listed = self._table
            values = (reward - matrix @ bias).reshape(-1, self._size)
            self._rows = _first_best(values) * self._size + everywhere
            return listed.take(self._rows, axis=1), values.take(self._rows) + self._problem.discount * bias
        if not self.polishes:
            tried, values = self._try(bias, everywhere, actions[:, None])
            other, worth = self._scan(bias, tried[:, 0])
            return np.where(worth > values[0], other, tried[:, 0]), np.maximum(worth, values[0])
        best, top = actions.copy(), np.empty(self._size)
        self._polish(bias, best, top, slack, everywhere)
        if not scans:
            return best, top
        if is_sampled and self._problem.dynamics.is_smooth and self._size > 2 * _SAMPLED:
            some = np.random.default_rng(0).choice(self._size, max(_SAMPLED, self._size // 8), replace=False)
            sample = Search(self._problem, self._scanned, self._states[:, some])
            if (sample._rivals(bias, best[:, some], top[some], slack[some])[1] <= (top + slack)[some]).all():
                return best, top
        return self._rivals(bias, best, top, slack)

    def _rivals(
        self, bias: np.ndarray, best: np.ndarray, top: np.ndarray, slack: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The better of each polished action and what a scan leads to."""
        other, worth = self._scan(bias, best)
        is_rival = worth > top
        if self._is_thorough:  # one that lies beyond a valley may lead higher
            between = best.copy()
            between[self._moving] = (best + other)[self._moving] / 2
            is_rival |= (between != (best + other) / 2).any(axis=0)
            is_rival |= self._try(bias, np.arange(self._size), between[:, None])[1][0] < worth - slack
        worth[~is_rival] = -np.inf
        self._polish(bias, other, worth, slack, np.flatnonzero(is_rival))
        return np.where(worth > top, other, best), np.maximum(worth, top)

    def leap(self, bias: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One step of Newton's in the continuous actions, and its worth as foreseen. It is not tried."""
        everywhere, moving = np.arange(self._size), self._moving
        tried, values, leap = self._around(bias, everywhere, actions, np.full(self._size, _SMOOTH_RADIUS))
        most = _LONGEST_LEAP * self._scale(actions)
        leap[moving] = leap[moving].clip(actions[moving] - most, actions[moving] + most)
        size = len(moving)
        slope = (values[1 : 1 + size] - values[1 + size : 1 + 2 * size]) / (2 * _SMOOTH_RADIUS)
        rises = slope * (leap - actions)[moving] / 2 + slope * (actions - tried[:, 0])[moving]
        return leap, values[0] + (rises / self._scale(actions)).sum(axis=0)

    def _around(
        self, bias: np.ndarray, where: np.ndarray, present: np.ndarray, radius: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pattern about some actions, its values, and the top of the quadratic through them."""
        moving, pattern = self._moving, _pattern(len(self._moving))[..., None]
        low, high = self._limits.low[moving, None], self._limits.high[moving, None]
        step = radius * self._scale(present)
        centre = np.minimum(np.maximum(present[moving], low + step), high - step)
        tried = present[:, None].repeat(pattern.shape[1], axis=1)
        tried[moving] = (centre[:, None] + step[:, None] * pattern).clip(low[:, None], high[:, None])
        tried, values = self._try(bias, where, tried)
        leap, is_free = present.copy(), (low < present[moving]) & (present[moving] < high)
        move = _vertex(values, is_free)
        leap[moving] = (centre + step * np.where(np.isnan(move), 0.0, move)).clip(low, high)
        return tried, values, leap

    def _try(
        self, bias: np.ndarray, where: np.ndarray, tried: np.ndarray, problem: Problem | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`tried` runs over the actions, the trials and the states. They come back within the limits."""
        states = np.tile(self._states.take(where, axis=1), tried.shape[1])
        allowed = self._problem.allowed(states, tried.reshape(len(tried), states.shape[1]))
        values = (problem or self._problem).worth(bias, states, allowed).reshape(tried.shape[1:])
        return allowed.reshape(tried.shape), np.where(np.isnan(values), -np.inf, values)

    def _scale(self, actions: np.ndarray) -> np.ndarray:
        """Of the continuous ones. That of an unbounded action grows with it."""
        limits = self._limits
        width = (limits.high - limits.low)[self._moving, None]
        return np.where(width < np.inf, width, 1 + 4 * np.abs(actions[self._moving]))

    def _scan(self, bias: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best candidate that is not next to the present action, to which it would only lead back."""
        candidates, best, top = self._candidates[..., None], present.copy(), np.empty(self._size)
        near = np.zeros_like(present)
        near[self._moving] = self._is_thorough * self._scale(present) / (self._count - 1)
        # Coarse rules are enough to find the hills, whose tops a polish then measures.
        problem = self._problem
        if self.polishes and problem.dynamics.level > (level := 0 if problem.dynamics.is_smooth else 2):
            problem = replace(problem, dynamics=problem.dynamics.at_level(level))
        for where in np.array_split(
            np.arange(self._size), self._size * candidates.shape[1] // _MOST_POINTS + 1
        ):
            own = present[:, None, where]
            tried, values = self._try(bias, where, np.where(np.isnan(candidates), own, candidates), problem)
            values[(np.abs(tried - own) <= near[:, None, where]).all(axis=0)] = -np.inf
            winners = values.argmax(axis=0), np.arange(len(where))
            best[:, where], top[where] = tried[:, *winners], values[winners]
        if problem is not self._problem:
            top = self._try(bias, np.arange(self._size), best[:, None])[1][0]
        return best, top

    def _polish(
        self,
        bias: np.ndarray,
        best: np.ndarray,
        top: np.ndarray,
        slack: np.ndarray,
        where: np.ndarray,
    ) -> None:
        """A pattern search with Newton's step as one more trial. It changes `best` and `top` in place."""
        moving, is_smooth = self._moving, self._problem.dynamics.is_smooth
        low, high = self._limits.low[moving, None], self._limits.high[moving, None]
        radius = np.full(len(where), _SMOOTH_RADIUS if is_smooth else _FIRST_RADIUS)
        for _ in range(_MOST_ROUNDS):
            if not len(where):
                return
            present = best[:, where]
            scale, is_free = self._scale(present), (low < present[moving]) & (present[moving] < high)
            tried, values, leap = self._around(bias, where, present, radius)
            first, worth = self._try(bias, where, np.stack([present, leap], axis=1))
            tried, values = np.hstack([first, tried]), np.vstack([worth, values])
            winners = values.argmax(axis=0), np.arange(len(where))
            best[:, where], top[where] = tried[:, *winners], values[winners]
            moved = (np.abs(best[:, where] - present)[moving] / scale).max(axis=0)
            # An action at an end falls away steeply however near its neighbour is.
            is_flat = (top[where] - values[2:].min(axis=0) < _FLAT * slack[where]) | (radius < _LEAST_RADIUS)
            is_flat |= ~is_free.any(axis=0) & (radius < _FIRST_RADIUS)
            gained = (top[where] - values[0]) / slack[where]
            is_open = ~((is_flat | is_smooth) & (gained <= 1)) & ~(
                is_smooth & (winners[0] == 1) & (gained < _NEWTON)
            )
            radius = np.where(winners[0] > 1, 2 * moved, moved / 8).clip(radius / 16, 0.25)[is_open]
            where = where[is_open]


def _first_best(values: np.ndarray) -> np.ndarray:
    """As `argmax` down the columns, which is slow when they are short."""
    if len(values) > values.shape[1] // 64:
        return values.argmax(axis=0)
    best, top = np.zeros(values.shape[1], int), values[0]
    for k in range(1, len(values)):
        best, top = np.maximum(best, k * (values[k] > top)), np.maximum(top, values[k])
    return best
