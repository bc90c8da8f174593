"""What is kept of a filter's records. It forgets as `forgetting` does, but in whole stretches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ofusym.arrays import prefixed, within
from ofusym.estimation.forgetting import Forgotten
from ofusym.estimation.history import StoredRecords
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, GRADIENT, LOSS
from ofusym.estimation.loss import Sample
from ofusym.estimation.quadratic import ROUNDING
from ofusym.estimation.stretches import Stretch
from ofusym.runtime.records import Records

# Every pass reads all the records, so fewer are kept than where a sample can be thinned.
MOST_RECORDS, SPARED_RECORDS = 2**14, 4096
# A checkpoint is only a tangent in theta, so the filter reads some records before any is scored.
_LEAD_IN = 128
_LENGTH, _MOST_STRETCHES = 256, 48


@dataclass(frozen=True, eq=False)
class _Stretches:
    members: list[Stretch]

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, **options: Any) -> np.ndarray:
        return np.sum([member.sums(likelihood, thetas, **options) for member in self.members], axis=0)

    def misfit(self, likelihood: Likelihood, theta: np.ndarray) -> float:
        return sum(member.misfit(likelihood, theta) for member in self.members)

    def arrays(self) -> dict[str, np.ndarray]:
        named = (prefixed(str(k), member.arrays()) for k, member in enumerate(self.members))
        return {name: array for arrays in named for name, array in arrays.items()}


class FilteredRecords(StoredRecords):
    def __init__(self, likelihood: Likelihood, lead_in: Stretch | None = None) -> None:
        super().__init__(likelihood)
        self._stand_ins: list[Stretch] = []
        self._keep(lead_in or Stretch(self._table, (0,)))

    def _keep(self, stretch: Stretch) -> None:
        self._table, self._size, self._start = stretch.table, stretch.size, stretch.start
        self._unscored: list[int] = np.flatnonzero(stretch.weights == 0).tolist()
        self._starts, self._known = [self._size], None

    @property
    def room(self) -> float:
        return MOST_RECORDS - self._size

    def add_unscored(self, column: np.ndarray) -> None:
        """It only moves the filter on."""
        self._unscored.append(self._size)
        self.add(column)

    def _weights(self) -> np.ndarray:
        weights = np.ones(self._size)
        weights[self._unscored] = 0.0
        return weights

    def _kept(self) -> Stretch:
        return Stretch(self._table, (self._size,), self._weights(), self._start)

    def with_next(self, column: np.ndarray) -> tuple[Sample, Stretch]:
        """All that is kept and one more record, which is not added. Then the same, with only it scored."""
        kept = self._kept()
        table = np.hstack([kept.table[:, : kept.size], column])
        longer = Stretch(table, (kept.size + 1,), np.append(kept.weights, 1.0), kept.start)
        return self._whole(longer), replace(longer, weights=np.append(0 * kept.weights, 1.0))

    def has_begun_within(self, count: int) -> bool:
        """Whether a run began in the last few records."""
        latest = self._table[:, max(0, self._size - count) : self._size]
        return bool(Records(latest, self.likelihood.system.rows).begins.any())

    def latest(self, count: int, theta: np.ndarray) -> Stretch:
        return self._kept().parts(self.likelihood, theta, [range(max(0, self._size - count), self._size)])[0]

    def lead_in(self, theta: np.ndarray, widening: float) -> Stretch:
        """For another history to start from, trusting this filter less."""
        latest = self.latest(_LEAD_IN, theta)
        start = latest.start and latest.start.widened(self.likelihood, widening)
        return replace(latest, weights=0 * latest.weights, start=start)

    def carry(self, thetas: np.ndarray) -> np.ndarray:
        return self._kept().last_carry(self.likelihood, thetas)

    def latest_losses(self, thetas: np.ndarray) -> np.ndarray:
        kept = self._kept()
        kept.weights[: self._starts[-1]] = 0.0
        return kept.sums(self.likelihood, thetas, slopes=False)[:, 0, LOSS]

    @property
    def _firsts(self) -> range:
        """Of the stretches that the records fall into, each with its lead-in. The last is spared."""
        return range(0, self._size - SPARED_RECORDS - _LEAD_IN, _LENGTH)

    def forgettable(self) -> Sample:
        kept, end = self._kept(), self._firsts[-1] + _LEAD_IN
        return self._whole(replace(kept, ends=(end,), weights=kept.weights[:end]))

    def forget(self, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator) -> None:
        likelihood, firsts = self.likelihood, self._firsts
        at_best = self.forgettable().sums(likelihood, best[None])[0, :, : GRADIENT + len(best)]
        spans = [range(first, first + _LEAD_IN + _LENGTH) for first in firsts[:-1]]
        parts = self._kept().parts(likelihood, best, [*spans, range(firsts[-1], self._size)])
        for part in parts[1:]:
            part.weights[:_LEAD_IN] = 0.0
        self._keep(parts.pop())
        self._stand_ins = _fewest(likelihood, self._stand_ins + parts, best, rivals)
        self._forgotten = Forgotten(best, at_best.copy(), _Stretches(self._stand_ins))

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | self._kept().arrays()

    def restore(self, arrays: Mapping[str, np.ndarray], theta: np.ndarray, sums: np.ndarray) -> None:
        self._keep(Stretch.restored(arrays, self.likelihood))
        super().restore(arrays, theta, sums)

    def _restored_stand_in(self, arrays: Mapping[str, np.ndarray]) -> _Stretches:
        count = max(1, sum(name.endswith(".records") for name in arrays))
        self._stand_ins = [Stretch.restored(within(arrays, str(k)), self.likelihood) for k in range(count)]
        return _Stretches(self._stand_ins)


def _fewest(
    likelihood: Likelihood, stretches: list[Stretch], best: np.ndarray, rivals: np.ndarray
) -> list[Stretch]:
    """A few, weighed to have the information of all, and their divergence at each rival.

    By Carathéodory's theorem that takes no more stretches than there are such numbers.
    """
    from scipy.optimize import nnls

    thetas = np.vstack([best, rivals])
    sums = np.array([stretch.sums(likelihood, thetas, reference=best)[:, 0] for stretch in stretches])
    matrices = np.array([likelihood.expansion(own[0]).matrix for own in sums])
    total = matrices.sum(axis=0)
    total += np.diag(1 / (likelihood.high - likelihood.low) ** 2 + 1e3 * ROUNDING * total.diagonal())
    whitening = np.linalg.inv(np.linalg.cholesky(total))
    rows, columns = np.tril_indices(len(best))
    amounts = np.column_stack([sums[:, 0, COUNT], sums[:, 1:, LOSS]])
    amounts = amounts[:, np.isfinite(amounts).all(axis=0)]
    features = np.vstack(
        [(whitening @ matrices @ whitening.T)[:, rows, columns].T, (amounts / (1 + amounts.sum(axis=0))).T]
    )
    chosen, target = np.arange(len(stretches)), features.sum(axis=1)
    weights = nnls(features, target, maxiter=100 * len(chosen))[0]
    if np.count_nonzero(weights) > _MOST_STRETCHES:
        chosen = np.sort(np.argsort(weights * np.linalg.norm(features, axis=0))[-_MOST_STRETCHES:])
        weights = nnls(features[:, chosen], target, maxiter=100 * len(chosen))[0]
    pairs = zip(chosen.tolist(), weights.tolist(), strict=True)
    return [replace(stretches[k], weights=w * stretches[k].weights) for k, w in pairs if w > 0] or stretches[
        :1
    ]
