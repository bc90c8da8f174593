"""What is kept of the records, which is all that the loss needs of them."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from ofusym.arrays import prefixed, stored_array, within
from ofusym.estimation.condensing import condensed
from ofusym.estimation.forgetting import Forgotten, StandIn, after, forget
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import GRADIENT, LOSS
from ofusym.estimation.loss import Loss, Sample
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import doubles

# Records that may wait before they are condensed, so that doing so costs little for each.
_WAITING = 4096
# Up to so many records, the loss is exact. With fewer, forgetting would cost more than it saves in passes.
MOST_RECORDS = 2**16


class History(Protocol):
    likelihood: Likelihood

    @property
    def room(self) -> float:
        """For more records, before `forget` is due."""

    def begin(self, theta: np.ndarray, sums: np.ndarray) -> None:
        """An episode starts. The caller will add its records to `sums`, at `theta`."""

    def add(self, columns: np.ndarray) -> None: ...

    def add_apart(self, columns: np.ndarray, theta: np.ndarray) -> None:
        """Records that the episode's sums leave out, and that `theta` explains."""

    def forgettable(self) -> Sample:
        """All that will have been forgotten."""

    def forget(self, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator) -> None:
        """Make room. `best` fits what is forgotten, and care is taken over the way to the `rivals`."""

    def sums_at(self, theta: np.ndarray) -> np.ndarray: ...

    def loss(self, weights: np.ndarray, near: np.ndarray) -> Loss:
        """With the parts so weighed. It is most accurate around `near`."""

    def carry(self, thetas: np.ndarray) -> np.ndarray:
        """What the likelihood carries into the next record, a row for each theta."""

    def latest_losses(self, thetas: np.ndarray) -> np.ndarray:
        """Of the present episode alone."""

    def arrays(self) -> dict[str, np.ndarray]: ...

    def restore(self, arrays: Mapping[str, np.ndarray], theta: np.ndarray, sums: np.ndarray) -> None:
        """The reverse of `arrays`, within an episode. Raises ValueError if they do not fit the model."""


class SufficientSums:
    """For a loss that is quadratic in theta, which its sums at one point fix everywhere."""

    room = math.inf

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self._theta = likelihood, likelihood.low
        self._earlier = self._latest = np.zeros((likelihood.parts, likelihood.width))

    def begin(self, theta: np.ndarray, sums: np.ndarray) -> None:
        self._earlier, self._theta, self._latest = self.sums_at(theta), theta, sums

    def add(self, columns: np.ndarray) -> None:
        """The episode's sums hold them already."""

    def add_apart(self, columns: np.ndarray, theta: np.ndarray) -> None:
        self.begin(theta, self.likelihood.sums(columns, theta[None])[0])

    def forgettable(self) -> Sample:
        return Sample(np.empty((0, 0)), (0,))

    def forget(self, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator) -> None:
        """It never lacks room."""

    def sums_at(self, theta: np.ndarray) -> np.ndarray:
        sums = self._earlier + self._latest
        for part in sums:
            moved = self.likelihood.expansion(part).moved(theta - self._theta)
            part[LOSS], part[GRADIENT : GRADIENT + len(theta)] = moved.loss, moved.gradient
        return sums

    def loss(self, weights: np.ndarray, near: np.ndarray) -> Loss:
        return Loss(
            self.likelihood, self._theta, self.likelihood.expansion(weights @ (self._earlier + self._latest))
        )

    def carry(self, thetas: np.ndarray) -> np.ndarray:
        return self.likelihood.start(thetas)

    def latest_losses(self, thetas: np.ndarray) -> np.ndarray:
        return Loss(self.likelihood, self._theta, self.likelihood.expansion(self._latest[0])).values(thetas)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"earlier_sums": self._earlier}

    def restore(self, arrays: Mapping[str, np.ndarray], theta: np.ndarray, sums: np.ndarray) -> None:
        self._earlier = stored_array(arrays, "earlier_sums", sums.shape)
        self._theta = theta
        self._latest = sums


