"""The estimator of a plant with hidden states or sensors, whose predictions are those of a filter.

No record can be dropped, since the filter must cross its step. One that is not believed has its false
readings blanked, and no term in the loss.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.diagnostics.residuals import Residuals, residuals
from ofusym.estimation.filtered_history import FilteredRecords
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, LOSS
from ofusym.estimation.loss import Loss
from ofusym.estimation.online.estimator import Estimator
from ofusym.estimation.online.screening import mean_density_loss, reconciled
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.stretches import Stretch
from ofusym.runtime.records import Records

# After so many different false readings in a row, it is likelier that a state has jumped.
_LONGEST_STREAK = 3
# The filter then follows the readings, and so many are not scored. Early in a run, it starts again instead:
# the readings that settle an unknown start cannot be judged, so the false one may have been among them.
_SETTLING = 64
# A challenger's filter starts with a hundred times the deviations, at most: a state may have jumped too.
_MOST_WIDENING = 1e4
# Rivals this much further out show how the valleys curve.
_FURTHER = 6.0


class FilteredEstimator(Estimator):
    _history: FilteredRecords

    def __init__(
        self, likelihood: Likelihood, delta: float, seed: tuple[int, ...], lead_in: Stretch | None = None
    ) -> None:
        super().__init__(likelihood, delta, seed, FilteredRecords(likelihood, lead_in))
        self._false = np.full(likelihood.steps.filter.readings, np.nan)  # each sensor's, while it is doubted
        self._streak = self._settling = 0
        self._has_ended = lead_in is None

    def successor(self) -> "FilteredEstimator":
        lead_in = self._history.lead_in(self.episode.basins[0], min(1.0 + self.events, _MOST_WIDENING))
        successor = FilteredEstimator(copy.copy(self.likelihood), self.delta, self._seed, lead_in)
        successor._has_ended, successor._false = self._has_ended, self._false.copy()
        return successor

    def end_run(self) -> None:
        self._has_ended = self._is_wary = True

    def filtered(self, theta: np.ndarray) -> np.ndarray | None:
        if self._has_ended:
            return None
        own = self.likelihood.steps.filter
        moments = self._history.carry(theta[None])[0, 1 + own.readings :][: own.moments]
        return moments if np.isfinite(moments).all() else None

    def _terms(self, theta: np.ndarray) -> float:
        return self._history.sums_at(theta)[0, COUNT]

    def _rivals(self, basins: list[Minimum], rng: np.random.Generator) -> np.ndarray:
        near, best = super()._rivals(basins, rng), basins[0].theta
        return np.vstack(
            [near, np.clip(best + _FURTHER * (near - best), self.likelihood.low, self.likelihood.high)]
        )

    def residuals(self, records: Records, is_refitted: bool) -> tuple[Records, list[Residuals]]:
        """The history has the same steps, with those between them that the filter crossed."""
        theta = self.episode.basins[0]
        latest = self._history.latest(records.size, theta)
        theta = self._best_for(latest) if is_refitted else theta
        records, is_scored = Records(latest.table, records.rows), latest.weights > 0
        found = residuals(
            self.likelihood, records, theta, latest.first_carry(self.likelihood, theta[None])[0]
        )
        for each in found:
            each.scores[~is_scored] = 0.0
        return records, [replace(each, count=int(np.count_nonzero(each.scores))) for each in found]

    def _take_warily(self, record: Records) -> None:
        readings = record.next_states[: len(self._false), 0]
        if self._has_ended:
            record.begins[:], self._has_ended = 1.0, False
        is_stuck = readings == self._false
        is_fresh = np.isfinite(readings) & ~is_stuck
        is_telling = bool((is_fresh & np.isfinite(self._false)).any())
        self._false[is_fresh] = np.nan
        if is_stuck.any():
            readings[is_stuck] = np.nan
            self.doubted.steps += 1
            self._cross(record)
        elif self._settling:
            self._settle_filter(record, bool(is_fresh.any()))
        else:
            doubts = self.doubted.readings
            self._take(record, 0, 1)
            if is_telling and self.doubted.readings == doubts:
                self._streak = 0
        self._is_wary = self._has_ended or bool(self._settling or np.isfinite(self._false).any())

    def _settle_filter(self, record: Records, has_readings: bool) -> None:
        self._settling -= has_readings
        if self._surprising(record).any():
            self.doubted.count()
        else:
            self.events, self.unscored = self.events + 1, self.unscored + 1
            self.is_due = self.events >= self.episode.last_event
        self._cross(record)

    def _surprising(self, record: Records) -> np.ndarray:
        """Which readings are: a column for the record's end, after one for its start if it begins a run."""
        trace = self.likelihood.steps.trace(record.table, self._budgets.thetas[0], self._carry[0])
        return 0.5 * trace.scores**2 > self._budgets.allowed[0]

    def _cross(self, record: Records) -> None:
        """Move the filters over a record without scoring it. If the estimate's cannot, the run ends."""
        thetas, carry = self._budgets.thetas, self._carry.copy()
        self.likelihood.sums(record.table, np.vstack([thetas[0], thetas]), slopes=False, carry=carry)
        if np.isfinite(carry[0]).all():
            self._carry[:] = carry
            self._history.add_unscored(record.table)
        else:
            self._has_ended = True

    def _judge(self, record: Records, is_defined: bool) -> None:
        whole, alone = self._history.with_next(record.table)
        if (theta := self._explanation(Loss.over(self.likelihood, whole, np.ones(1)), alone)) is None:
            self._set_aside(record)
        elif is_defined:
            self._learn_from(record.table, theta)
        else:
            losses = alone.sums(self.likelihood, self._plausible_thetas(), slopes=False)[:, 0, LOSS]
            self._learn_from(record.table, theta, mean_density_loss(losses))

    def _explanation(self, whole: Loss, alone: Stretch) -> np.ndarray | None:
        def is_surprised(theta: np.ndarray) -> bool:
            trace = alone.trace(self.likelihood, theta)
            scores = trace.scores[:, 1 + trace.ends[-2] if alone.size > 1 else 0 :]
            return bool((0.5 * scores**2 > self._budgets.allowed[0]).any())

        basins = self.episode.basins
        earlier = self._penalised(self._history.loss(np.ones(1), basins[0]))
        return reconciled(self._penalised(whole), earlier, basins, self._plausible_thetas, is_surprised)

    def _set_aside(self, record: Records) -> None:
        is_false, readings = self._surprising(record), len(self._false)
        self._streak += 1
        self._is_wary = True
        self.doubted.count()
        if self._streak > _LONGEST_STREAK and self._may_doubt_start():
            self._streak, self._has_ended = 0, True
        elif self._streak > _LONGEST_STREAK:
            self._streak, self._settling = 0, _SETTLING
        else:
            seen = record.next_states[:readings, 0]
            self._false = np.where(is_false[:, -1], seen, self._false)
            seen[is_false[:, -1]] = np.nan
            if is_false.shape[1] > 1:
                record.states[:readings][is_false[:, 0]] = np.nan
        self._cross(record)

    def _may_doubt_start(self) -> bool:
        return len(self.likelihood.steps.filter.unknown) > 0 and self._history.has_begun_within(_SETTLING)

    def arrays(self) -> dict[str, np.ndarray]:
        counts = {"streak": self._streak, "settling": self._settling, "has_ended": self._has_ended}
        own = {"carry": self._carry, "false": self._false, "unscored": self.unscored, **counts}
        return super().arrays() | {name: np.array(value) for name, value in own.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        # Filtering them all at once would round differently.
        self._carry[:] = stored_array(arrays, "carry", self._carry.shape)
        self._false = stored_array(arrays, "false", self._false.shape)
        self._has_ended = bool(stored_array(arrays, "has_ended", ()))
        self._streak, self._settling, self.unscored = (
            int(stored_array(arrays, name, ())) for name in ("streak", "settling", "unscored")
        )
