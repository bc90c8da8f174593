"""Trajectories: thinned in memory, or whole in a CSV log."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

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


class LogWriter:
    """One row for each event, then one for what is visible when a run ends."""

    def __init__(self, file: TextIO, system: System) -> None:
        self._writer, self._actions = csv.writer(file, lineterminator="\n"), len(system.actions)
        names = [*system.visible.names, *system.actions.names]
        run, time, reward = (unused_name(name, names) for name in ("run", "time", "reward"))
        self._writer.writerow([run, time, *names, reward])

    def add(self, run: int, times: np.ndarray, records: Records, rewards: np.ndarray) -> None:
        columns = np.vstack([times, records.states, records.actions, rewards]).tolist()
        self._writer.writerows(zip([run] * len(times), *columns, strict=True))

    def finish(self, run: int, time: float, state: np.ndarray) -> None:
        self._writer.writerow([run, time, *state.tolist(), *[""] * (self._actions + 1)])


def least_bytes(system: System, schedule: Schedule) -> float:
    """A low estimate of a log's size. A number takes four characters or more, and 18 if noise moves it."""
    noisy = len(np.unique(system.step.entries("noise")[:, 0]))
    noisy = len(system.sensors) if system.is_filtered else noisy
    row = 2 + 4 * (2 + len(system.visible) + len(system.actions)) + 12 * noisy
    return row * schedule.runs * schedule.horizon / schedule.eps


def draw_trajectories(figure: Figure, system: System, trajectories: list[Trajectory]) -> None:
    """A panel for each of the first few states and actions, and one for the reward."""
    states, actions = system.states.names[:4], system.actions.names[:2]
    figure.set_figheight(1.5 * len(states + actions) + 2)
    axes = figure.subplots(len(states + actions) + 1, sharex=True)
    for trajectory in trajectories:
        for axis, (name, values) in zip(axes, trajectory.series(states, actions), strict=True):
            # Matplotlib's tick placement overflows on the last values of a run that diverged.
            axis.plot(trajectory.times, np.clip(values, -1e300, 1e300), linewidth=0.6)
            axis.set_ylabel(name)
    axes[-1].set_xlabel("time")
