"""Taking in records up to the very one that ends an episode."""

from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood.channel import COUNT, LOSS, add_sums
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import LANES, at, clear, copy, dot

QUIET, DUE, UNDEFINED, SURPRISED = range(4)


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
