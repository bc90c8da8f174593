"""Three ways to bound the norm of I + hA over a family: floats propose a bound, rationals confirm it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product as combinations
from typing import Protocol

import numpy as np
from flint import fmpq, fmpq_mat

from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.intervals import (
    ONE,
    ZERO,
    Interval,
    decimal_above,
    exactly,
    from_float,
    to_float,
    total,
)
from ofusym.proof.budget import TooLarge, tick
from ofusym.proof.matrices.descent import Uncertain, descend
from ofusym.proof.matrices.family import Family, Product, weight_of
from ofusym.proof.matrices.norms import Polyhedral, Quadratic, by_row

_RANK = 2_500
_TUNED = 60  # the most states for which multipliers are optimised
_SHARED_IN_LINE = 7
Vector = dict[int, fmpq]


class Hull(Protocol):
    def gain(self, step: float) -> float: ...

    def confirms(self, step: fmpq, gain: fmpq) -> bool:
        """True only if the norm of I + step·A is at most `gain` for every member A."""


class Corners:
    """Exact for a quadratic norm, at a cost that doubles with each generator."""

    def __init__(self, family: Family, ranges: Sequence[Interval], norm: Quadratic) -> None:
        self._family, self._ranges, self._norm = family, ranges, norm
        self._floats = family.float_corners(ranges)

    def gain(self, step: float) -> float:
        tick()
        return float(self._norm.gains(np.eye(self._family.size) + step * self._floats).max())

    def confirms(self, step: fmpq, gain: fmpq) -> bool:
        metric, one = self._norm.matrix, exact.identity(self._family.size)
        allowed = metric * gain**2
        moves = (one + corner * step for corner in self._family.corners(self._ranges))
        slacks = (allowed - move.transpose() * metric * move for move in moves)
        return gain >= 0 and all(exact.is_definite(slack) or exact.is_semidefinite(slack) for slack in slacks)


def _rank_ones(entries: exact.Entries) -> list[tuple[Vector, Vector]]:
    """Pairs (u, v) whose products uv' add up to the matrix. Proportional rows share one."""
    rows: dict[int, Vector] = {}
    for (i, j), value in sorted(entries.items()):
        rows.setdefault(i, {})[j] = value
    groups: dict[tuple[tuple[int, fmpq], ...], Vector] = {}
    for i, row in rows.items():
        tick()
        first = next(iter(row.values()))
        groups.setdefault(tuple((j, value / first) for j, value in row.items()), {})[i] = first
    return [(left, dict(right)) for right, left in groups.items()]


def spread_out(family: Family, ranges: Sequence[Interval]) -> tuple[fmpq_mat, fmpq_mat, fmpq_mat]:
    """C, U and V such that every member is C + U·diag(δ)·V' with |δ| <= 1."""
    centre = fmpq_mat(family.size, family.size)
    pairs: list[tuple[Vector, Vector]] = []
    for product, entries in family.terms.items():
        tick()
        weight = weight_of(product, ranges)
        for position, value in entries.items():
            centre[position] += weight.middle * value
        if radius := weight.high - weight.middle:
            pairs += [
                ({i: radius * c for i, c in left.items()}, right) for left, right in _rank_ones(entries)
            ]
        if len(pairs) > _RANK or len(pairs) * family.size > 40 * _RANK:
            raise TooLarge
    left, right = (
        exact.dense(
            {(i, k): c for k, pair in enumerate(pairs) for i, c in pair[side].items()},
            family.size,
            len(pairs),
        )
        for side in (0, 1)
    )
    return centre, left, right


def uncertain(centre: fmpq_mat, left: fmpq_mat, right: fmpq_mat) -> Uncertain:
    return Uncertain(exact.floats(centre)[None], exact.floats(left), exact.floats(right))


