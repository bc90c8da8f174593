"""A run's regret so far, against the optimal plan or against the oracle's own run."""

import numpy as np

from ofusym.experiments.gap_table import POINTS, GapTable
from ofusym.experiments.results import Curve
from ofusym.planning import Plan
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import Controller
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Schedule

# Shares of the horizon at which regret is noted: even steps, and early ones for a logarithmic axis.
_CHECKPOINTS = np.unique(np.concatenate([np.geomspace(1e-5, 1, 51)[:-1].round(8), np.arange(1, 101) / 100]))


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
        if len(played.states) > 1 or played.size < POINTS or isinstance(policy, np.ndarray):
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
