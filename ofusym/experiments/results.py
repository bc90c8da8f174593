"""What an experiment finds. Attributes are JSON keys; those with repr=False are too long for stdout."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ofusym.results import ByName
from ofusym.simulation.recording import Trajectory

ORACLE = "oracle"


class Task(NamedTuple):
    agent: str
    run: int


@dataclass(frozen=True)
class Theory:
    """The theorem's quantities for one run. Its constant is not explicit, so the shape has no scale."""

    radius: float  # counted: the largest norm of the state
    resolution: float  # of the cover and of the eluder dimension
    log_covering: float  # a bound, from sampled Lipschitz constants
    eluder_counted: int  # counted along the trajectory, with the drift linearised at the estimate
    eluder_bound: float | None  # a bound, when the drift is affine in theta
    bound_shape: float  # sqrt(eluder * log_covering * T * log(T/delta))


@dataclass(frozen=True)
class Curve:
    """Regret so far, at times that all runs of an experiment share. NaN after a run has failed."""

    times: np.ndarray
    regret: np.ndarray
    expected_regret: np.ndarray


@dataclass(frozen=True)
class Episodes:
    """One row for each re-plan, then one for the end of the run; one column for each parameter."""

    times: np.ndarray
    estimates: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    played: np.ndarray  # NaN while no theta had a plan


@dataclass(frozen=True)
class Trial:
    """One run of one agent."""

    run: int
    regret: float
    expected_regret: float
    estimate: ByName[float]
    interval: ByName[tuple[float, float]]
    covered: bool
    replans: int
    events: int
    failure: str | None
    contradiction: str | None
    theory: Theory | None  # the theorem has no events or draws
    curve: Curve = field(repr=False)
    episodes: Episodes = field(repr=False)
    trajectory: Trajectory | None = field(repr=False)  # thinned, and kept for run 0 only
    truth: ByName[float] = field(default_factory=ByName)
    gain: float = math.nan  # the optimal one at that truth
    gain_error: float = math.nan


@dataclass(frozen=True)
class LeftOut:
    """A drawn truth whose optimal plan did not converge, so that it has no regret."""

    run: int
    truth: ByName[float]
    reason: str


Outcome = Trial | LeftOut


@dataclass(frozen=True)
class Mean:
    """Over runs. One that failed counts as infinite."""

    mean: float
    standard_error: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        has_error = len(values) > 1 and all(map(math.isfinite, values))
        error = statistics.stdev(values) / math.sqrt(len(values)) if has_error else None
        return Mean(sum(values) / len(values), error)


@dataclass(frozen=True)
class Spread(Mean):
    median: float
    worst: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        mean = Mean.of(values)
        return cls(mean.mean, mean.standard_error, statistics.median(values), max(values))


@dataclass(frozen=True)
class AgentResult:
    regret: Spread
    expected_regret: Spread
    coverage: float
    replans: float  # the mean
    failures: int
    runs: tuple[Trial, ...]

    @classmethod
    def of(cls, runs: Sequence[Trial]) -> "AgentResult":
        runs = sorted(runs, key=lambda run: run.run)
        return cls(
            regret=Spread.of([run.regret for run in runs]),
            expected_regret=Spread.of([run.expected_regret for run in runs]),
            coverage=statistics.fmean(run.covered for run in runs),
            replans=statistics.fmean(run.replans for run in runs),
            failures=sum(run.failure is not None for run in runs),
            runs=tuple(runs),
        )


@dataclass(frozen=True)
class Difference:
    """One agent's regret less another's, on the same noise and truths."""

    agent: str
    against: str
    runs: int  # that both have
    expected_regret: Mean
    regret: Mean
    ratio: Mean | None  # of their mean expected regrets, if the divisor is positive
    wins: float  # the share of runs in which the agent's expected regret was the lower


@dataclass(frozen=True)
class ModelRecord:
    file: str  # its name, without the folder
    text: str
    set: dict[str, str]
    states: tuple[str, ...]
    actions: tuple[str, ...]


@dataclass(frozen=True)
class LogRecord:
    file: str | None  # None for a data frame or a mapping
    sha256: str | None  # of the file
    transitions: int
    transitions_sha256: str  # of the numbers that were read, as little-endian doubles


@dataclass(frozen=True)
class Condition:
    status: str
    reason: str


@dataclass(frozen=True)
class Verdicts:
    """What `check` said, as text."""

    conclusion: str
    conditions: ByName[Condition]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    gain: float  # with random truths this, its error and `truth` are NaN: each run has its own
    gain_error: float
    converged: bool  # the optimal plan, against which regret is measured
    truth: ByName[float]
    horizon: float
    seed: int
    delta: float
    equation: str
    conclusion: str  # of `check`
    warnings: tuple[str, ...]
    agents: ByName[AgentResult]
    ofusym: str  # the version that made the runs
    model: ModelRecord = field(repr=False)
    log: LogRecord | None = field(repr=False)
    verdicts: Verdicts = field(repr=False)
    paired: bool = False  # both regrets are then the oracle's reward less the agent's, on the same noise
    inputs: LogRecord | None = field(default=None, repr=False)  # that were replayed; it counts rows
    truths: str = "declared"
    differences: tuple[Difference, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    rules: ByName[str] = field(default_factory=ByName)  # where a stored agent's name now means another rule