class StoredRecords:
    def __init__(self, likelihood: Likelihood, table: np.ndarray | None = None) -> None:
        self.likelihood = likelihood
        self._table = np.empty((likelihood.system.rows.draws, 0)) if table is None else table
        self._size, self._starts = self._table.shape[1], [0]
        self._known: tuple[tuple[int, bytes], np.ndarray] | None = None
        self._forgotten: Forgotten | None = None

    @property
    def room(self) -> float:
        return MOST_RECORDS - self._size

    def begin(self, theta: np.ndarray, sums: np.ndarray) -> None:
        self._starts.append(self._size)

    def add(self, columns: np.ndarray) -> None:
        end = self._size + columns.shape[1]
        if end > self._table.shape[1]:
            # Room that is never written to takes no memory, so growing fourfold only saves copies.
            kept, self._table = (
                self._table[:, : self._size],
                np.empty((len(columns), max(end, min(4 * end, MOST_RECORDS)))),
            )
            self._table[:, : self._size] = kept
        self._table[:, self._size : end], self._size = columns, end

    def add_apart(self, columns: np.ndarray, theta: np.ndarray) -> None:
        self.add(columns)

    def forgettable(self) -> Sample:
        return self.sample()

    def forget(self, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator) -> None:
        self._forgotten, whole = forget(self.likelihood, self.sample(), best, rivals, rng)
        self._table, self._size, self._known = doubles(self._table[:, :MOST_RECORDS]), whole.shape[1], None
        self._table[:, : self._size], self._starts = whole, [0, self._size]

    def sample(self) -> Sample:
        return self._whole(self._kept())

    def _whole(self, kept: Sample) -> Sample:
        return after(self._forgotten, kept) if self._forgotten else kept

    def _kept(self) -> Sample:
        return Sample(self._table, (*self._starts, self._size))

    def sums_at(self, theta: np.ndarray) -> np.ndarray:
        key = self._size, theta.tobytes()
        if self._known is None or self._known[0] != key:
            self._known = key, self.sample().sums(self.likelihood, theta[None])[0]
        return self._known[1]

    def loss(self, weights: np.ndarray, near: np.ndarray) -> Loss:
        if self.likelihood.is_quadratic:
            return Loss(self.likelihood, near, self.likelihood.expansion(weights @ self.sums_at(near)))
        return Loss.over(self.likelihood, self.sample(), weights)

    def carry(self, thetas: np.ndarray) -> np.ndarray:
        carry = self.likelihood.start(thetas)
        if self.likelihood.has_memory:
            self.sample().sums(self.likelihood, thetas, slopes=False, carry=carry)
        return carry

    def latest_losses(self, thetas: np.ndarray) -> np.ndarray:
        span = range(self._starts[-1], self._size)
        return self.likelihood.sums(self._table, thetas, span, slopes=False, weights=self._weights())[
            :, 0, LOSS
        ]

    def _weights(self) -> np.ndarray:
        return np.empty(0)

    def arrays(self) -> dict[str, np.ndarray]:
        kept = {"records": self._table[:, : self._size], "episode_starts": np.array(self._starts)}
        return kept | prefixed("forgotten", self._forgotten.arrays() if self._forgotten else {})

    def restore(self, arrays: Mapping[str, np.ndarray], theta: np.ndarray, sums: np.ndarray) -> None:
        self._table = stored_array(arrays, "records", (len(self._table), None))
        self._size = self._table.shape[1]
        self._starts = stored_array(arrays, "episode_starts", (None,)).astype(int).tolist()
        if not self._starts or (np.diff([0, *self._starts, self._size]) < 0).any():
            raise ValueError("its episodes are out of order")
        if forgotten := within(arrays, "forgotten"):
            self._forgotten = Forgotten.restored(
                forgotten, self.likelihood, self._restored_stand_in(forgotten)
            )

    def _restored_stand_in(self, arrays: Mapping[str, np.ndarray]) -> StandIn:
        return Sample.restored(arrays, self.likelihood)


class CondensedRecords(StoredRecords):
    """For steps that are linear in the states and the actions. It forgets nothing if durations repeat."""

    def __init__(self, likelihood: Likelihood, table: np.ndarray | None = None) -> None:
        super().__init__(likelihood, table)
        self._first_weights = np.empty(0)  # the records after these count once
        self._sample: Sample | None = None

    def _weights(self) -> np.ndarray:
        return np.concatenate([self._first_weights, np.ones(self._size - len(self._first_weights))])

    def _condensed(self, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        records = Records(self._table[:, first:end], self.likelihood.system.rows)
        return condensed(records, self._weights()[first:end])

    def add(self, columns: np.ndarray) -> None:
        super().add(columns)
        self._sample = self._known = None
        if self._size > _WAITING + 2 * len(self._first_weights):
            earlier = self._condensed(0, self._starts[-1])
            latest = self._condensed(self._starts[-1], self._size)
            self._first_weights = np.concatenate([earlier[1], latest[1]])
            self._starts, self._size = [0, len(earlier[1])], len(self._first_weights)
            self._table[:, : self._size] = np.hstack([earlier[0], latest[0]])

    def forget(self, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator) -> None:
        super().forget(best, rivals, rng)
        self._first_weights, self._sample = np.empty(0), None

    def _kept(self) -> Sample:
        if self._sample is None:
            table, weights = self._condensed(0, self._size)
            self._sample = Sample(
                doubles(table), (int(np.count_nonzero(weights != 1)), len(weights)), weights
            )
        return self._sample

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"weights": self._first_weights}

    def restore(self, arrays: Mapping[str, np.ndarray], theta: np.ndarray, sums: np.ndarray) -> None:
        super().restore(arrays, theta, sums)
        self._first_weights = stored_array({"weights": np.empty(0), **arrays}, "weights", (None,))
        if len(self._first_weights) > self._size or not (self._first_weights > 0).all():
            raise ValueError("its weights do not suit its records")


def history_for(likelihood: Likelihood, table: np.ndarray | None = None) -> History:
    """The smallest that is exact: of a log that is at hand, or else for records still to come."""
    if likelihood.is_quadratic:
        return SufficientSums(likelihood) if table is None else StoredRecords(likelihood, table)
    return (CondensedRecords if likelihood.is_linear_in_records else StoredRecords)(likelihood, table)
