"""A run's randomness and its clock. Everything here depends only on the seed and the run's index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ofusym import options
from ofusym.errors import ModelError
from ofusym.runtime.system import Actions, System

DEFAULT_EVENTS = 100_000
MOST_EVENTS = 10**12
MOST_RUNS = 10**6


class Purpose(IntEnum):
    """Each has its own stream, so that all policies and agents meet the same noise."""

    NOISE = 0
    CLOCK = 1
    WAITS = 2
    POLICY = 3
    START = 4
    TRUTH = 5


@dataclass(frozen=True)
class Schedule:
    """The runs of one experiment."""

    eps: float
    is_poisson: bool
    horizon: float
    runs: int
    seed: int

    @classmethod
    def checked(cls, system: System, horizon: float | None, runs: int, seed: int) -> "Schedule":
        horizon = (
            DEFAULT_EVENTS * usual_step(system) if horizon is None else options.positive("horizon", horizon)
        )
        events = 1.0 if system.is_event_driven else horizon / system.eps  # a run shows its own pace
        if events > MOST_EVENTS:
            raise ModelError(f"the horizon holds {events:.3g} events; the limit is {MOST_EVENTS:.0e}")
        if events <= 0.5 and not system.is_poisson:
            cure = f"the horizon is in model time, and one event takes {system.eps:g}"
            raise ModelError(f"a horizon of {horizon:g} holds no event", cure=cure)
        runs, seed = options.whole("runs", runs, 1, MOST_RUNS), options.whole("seed", seed, 0)
        return cls(system.eps, system.is_poisson, horizon, runs, seed)

    def stream(self, run: int, purpose: Purpose) -> np.random.Generator:
        seeds = np.random.SeedSequence(self.seed, spawn_key=(run, purpose))
        return np.random.Generator(np.random.SFC64(seeds))

    def keys(self, runs: Sequence[int]) -> np.ndarray:
        """For the noise of runs under `clock events`."""
        seeds = (np.random.SeedSequence(self.seed, spawn_key=(run, Purpose.NOISE)) for run in runs)
        return np.concatenate([seed.generate_state(1, np.uint64) for seed in seeds])

    def events(self, run: int) -> int:
        mean = self.horizon / self.eps
        return int(self.stream(run, Purpose.CLOCK).poisson(mean)) if self.is_poisson else round(mean)


def usual_step(system: System) -> float:
    """Under `clock events`, a power of ten near the first wait, in the middle of the ranges."""
    if not system.is_event_driven:
        return system.eps
    actions, given, theta = system.actions, system.idle, (system.parameters.low + system.parameters.high) / 2
    with np.errstate(invalid="ignore"):
        middles = (actions.low + actions.high) / 2
    given[: len(actions)] = np.where(np.isfinite(middles), middles, np.clip(0.0, actions.low, actions.high))
    total = system.equations.value("rate", system.states.start, given, theta).sum()
    return 10.0 ** -math.ceil(math.log10(total)) if 1e-100 < total < 1e100 else 1.0


class Timestamps:
    """The times of a run's events, in order. The waits do not move the state, so only logs need them."""

    def __init__(self, schedule: Schedule, run: int) -> None:
        self._schedule, self._elapsed = schedule, 0.0
        self._waits = schedule.stream(run, Purpose.WAITS)
        if schedule.is_poisson:
            # Given their number, Poisson times are exponential waits scaled to fill the horizon.
            rehearsal, waits = schedule.stream(run, Purpose.WAITS), schedule.events(run) + 1
            sizes = (min(2**16, waits - first) for first in range(0, waits, 2**16))
            self._scale = schedule.horizon / sum(rehearsal.standard_exponential(size).sum() for size in sizes)

    def next(self, count: int) -> np.ndarray:
        if not self._schedule.is_poisson:
            self._elapsed += count
            return np.arange(self._elapsed - count, self._elapsed) * self._schedule.eps
        sums = self._elapsed + self._waits.standard_exponential(count).cumsum()
        self._elapsed = sums[-1]
        return sums * self._scale


def random_actions(actions: Actions, rng: np.random.Generator, count: int) -> np.ndarray:
    """Uniform on a range or a set, exponential beyond a single end, and standard normal with no end."""
    chosen = np.ascontiguousarray(rng.random((count, len(actions))).T)
    for row, low, high, choices in zip(chosen, actions.low, actions.high, actions.choices, strict=True):
        if choices is not None:
            row[:] = choices[(row * len(choices)).astype(int)]
        elif np.isfinite(high - low):
            row[:] = low + row * (high - low)
        elif np.isfinite(low) or np.isfinite(high):
            row[:] = low - np.log1p(-row) if np.isfinite(low) else high + np.log1p(-row)
        else:
            from scipy.special import ndtri

            row[:] = ndtri(np.maximum(row, 2.0**-54))
    return chosen
