"""Trying policies in the simulator, at a theta that the agent supposes and all on the same noise."""

from functools import cached_property

import numpy as np

from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.online import Belief
from ofusym.planning.interface import Outline
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant, Stretch
from ofusym.simulation.streams import Schedule, usual_step

_WAY_IN = 8  # the first such part of a run is left out
_WAITS_A_STEP = 100  # usual ones, after which a run under `clock events` is taken to have stopped
_SCORED = 256  # steps, at which the information of a run is taken
_DISTINCT = 32  # a run is long enough when it has so many stretches that hardly resemble the last


class Rehearsal:
    """Runs have at least `steps`, and more if that is too few for the `own` plan to go through its states."""

    def __init__(self, system: System, theta: np.ndarray, own: Outline, seed: int, steps: int) -> None:
        schedule = Schedule(system.eps, False, _WAITS_A_STEP * steps * usual_step(system), 1, seed)
        self._plant = (EventPlant if system.is_event_driven else Plant)(system, theta, schedule, 0)
        self._system, self._steps = system, steps
        if (start := own.start) is not None:
            self._plant.state[system.states.inputs] = start[system.states.inputs]
        self.own = self.of(own.controller)
        while self.own and self._steps < self._plant.longest_stretch and self.own.is_short:
            self._steps *= 3
            self.own = self.of(own.controller)

    def of(self, policy: Controller) -> "Run | None":
        """None if the run breaks."""
        stretch = self._plant.preview(policy, self._steps)
        is_sound = stretch.broken_state is None and np.isfinite(stretch.total)
        return Run(self._system, stretch) if is_sound else None


class Run:
    def __init__(self, system: System, stretch: Stretch) -> None:
        self._system, self._stretch = system, stretch
        self._first = stretch.actual.size // _WAY_IN
        self._times = stretch.actual.durations[self._first :].cumsum()

    @property
    def pace(self) -> float:
        """Steps in unit time."""
        return float(len(self._times) / self._times[-1])

    @property
    def rewards(self) -> np.ndarray:
        """Of each step."""
        return self._stretch.rewards[self._first :]

    @property
    def is_short(self) -> bool:
        """Whether some state's correlation from one stretch to the next is over 0.65."""
        states = self.sample(_DISTINCT).states[~self._system.is_held]
        return bool(((np.diff(states) ** 2).mean(axis=1) < 0.7 * states.var(axis=1)).any())

    def sample(self, count: int) -> Records:
        """The steps, with all their states, that are under way at evenly spread times."""
        return self._stretch.actual.take(self._columns(count))

    def loss_rate(self, best: Outline, count: int) -> float:
        """Against that plan, at so many of the steps."""
        points = self.sample(count)
        return float(best.loss_rates(points.states, points.actions).mean())

    def _columns(self, count: int) -> np.ndarray:
        # Steps of the golden ratio keep a periodic state from being met in one phase.
        moments = (np.arange(count) + np.arange(count) * 0.618034 % 1) * (self._times[-1] / count)
        return self._first + self._times.searchsorted(moments, side="right")

    @cached_property
    def _seen(self) -> tuple[Sample, float]:
        """Some records as an agent would have them, and the time that they stand for."""
        records = self._stretch.records
        if not self._system.is_filtered:  # a filter cannot skip any
            every = 1 + len(self._times) // _SCORED
            records = records.take(slice(self._first + (len(self._times) - 1) % every, None, every))
        return Sample(records.table, (records.size,)), float(records.durations.sum())

    def _loss(self, belief: Belief) -> Loss:
        return Loss.over(belief.likelihood_set.loss.likelihood, self._seen[0], belief.part_weights)

    def information(self, belief: Belief) -> np.ndarray:
        """The Fisher information in unit time, in units of what is known already."""
        root = self._loss(belief)(belief.estimate).root() @ belief.likelihood_set.basins[0].spread.T
        return root.T @ root / self._seen[1]

    def evidence(self, belief: Belief, thetas: np.ndarray) -> np.ndarray:
        """The Kullback-Leibler divergence of each row from the estimate, in unit time."""
        divergences = self._loss(belief).divergence_from(belief.estimate).values(thetas)
        return np.maximum(divergences, 0) / self._seen[1]
