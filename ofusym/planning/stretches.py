"""A plan's runs in the simulator, stretch by stretch, and how their means are compared with a figure."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ofusym.runtime.tiles import LANES

SIGNIFICANT = 5.0  # standard errors; with 64 runs, chance gives as many once in 200,000 checks
UNSEEN = 0.02  # of the scale: what events too rare for the runs to meet may add to the mean of r
ASTRONOMICAL = 1e9  # steps: what takes longer than this is taken never to happen
NOT_FINITE = "its runs stop being finite"


def earns(mean: float) -> str:
    """The fault of a policy whose runs contradict its plan."""
    return f"in simulation from the start, the policy earns {mean:.6g}"


class Runs(Protocol):
    """LANES runs under the plan, as an `Ensemble` makes them."""

    work: int

    @property
    def states(self) -> np.ndarray: ...

    def advance(self, steps: int) -> np.ndarray: ...


class Mean(NamedTuple):
    value: float
    noise: float  # the standard error

    @classmethod
    def of(cls, values: np.ndarray) -> "Mean":
        """Of one value for each run, or a row of them for each look. Runs with no noise are all alike."""
        runs, looks = np.atleast_2d(values).mean(0), np.atleast_2d(values).mean(1)
        noise = max(runs.std() / math.sqrt(max(len(runs) - 1, 1)), looks.std() / math.sqrt(len(looks)))
        return cls(float(runs.mean()), float(noise))

    def is_near(self, value: float, room: float) -> bool:
        return abs(self.value - value) <= room + SIGNIFICANT * self.noise


class Stretch(NamedTuple):
    steps: int
    rewards: np.ndarray  # each run's mean for a step
    visited: np.ndarray  # the states of all the runs at one look after another, one a column

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.rewards.mean())


def doubling(first: int, most: float) -> list[int]:
    """The first length, and each double of it up to the most."""
    return [first << k for k in range(1 + int(math.log2(max(most / first, 1))))]


def stretches(
    runs: Runs, lengths: Iterable[int], rng: np.random.Generator, looks: Callable[[int], int] = lambda _: 1
) -> Iterator[Stretch]:
    """They end with the first that is not finite. `looks` gives their number for a length.

    The looks come at random times, since evenly spaced ones could keep time with a cycle.
    """
    for steps in lengths:
        times, totals, states = np.sort(rng.integers(steps, size=looks(steps) - 1)), np.zeros(LANES), []
        for wait in np.diff(times, prepend=0, append=steps).tolist():
            totals += runs.advance(wait)
            states.append(runs.states)
        yield (stretch := Stretch(steps, totals / steps, np.hstack(states)))
        if not stretch.is_finite:
            return
