"""A matrix that varies, as a sum of fixed matrices times products of distinct bounded `generators`.

It is affine in each generator, so a convex function of it peaks at a corner of their ranges.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat

from ofusym.language.calculus import Gradient
from ofusym.language.functions import Where
from ofusym.proof.arithmetic import algebra, exact
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.bounds import one_period, over_box
from ofusym.proof.arithmetic.evaluation import Box, to_fmpq
from ofusym.proof.arithmetic.intervals import (
    ONE,
    ZERO,
    Interval,
    decimal_above,
    decimal_below,
    exactly,
    to_float,
)
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.budget import tick
from ofusym.proof.lazy import lazy
from ofusym.proof.regularity import Domain

Matrix = Mapping[tuple[int, int], sp.Expr]  # the entries that are not zero
Product = tuple[int, ...]  # increasing indices of generators
Sum = dict[frozenset[sp.Expr], fmpq]
_TERMS = 512


class _Splitter:
    """Writes an expression as a sum of products of generators, leaving whole what is only bounded whole."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._states = domain, frozenset(domain.states)
        self._known: dict[sp.Expr, Sum] = {}

    def __call__(self, node: sp.Expr) -> Sum:
        if node not in self._known:
            tick()
            parts = self._split(node)
            self._known[node] = parts if parts is not None and self._is_usable(parts) else _alone(node)
        return self._known[node]

    def _is_usable(self, parts: Sum) -> bool:
        return len(parts) <= _TERMS and all(self._domain.range(g).is_finite for part in parts for g in part)

    def _split(self, node: sp.Expr) -> Sum | None:
        if node.is_Rational:
            return {frozenset(): to_fmpq(node)}
        if node.is_Add:
            return _add([self(term) for term in node.args])
        if self._is_step(node):
            margin, above, otherwise = node.args
            step = _alone(Where(margin, 1, 0))
            rise = _multiply(step, _add([self(above), self(-otherwise)]))
            return None if rise is None else _add([self(otherwise), rise])
        if not node.is_Mul:
            return None
        groups = algebra.connected([f for f in node.args if not self._is_step(f)], self._states)
        factors = [self(group[0]) if len(group) == 1 else _alone(sp.Mul(*group)) for group in groups]
        result: Sum | None = {frozenset(): fmpq(1)}
        for factor in [*factors, *(self(f) for f in node.args if self._is_step(f))]:
            result = result and _multiply(result, factor)
        return result

    def _is_step(self, node: sp.Expr) -> bool:
        return isinstance(node, Where) and all(
            symbols(branch).isdisjoint(self._states) or self._is_step(branch) for branch in node.args[1:]
        )


def _alone(node: sp.Expr) -> Sum:
    factor, rest = algebra.canonical(node)
    return {frozenset([rest]): to_fmpq(factor)}


def _add(sums: Sequence[Sum]) -> Sum:
    return dict(algebra.collect(term for terms in sums for term in terms.items()))


def _multiply(a: Sum, b: Sum) -> Sum | None:
    """None if the product is long, or would hold a generator twice."""
    if len(a) * len(b) > _TERMS or any(p & q for p in a for q in b):
        return None
    return dict(algebra.collect((p | q, c * d) for p, c in a.items() for q, d in b.items()))


