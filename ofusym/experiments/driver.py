"""`learn`: several agents and runs on common noise."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ofusym import options
from ofusym.agents.catalogue import STRATEGIES
from ofusym.agents.learner import require_learnable
from ofusym.agents.strategy import Strategy
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.experiments.crew import Crew, usable_cores
from ofusym.experiments.job import Job, Task, one_blas_thread
from ofusym.experiments.results import AgentResult, Learning, Run
from ofusym.experiments.trial import ORACLE, Experiment
from ofusym.language import Model
from ofusym.proof import check
from ofusym.results import ByName
from ofusym.simulation.streams import Schedule

_CHECK_SECONDS = 2.0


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
    progress: Callable[[float], None] | None = None,
    workers: int | None = None,
) -> Learning:
    """Let agents learn the model's true plant. With `log`, each starts from those transitions."""
    system, agents = compile_model(model), _by_name(agent)
    require_learnable(model, system)
    truth = ByName(zip(system.parameters.names, model.truth().tolist(), strict=True))
    schedule = Schedule.checked(system, horizon, runs, seed)
    delta, equation = (
        options.positive("delta", delta, 1),
        options.one_of("equation", equation, ("jump", "diffusion")),
    )
    earlier, warnings = None, []
    if log is not None:
        from ofusym.logs import read_log

        read = read_log(system, log, time, column, time_unit)
        earlier, warnings = read.transitions, list(read.warnings)
    experiment = Experiment(model, schedule, delta, equation, earlier)
    workers = usable_cores() if workers is None else options.whole("workers", workers, 1)
    done: dict[Task, Run] = {}
    tasks = [Task(name, run) for run in range(runs) for name in agents]
    with one_blas_thread():
        optimum = experiment.optimum
        Crew(Job(experiment, agents), tasks, workers, done.__setitem__, progress or (lambda _: None)).work()
    if not optimum.converged:
        warnings.append(f"regret is measured against a plan that did not converge: {optimum.reason}")
    conclusion = check(model, timeout=_CHECK_SECONDS).conclusion
    results = ByName(
        (name, AgentResult.of([done[Task(name, run)] for run in range(runs)])) for name in agents
    )
    warnings += _troubles(results)
    settings = schedule.horizon, schedule.seed, delta, equation
    return Learning(
        optimum.gain, optimum.error, optimum.converged, truth, *settings, conclusion, tuple(warnings), results
    )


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


def _troubles(results: Mapping[str, AgentResult]) -> list[str]:
    found = []
    for name, result in results.items():
        for kind, what in (
            ("failure", "diverged"),
            ("contradiction", "had data that contradict every theta"),
        ):
            if troubled := [run for run in result.runs if getattr(run, kind)]:
                count, first = f"{len(troubled)} of {len(result.runs)} runs", troubled[0]
                found.append(f"{name}: {count} {what}; in run {first.run}, {getattr(first, kind)}")
    return found
