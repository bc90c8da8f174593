"""Cholesky's factor of a step's covariance, which turns independent draws into its noise."""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled, internal
from ofusym.runtime.step import RANK_TOLERANCE
from ofusym.runtime.tiles import at, copy


@compiled
def _cholesky(n: int, size: int, places: Any, pairs: Any, count: int, moments: Any, factor: Any) -> None:
    """It takes the covariance's places among the moments. A column with no variance left is zero."""
    for place in range(n, size):
        i, k = pairs[2 * (place - n)], pairs[2 * (place - n) + 1]
        entry, whole = at(factor, place * count), at(moments, place * count)
        copy(entry, whole, count)
        for j in range(k):
            if places[i * n + j] >= 0 and places[k * n + j] >= 0:
                left, right = at(factor, places[i * n + j] * count), at(factor, places[k * n + j] * count)
                for lane in range(count):
                    entry[lane] -= left[lane] * right[lane]
        pivot = at(factor, places[k * (n + 1)] * count)
        for lane in range(count if i == k else 0):
            entry[lane] = select(entry[lane] <= RANK_TOLERANCE * abs(whole[lane]), 0.0, np.sqrt(entry[lane]))
        for lane in range(0 if i == k else count):
            entry[lane] = select(pivot[lane] == 0.0, 0.0, entry[lane] / pivot[lane])


def factor_of(places: np.ndarray, pairs: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The entries of the factor of one dense covariance, in the order of `pairs`."""
    moments = np.concatenate([np.zeros(len(places)), covariance[tuple(pairs.T)]])
    _cholesky(len(places), len(moments), places.ravel(), pairs.ravel(), 1, moments, factor := moments.copy())
    return factor[len(places) :]


@internal
def factorise(flow: Any, count: int, moments: Any, factor: Any) -> None:
    _cholesky(flow.states, flow.moments, flow.places, flow.pairs, count, moments, factor)
