"""The point of a polyhedron that is nearest to the origin, by Goldfarb and Idnani's dual method.

It needs no feasible start, ends after finitely many steps, and finds out when the polyhedron is empty.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime.jit import inlined, internal
from ofusym.runtime.tiles import at, dot_in_order

# A row holds low <= normal . y <= high, to within a tolerance. The normal comes last.
LOW, HIGH, TOLERANCE, NORMAL = range(4)
_PARALLEL = 1e-20  # the squared sine below which only rounding keeps a normal out of the others' span


@inlined
def work_size(m: int) -> int:
    return 3 * (m + 1) * (m + 1) + 2 * (m + 1)


@internal
def _worst(rows: Any, count: int, m: int, y: Any, normal: Any) -> float:
    """How far y is outside the row that it misses most, or 0. `normal` receives the unit vector back in."""
    worst = 0.0
    for k in range(count):
        row = at(rows, k * (NORMAL + m))
        value = dot_in_order(at(row, NORMAL), y, m)
        sign = 1.0 if value < row[LOW] else -1.0
        excess = row[LOW] - value if sign > 0.0 else value - row[HIGH]
        if excess > row[TOLERANCE]:
            length = math.sqrt(dot_in_order(at(row, NORMAL), at(row, NORMAL), m))
            if excess > worst * length:
                worst = excess / length
                for j in range(m):
                    normal[j] = sign * row[NORMAL + j] / length
    return worst


@internal
def _decompose(normals: Any, known: int, held: int, m: int, basis: Any, triangle: Any, shares: Any) -> None:
    """Write normal `held` as `shares` of those before it, plus row `held` of `basis`, square to them all.

    The first `known` rows of `basis` and `triangle` still hold from the last call.
    """
    for k in range(known, held + 1):
        rest = at(basis, k * m)
        for j in range(m):
            rest[j] = normals[k * m + j]
        for i in range(k):
            earlier = at(basis, i * m)
            share = triangle[k * m + i] = dot_in_order(earlier, rest, m) / dot_in_order(earlier, earlier, m)
            for j in range(m):
                rest[j] -= share * earlier[j]
    for i in range(held - 1, -1, -1):
        shares[i] = triangle[held * m + i]
        for k in range(i + 1, held):
            shares[i] -= triangle[k * m + i] * shares[k]


@internal
def nearest(rows: Any, count: int, m: int, y: Any, work: Any) -> bool:
    """Fill y. False if no point satisfies all the rows."""
    size = (m + 1) * (m + 1)
    normals, basis, triangle = at(work, 0), at(work, size), at(work, 2 * size)
    prices, shares = at(work, 3 * size), at(work, 3 * size + m + 1)
    for j in range(m):
        y[j] = 0.0
    known, held, gap = np.int64(0), np.int64(0), 0.0
    for _ in range(10 * count + 10):  # only rounding could make it cycle
        if gap == 0.0:
            gap, prices[held] = _worst(rows, count, m, y, at(normals, held * m)), 0.0
            if not 0.0 < gap < math.inf:
                return gap == 0.0
        _decompose(normals, known, held, m, basis, triangle, shares)
        direction = at(basis, held * m)
        square = dot_in_order(direction, direction, m)
        can_move = held < m and square > _PARALLEL
        step, released = gap / square if can_move else math.inf, -1
        for i in range(held):
            if shares[i] > 0.0 and prices[i] < step * shares[i]:
                step, released = prices[i] / shares[i], i
        if step == math.inf:
            return False
        for j in range(m if can_move else 0):
            y[j] += step * direction[j]
        for i in range(held):
            prices[i] -= step * shares[i]
        prices[held] += step
        if released < 0:
            known, held, gap = held + 1, held + 1, 0.0
            continue
        gap -= step * square if can_move else 0.0
        for i in range(released, held):
            prices[i] = prices[i + 1]
            for j in range(m):
                normals[i * m + j] = normals[(i + 1) * m + j]
        known, held = np.int64(released), held - 1
    return False
