"""What stands for old records once they are dropped, when no sums are sufficient.

Their loss and its gradient are kept exactly at the best fit. Away from it, the loss is taken to rise by the
divergence from that fit, which has no noise and so can be measured on a few records. Unlike a quadratic,
that follows curved valleys, distant basins and jumps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, GRADIENT, LOSS
from ofusym.estimation.loss import SMALL_SAMPLE, Sample
from ofusym.runtime.tiles import doubles

# The information is then right to a tenth or so in each direction; a confidence set has room for far more.
_KEPT_A_PARAMETER = 32


class StandIn(Protocol):
    """A few weighted records."""

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, **options: Any) -> np.ndarray: ...

    def misfit(self, likelihood: Likelihood, theta: np.ndarray) -> float: ...

    def arrays(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class Forgotten:
    anchor: np.ndarray
    at_anchor: np.ndarray  # the sums, up to the gradient
    sample: StandIn

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, slopes: bool) -> np.ndarray:
        sums = self.sample.sums(likelihood, thetas, slopes=slopes, reference=self.anchor)
        gradients = self.at_anchor[:, GRADIENT:]
        sums[..., COUNT] = self.at_anchor[:, COUNT]
        sums[..., LOSS] += self.at_anchor[:, LOSS] + (thetas - self.anchor) @ gradients.T
        if slopes:
            sums[..., GRADIENT : GRADIENT + len(self.anchor)] += gradients
        return sums

    def arrays(self) -> dict[str, np.ndarray]:
        return {"anchor": self.anchor, "sums": self.at_anchor, **self.sample.arrays()}

    @classmethod
    def restored(
        cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood, sample: StandIn
    ) -> "Forgotten":
        size = likelihood.parameters
        sums = stored_array(arrays, "sums", (likelihood.parts, GRADIENT + size))
        return cls(stored_array(arrays, "anchor", (size,)), sums, sample)


@dataclass(frozen=True, eq=False)
class Sequel(Sample):
    """Records that come after forgotten ones. Its table is the `later`, and its sums are of both."""

    earlier: Forgotten = field(kw_only=True)
    later: Sample = field(kw_only=True)

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, **options: Any) -> np.ndarray:
        sums = self.later.sums(likelihood, thetas, **options)
        if options.get("reference") is not None:
            return sums + self.earlier.sample.sums(likelihood, thetas, **options)
        with np.errstate(invalid="ignore", over="ignore"):
            return sums + self.earlier.sums(likelihood, thetas, options.get("slopes", True))

    def misfit(self, likelihood: Likelihood, theta: np.ndarray) -> float:
        return self.later.misfit(likelihood, theta) + self.earlier.sample.misfit(likelihood, theta)

    def thinned(self) -> "Sequel":
        return after(self.earlier, self.later.thinned())


def after(earlier: Forgotten, later: Sample) -> Sequel:
    return Sequel(later.table, later.ends, later.weights, earlier=earlier, later=later)


def forget(
    likelihood: Likelihood, sample: Sample, best: np.ndarray, rivals: np.ndarray, rng: np.random.Generator
) -> tuple[Forgotten, np.ndarray]:
    """Each record is kept with a chance that grows with how well it tells `best` from any of the `rivals`.

    No gradient remembers which side of a jump the records favour, so those nearest one are given back whole.
    """
    parts: list[Any] = [sample.earlier.sample, sample] if isinstance(sample, Sequel) else [sample]
    table = doubles(np.hstack([part.table[:, : part.size] for part in parts]))
    weights = np.concatenate([part.weights if len(part.weights) else np.ones(part.size) for part in parts])
    shares = weights / weights.sum() + _telling(likelihood, table, weights, best, rivals)
    kept, factors = _drawn(shares, max(SMALL_SAMPLE, _KEPT_A_PARAMETER * len(best)), rng)
    is_whole = (weights[kept] * factors == 1) & likelihood.is_kinked
    whole, pool = doubles(table[:, kept[is_whole]]), Sample(table, table.shape[1:], weights)
    at_best = (sample.sums(likelihood, best[None]) - likelihood.sums(whole, best[None]))[0]
    standing_in = pool.take(kept[~is_whole], factors[~is_whole])
    return Forgotten(best, at_best[:, : GRADIENT + len(best)].copy(), standing_in), whole


def _telling(
    likelihood: Likelihood, table: np.ndarray, weights: np.ndarray, best: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """Each record's share of the divergence, to second order, as a mean over rivals and equations."""
    steps, shares = likelihood.steps, np.zeros(len(weights))
    errors, variances = steps.residuals(table, best, likelihood.stride)
    precisions = 1 / np.where(variances > 0, variances, table[likelihood.system.rows.duration])
    scales = precisions * weights
    with np.errstate(all="ignore"):
        for rival in rivals:
            shifts, spreads = steps.residuals(table, rival, likelihood.stride)
            divergences = np.square(np.subtract(shifts, errors, out=shifts), out=shifts)
            if steps.has_unknown_noise:
                divergences += 0.5 * (spreads - variances) ** 2 * precisions
            divergences *= scales
            for row, total in zip(divergences, divergences.sum(axis=1), strict=True):
                if 0 < total < np.inf:
                    shares += row / total
    return shares / max(shares.sum(), 1.0)


def _drawn(shares: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` indices, with factors that make a sum over them right on average."""
    is_sure = np.zeros(len(shares), bool)
    if len(shares) <= count:
        return np.arange(len(shares)), np.ones(len(shares))
    while (is_new := shares * (count - is_sure.sum()) > shares.sum()).any():
        is_sure, shares = is_sure | is_new, shares * ~is_new
    left, ends = count - is_sure.sum(), shares.cumsum()
    drawn = ends.searchsorted((np.arange(left) + rng.random(left)) * ends[-1] / left, side="right")
    factors = is_sure + np.bincount(drawn, ends[-1] / left / shares[drawn], len(shares))
    return np.flatnonzero(factors), factors[factors > 0]
