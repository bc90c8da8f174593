"""`simulate`: its options, and the files that it writes."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.figures import figure_file
from ofusym.files import PathLike, replacing, require_distinct
from ofusym.language import Model, with_policy
from ofusym.simulating.jobs import EventJob, Job
from ofusym.simulating.results import Simulation, summary
from ofusym.simulation.recording import (
    EventLogWriter,
    LogWriter,
    draw_trajectories,
    least_bytes,
)
from ofusym.simulation.streams import Schedule

_RECORDED_POINTS = 1_000_000
_PLOTTED_RUNS, _PLOTTED_POINTS = 5, 4_000


def simulate(
    model: Model,
    policy: str = "optimal",
    horizon: float | None = None,
    runs: int = 1,
    seed: int = 0,
    record: bool = False,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    threads: int | None = None,
    progress: Callable[[float], None] | None = None,
    tol: float | None = None,
    inputs: Any = None,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
) -> Simulation:
    """Run the plant under "optimal", "random" or a formula such as "u = -2*x".

    `record` keeps each run's trajectory, thinned to a million points in all; `out` logs every event.
    `tol` is that of `solve`, for the optimal policy. `inputs` is a log to replay them from, whose length
    is then the default horizon; the options after it are those of `fit`.
    """
    model.require_reward()
    if isinstance(policy, str) and "=" in policy:
        model = with_policy(model, policy)
    elif policy not in ("optimal", "random"):
        value = f"-2*{model.states[0].name}" if model.states else "1"
        example = f"{model.actions[0].name if model.actions else 'u'} = {value}"
        raise ModelError(f"unknown policy {policy!r}", cure=f'use optimal, random or a formula: "{example}"')
    require_distinct(model=model.source.file, output=out, picture=plot)
    system, replay = compile_model(model), None
    if inputs is None:
        model.require_input_values()
    else:
        from ofusym.logs import read_inputs

        require_distinct(inputs=inputs if isinstance(inputs, str | os.PathLike) else None, output=out)
        replay = read_inputs(system, inputs, time, column, time_unit)
        horizon = replay.length if horizon is None else horizon
    schedule = Schedule.checked(system, horizon, runs, seed)
    threads = options.whole("threads", options.usable_cores() if threads is None else threads, 1)
    with ExitStack() as stack:
        figure = stack.enter_context(figure_file(plot))
        path = out if out is None else stack.enter_context(replacing(out, size=least_bytes(system, schedule)))
        job = (EventJob if system.is_event_driven else Job)(model, schedule, policy, progress, tol, replay)
        if record:
            job.recorded_runs, job.recorded_points = runs, max(2, _RECORDED_POINTS // runs)
        elif figure:
            job.recorded_runs, job.recorded_points = _PLOTTED_RUNS, _PLOTTED_POINTS
        if path:
            writer = EventLogWriter if system.is_event_driven else LogWriter
            job.log = writer(stack.enter_context(path.open("w", encoding="utf-8", newline="")), system)
        results = job.run_all(1 if path else threads)
        if figure:
            shown = [run.trajectory for run in results[:_PLOTTED_RUNS] if run.trajectory]
            draw_trajectories(figure, system, shown)
    return summary(results, schedule, job.warnings, job.way_in)
