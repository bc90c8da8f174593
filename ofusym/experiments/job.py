"""The unit of work that this process, a worker process and a cluster all run in the same way."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from ofusym.agents.strategy import Strategy
from ofusym.experiments.results import Trial
from ofusym.experiments.trial import Experiment, run_trial

Progress = Callable[[float], None]
REPORT_SECONDS = 0.25  # between messages from a worker: often enough for a bar to move


class Task(NamedTuple):
    agent: str
    run: int

    def __str__(self) -> str:
        return f"run {self.run} of {self.agent}"


Finish = Callable[[Task, Trial], None]


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    agents: Mapping[str, str | Strategy]

    def perform(self, task: Task, progress: Progress | None = None) -> Trial:
        return run_trial(self.experiment, self.agents[task.agent], task.run, progress)

    def packed(self) -> bytes:
        """For another process, lambdas included. Plans hold addresses of machine code, so they stay here."""
        import cloudpickle

        return cloudpickle.dumps(Job(replace(self.experiment), self.agents))


def throttled(progress: Progress) -> Progress:
    due = 0.0

    def report(fraction: float) -> None:
        nonlocal due
        if (now := time.monotonic()) > due:
            due = now + REPORT_SECONDS
            progress(fraction)

    return report


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The order of a threaded sum, and so its last bit, depends on the number of threads."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be found

    return ThreadpoolController()
