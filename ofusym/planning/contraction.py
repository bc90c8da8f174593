"""Reading a table of two to four axes through stencils, and adding to it, with no matrix formed.

Covariances c between axes multiply the product of stencils by exp(sum c_kl D_k D_l), where D_k is the
derivative in the mean along axis k. That series is cut after `order` powers, which is stable for any
correlation. One step's data are its c, if `order` is not 0, then each axis's stencil and its derivatives.

This is written in LLVM's own instructions, because it does not find the vector ones by itself.
"""

import itertools
from collections import defaultdict
from functools import cache, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ofusym.planning.layout import HEADER, Axis, Setup, Stencil
from ofusym.planning.stencil import PADDING
from ofusym.runtime.jit import Routine
from ofusym.runtime.structs import DOUBLES, INTEGER
from ofusym.runtime.tiles import at

_INDEX, _LANE, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, PADDING)
_FUSED = ("contract",)

Terms = dict[tuple[int, ...], Any]  # a value for each choice of how often to differentiate along each axis


class _Walk(NamedTuple):
    first: Any
    length: Any
    stride: Any
    weights: list[Any]  # a pointer for each derivative


class _Emitter:
    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder

    def field(self, struct: Any, pointer: Any, name: str) -> Any:
        context, builder, kind = self._context, self._builder, struct.type
        record = builder.bitcast(pointer, context.get_value_type(kind))
        return context.get_getattr(kind, name)(context, builder, kind, record, name)

    def series(self, place: Any, dimension: int, order: int) -> tuple[Terms, Any]:
        """The coefficients, and where the stencils start."""
        builder, pairs = self._builder, list(itertools.combinations(range(dimension), 2)) if order else []
        covariances = [builder.load(builder.gep(place, [_INDEX(i)])) for i in range(len(pairs))]
        terms = power = {(0,) * dimension: _DOUBLE(1.0)}
        for n in range(1, order + 1):
            parts = defaultdict(list)
            for (counts, value), (pair, c) in itertools.product(
                power.items(), zip(pairs, covariances, strict=True)
            ):
                parts[tuple(count + (k in pair) for k, count in enumerate(counts))].append(
                    builder.fmul(value, c)
                )
            power = {
                key: builder.fmul(reduce(builder.fadd, part), _DOUBLE(1 / n)) for key, part in parts.items()
            }
            terms = terms | power
        return terms, builder.gep(place, [_INDEX(len(pairs))])

    def walk(self, place: Any, stride: Any, order: int) -> tuple[_Walk, Any]:
        """One axis's stencils, and where they end."""
        builder, weights = self._builder, []
        first, count = (self.field(Stencil, place, name) for name in ("first", "count"))
        padded = builder.and_(builder.add(count, _INDEX(PADDING - 1)), _INDEX(-PADDING))
        for _ in range(order + 1):
            weights.append(builder.gep(place, [_INDEX(HEADER)]))
            place = builder.gep(weights[-1], [padded])
        return _Walk(first, count, stride, weights), place

    def vector(self, pointer: Any) -> Any:
        return self._builder.bitcast(pointer, _VECTOR.as_pointer())

    def splat(self, value: Any) -> Any:
        first = self._builder.insert_element(_VECTOR(ir.Undefined), value, _LANE(0))
        return self._builder.shuffle_vector(first, first, ir.VectorType(_LANE, PADDING)(None))

    def total(self, vector: Any) -> Any:
        parts = [self._builder.extract_element(vector, _LANE(lane)) for lane in range(PADDING)]
        while len(parts) > 1:
            parts = [self._builder.fadd(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def add_product(self, total: Any, left: Any, right: Any) -> Any:
        product = self._builder.fmul(left, right, flags=_FUSED)
        return product if total is None else self._builder.fadd(total, product, flags=_FUSED)

    def _row(self, corner: Any, walk: _Walk, index: Any) -> tuple[Any, list[Any]]:
        builder = self._builder
        row = builder.gep(corner, [builder.mul(builder.add(walk.first, index), walk.stride)])
        return row, [self.splat(builder.load(builder.gep(weights, [index]))) for weights in walk.weights]

    def gather(self, corner: Any, walks: list[_Walk], wanted: list[tuple[int, ...]]) -> Terms:
        """Eight columns of the table, contracted with the wanted derivatives of the outer axes' stencils."""
        builder = self._builder
        if not walks:
            return {(): builder.load(self.vector(corner), align=8)}
        sums = {key: cgutils.alloca_once_value(builder, _VECTOR(None)) for key in wanted}
        with cgutils.for_range(builder, walks[0].length) as loop:
            row, weights = self._row(corner, walks[0], loop.index)
            parts = self.gather(row, walks[1:], sorted({key[1:] for key in wanted}))
            for key, total in sums.items():
                builder.store(self.add_product(builder.load(total), weights[key[0]], parts[key[1:]]), total)
        return {key: builder.load(total) for key, total in sums.items()}

    def scatter(self, corner: Any, walks: list[_Walk], parts: Terms) -> None:
        """The transpose of `gather`."""
        builder = self._builder
        if not walks:
            added = builder.fadd(builder.load(self.vector(corner), align=8), parts[()], flags=_FUSED)
            builder.store(added, self.vector(corner), align=8)
            return
        with cgutils.for_range(builder, walks[0].length) as loop:
            row, weights = self._row(corner, walks[0], loop.index)
            inner: Terms = {}
            for key, part in parts.items():
                inner[key[1:]] = self.add_product(inner.get(key[1:]), weights[key[0]], part)
            self.scatter(row, walks[1:], inner)


@cache
def contraction(dimension: int, order: int, is_transposed: bool) -> Routine:
    """For (count, setup, table, steps, values): `values` from the table, or added to it."""

    @intrinsic
    def one_step(typing: Any, setup: Any, table: Any, place: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (setup, table, place, value), emit, walks = arguments, _Emitter(context, builder), []
            terms, place = emit.series(place, dimension, order)
            for k in range(dimension):
                axis = builder.gep(emit.field(Setup, setup, "axes"), [_INDEX(k)])
                walk, place = emit.walk(place, emit.field(Axis, axis, "stride"), order)
                walks.append(walk)
            last, total = walks.pop(), cgutils.alloca_once_value(builder, _VECTOR(None))
            with cgutils.for_range_slice(builder, _INDEX(0), last.length, _INDEX(PADDING)) as (column, _):
                corner = builder.gep(table, [builder.add(last.first, column)])
                weights = [builder.load(emit.vector(builder.gep(w, [column])), align=8) for w in last.weights]
                parts: Terms = {}
                for key, term in terms.items():
                    scaled = emit.splat(builder.fmul(term, builder.load(value)) if is_transposed else term)
                    parts[key[:-1]] = emit.add_product(parts.get(key[:-1]), weights[key[-1]], scaled)
                if is_transposed:
                    emit.scatter(corner, walks, parts)
                else:
                    for key, part in emit.gather(corner, walks, list(parts)).items():
                        builder.store(emit.add_product(builder.load(total), part, parts[key]), total)
            if not is_transposed:
                builder.store(emit.total(builder.load(total)), value)
            return place

        return DOUBLES(setup, DOUBLES, DOUBLES, DOUBLES), lower

    def contract(count: int, setup: Any, table: Any, place: Any, values: Any) -> None:
        for step in range(count):
            place = one_step(setup, table, place, at(values, step))

    # Variants that come from the cache must not share a symbol.
    contract.__qualname__ = f"contract_{dimension}_{order}_{is_transposed}"
    return Routine(contract, INTEGER, Setup.type, DOUBLES, DOUBLES, DOUBLES)
