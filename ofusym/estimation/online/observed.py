"""The estimator of a plant whose states are seen, so that each step can be judged on its own."""

import copy
import math

import numpy as np

from ofusym.estimation.diagnostics.residuals import Residuals, residuals
from ofusym.estimation.history import History, history_for
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import LOSS
from ofusym.estimation.loss import Sample
from ofusym.estimation.online.estimator import Estimator
from ofusym.estimation.online.screening import explanations, linearised_loss, mean_density_loss
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.shear import SHARP, shear_for
from ofusym.runtime.records import Records

# A record with a greater loss at the estimate would drown the others in the episode's sums.
_FAR = 1e7
# The chance, in all, that is predicted for such records where the model's own density is used otherwise.
_FAR_CHANCE = 1e-6


class ObservedEstimator(Estimator):
    """A step that no plausible theta explains is set aside. So is the next, which starts from its reading."""

    def __init__(
        self, likelihood: Likelihood, delta: float, seed: tuple[int, ...], history: History | None = None
    ) -> None:
        super().__init__(likelihood, delta, seed, history or history_for(likelihood))

    def successor(self) -> "ObservedEstimator":
        return ObservedEstimator(copy.copy(self.likelihood), self.delta, self._seed)  # with its own shear

    def residuals(self, records: Records, is_refitted: bool) -> tuple[Records, list[Residuals]]:
        theta = (
            self._best_for(Sample(records.table, (records.size,))) if is_refitted else self.episode.basins[0]
        )
        return records, residuals(self.likelihood, records, theta)

    def _take_warily(self, record: Records) -> None:
        if not self.doubted.is_sequel(record, 0):
            if not self.events:
                self._shear(record.table)
            self._take(record, 0, 1)
        self._is_wary = self.doubted.may_have_sequel or not self.events

    def _shear(self, record: np.ndarray) -> None:
        """The first record shows the level of the states, and so which slopes will repeat others."""
        likelihood, widths = self.likelihood, self.likelihood.high - self.likelihood.low

        def information(theta: np.ndarray) -> np.ndarray:
            return likelihood.expansion(likelihood.sums(record, theta[None])[0, 0]).information

        if likelihood.shear or (information(self._budgets.thetas[0]).diagonal() * widths**2 <= SHARP).all():
            return
        theta, known = self._explanation(record), self._known()
        if theta is not None and likelihood.shear_as(shear_for(information(theta), widths)):
            # The budgets were priced in the old coordinates, so the episode ends here.
            sheared = known.sheared(likelihood.shear).matrix
            self.episode = self.episode._replace(information=sheared, last_event=1.0)

    def _explanation(self, record: np.ndarray) -> np.ndarray | None:
        known = self._known(), self._budgets.part_weights, self._budgets.allowed
        theta = next(explanations(self.likelihood, record, self.episode.basins, *known), None)
        if theta is None:
            theta = next(explanations(self.likelihood, record, self._plausible_thetas(), *known), None)
        return theta

    def _judge(self, record: Records, is_defined: bool) -> None:
        if (theta := self._explanation(record.table)) is None:
            self.doubted.add(record, self._budgets.thetas[0])
            self._is_wary = True
        elif is_defined:
            self._learn_from(record.table, theta, self._far_loss(record))
        else:
            plausible = np.vstack([self.episode.basins, self._plausible])
            losses = self.likelihood.sums(record.table, plausible, slopes=False)[:, 0, LOSS]
            self._learn_from(record.table, theta, mean_density_loss(losses))

    def _far_loss(self, record: Records) -> float | None:
        """The predictive loss of a record that is far from the estimate's prediction; None for any other."""
        likelihood, theta, box = self.likelihood, self._budgets.thetas[0], self.likelihood.system.states
        seen = record.next_states[likelihood.steps.states, 0]
        is_on_wall = (seen <= box.low[likelihood.steps.states]) | (seen >= box.high[likelihood.steps.states])
        if (
            is_on_wall.any()
            or not likelihood.sums(record.table, theta[None], slopes=False)[0, 0, LOSS] > _FAR
        ):
            return None
        known = self._known().plus(likelihood.expansion(self._budgets.sums[0]))
        # Over all steps, these chances sum to _FAR_CHANCE.
        chance = 1.0 if likelihood.is_gaussian else _FAR_CHANCE / (self.events + 1) / (self.events + 2)
        return linearised_loss(likelihood, record.table, Minimum(theta, known, False)) - math.log(chance)
