"""Taking in records up to the very one that ends an episode."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, GRADIENT, LOSS, add_sums
from ofusym.estimation.online.belief import Belief
from ofusym.estimation.online.screening import tolerances
from ofusym.estimation.quadratic import inverse_root
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import LANES, at, clear, copy, dot, doubles

QUIET, DUE, UNDEFINED, SURPRISED = range(4)


@dataclass(frozen=True, eq=False)
class Watch:
    """When an episode ends: at the first event that passes any of these limits."""

    events: float = math.inf  # in all, not only in this episode
    information: float = math.inf  # on trace(H⁻¹ ΔH); at 1, det H has grown by a factor from 2 to e
    divergence: float = math.inf  # on the Kullback-Leibler divergence of any of `thetas` from the estimate
    thetas: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    head_start: np.ndarray | float = 0.0  # divergence that each of `thetas` already has
    # On the squared slope of this episode's loss at the estimate, in units of H, over what chance would give.
    surprise: float = math.inf


class Budgets(NamedTuple):
    """The first budgets are charged their `prices` times the new sums.

    Any others are charged the divergence of their `thetas` from the first, weighted by `prices[0, :, COUNT]`.
    """

    thetas: np.ndarray  # the estimate, then those watched
    prices: np.ndarray
    limits: np.ndarray
    spent: np.ndarray
    sums: np.ndarray  # at the estimate
    allowed: np.ndarray  # for each part, the loss of a term that is a surprise

    @property
    def part_weights(self) -> np.ndarray:
        return self.prices[0, :, COUNT]

    @classmethod
    def unlimited(cls, likelihood: Likelihood, theta: np.ndarray) -> "Budgets":
        sums, anything = np.zeros((likelihood.parts, likelihood.width)), np.full(likelihood.parts, np.inf)
        return cls(theta[None], 0 * sums[None], np.full(1, np.inf), np.zeros(1), sums, anything)

    @classmethod
    def of(cls, likelihood: Likelihood, belief: Belief, watch: Watch) -> "Budgets":
        thetas, shear = doubles(np.vstack([belief.estimate, *watch.thetas])), likelihood.shear
        best = belief.likelihood_set.basins[0]
        spread = inverse_root(best.at.sheared(shear).matrix) if shear else best.spread
        # Each budget is a trace against the new information; so is a divergence, if the loss is quadratic.
        matrices = [spread.T @ spread]
        if likelihood.is_quadratic:
            steps = (thetas[1:] - thetas[0]) @ shear.forward.T if shear else thetas[1:] - thetas[0]
            matrices += [0.5 * np.outer(step, step) for step in steps]
        prices = np.zeros((len(matrices), likelihood.parts, likelihood.width))
        prices[:, :, COUNT] = belief.part_weights
        for price, matrix in zip(prices, matrices, strict=True):
            # The sums hold only the lower triangle, so entries off the diagonal count twice.
            doubled = 2 * matrix - np.diag(matrix.diagonal())
            price[:, GRADIENT + likelihood.parameters :] = belief.part_weights[:, None] * doubled.ravel()
        limits = np.array([watch.information, *[watch.divergence] * len(watch.thetas)])
        spent = np.zeros(len(thetas))
        spent[1:] = watch.head_start
        allowed = tolerances(likelihood, belief.part_weights, belief.misfit)
        return cls(thetas, prices, limits, spent, np.zeros_like(prices[0]), allowed)

    @classmethod
    def restored(cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood) -> "Budgets":
        thetas, sums = (
            stored_array(arrays, "thetas", (None, likelihood.parameters)),
            (likelihood.parts, likelihood.width),
        )
        arrays = {"allowed": tolerances(likelihood, np.eye(likelihood.parts)[0], 1.0), **arrays}
        return cls(
            thetas,
            stored_array(arrays, "prices", (len(thetas) if likelihood.is_quadratic else 1, *sums)),
            stored_array(arrays, "limits", (len(thetas),)),
            stored_array(arrays, "spent", (len(thetas),)),
            stored_array(arrays, "sums", sums),
            stored_array(arrays, "allowed", sums[:1]),
        )


@compiled
def absorb(
    channels: int,
    table: np.ndarray,
    first: int,
    last: int,
    budgets: Budgets,
    carry: np.ndarray,
    carried: np.ndarray,
    charges: np.ndarray,
    fresh: np.ndarray,
    divergences: np.ndarray,
) -> tuple[int, int]:
    """Add records to the sums, stopping after the first that exhausts a budget.

    It stops before one that is undefined or a surprise. Returns where it stopped, and why.
    The carry has a row for the sums, and then one for each theta. The last four arrays are scratch.
    """
    thetas, prices, limits, spent, sums, allowed = budgets
    nothing, width = spent[:0], LANES
    while first < last:
        end = min(first + width, last)
        clear(at(fresh, 0), fresh.size)
        clear(at(divergences, 0), divergences.size)
        copy(at(carried, 0), at(carry, 0), carry.size)
        is_surprised, _ = add_sums(
            channels, table, first, end, nothing, np.bool_(False), thetas[:1], carried[:1], fresh, allowed
        )
        if len(divergences):
            add_sums(
                channels,
                table,
                first,
                end,
                nothing,
                np.bool_(True),
                thetas,
                carried[1:],
                divergences,
                nothing,
            )
        is_defined, is_due = True, False
        for k in range(len(limits)):
            charges[k] = spent[k]
            for c in range(len(sums)):
                if k >= len(prices):
                    charges[k] += prices[0, c, COUNT] * divergences[k - 1, c, LOSS]
                else:
                    offset = c * sums.shape[1] + LOSS
                    charge = dot(at(prices, k * sums.size + offset), at(fresh, offset), sums.shape[1] - LOSS)
                    charges[k], is_defined = charges[k] + charge, is_defined and abs(charge) < np.inf
            is_due = is_due or not charges[k] <= limits[k]
        if (is_due or is_surprised or not is_defined) and end > first + 1:
            width = (end - first + 7) // 8
            continue
        if not is_defined:
            return first, UNDEFINED
        if is_surprised:
            return first, SURPRISED
        copy(at(spent, 0), at(charges, 0), len(limits))
        copy(at(carry, 0), at(carried, 0), carry.size)
        total, addition = at(sums, 0), at(fresh, 0)
        for position in range(sums.size):
            total[position] += addition[position]
        if is_due:
            return end, DUE
        first = end
    return last, QUIET
