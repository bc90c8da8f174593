"""The minimum of a convex quadratic in a box, by an active-set method.

A Cholesky factor of the free variables' block is updated as each is held at a bound or let go, so
the whole solve costs O(p³) even when nearly all end on a bound, as they do under optimism.
"""

import math

import numpy as np

from ofusym.runtime.jit import compiled, internal


@compiled
def minimise_in_box(
    matrix: np.ndarray,
    gradient: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    step: np.ndarray,
    order: np.ndarray,
    work: np.ndarray,
) -> None:
    """Move `step` from zero to the minimum of gradient·step + step'·matrix·step/2.

    `order` is a permutation, kept with the free variables first. `work` has two rows more than the matrix.
    """
    size, free = len(step), 0
    slope, direction = work[size], work[size + 1]
    for position in range(size):
        j = order[position]
        slope[j] = gradient[j]
        if not ((least[j] >= 0 and gradient[j] > 0) or (most[j] <= 0 and gradient[j] < 0)):
            free = _release(matrix, work, order, free, position)
    for _ in range(10 * size):
        _solve(work, order, free, slope, direction)
        share, blocked, wall = 1.0, -1, 0.0
        for k in range(free):
            end = most[order[k]] if direction[k] > 0 else least[order[k]]
            if direction[k] != 0 and (end - step[order[k]]) / direction[k] < share:
                share, blocked, wall = max(0.0, (end - step[order[k]]) / direction[k]), k, end
        for k in range(free):
            step[order[k]] += share * direction[k]
            for i in range(size):
                slope[i] += share * direction[k] * matrix[order[k], i]
        if blocked >= 0:
            step[order[blocked]] = wall
            free = _hold(work, order, free, blocked)
            continue
        strongest, position = 1e-9, -1
        for k in range(free, size):
            j = order[k]
            inward = -slope[j] if step[j] - least[j] < most[j] - step[j] else slope[j]
            pull = inward / math.sqrt(matrix[j, j])
            if pull > strongest:
                strongest, position = pull, k
        if position < 0:
            return
        free = _release(matrix, work, order, free, position)


@internal
def _solve(
    factor: np.ndarray, order: np.ndarray, free: int, slope: np.ndarray, direction: np.ndarray
) -> None:
    for k in range(free):
        total = -slope[order[k]]
        for i in range(k):
            total -= factor[k, i] * direction[i]
        direction[k] = total / factor[k, k]
    for k in range(free - 1, -1, -1):
        direction[k] = solved = direction[k] / factor[k, k]
        for i in range(k):
            direction[i] -= factor[k, i] * solved


@internal
def _release(matrix: np.ndarray, factor: np.ndarray, order: np.ndarray, free: int, position: int) -> int:
    order[free], order[position] = order[position], order[free]
    j = order[free]
    for k in range(free + 1):
        total = matrix[j, order[k]]
        for i in range(k):
            total -= factor[free, i] * factor[k, i]
        factor[free, k] = total / factor[k, k] if k < free else math.sqrt(max(total, 1e-15 * matrix[j, j]))
    return free + 1


@internal
def _hold(factor: np.ndarray, order: np.ndarray, free: int, position: int) -> int:
    """Drop a row of the factor, then rotate columns to make it triangular again."""
    for k in range(position, free - 1):
        order[k], order[k + 1] = order[k + 1], order[k]
        for i in range(k + 2):
            factor[k, i] = factor[k + 1, i]
    for k in range(position, free - 1):
        length = math.hypot(factor[k, k], factor[k, k + 1])
        cosine, sine = factor[k, k] / length, factor[k, k + 1] / length
        for i in range(k, free - 1):
            a, b = factor[i, k], factor[i, k + 1]
            factor[i, k], factor[i, k + 1] = cosine * a + sine * b, cosine * b - sine * a
    return free - 1
