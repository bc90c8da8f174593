"""The model at one theta, as the moments of a step. Points are columns.

The diffusive equation is the jump equation of a very short Euler step.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ofusym.planning.ridge.chart import Chart
from ofusym.runtime.step import Step
from ofusym.runtime.system import System

_SHORT = 1e-5  # of eps: the error of so short a step and that of rounding are then both unseen


class Move(NamedTuple):
    """Steps, in a chart's coordinates. Where all the covariances are alike, they have one column."""

    rewards: np.ndarray
    before: np.ndarray
    after: np.ndarray  # the means
    pairs: np.ndarray  # of coordinates, in the lower triangle; the diagonal comes first
    covariances: np.ndarray
    length: float

    def mean_covariance(self) -> np.ndarray:
        matrix, (i, j) = np.zeros((len(self.before),) * 2), self.pairs.T
        matrix[i, j] = matrix[j, i] = self.covariances.mean(1)
        return matrix


@dataclass(frozen=True, eq=False)
class Dynamics:
    system: System
    is_diffusive: bool
    theta: np.ndarray

    def at(self, theta: np.ndarray) -> "Dynamics":
        return replace(self, theta=theta)

    @property
    def length(self) -> float:
        return self.system.eps * (_SHORT if self.is_diffusive else 1.0)

    @property
    def step(self) -> Step:
        return self.system.equations if self.is_diffusive else self.system.step

    @property
    def is_followed(self) -> bool:
        return self.step is not self.system.equations

    @cached_property
    def idle(self) -> np.ndarray:
        return np.clip(0.0, self.system.actions.low, self.system.actions.high)

    @cached_property
    def _fixed_covariance(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.is_followed or not self.system.has_additive_noise:
            return None
        noise = self.system.equations.value("noise", self.system.states.start, self.idle, self.theta)
        places = np.argwhere(np.tril(covariance := noise @ noise.T))
        return places, covariance[tuple(places.T)][:, None]

    def rewards(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """By the simulator's own kernel, which is compiled anyway."""
        rows = self.system.equations.rows
        rest = np.zeros((rows.draws - rows.actions, states.shape[1]))
        rest[: len(actions)] = actions
        return self.system.equations.kernel("reward", reads_records=True).packed(states, rest, self.theta)[0]

    def rates(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The drift, and the places and values of the covariance's lower triangle, for a unit of time."""
        if self._fixed_covariance:
            return self.step.kernel("drift").packed(states, actions, self.theta), *self._fixed_covariance
        kernel = self.step.kernel("drift", "covariance")
        rows = kernel.packed(states, actions, self.theta)
        return rows[: len(states)], kernel.blocks["covariance"].entries, rows[len(states) :]

    def move(self, chart: Chart, states: np.ndarray, actions: np.ndarray) -> Move:
        drift, places, values = self.rates(states, actions)
        rows = np.full((len(states),) * 2, len(values))  # of the values, or of a last row of zeros
        rows[tuple(places.T)] = rows[tuple(places.T[::-1])] = np.arange(len(values))
        values = self.length * np.vstack([values, np.zeros((1, values.shape[1]))])
        after, slopes, variances = chart.after(states + self.length * drift, values[rows.diagonal()])
        rows = rows[np.ix_(chart.states, chart.states)]
        i, j = np.nonzero(np.tril(rows < len(places), -1))
        pairs = np.column_stack([np.append(np.arange(len(chart)), k) for k in (i, j)])
        covariances = np.vstack([variances, slopes[i] * slopes[j] * values[rows[i, j]]])
        return Move(self.rewards(states, actions), chart(states), after, pairs, covariances, self.length)


@lru_cache(maxsize=32)
def degree_in_actions(system: System, quantity: str) -> float:
    """It is kept, since an agent asks again at every theta."""
    return system.equations.degree(quantity, "actions")


@lru_cache(maxsize=8)
def influences(system: System) -> np.ndarray:
    """Whether the state of each row feels that of each column, at once or later. Each feels itself."""
    code, count = system.equations, len(system.states)
    feels = code.mentions("drift", "states") | np.eye(count, dtype=bool)
    np.logical_or.at(feels, code.entries("noise")[:, 0], code.mentions("noise", "states"))
    return np.linalg.matrix_power(feels, count)


@lru_cache(maxsize=8)
def relevant_states(system: System) -> np.ndarray:
    """Those that the reward or a limit can feel. Any other may wander off harmlessly."""
    code = system.equations
    used = code.mentions("reward", "states")[0] | code.mentions("limit", "states").any(0)
    return influences(system)[used].any(0) if used.any() else np.ones(len(used), bool)
