"""`simulate`: many runs of the true plant, on all cores."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.figures import figure_file
from ofusym.files import PathLike, replacing, require_distinct
from ofusym.language import Model, with_policy
from ofusym.results import counted
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.events.ensemble import to_horizon
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant, describe_break, describe_fault, describe_refusal, side_by_side
from ofusym.simulation.recording import (
    EventLogWriter,
    LogWriter,
    Thinner,
    TimeThinner,
    Trajectory,
    draw_trajectories,
    least_bytes,
)
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Purpose, Schedule, Timestamps, random_actions

if TYPE_CHECKING:
    from ofusym.planning import Plan

_RECORDED_POINTS = 1_000_000
_PLOTTED_RUNS, _PLOTTED_POINTS = 5, 4_000
_FEWEST_LANES = 4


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
        job = (_EventJob if system.is_event_driven else _Job)(model, schedule, policy, progress, tol, replay)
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
    return _summary(results, schedule, job.warnings)


def optimal_plan(model: Model, tol: float | None, replay: Replay | None) -> "Plan":
    """It covers only the inputs that a run will meet."""
    from ofusym.planning import solve

    names = (system := compile_model(model)).states.names
    return solve(model, tol=tol, ranges={names[k]: ends for k, ends in inputs_met(system, replay).items()})


def inputs_met(system: System, replay: Replay | None) -> dict[int, tuple[float, float]]:
    start = system.states.start
    return replay.cover(system) if replay else {k: (start[k], start[k]) for k in system.states.inputs}


class _Job:
    def __init__(
        self,
        model: Model,
        schedule: Schedule,
        policy: str,
        progress: Callable[[float], None] | None,
        tol: float | None,
        replay: Replay | None,
    ) -> None:
        self._replay = replay
        self._model, self._schedule, self._progress = model, schedule, progress
        self.system, self._theta = compile_model(model), model.truth()
        self._is_random = policy == "random" and len(self.system.actions) > 0
        self._controller: Controller | None = None
        self._events_made, self._stopped = 0.0, threading.Event()
        self.recorded_runs, self.recorded_points = 0, 0
        self.log: LogWriter | EventLogWriter | None = None
        self.warnings = replay.notes(schedule.horizon) if replay else ()
        if policy == "optimal" and self.system.actions:
            plan = optimal_plan(model, tol, replay)
            self._controller = plan.controller
            if not plan.converged:
                self.warnings += (f"the policy may not be optimal: {plan.reason}",)

    def run_all(self, threads: int) -> list[Run]:
        runs = self._schedule.runs
        # Projections and draws work lane by lane anyway, and only a run alone notices that one failed.
        is_stepped = self.system.outcomes and not self.system.is_event_driven
        is_alone = self.log or self._is_random or self._replay or self.system.constraints or is_stepped
        alone = runs if is_alone else min(runs, self.recorded_runs)
        groups = [range(run, run + 1) for run in range(alone)]
        if together := runs - alone:
            count = min(together, threads * math.ceil(together / (LANES * threads)))
            ends = [alone + together * k // count for k in range(count + 1)]
            groups += map(range, ends, ends[1:])
        if threads == 1 or len(groups) == 1:
            return [run for group in groups for run in self._run_group(group)]
        with ThreadPoolExecutor(threads) as pool:
            try:
                return [run for results in pool.map(self._run_group, groups) for run in results]
            finally:
                self._stopped.set()

    def _run_group(self, runs: Sequence[int]) -> list[Run]:
        if len(runs) < _FEWEST_LANES:
            return [self._run_alone(run) for run in runs]
        for events, totals in side_by_side(self.system, self._theta, self._schedule, runs, self._controller):  # noqa: B007
            self._report(events)
        # A run that failed is repeated alone, which finds the event and the cause.
        return [
            _finished(total, self._schedule.events(run)) if math.isfinite(total) else self._run_alone(run)
            for run, total in zip(runs, totals.tolist(), strict=True)
        ]

    def _run_alone(self, run: int) -> Run:
        plant = Plant(self.system, self._theta, self._schedule, run, self._replay)
        rng = self._schedule.stream(run, Purpose.POLICY)
        is_recorded = run < self.recorded_runs
        thinner = Thinner(self.system, plant.remaining, self.recorded_points) if is_recorded else None
        clock = Timestamps(self._schedule, run) if thinner or self.log else None
        total, failure, controller = 0.0, None, self._controller and self._controller.started()
        while plant.remaining:
            count = min(plant.remaining, plant.longest_stretch)
            policy = random_actions(self.system.actions, rng, count) if self._is_random else controller
            stretch = plant.preview(policy, count, total)
            total, records = stretch.total, stretch.actual
            if failure is None and not math.isfinite(total):
                bad = int(np.argmax(np.nan_to_num(np.abs(stretch.rewards), nan=np.inf, posinf=np.inf)))
                at = self._model.require_reward().place, total, plant.events + bad, records.states[:, bad]
                failure = describe_fault(self._model, "the reward", *at)
            plant.accept(stretch, records.size)
            if clock:
                times = clock.next(count)[: records.size]
                if thinner:
                    thinner.add(records, stretch.rewards, times)
                if self.log:
                    self.log.add(run, times, stretch.records, stretch.rewards)
            self._report(count)
            if stretch.broken_state is not None:
                failure = describe_break(self._model, stretch, plant)
                break
        if self.log and clock and not plant.remaining:
            self.log.finish(run, clock.next(1).item(), plant.observation)
        return _finished(total, plant.events, failure, thinner.trajectory() if thinner else None)

    def _report(self, events: float) -> None:
        if self._stopped.is_set():
            raise KeyboardInterrupt
        self._events_made += events
        if self._progress:
            planned = self._schedule.runs * self._schedule.horizon / self._schedule.eps
            self._progress(min(1.0, self._events_made / planned))


class _EventJob(_Job):
    """Under `clock events`. As eps is 1, progress is reported in time."""

    @property
    def _has_memory(self) -> bool:
        return bool(self._controller and self._controller.memory)

    def _run_group(self, runs: Sequence[int]) -> list[Run]:
        if len(runs) < _FEWEST_LANES or self._has_memory:
            return [self._run_alone(run) for run in runs]
        done, horizon = 0.0, self._schedule.horizon
        for ensemble in to_horizon(self.system, self._theta, self._schedule, runs, self._controller):
            self._report(-done + (done := float(np.nansum(ensemble.times))))
        # The last step ends at the horizon, with no event.
        return [
            Run(total / horizon, steps - 1, time=horizon) if math.isfinite(total) else self._run_alone(run)
            for run, total, steps in zip(
                runs, ensemble.totals.tolist(), ensemble.events.tolist(), strict=True
            )
        ]

    def _run_alone(self, run: int) -> Run:
        plant = EventPlant(self.system, self._theta, self._schedule, run, self._replay)
        thinner = TimeThinner(self.system, self.recorded_points) if run < self.recorded_runs else None
        is_watched = thinner or self.log or self._is_random or self._has_memory or self._replay
        rng = self._schedule.stream(run, Purpose.POLICY) if self._is_random else None
        total, events, refusal, controller = 0.0, 0, None, self._controller and self._controller.started()
        while plant.remaining and not refusal:
            before = plant.time
            if is_watched:
                count = min(plant.remaining, LANES if self._replay else plant.longest_stretch)
                stretch = plant.preview(
                    random_actions(self.system.actions, rng, count) if rng else controller, count, total
                )
                plant.accept(stretch, stretch.records.size)
                total, refusal, times = stretch.total, stretch.refusal, np.r_[before, stretch.ends][:-1]
                events += int(stretch.records.outcomes[self.system.outcomes.events].sum())
                if thinner:
                    thinner.add(stretch.actual, stretch.rewards, times)
                if self.log:
                    self.log.add(run, times, stretch.records, stretch.rewards)
            else:
                total, refusal = plant.skip(controller, total)
                events = plant.events - (not plant.remaining)
            self._report(plant.time - before)
        if self.log:
            self.log.finish(run, plant.time, plant.observation)
        failure = describe_refusal(refusal, events) if refusal else None
        mean = total / plant.time if plant.time else math.nan
        return Run(mean, events, failure, thinner.trajectory() if thinner else None, plant.time)


def _finished(
    total: float, events: int, failure: str | None = None, trajectory: Trajectory | None = None
) -> Run:
    return Run(total / events if events else math.nan, events, failure, trajectory)


def _summary(runs: list[Run], schedule: Schedule, warnings: tuple[str, ...]) -> Simulation:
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
    horizon, seed, failure = schedule.horizon, schedule.seed, failures[0] if failures else None
    return Simulation(mean, error, events, horizon, seed, bool(failures), failure, warnings, tuple(runs))