class Spread:
    """For a quadratic norm and many generators, by the multipliers of `descent`. It can lose some rate."""

    def __init__(self, family: Family, ranges: Sequence[Interval], norm: Quadratic, step: float) -> None:
        self._exact, self._metric = spread_out(family, ranges), norm.matrix
        rough = uncertain(*self._exact)
        self._rough = rough.in_basis(norm.factor)
        self._multipliers = self._rough.balanced()
        if family.size <= _TUNED and len(self._multipliers):
            self._multipliers = descend(rough, norm.factor, np.zeros(norm.factor.shape, bool), step)[1]

    def gain(self, step: float) -> float:
        tick()
        return self._rough.gain(self._multipliers, step)

    def confirms(self, step: fmpq, gain: fmpq) -> bool:
        (centre, left, right), metric = self._exact, self._metric
        # Each is rounded up, so that the two are at least a number and its reciprocal.
        multipliers = [decimal_above(from_float(value), 9) for value in self._multipliers]
        reciprocals = [decimal_above(1 / value, 9) for value in multipliers]
        top = metric * gain - _weighted_square(right, multipliers) * step
        bottom = metric * gain - _weighted_square(metric * left, reciprocals) * step
        move = metric + metric * centre * step
        halves = [(top, move.transpose()), (move, bottom)]
        return exact.is_definite(
            fmpq_mat([p + q for a, b in halves for p, q in zip(a.tolist(), b.tolist(), strict=True)])
        )


def _weighted_square(columns: fmpq_mat, weights: Sequence[fmpq]) -> fmpq_mat:
    tick()
    scaled = [value * weight for row in columns.tolist() for value, weight in zip(row, weights, strict=True)]
    return fmpq_mat(columns.nrows(), columns.ncols(), scaled) * columns.transpose()


Line = dict[int, list[tuple[Product, fmpq]]]  # the terms of each entry in a column or a row


def lines_of(family: Family, norm: Polyhedral) -> list[Line]:
    """The columns of TAT⁻¹ for a sum, its rows for a maximum."""
    columns = by_row({(j, i): value for (i, j), value in norm.entries.items()}, norm.size)
    back = by_row(norm.inverse, norm.size)
    lines: list[Line] = [{} for _ in range(norm.size)]
    for product, entries in family.terms.items():
        changed: dict[tuple[int, int], fmpq] = {}
        for (i, j), value in entries.items():
            tick()
            for (p, before), (q, after) in combinations(columns[i].items(), back[j].items()):
                key = (q, p) if norm.is_sum else (p, q)
                changed[key] = changed.get(key, 0) + before * value * after
        for (line, place), value in changed.items():
            lines[line].setdefault(place, []).append((product, value))
    return lines


class Sums:
    """For a sum or a maximum: each line's diagonal entry, and the total size of the rest."""

    def __init__(self, lines: Sequence[Line], ranges: Sequence[Interval]) -> None:
        self._cases = [case for index, line in enumerate(lines) for case in _cases(index, line, ranges)]
        self._floats = np.array(
            [[to_float(d.low), to_float(d.high), to_float(r.high)] for d, r in self._cases]
        )

    def gain(self, step: float) -> float:
        return float((abs(1 + step * self._floats[:, :2]).max(axis=1) + step * self._floats[:, 2]).max())

    def confirms(self, step: fmpq, gain: fmpq) -> bool:
        h = exactly(step)
        return all((abs(ONE + h * diagonal) + h * rest).high <= gain for diagonal, rest in self._cases)


def _cases(index: int, line: Line, ranges: Sequence[Interval]) -> Iterator[tuple[Interval, Interval]]:
    """Generators that recur in the line are put at their ends; for the others an interval loses nothing."""
    uses = Counter(g for terms in line.values() for product, _ in terms for g in product)
    most = _SHARED_IN_LINE if len(line) < 30 else 2
    shared = [g for g, count in uses.most_common(most) if count > 1]
    values = list(ranges)
    for ends in combinations(*((ranges[g].low, ranges[g].high) for g in shared)):
        tick()
        for g, end in zip(shared, ends, strict=True):
            values[g] = exactly(end)
        entries = {
            place: total(weight_of(p, values) * exactly(c) for p, c in terms) for place, terms in line.items()
        }
        yield entries.pop(index, ZERO), total(map(abs, entries.values()))
