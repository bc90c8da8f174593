"""What runs of the plant earned."""

import math
from dataclasses import dataclass, field

from ofusym.results import counted
from ofusym.simulation.recording import (
    Trajectory,
)
from ofusym.simulation.streams import Schedule

_SLIGHT = 1e-4  # of the mean: less than the usual error of the gain that it may be compared with


@dataclass(frozen=True)
class Run:
    mean_reward: float
    events: int
    failure: str | None = None
    trajectory: Trajectory | None = field(default=None, repr=False)
    time: float | None = None  # that it reached, under `clock events`


@dataclass(frozen=True)
class Simulation:
    mean_reward: float  # over the events of all runs, or under `clock events` over their time
    standard_error: float | None  # from the spread between runs
    events: int  # in all runs
    horizon: float
    seed: int
    diverged: bool
    failure: str | None  # of the first run that failed
    warnings: tuple[str, ...]
    runs: tuple[Run, ...]

    def __str__(self) -> str:
        spread = "" if self.standard_error is None else f" ± {self.standard_error:.2g} (standard error)"
        runs = counted(len(self.runs), "run")
        lines = [f"mean reward  {self.mean_reward:.6g}{spread}"]
        lines.append(f"events       {self.events:,} in {runs} of horizon {self.horizon:g}")
        if self.diverged:
            lines.append(f"diverged     {sum(run.failure is not None for run in self.runs):,} of {runs}")
        return "\n".join(lines)

    def _repr_markdown_(self) -> str:
        return f"```\n{self}\n```"


def summary(runs: list[Run], schedule: Schedule, warnings: tuple[str, ...], way_in: float) -> Simulation:
    failures = [f"run {index}: {run.failure}" for index, run in enumerate(runs) if run.failure]
    lengths = [run.events if run.time is None else run.time for run in runs]
    whole, events = sum(lengths), sum(run.events for run in runs)
    begun = [(run.mean_reward, length / whole) for run, length in zip(runs, lengths, strict=True) if length]
    mean = sum(reward * share for reward, share in begun) if begun else math.nan
    error, eps = None, schedule.eps
    if not begun and not failures:
        warnings += (f"no event came before the horizon; it is in model time, and events are {eps:g} apart",)
    if len(begun) > 1 and not failures:
        deviations = [(reward - mean) * share for reward, share in begun]
        error = math.hypot(*deviations) * math.sqrt(len(begun) / (len(begun) - 1))
        if abs(shift := way_in / schedule.horizon) > max(3 * error, _SLIGHT * abs(mean)):
            warnings += (
                f"the way in from the start adds about {shift:.2g} to the mean; a longer horizon dilutes it",
            )
    horizon, seed, failure = schedule.horizon, schedule.seed, failures[0] if failures else None
    return Simulation(mean, error, events, horizon, seed, bool(failures), failure, warnings, tuple(runs))
