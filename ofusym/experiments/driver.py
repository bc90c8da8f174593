"""`learn`: several agents and runs on common noise."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import ofusym
from ofusym import options
from ofusym.agents.catalogue import STRATEGIES, strategy_for
from ofusym.agents.learner import require_learnable, require_suited
from ofusym.agents.strategy import Strategy
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.experiments import cluster
from ofusym.experiments.job import Job, Progress, Task, one_blas_thread
from ofusym.experiments.learning import Learning
from ofusym.experiments.pool import Pool
from ofusym.experiments.results import LogRecord, ModelRecord, Trial
from ofusym.experiments.storage.folder import Folder
from ofusym.experiments.trial import ORACLE, Experiment
from ofusym.experiments.verdicts import verdicts_on
from ofusym.files import PathLike
from ofusym.language import Model
from ofusym.planning import EQUATIONS
from ofusym.results import ByName
from ofusym.simulation.streams import Schedule

_CHECK_SECONDS, _REPORT_CHECK_SECONDS = 2.0, 20.0


def learn(
    model: Model,
    horizon: float | None = None,
    agent: str | Strategy | Sequence[str | Strategy] = "ofu",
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
) -> Learning:
    """Let agents learn the model's true plant. With `log`, each starts from those transitions.

    `inputs` is a log to replay them from, whose length is then the default horizon.
    Runs share at most `workers` processes, one a core by default, or go to the Dask `scheduler`, an
    address or a client. The folder `out` stores each run as it ends, and the same call resumes there.
    """
    system, agents = compile_model(model), _by_name(agent)
    require_learnable(model, system)
    for strategy in (strategy_for(each) for each in agents.values() if each != ORACLE):
        require_suited(strategy, system)
    model.truth()
    replay = None
    if inputs is None:
        model.require_input_values()
    else:
        from ofusym.logs import read_inputs

        replay = read_inputs(system, inputs, time, column, time_unit)
        horizon = replay.length if horizon is None else horizon
    schedule = Schedule.checked(system, horizon, runs, seed)
    delta = options.positive("delta", delta, 1)
    equation = options.one_of("equation", equation, EQUATIONS)
    if workers is not None and scheduler is not None:
        raise ModelError("--workers is for this machine, and cannot be combined with --scheduler")
    workers = options.usable_cores() if workers is None else options.whole("workers", workers, 1)
    earlier = None
    warnings = replay.notes(schedule.horizon) if replay else ()
    if log is not None:
        from ofusym.logs import read_log

        read = read_log(system, log, time, column, time_unit)
        earlier, warnings = read.records, (*warnings, *read.warnings)
    elif (time or column or time_unit) and not replay:
        raise ModelError("--time, --column and --time-unit describe a log", cure="give one with --from")
    job = Job(Experiment(model, schedule, delta, equation, earlier, replay), agents)
    asked = _asked(job.experiment, None if earlier is None else _log_record(log, earlier.table))
    if replay:
        asked["inputs"] = _log_record(inputs, np.vstack([replay.times, replay.values]))
    tasks = [Task(name, run) for run in range(schedule.runs) for name in agents]

    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connected(scheduler))
        folder = None if out is None else stack.enter_context(Folder(Path(out), asked, agents).claimed())
        done: dict[Task, Trial] = folder.runs if folder else {}
        missing = [task for task in tasks if task not in done]
        if folder:
            folder.require_room_for(missing)
            if folder.is_from_another_release and not missing:
                return folder.setting().with_runs({task: done[task] for task in tasks})
        stack.enter_context(one_blas_thread())
        setting = _setting(
            job.experiment, asked, warnings, _REPORT_CHECK_SECONDS if folder else _CHECK_SECONDS
        )
        if not setting.converged and job.experiment.planner.solve(model.truth()) is None:
            return replace(
                setting,
                warnings=(f"regret is undefined, so nothing was run: {job.experiment.optimum.reason}",),
            )
        if folder:
            setting = folder.begin(setting)

        def advance(fraction: float) -> None:
            if progress:
                progress(1 - (1 - fraction) * len(missing) / len(tasks))

        finish = folder.store if folder else done.__setitem__
        if client and missing:
            cluster.work_on(client, job, missing, finish, advance)
        else:
            Pool(job, missing, workers, finish, advance).work()
        if folder:
            _publish(folder, job.experiment)
    return setting.with_runs({task: done[task] for task in tasks})


def _by_name(given: str | Strategy | Sequence[str | Strategy]) -> dict[str, str | Strategy]:
    agents: dict[str, str | Strategy] = {}
    for agent in [given] if isinstance(given, str | Strategy) else given:
        name = (
            agent.name
            if isinstance(agent, Strategy)
            else options.one_of("agent", agent, [*STRATEGIES, ORACLE])
        )
        if agents.setdefault(name, agent) != agent:
            raise ModelError(f"two agents are named {name!r}")
    if not agents:
        raise ModelError("there is no agent to run")
    return agents


def _asked(experiment: Experiment, log: LogRecord | None) -> dict[str, Any]:
    """The part of the result that is known before any work."""
    source, system = experiment.model.source, compile_model(experiment.model)
    names = system.states.names, system.actions.names
    return {
        "model": ModelRecord(Path(source.file).name, source.text, dict(source.overrides), *names),
        "log": log,
        "horizon": experiment.schedule.horizon,
        "seed": experiment.schedule.seed,
        "delta": experiment.delta,
        "equation": experiment.equation,
    }


def _log_record(log: Any, table: np.ndarray) -> LogRecord:
    name = file_hash = None
    if isinstance(log, str | os.PathLike) and (path := Path(log)).is_file():
        with path.open("rb") as file:
            name, file_hash = path.name, hashlib.file_digest(file, "sha256").hexdigest()
    numbers = np.ascontiguousarray(table, dtype="<f8")
    return LogRecord(name, file_hash, table.shape[1], hashlib.sha256(numbers.data).hexdigest())


def _setting(
    experiment: Experiment, asked: Mapping[str, Any], warnings: tuple[str, ...], check_seconds: float
) -> Learning:
    model, optimum = experiment.model, experiment.optimum
    if not optimum.converged:
        warnings += (f"regret is measured against a plan that did not converge: {optimum.reason}",)
    elif optimum.method == "ridge" and not experiment.is_paired:
        hidden = (optimum.bounds[1] - optimum.gain) * experiment.schedule.horizon
        warnings += (
            f"the optimum is known only within bounds, so true regret may be up to {hidden:.2g} more",
        )
    verdicts = verdicts_on(model, check_seconds)
    return Learning(
        gain=optimum.gain,
        gain_error=optimum.error,
        converged=optimum.converged,
        truth=ByName(zip(compile_model(model).parameters.names, model.truth().tolist(), strict=True)),
        conclusion=verdicts.conclusion,
        warnings=warnings,
        agents=ByName(),
        ofusym=ofusym.__version__,
        verdicts=verdicts,
        paired=experiment.is_paired,
        **asked,
    )


def _publish(folder: Folder, experiment: Experiment) -> None:
    """From all the runs in the folder, so that asking for fewer loses nothing."""
    from ofusym.experiments.page import report

    everything = folder.everything()
    folder.write_summaries(everything)
    folder.write_report(report(everything, experiment))
