"""Functions of theta that are built from data: a likelihood over a sample, plus a quadratic."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import GRADIENT, LOSS
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.tiles import doubles

# Up to this many transitions, a pass costs no more than the Python around it.
SMALL_SAMPLE = 2048
# For each record, where steps are integrated: a change of theta that alters a record's substeps moves its
# term by some 1e-4, and a million records have one that is about to.
_ROUGHNESS = 1e-10
_STIFFNESS = 1e6  # beside a curvature of one: firm, and far from rounding the rest away


@dataclass(frozen=True, eq=False)
class Sample:
    """The first columns of a table of records, in stretches that end at `ends`."""

    table: np.ndarray
    ends: tuple[int, ...]
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def size(self) -> int:
        return self.ends[-1]

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, **options: Any) -> np.ndarray:
        return likelihood.sums(self.table, thetas, range(self.size), weights=self.weights, **options)

    def misfit(self, likelihood: Likelihood, theta: np.ndarray) -> float:
        """Half the sum of the squared scores."""
        anything = np.full(likelihood.parts, np.inf)
        return likelihood.gauge(self.table, theta, anything, self.size, self.weights).misfit

    def arrays(self) -> dict[str, np.ndarray]:
        return {"records": self.table[:, : self.size], "weights": self.weights}

    @classmethod
    def restored(cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood) -> Self:
        table = stored_array(arrays, "records", (likelihood.system.rows.draws, None))
        return cls(table, table.shape[1:], stored_array(arrays, "weights", table.shape[1:]))

    def thinned(self) -> "Sample":
        """A small weighted sample. Stretches get equal shares: a short one may be the only experiment."""
        if self.size <= SMALL_SAMPLE:
            return self
        stretches = sorted((pair for pair in pairwise((0, *self.ends)) if pair[0] < pair[1]), key=np.ptp)
        rng, room = np.random.default_rng(0), SMALL_SAMPLE
        columns, weights = [], []
        for position, (first, end) in enumerate(stretches):
            kept = min(end - first, max(1, room // (len(stretches) - position)))
            room -= kept
            # Jitter, so that a periodic input is not always met in the same phase.
            columns.append(first + ((np.arange(kept) + rng.random(kept)) * (end - first) / kept).astype(int))
            weights.append(np.full(kept, (end - first) / kept))
        chosen = np.concatenate(columns)
        return self.take(chosen, np.concatenate(weights))

    def take(self, columns: np.ndarray, factors: np.ndarray) -> "Sample":
        own = self.weights[columns] if len(self.weights) else 1.0
        return Sample(doubles(self.table[:, columns]), (len(columns),), own * factors)


@dataclass(frozen=True, eq=False)
class Loss:
    """A quadratic about `centre`, plus the loss on `sample`, or its divergence from `reference`."""

    likelihood: Likelihood
    centre: np.ndarray
    quadratic: Expansion
    sample: Sample | None = None
    part_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    reference: np.ndarray | None = None

    @classmethod
    def over(cls, likelihood: Likelihood, sample: Sample, part_weights: np.ndarray) -> "Loss":
        return cls(likelihood, likelihood.low, Expansion.zero(likelihood.parameters), sample, part_weights)

    def __call__(self, theta: np.ndarray) -> Expansion:
        at = self.quadratic.moved(theta - self.centre)
        return at if self.sample is None else at.plus(self.likelihood.expansion(self.sums(theta[None])[0]))

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """The loss at each row; infinite where the model is undefined."""
        steps, quadratic = thetas - self.centre, self.quadratic
        values = quadratic.loss + steps @ quadratic.gradient + quadratic.rise(steps)
        if self.sample is not None:
            values += self.sums(thetas, slopes=False)[:, LOSS]
        return np.where(np.isnan(values), np.inf, values)

    def value(self, theta: np.ndarray) -> float:
        return float(self.values(theta[None])[0])

    def sums(self, thetas: np.ndarray, slopes: bool = True) -> np.ndarray:
        """The sample's part at each row, its parts already weighed together."""
        assert self.sample is not None
        sums = self.sample.sums(self.likelihood, thetas, slopes=slopes, reference=self.reference)
        with np.errstate(invalid="ignore", over="ignore"):
            return sums[:, 0] if len(self.part_weights) == 1 else self.part_weights @ sums

    def stepped(self, points: np.ndarray, is_free: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        """Each row after one Gauss-Newton step in its free parameters, kept in the box.

        The step all but keeps the value of held·theta, which should be in units of its own deviation.
        """
        size, low, high = self.likelihood.parameters, self.likelihood.low, self.likelihood.high
        sums = np.zeros((len(points), self.likelihood.width)) if self.sample is None else self.sums(points)
        sums[~np.isfinite(sums).all(axis=1)] = 0.0
        lower = sums[:, GRADIENT + size :].reshape(-1, size, size)
        gradient, information = self.quadratic.gradient, self.quadratic.information
        gradients = sums[:, GRADIENT : GRADIENT + size] + gradient + (points - self.centre) @ information
        matrices = lower + np.tril(lower, -1).transpose(0, 2, 1)
        if shear := self.likelihood.shear:
            matrices = shear.forward.T @ matrices @ shear.forward
        matrices += information if held is None else information + _STIFFNESS * np.outer(held, held)
        matrices *= is_free[..., :, None] & is_free[..., None, :]
        matrices += np.eye(size) * (1e-6 / (high - low) ** 2 + 1e-10 * matrices)
        return np.clip(
            points - np.linalg.solve(matrices, (gradients * is_free)[..., None])[..., 0], low, high
        )

    def plus(self, quadratic: Expansion, centre: np.ndarray) -> "Loss":
        return replace(self, quadratic=self.quadratic.plus(quadratic.moved(self.centre - centre)))

    def thinned(self) -> "Loss":
        """Right on average, but its noise grows with the weights: good for finding basins only."""
        return self if self.is_quick else replace(self, sample=self.sample and self.sample.thinned())

    @property
    def is_quick(self) -> bool:
        """Or as quick as can be: a filter cannot skip records."""
        return self.sample is None or self.sample.size <= SMALL_SAMPLE or self.likelihood.has_memory

    @property
    def roughness(self) -> float:
        """No smaller change in the loss means anything."""
        if self.sample is None or not self.likelihood.system.is_followed:
            return 0.0
        return _ROUGHNESS * (self.sample.size + 100)

    def divergence_from(self, theta: np.ndarray) -> "Loss":
        """What the loss would rise by, on average, if `theta` were true."""
        flat = self.quadratic._replace(loss=0.0, gradient=np.zeros(len(theta)))
        return replace(self, centre=theta, quadratic=flat, reference=doubles(theta))

    def approximated(self, theta: np.ndarray, at: Expansion) -> "Loss":
        """A quick stand-in that agrees with the loss `at` theta, and follows its curved valleys."""
        if self.is_quick:
            return self
        return self.thinned().divergence_from(theta).plus(at._replace(matrix=0 * at.matrix), theta)
