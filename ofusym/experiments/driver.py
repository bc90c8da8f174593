"""`learn`: several agents and runs on common noise. `sweep`: the same at each value of a constant."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby, islice
from numbers import Real
from pathlib import Path
from typing import Any

from ofusym.errors import ModelError
from ofusym.experiments import cluster
from ofusym.experiments.job import Batch, Job, Progress, one_blas_thread
from ofusym.experiments.learning import Learning
from ofusym.experiments.pool import Pool
from ofusym.experiments.results import Outcome, Task
from ofusym.experiments.storage.sweep_folder import SweepFolder
from ofusym.experiments.study import Agents, Study
from ofusym.experiments.sweeps import Sweep, spelt
from ofusym.files import PathLike
from ofusym.language import Model, parse
from ofusym.options import usable_cores, whole

_MOST_VALUES = 100  # each holds a plan in memory and a lock file open


def learn(
    model: Model,
    horizon: float | None = None,
    agent: Agents = "ofu",
    runs: int = 1,
    seed: int = 0,
    delta: float = 0.05,
    equation: str = "jump",
    log: Any = None,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    out: PathLike | None = None,
    inputs: Any = None,
    truths: str = "declared",
) -> Learning:
    """Let agents learn the model's true plant. With `log`, each starts from those transitions.

    With `truths="random"`, each run's truth is drawn from the parameters' ranges, the same for every agent.
    `inputs` is a log to replay them from, whose length is then the default horizon.
    Runs share at most `workers` processes, one a core by default, or go to the Dask `scheduler`, an
    address or a client. The folder `out` stores each run as it ends, and the same call resumes there.
    """
    reading = log, time, column, time_unit, inputs
    study = Study(model, horizon, agent, runs, seed, delta, equation, *reading, truths)
    with ExitStack() as stack:
        machines = _Machines(workers, scheduler, stack)
        if out is not None:
            study.claim(Path(out), stack)
        [result] = machines.carry_out([study], progress)
    return result


def sweep(
    model: Model,
    name: str,
    values: Iterable[float],
    horizon: float | None = None,
    *,
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    out: PathLike | None = None,
    **options: Any,
) -> Sweep:
    """`learn`, with the same options, at each of the values of a constant, a true value or "eps".

    All values meet the same noise and truths, over one horizon: by default that of the first.
    """
    source, numbers, studies = model.source, _numbers(name, values), []
    for value in numbers:
        varied = parse(source.text, {**source.overrides, name: spelt(value)}, file=source.file)
        studies.append(Study(varied, horizon, **options))
        horizon = studies[0].experiment.schedule.horizon
    with ExitStack() as stack:
        machines = _Machines(workers, scheduler, stack)
        folder = None if out is None else SweepFolder(Path(out), name, studies[0].asked)
        if folder:
            stack.enter_context(folder.claimed(numbers))
            for value, study in zip(numbers, studies, strict=True):
                study.claim(folder.home(value), stack)
        results = machines.carry_out(studies, progress)
        if folder:
            folder.publish()
    return Sweep.of(name, dict(zip(numbers, results, strict=True)))


def _numbers(name: str, values: Iterable[float]) -> list[float]:
    given = list(islice(values, _MOST_VALUES + 1)) if isinstance(values, Iterable) else []
    if not given or not all(isinstance(value, Real) and math.isfinite(value) for value in given):
        raise ModelError(f"the values of {name!r} must be a list of finite numbers, not {values!r}")
    if len(given) > _MOST_VALUES:
        raise ModelError(f"a sweep takes at most {_MOST_VALUES} values at a time")
    return list(dict.fromkeys(float(value) + 0.0 for value in given))  # adding 0 turns -0 into 0


class _Machines:
    """The cores of this machine, or a cluster, which is reached before anything is written."""

    def __init__(self, workers: int | None, scheduler: Any, stack: ExitStack) -> None:
        if workers is not None and scheduler is not None:
            raise ModelError("--workers is for this machine, and cannot be combined with --scheduler")
        self._workers = usable_cores() if workers is None else whole("workers", workers, 1)
        self._client = None if scheduler is None else stack.enter_context(cluster.connected(scheduler))

    @one_blas_thread()
    def carry_out(self, studies: Sequence[Study], progress: Progress | None) -> list[Learning]:
        for study in studies:
            study.begin()
        job = Job([study.experiment for study in studies])
        batches = [batch for index, study in enumerate(studies) for batch in _batches(index, study)]
        share = sum(len(batch.agents) for batch in batches) / max(1, sum(study.size for study in studies))

        def advance(fraction: float) -> None:
            if progress:
                progress(1 - (1 - fraction) * share)

        def finish(batch: Batch, outcomes: list[Outcome]) -> None:
            for agent, outcome in zip(batch.agents, outcomes, strict=True):
                studies[batch.experiment].store(Task(agent, batch.run), outcome)

        if self._client and batches:
            cluster.work_on(self._client, job, batches, finish, advance)
        else:
            Pool(job, batches, self._workers, finish, advance).work()
        return [study.end() for study in studies]


def _batches(index: int, study: Study) -> list[Batch]:
    if not study.experiment.draws_truths:
        return [Batch(index, task.run, (task.agent,)) for task in study.missing]
    by_run = groupby(study.missing, lambda task: task.run)
    return [Batch(index, run, tuple(task.agent for task in tasks)) for run, tasks in by_run]