class Family:
    def __init__(self, matrix: Matrix, size: int, domain: Domain) -> None:
        self.matrix, self.size, self.domain = matrix, size, domain
        index: dict[sp.Expr, int] = {}
        self.terms: dict[Product, dict[tuple[int, int], fmpq]] = {(): {}}
        split = _Splitter(domain)
        for position, entry in matrix.items():
            for product, coefficient in split(entry).items():
                key = sorted(index.setdefault(g, len(index)) for g in product)
                self.terms.setdefault(tuple(key), {})[position] = coefficient
        self.generators = list(index)
        self.ranges = [_shortened(domain.range(generator)) for generator in self.generators]
        self.is_bounded = all(values.is_finite for values in self.ranges)

    @lazy
    def shared(self) -> list[sp.Symbol]:
        """The variables that tie generators together, so that not every corner is reached."""
        uses = Counter(x for generator in self.generators for x in symbols(generator))
        # A generator's own range is already tight; only in a few variables is it cheap to tighten further.
        own = (algebra.repeated(generator) for generator in self.generators if len(symbols(generator)) <= 2)
        return self.domain.space.in_order({x for x, count in uses.items() if count > 1}.union(*own))

    @lazy
    def box(self) -> Box:
        return one_period(self.generators, self.domain.space.part(symbols(*self.generators)))

    def ranges_over(self, box: Box) -> list[Interval]:
        if box is self.box:
            return self.ranges
        return [
            values if symbols(g).isdisjoint(self.shared) else values & _shortened(over_box(g, box))
            for g, values in zip(self.generators, self.ranges, strict=True)
        ]

    def entry_ranges(self, ranges: Sequence[Interval]) -> dict[tuple[int, int], Interval]:
        entries: dict[tuple[int, int], Interval] = {}
        for product, terms in self.terms.items():
            weight = weight_of(product, ranges)
            for position, value in terms.items():
                tick()
                entries[position] = entries.get(position, ZERO) + weight * exactly(value)
        return entries

    def premultiplied(self, left: fmpq_mat) -> "Family":
        """The terms of left·A, in the same generators. It has no formulas to sample."""
        product = Family({}, self.size, self.domain)
        product.generators, product.ranges = self.generators, self.ranges
        for key, entries in self.terms.items():
            product.terms[key] = exact.sparse(left * exact.dense(entries, self.size))
        return product

    @lazy
    def magnitude(self) -> float:
        """A rough bound on the size of the matrix."""
        rows = np.zeros(self.size)
        for product, entries in self.terms.items():
            tick()
            weight = to_float(weight_of(product, self.ranges).size)
            for (i, _), coefficient in entries.items():
                rows[i] += weight * abs(to_float(coefficient))
        return float(rows.max())

    @lazy
    def _float_terms(self) -> np.ndarray:
        return np.array([exact.floats(exact.dense(entries, self.size)) for entries in self.terms.values()])

    def float_corners(self, ranges: Sequence[Interval]) -> np.ndarray:
        bits = np.arange(2 ** len(ranges))[:, None] >> np.arange(len(ranges)) & 1
        ends = np.array([[to_float(values.low), to_float(values.high)] for values in ranges]).reshape(-1, 2)
        values = np.where(bits, ends[:, 1], ends[:, 0])
        weights = np.stack([values[:, list(product)].prod(axis=1) for product in self.terms], axis=1)
        return np.tensordot(weights, self._float_terms, 1)

    def corners(self, ranges: Sequence[Interval]) -> Iterator[fmpq_mat]:
        return _corners(
            {product: exact.dense(entries, self.size) for product, entries in self.terms.items()}, ranges
        )


def _corners(terms: dict[Product, fmpq_mat], ranges: Sequence[Interval]) -> Iterator[fmpq_mat]:
    """Fixes the last generator at each end in turn."""
    if not ranges:
        yield terms[()]
        return
    for end in {ranges[-1].low, ranges[-1].high}:
        fixed: dict[Product, fmpq_mat] = {}
        for product, matrix in terms.items():
            if product[-1:] == (len(ranges) - 1,):
                product, matrix = product[:-1], matrix * end
            fixed[product] = fixed[product] + matrix if product in fixed else matrix
        yield from _corners(fixed, ranges[:-1])


def _shortened(values: Interval) -> Interval:
    """Widened to short decimals, which keep the exact tests quick."""
    if not values.is_finite:
        return values
    low = values.low if values.low.height_bits() < 48 else decimal_below(values.low, 10)
    return Interval(low, values.high if values.high.height_bits() < 48 else decimal_above(values.high, 10))


def weight_of(product: Product, ranges: Sequence[Interval]) -> Interval:
    weight = ONE
    for generator in product:
        weight *= ranges[generator]
    return weight


def jacobian(gradients: Iterable[Gradient], variables: Sequence[sp.Symbol]) -> Matrix:
    """A row for each gradient, and a column for each of these variables."""
    index = {x: j for j, x in enumerate(variables)}
    return {
        (i, index[x]): s for i, gradient in enumerate(gradients) for x, s in gradient.items() if x in index
    }


def sampled(matrix: Matrix, size: int, sampler: Sampler, rows: np.ndarray) -> np.ndarray:
    """The matrix at each row, in floats; zero where it is not finite."""
    values = np.zeros((len(rows), size, size))
    if matrix:
        values[:, *zip(*matrix, strict=True)] = sampler.values(list(matrix.values()), rows)
    values[~(abs(values) < 1e100).all(axis=(1, 2))] = 0
    return values
