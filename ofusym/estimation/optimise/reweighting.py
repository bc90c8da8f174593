"""The least loss when equations with no noise are weighed by their own residuals, which depend on the fit."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ofusym.estimation.history import History
from ofusym.estimation.likelihood.channel import COUNT, LOSS
from ofusym.estimation.loss import Loss
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.optimise.search import Effort, minima
from ofusym.estimation.shear import shear_for

# A quadratic loss that falls this far for each term has lost digits that its minimum needs.
_FAR = 1e5


@dataclass(frozen=True, eq=False)
class Optimum:
    loss: Loss
    effort: Effort
    basins: tuple[Minimum, ...]  # best first
    weights: np.ndarray
    exact_sums: np.ndarray  # of the exact parts, at the best
    is_settled: bool  # the weights stopped changing

    @property
    def best(self) -> Minimum:
        return self.basins[0]

    @property
    def estimates_noise(self) -> bool:
        """For an equation that is written with none."""
        counts = self.exact_sums[:, COUNT]
        is_own = np.isclose(2 * self.exact_sums[:, LOSS] * self.weights[1:], counts, rtol=0.01)
        return bool((is_own & (counts > 0)).any())

    def sheared_afresh(self, prior: Loss) -> "Optimum":
        """In coordinates that suit the best point. The slopes of a curved loss turn with theta."""
        likelihood = copy.copy(self.loss.likelihood)
        shear = shear_for(self.best.at.information, likelihood.high - likelihood.low)
        if self.loss.sample is None or not likelihood.shear_as(shear):
            return self
        loss = replace(self.loss, likelihood=likelihood)
        target = loss.plus(prior.quadratic, prior.centre)
        return replace(
            self, loss=loss, basins=tuple(self.effort.descend(target, b.theta) for b in self.basins)
        )

    def restarted(self, starts: Iterable[np.ndarray]) -> "Optimum":
        """With the minima below these points too."""
        found = [*self.basins, *(self.effort.descend(self.loss, start) for start in starts)]
        return replace(self, basins=tuple(sorted(found, key=lambda basin: basin.at.loss)))


def find_optimum(
    history: History,
    known: list[np.ndarray],
    resolution: float,
    effort: Effort,
    rng: np.random.Generator,
    prior: Loss | None = None,
) -> Optimum:
    """The basins are those of the loss plus `prior`. `resolution` is as for `Likelihood.part_weights`."""
    likelihood, is_searching = history.likelihood, True
    sums = history.sums_at(known[0]) if likelihood.parts > 1 or likelihood.is_quadratic else np.zeros((1, 2))
    weights = likelihood.part_weights(sums, resolution)
    for _ in range(effort.reweighings):
        loss = history.loss(weights, known[0])
        target = loss.plus(prior.quadratic, prior.centre) if prior else loss
        is_global = is_searching or loss.sample is None
        basins = minima(target, known, rng, effort) if is_global else [effort.descend(target, known[0])]
        far = _FAR * (1 + sums[:, COUNT].sum())
        is_far = loss.sample is None and target.value(known[0]) - basins[0].at.loss > far
        known = [basin.theta for basin in basins]
        if sums[1:, COUNT].any():
            sums = history.sums_at(known[0])
        refined = likelihood.part_weights(sums, resolution)
        is_close = np.maximum(refined, weights) <= effort.steadiness * np.minimum(refined, weights)
        is_steady = not is_far and is_close.all()
        optimum = Optimum(loss, effort, tuple(basins), weights, sums[1:], is_steady and is_global)
        if optimum.is_settled:
            break
        # The whole box is searched again only once the weights are right.
        weights, is_searching = refined, is_steady
    return optimum
