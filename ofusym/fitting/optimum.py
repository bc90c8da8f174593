"""The least value of L in the box, with no prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ofusym.estimation.descent import Minimum, descend
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.search import THOROUGH, minima
from ofusym.estimation.sums import COUNT, LOSS

# A noise-free equation that holds exactly is taken to fix its parameters to this share of their
# ranges. Any finer, and rounding would swamp the directions that it leaves open.
_RESOLUTION = 1e-6
_MOST_REWEIGHINGS = 40
# A quadratic loss this large for each transition has lost digits that its minimum needs.
_FAR = 1e5


@dataclass(frozen=True, eq=False)
class Optimum:
    loss: Loss
    basins: tuple[Minimum, ...] = ()  # best first
    estimates_noise: bool = False  # for an equation that is written with none
    is_settled: bool = True  # the weights of the noise-free equations stopped changing

    @property
    def best(self) -> Minimum:
        return self.basins[0]

    def descended(self, start: np.ndarray) -> Minimum:
        box = self.loss.likelihood
        return descend(self.loss, start, box.low, box.high, THOROUGH.tolerance, THOROUGH.most_steps)

    def including(self, found: Sequence[Minimum]) -> "Optimum":
        return replace(self, basins=tuple(sorted([*self.basins, *found], key=lambda basin: basin.at.loss)))


def find_optimum(likelihood: Likelihood, table: np.ndarray, start: np.ndarray, sums: np.ndarray) -> Optimum:
    """`sums` are those at `start`. Each noise-free equation is weighed by its own residuals, iteratively."""
    rng, known = np.random.default_rng(0), [start]
    weights, is_searching = _weights(likelihood, sums), True
    for _ in range(_MOST_REWEIGHINGS):
        if likelihood.is_quadratic:
            at_start = likelihood.expansion(weights @ sums)
            best = minima(Loss(likelihood, known[0], at_start), known, rng, THOROUGH)[0]
            is_far, is_searching = at_start.loss - best.at.loss > _FAR * table.shape[1], True
            best = replace(best, at=best.at._replace(loss=0.0))
            optimum = Optimum(Loss(likelihood, best.theta, best.at), (best,))
        else:
            optimum, is_far = Optimum(Loss.over(likelihood, Sample(table, (table.shape[1],)), weights)), False
            optimum = optimum.including(
                minima(optimum.loss, known, rng, THOROUGH) if is_searching else [optimum.descended(known[0])]
            )
        if not (is_far or sums[1:, COUNT].any()):
            return optimum
        known = [basin.theta for basin in optimum.basins]
        sums, before = likelihood.sums(table, known[0][None])[0], weights
        weights = _weights(likelihood, sums)
        is_steady = not is_far and np.allclose(weights, before, rtol=1e-3, atol=0)
        if is_steady and is_searching:
            is_rough = np.isclose(2 * sums[1:, LOSS] * weights[1:], sums[1:, COUNT]) & (sums[1:, COUNT] > 0)
            return replace(optimum, estimates_noise=bool(is_rough.any()))
        is_searching = is_steady  # the whole box is searched again only once the weights are right
    return replace(optimum, is_settled=False)


def _weights(likelihood: Likelihood, sums: np.ndarray) -> np.ndarray:
    return likelihood.channel_weights(sums, _RESOLUTION * np.sqrt(sums[1:, COUNT].max(initial=1.0)))
