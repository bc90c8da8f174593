"""The estimator of a plant with events or draws, whose hidden states follow exactly from them.

A record that is not believed is dropped, as if nothing had happened in it.
"""

import copy
from collections.abc import Mapping

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.diagnostics.residuals import Residuals, residuals
from ofusym.estimation.filtered_history import FilteredRecords
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss
from ofusym.estimation.online.outcomes import OutcomeEstimator
from ofusym.estimation.online.screening import reconciled
from ofusym.estimation.stretches import Stretch
from ofusym.runtime.records import Records


class TrackedEstimator(OutcomeEstimator):
    _history: FilteredRecords

    def __init__(
        self, likelihood: Likelihood, delta: float, seed: tuple[int, ...], lead_in: Stretch | None = None
    ) -> None:
        super().__init__(likelihood, delta, seed, FilteredRecords(likelihood, lead_in))
        self._has_ended = lead_in is None

    def successor(self) -> "TrackedEstimator":
        lead_in = self._history.lead_in(self.episode.basins[0], 1.0)
        successor = TrackedEstimator(copy.copy(self.likelihood), self.delta, self._seed, lead_in)
        successor._has_ended = self._has_ended
        return successor

    def end_run(self) -> None:
        self._has_ended = self._is_wary = True

    def filtered(self, theta: np.ndarray) -> np.ndarray | None:
        hidden = self._history.carry(theta[None])[0, 1:][: len(self.likelihood.system.states.hidden)]
        return hidden if np.isfinite(hidden).all() and not self._has_ended else None

    def residuals(self, records: Records, is_refitted: bool) -> tuple[Records, list[Residuals]]:
        theta = self.episode.basins[0]
        latest = self._history.latest(records.size, theta)
        theta = self._best_for(latest) if is_refitted else theta
        records, carry = Records(latest.table, records.rows), latest.first_carry(self.likelihood, theta[None])
        return records, residuals(self.likelihood, records, theta, carry[0])

    def _take_warily(self, record: Records) -> None:
        if self._has_ended:
            record.begins[:], self._has_ended = 1.0, False
        self._take(record, 0, 1)
        self._is_wary = False

    def _explanation(self, record: np.ndarray) -> np.ndarray | None:
        def is_surprised(theta: np.ndarray) -> bool:
            carry = self._history.carry(theta[None])
            return self.likelihood.gauge(record, theta, self._budgets.allowed, carry=carry).is_surprised

        basins, weights = self.episode.basins, self._budgets.part_weights
        whole = self._penalised(Loss.over(self.likelihood, self._history.with_next(record)[0], weights))
        earlier = self._penalised(self._history.loss(weights, basins[0]))
        return reconciled(whole, earlier, basins, self._plausible_thetas, is_surprised)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"has_ended": np.array(self._has_ended)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._has_ended = bool(stored_array(arrays, "has_ended", ()))
