"""The unit of work that this process, a worker process and a cluster all run in the same way."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from ofusym.experiments.experiment import Experiment
from ofusym.experiments.results import LeftOut, Outcome
from ofusym.experiments.trial import run_trial

Progress = Callable[[float], None]
REPORT_SECONDS = 0.25  # between messages from a worker: often enough for a bar to move


class Batch(NamedTuple):
    """One run of some agents. Those that meet a drawn truth go together, so that it is solved once."""

    experiment: int  # its place in the job
    run: int
    agents: tuple[str, ...]

    def __str__(self) -> str:
        return f"run {self.run} of {', '.join(self.agents)}"


Finish = Callable[[Batch, list[Outcome]], None]


@dataclass(frozen=True)
class Job:
    experiments: Sequence[Experiment]

    def perform(self, batch: Batch, progress: Progress) -> list[Outcome]:
        experiment, count = self.experiments[batch.experiment], len(batch.agents)
        truth = experiment.truth(batch.run)
        if experiment.draws_truths and (reason := truth.optimum.reason):
            progress(1.0)
            return [LeftOut(batch.run, truth.named, reason)] * count

        def advance(finished: int, fraction: float) -> None:
            progress((finished + fraction) / count)

        return [
            run_trial(experiment, truth, agent, batch.run, partial(advance, finished))
            for finished, agent in enumerate(batch.agents)
        ]

    def packed(self) -> bytes:
        """For another process, lambdas included. Plans hold addresses of machine code, so they stay here."""
        import cloudpickle

        return cloudpickle.dumps(Job([replace(experiment) for experiment in self.experiments]))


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
