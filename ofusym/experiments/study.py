"""One experiment on its way: what was asked, which runs are missing, and where they go."""

import hashlib
import math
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
from ofusym.errors import ModelError, Place
from ofusym.experiments.experiment import TRUTHS, Experiment
from ofusym.experiments.learning import Learning
from ofusym.experiments.results import ORACLE, LogRecord, ModelRecord, Outcome, Task
from ofusym.experiments.storage.folder import Folder
from ofusym.experiments.verdicts import verdicts_on
from ofusym.language import Model
from ofusym.planning import EQUATIONS
from ofusym.results import ByName
from ofusym.simulation.streams import Schedule

Agents = str | Strategy | Sequence[str | Strategy]
_CHECK_SECONDS, _REPORT_CHECK_SECONDS = 2.0, 20.0


class Study:
    """Making one checks the options of `learn` and reads the logs, but solves and writes nothing."""

    def __init__(
        self,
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
        inputs: Any = None,
        truths: str = "declared",
    ) -> None:
        system, agents = compile_model(model), _by_name(agent)
        require_learnable(model, system)
        for strategy in (strategy_for(each) for each in agents.values() if each != ORACLE):
            require_suited(strategy, system)
        _require_truths(model, options.one_of("truths", truths, TRUTHS))
        replay = earlier = None
        if inputs is None:
            model.require_input_values()
        else:
            from ofusym.logs import read_inputs

            replay = read_inputs(system, inputs, time, column, time_unit)
            horizon = replay.length if horizon is None else horizon
        schedule = Schedule.checked(system, horizon, runs, seed)
        delta = options.positive("delta", delta, 1)
        equation = options.one_of("equation", equation, EQUATIONS)
        self._warnings = replay.notes(schedule.horizon) if replay else ()
        if log is not None:
            from ofusym.logs import read_log

            read = read_log(system, log, time, column, time_unit)
            earlier, self._warnings = read.records, (*self._warnings, *read.warnings)
        elif (time or column or time_unit) and not replay:
            raise ModelError("--time, --column and --time-unit describe a log", cure="give one with --from")
        self.experiment = Experiment(model, agents, schedule, delta, equation, earlier, replay, truths)
        source, names = model.source, (system.states.names, system.actions.names)
        # The part of the result that is known before any work.
        self.asked: dict[str, Any] = {
            "model": ModelRecord(Path(source.file).name, source.text, dict(source.overrides), *names),
            "log": None if earlier is None else _log_record(log, earlier.table),
            "inputs": replay and _log_record(inputs, np.vstack([replay.times, replay.values])),
            "horizon": schedule.horizon,
            "seed": schedule.seed,
            "delta": delta,
            "equation": equation,
            "truths": truths,
        }
        self._tasks = [Task(name, run) for run in range(schedule.runs) for name in agents]
        self._done: dict[Task, Outcome] = {}
        self._folder: Folder | None = None
        self._setting: Learning | None = None

    @property
    def size(self) -> int:
        return len(self._tasks)

    @property
    def missing(self) -> list[Task]:
        return [task for task in self._tasks if task not in self._done]

    def claim(self, root: Path, stack: ExitStack) -> None:
        """Take the folder until the stack closes, and with it the runs that it holds."""
        agents = self.experiment.agents
        folder = stack.enter_context(Folder(root, self.asked, agents).claimed())
        self._done = folder.runs
        folder.require_room_for(self.missing)
        agents = {name: folder.rules.get(name, agent) for name, agent in agents.items()}
        self.experiment = replace(self.experiment, agents=agents)
        if folder.is_from_another_release and not self.missing:
            self._setting = folder.setting()
        else:
            self._folder = folder

    def begin(self) -> None:
        """Find what does not depend on the runs."""
        if self._setting:
            return
        experiment = self.experiment
        verdicts = verdicts_on(experiment.model, _REPORT_CHECK_SECONDS if self._folder else _CHECK_SECONDS)
        self._setting = setting = Learning(
            gain=math.nan,
            gain_error=math.nan,
            converged=True,
            truth=ByName((name, math.nan) for name in experiment.system.parameters.names),
            conclusion=verdicts.conclusion,
            warnings=self._warnings,
            agents=ByName(),
            ofusym=ofusym.__version__,
            verdicts=verdicts,
            paired=experiment.is_paired,
            **self.asked,
        )
        if not experiment.draws_truths:
            self._setting = setting = _with_declared_truth(setting, experiment)
            theta, optimum = experiment.declared
            if not optimum.converged and experiment.planner.solve(theta) is None:
                warning = f"regret is undefined, so nothing was run: {optimum.reason}"
                self._setting, self._tasks, self._folder = replace(setting, warnings=(warning,)), [], None
        if self._folder:
            self._setting = self._folder.begin(setting)

    def store(self, task: Task, outcome: Outcome) -> None:
        if self._folder:
            self._folder.store(task, outcome)
        self._done[task] = outcome

    def end(self) -> Learning:
        """The runs that were asked for. The files cover all that is stored, so that none is lost."""
        if self._folder:
            from ofusym.experiments.page import report

            everything = self._folder.everything()
            self._folder.write_summaries(everything)
            if everything.agents:
                self._folder.write_report(report(everything, self.experiment))
        assert self._setting is not None
        return self._setting.with_runs({task: self._done[task] for task in self._tasks})


def _by_name(given: Agents) -> dict[str, str | Strategy]:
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


def _require_truths(model: Model, truths: str) -> None:
    if truths == "declared":
        try:
            model.truth()
        except ModelError as error:
            raise ModelError(error.message, error.place, f"{error.cure}, or --truths random") from None
        return
    if not model.parameters:
        raise ModelError("the model has no parameter to draw", Place(model.source.file), "leave out --truths")
    given = {target.partition("[")[0].strip() for target in model.source.overrides}
    for parameter in model.parameters:
        if (name := parameter.name.partition("[")[0]) in given:
            message = f"'{name}' is given a true value, but --truths random draws one for each run"
            raise ModelError(message, parameter.place, "to keep it fixed, make it a 'const'")


def _log_record(log: Any, table: np.ndarray) -> LogRecord:
    name = file_hash = None
    if isinstance(log, str | os.PathLike) and (path := Path(log)).is_file():
        with path.open("rb") as file:
            name, file_hash = path.name, hashlib.file_digest(file, "sha256").hexdigest()
    numbers = np.ascontiguousarray(table, dtype="<f8")
    return LogRecord(name, file_hash, table.shape[1], hashlib.sha256(numbers.data).hexdigest())


def _with_declared_truth(setting: Learning, experiment: Experiment) -> Learning:
    optimum, warnings = experiment.declared.optimum, setting.warnings
    if not optimum.converged:
        warnings += (f"regret is measured against a plan that did not converge: {optimum.reason}",)
    elif optimum.method == "ridge" and not experiment.is_paired:
        hidden = (optimum.bounds[1] - optimum.gain) * experiment.schedule.horizon
        warnings += (
            f"the optimum is known only within bounds, so true regret may be up to {hidden:.2g} more",
        )
    return replace(
        setting,
        gain=optimum.gain,
        gain_error=optimum.error,
        converged=optimum.converged,
        truth=experiment.declared.named,
        warnings=warnings,
    )
