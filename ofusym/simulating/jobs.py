"""The runs of one simulation: alone or side by side, and shared among threads."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ofusym.codegen import compile_model
from ofusym.language import Model
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulating.results import Run
from ofusym.simulation.events.ensemble import to_horizon
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant, describe_break, describe_fault, describe_refusal, side_by_side
from ofusym.simulation.recording import (
    EventLogWriter,
    LogWriter,
    Thinner,
    TimeThinner,
    Trajectory,
)
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Purpose, Schedule, Timestamps, random_actions

_FEWEST_LANES = 4


def inputs_met(system: System, replay: Replay | None) -> dict[int, tuple[float, float]]:
    start = system.states.start
    return replay.cover(system) if replay else {k: (start[k], start[k]) for k in system.states.inputs}


class Job:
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
        self.way_in = 0.0  # the extra reward from the start, where a plan knows it
        self.log: LogWriter | EventLogWriter | None = None
        self.warnings = replay.notes(schedule.horizon) if replay else ()
        if policy == "optimal" and self.system.actions:
            from ofusym.planning import plan_at

            plan = plan_at(self.system, self._theta, tol, inputs_met(self.system, replay))
            self._controller = plan.controller
            if not plan.converged:
                self.warnings += (f"the policy may not be optimal: {plan.reason}",)
            elif schedule.runs > 1 and not (self.system.is_filtered or self.system.states.inputs):
                self.way_in = plan.bias(self.system.states.start) if self.system.states else 0.0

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


class EventJob(Job):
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
