"""The estimator of a plant with events or draws."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.history import History
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import LOSS
from ofusym.estimation.online.belief import Belief
from ofusym.estimation.online.budgets import Watch
from ofusym.estimation.online.observed import ObservedEstimator
from ofusym.estimation.online.screening import mean_density_loss
from ofusym.runtime.records import Records

# The chance, in all, that is predicted for outcomes which the estimate rules out.
_UNFORESEEN = 1e-6


class OutcomeEstimator(ObservedEstimator):
    """Under `clock events` an episode also ends once the time has doubled: a plan may stop all events."""

    def __init__(
        self, likelihood: Likelihood, delta: float, seed: tuple[int, ...], history: History | None = None
    ) -> None:
        super().__init__(likelihood, delta, seed, history)
        self._time, self._last_time = 0.0, math.inf

    def successor(self) -> "OutcomeEstimator":
        return OutcomeEstimator(copy.copy(self.likelihood), self.delta, self._seed)

    def observe(self, records: Records, first: int = 0) -> int:
        end = super().observe(records, first)
        self._time += sum(records.durations[first:end].tolist())
        self.is_due |= self._time >= self._last_time
        return end

    def begin(self, belief: Belief, watch: Watch) -> None:
        super().begin(belief, watch)
        self._last_time = 2 * self._time if self.likelihood.system.is_event_driven else math.inf

    def belief(self) -> Belief:
        belief = super().belief()
        return replace(belief, time=self._time) if self.likelihood.system.is_event_driven else belief

    def _judge(self, record: Records, is_defined: bool) -> None:
        if (theta := self._explanation(record.table)) is None:
            self.doubted.count()
        elif is_defined:
            self._learn_from(record.table, theta)
        else:  # the outcome itself may have made it so, and then only a small chance can have been set by
            carry = self._history.carry(thetas := self._plausible_thetas())
            losses = self.likelihood.sums(record.table, thetas, slopes=False, carry=carry)[:, 0, LOSS]
            if not np.isfinite(losses).any():
                self.doubted.count()
                return
            chance = _UNFORESEEN / (self.events + 1) / (self.events + 2) * np.isfinite(losses).mean()
            self._learn_from(record.table, theta, mean_density_loss(losses) - math.log(chance))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"times": np.array([self._time, self._last_time])}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._time, self._last_time = stored_array(arrays, "times", (2,)).tolist()
