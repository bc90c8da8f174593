"""Trajectories: thinned in memory, or whole in a CSV log."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from ofusym.figures import Figure
from ofusym.results import unused_name
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.simulation.streams import Schedule


@dataclass(frozen=True)
class Trajectory:
    """Every `stride`-th event of a run, one a row."""

    stride: int
    times: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    def series(self, states: Sequence[str], actions: Sequence[str]) -> list[tuple[str, np.ndarray]]:
        """As many states and actions as are named, then the reward."""
        named = *zip(states, self.states.T, strict=False), *zip(actions, self.actions.T, strict=False)
        return [*named, ("reward", self.rewards)]


class Thinner:
    def __init__(self, system: System, events: int, most_points: int) -> None:
        self._stride, self._seen = max(1, -(-events // most_points)), 0
        self._states, self._eps = len(system.states), system.eps
        self._rows = [np.empty((0, 2 + len(system.states) + len(system.actions)))]

    def add(self, records: Records, rewards: np.ndarray, times: np.ndarray | None = None) -> None:
        """Without `times`, each event is taken to last eps."""
        kept = np.arange(-self._seen % self._stride, len(rewards), self._stride)
        if len(kept):
            stamps = (self._seen + kept) * self._eps if times is None else times[kept]
            parts = stamps, records.states[:, kept], records.actions[:, kept], rewards[kept]
            self._rows.append(np.vstack(parts).T)
        self._seen += len(rewards)

    def trajectory(self) -> Trajectory:
        table, split = np.concatenate(self._rows), 1 + self._states
        return Trajectory(self._stride, table[:, 0], table[:, 1:split], table[:, split:-1], table[:, -1])


class TimeThinner(Thinner):
    """For a run whose number of events is not known: the stride doubles whenever too many are kept."""

    def __init__(self, system: System, most_points: int) -> None:
        super().__init__(system, 1, 1)
        self._most = max(2, most_points)

    def add(self, records: Records, rewards: np.ndarray, times: np.ndarray | None = None) -> None:
        super().add(records, rewards, times)
        while self._seen > self._most * self._stride:
            self._rows, self._stride = [np.concatenate(self._rows)[::2]], 2 * self._stride


class LogWriter:
    """One row for each step, then one for what is visible when a run ends."""

    def __init__(self, file: TextIO, system: System) -> None:
        self._writer, self._given = csv.writer(file, lineterminator="\n"), len(system.idle)
        names = [*system.visible.names, *system.actions.names, *system.outcomes.names]
        run, time, reward = (unused_name(name, names) for name in ("run", "time", "reward"))
        self._writer.writerow([run, time, *names, reward])

    def add(self, run: int, times: np.ndarray, records: Records, rewards: np.ndarray) -> None:
        columns = np.vstack([times, records.states, records.given, rewards]).tolist()
        self._writer.writerows(zip([run] * len(times), *columns, strict=True))

    def finish(self, run: int, time: float, state: np.ndarray) -> None:
        self._writer.writerow([run, time, *state.tolist(), *[""] * (self._given + 1)])


class EventLogWriter:
    """One row for the moment after each event, with the draws and the pay of the step that it ended."""

    def __init__(self, file: TextIO, system: System) -> None:
        self._writer, self._outcomes = csv.writer(file, lineterminator="\n"), system.outcomes
        self._actions, draws = len(system.actions), system.outcomes.names[: len(system.outcomes.draws)]
        names = [*system.visible.names, *system.actions.names, *draws]
        run, time, event, reward = (unused_name(name, names) for name in ("run", "time", "event", "reward"))
        self._writer.writerow([run, time, event, *names, reward])
        self._labels = np.array(["", *system.outcomes.names[len(draws) :]], object)
        self._run, self._blank = -1, [""] * (2 + len(draws))
        self._last: list[Any] = self._blank  # the event, the draws and the pay of the step before

    def add(self, run: int, times: np.ndarray, records: Records, rewards: np.ndarray) -> None:
        if run != self._run:
            self._run, self._last = run, self._blank
        draws, counts = np.split(records.outcomes, [len(self._outcomes.draws)])
        labels = self._labels[(np.arange(1, len(self._labels)) @ counts).astype(int)]
        ended = [labels.tolist(), *draws.tolist(), rewards.tolist()]
        event, *rest = ([before, *column] for before, column in zip(self._last, ended, strict=True))
        self._last = [column.pop() for column in (event, *rest)]
        held = np.vstack([records.states, records.actions]).tolist()
        self._writer.writerows(zip([run] * len(times), times.tolist(), event, *held, *rest, strict=True))

    def finish(self, run: int, time: float, state: np.ndarray) -> None:
        self._writer.writerow(
            [run, time, self._last[0], *state.tolist(), *[""] * self._actions, *self._last[1:]]
        )


def least_bytes(system: System, schedule: Schedule) -> float:
    """A low estimate of a log's size. A number takes four characters or more, and 18 if noise moves it."""
    if system.is_event_driven:  # nothing says how many events there will be
        return 0.0
    noisy = len(np.unique(system.step.entries("noise")[:, 0]))
    noisy = len(system.sensors) if system.is_filtered else noisy
    row = 2 + 4 * (2 + len(system.visible) + len(system.actions)) + 12 * noisy
    return row * schedule.runs * schedule.horizon / schedule.eps


def draw_trajectories(figure: Figure, system: System, trajectories: list[Trajectory]) -> None:
    """A panel for each of the first few states and actions, and one for the reward."""
    states, actions = system.states.names[:4], system.actions.names[:2]
    figure.set_figheight(1.5 * len(states + actions) + 2)
    axes = figure.subplots(len(states + actions) + 1, sharex=True, squeeze=False)[:, 0]
    for trajectory in trajectories:
        for axis, (name, values) in zip(axes, trajectory.series(states, actions), strict=True):
            # Matplotlib's tick placement overflows on the last values of a run that diverged.
            axis.plot(trajectory.times, np.clip(values, -1e300, 1e300), linewidth=0.6)
            axis.set_ylabel(name)
    axes[-1].set_xlabel("time")
