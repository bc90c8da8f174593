"""A run's regret so far, against the optimal plan or against the oracle's own run."""

import numpy as np

from ofusym.experiments.gap_table import POINTS, GapTable
from ofusym.experiments.results import Curve
from ofusym.planning import Plan
from ofusym.planning.noise import Noisy
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Schedule

# Shares of the horizon at which regret is noted: even steps, and early ones for a logarithmic axis.
_CHECKPOINTS = np.unique(np.concatenate([np.geomspace(1e-5, 1, 51)[:-1].round(8), np.arange(1, 101) / 100]))
_ROUNDING = 1e-9  # of a sum of waits, beside the horizon at which they end


class Ledger:
    """Adds up the reward earned and the expected regret, and notes both at each checkpoint."""

    def __init__(self, optimum: Plan, schedule: Schedule, events: int) -> None:
        self._optimum, self._eps = optimum, schedule.eps
        horizon = schedule.horizon if schedule.is_poisson else events * self._eps
        self._marks = np.rint(_CHECKPOINTS * events).astype(int)
        self._times = _CHECKPOINTS * horizon
        self._noted = np.where(self._marks == 0, np.zeros((2, 1)), np.nan)
        self.totals = np.zeros(2)
        self._table: GapTable | None = None

    def _gaps(self, policy: Controller | np.ndarray, played: Records, rewards: np.ndarray) -> np.ndarray:
        if (
            len(played.states) > 1
            or len(played.outcomes)
            or played.size < POINTS
            or isinstance(policy, np.ndarray | Noisy)
        ):
            return self._optimum.gaps(played.states, played.actions)
        if self._table is None or self._table.policy is not policy:
            self._table = GapTable(self._optimum, policy)
        return self._table(played)

    def add(self, first: int, policy: Controller | np.ndarray, played: Records, rewards: np.ndarray) -> None:
        gaps = self._gaps(policy, played, rewards)
        position = 0
        with np.errstate(over="ignore", invalid="ignore"):
            for mark in range(*self._marks.searchsorted([first, first + played.size], side="right")):
                end = self._marks[mark] - first
                self.totals += rewards[position:end].sum(), gaps[position:end].sum()
                self._noted[:, mark], position = self.totals, end
            self.totals += rewards[position:].sum(), gaps[position:].sum()

    def curve(self) -> Curve:
        earned, lost = self._noted
        return Curve(self._times, self._times * self._optimum.gain - self._eps * earned, lost)


class PairedLedger(Ledger):
    """With a filter or replayed inputs, no action has a known price. So the oracle runs on the same noise."""

    def __init__(self, optimum: Plan, schedule: Schedule, twin: Plant) -> None:
        super().__init__(optimum, schedule, twin.remaining)
        self._twin, self._oracle = twin, optimum.controller.started()

    def _gaps(self, policy: Controller | np.ndarray, played: Records, rewards: np.ndarray) -> np.ndarray:
        stretch = self._twin.preview(self._oracle, len(rewards))
        self._twin.accept(stretch, len(stretch.rewards))
        if len(stretch.rewards) < len(rewards):
            return np.full(len(rewards), np.nan)
        return self._eps * (stretch.rewards - rewards)

    def curve(self) -> Curve:
        return Curve(self._times, self._noted[1], self._noted[1])


class EventLedger:
    """Under `clock events`, a gap is a loss in unit time. Totals are taken to grow evenly within a step.

    With replayed inputs, a `twin` runs the oracle on the same noise, as for `PairedLedger`.
    """

    def __init__(self, optimum: Plan, horizon: float, twin: EventPlant | None = None) -> None:
        self._optimum, self._times = optimum, _CHECKPOINTS * horizon
        self._noted, self._time, self.totals = np.full((2, len(_CHECKPOINTS)), np.nan), 0.0, np.zeros(2)
        self._oracle = None if twin is None else self._earned_by(twin)

    def _earned_by(self, twin: EventPlant) -> np.ndarray:
        ledger, controller = EventLedger(self._optimum, twin.horizon), self._optimum.controller.started()
        while twin.remaining and not (stretch := twin.preview(controller, LANES)).refusal:
            twin.accept(stretch, len(stretch.rewards))
            ledger._note(stretch.actual.durations, stretch.rewards, 0 * stretch.rewards)
        return ledger._noted[0]

    def add(self, first: int, policy: Controller | np.ndarray, played: Records, rewards: np.ndarray) -> None:
        if played.size:
            gaps = self._optimum.gaps(played.states, played.actions) if self._oracle is None else 0.0
            self._note(played.durations, rewards, gaps * played.durations)

    def _note(self, waits: np.ndarray, rewards: np.ndarray, losses: np.ndarray) -> None:
        times, *sums = np.column_stack([[self._time, *self.totals], [waits, rewards, losses]]).cumsum(axis=1)
        is_reached = np.isnan(self._noted[0]) & (self._times <= times[-1] * (1 + _ROUNDING))
        self._noted[:, is_reached] = [np.interp(self._times[is_reached], times, own) for own in sums]
        self._time, self.totals = times[-1], np.array([own[-1] for own in sums])

    def curve(self) -> Curve:
        earned, lost = self._noted
        if self._oracle is None:
            return Curve(self._times, self._times * self._optimum.gain - earned, lost)
        return Curve(self._times, self._oracle - earned, self._oracle - earned)
