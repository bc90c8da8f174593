"""The jump equation for two to four states: products of stencils, applied without forming a matrix."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ofusym.planning.layout import as_setup, as_stencil
from ofusym.planning.search import scorer, scratch
from ofusym.planning.stencil import PADDING, is_plain, quintic
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.structs import DOUBLES, REAL, after
from ofusym.runtime.tiles import LANES, at, call

_VECTOR = ir.VectorType(ir.DoubleType(), PADDING)


def _vector(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), PADDING)(None))


def _nest(
    builder: Any, corner: Any, axes: list[list[Any]], term: Callable[[Any, Any], Any], factor: Any
) -> Any:
    """Loop over the outer axes, as `_walk` gives them, and sum `term` at each row."""
    if not axes:
        return term(corner, factor)
    (first, count, stride, weights), total = axes[0], cgutils.alloca_once(builder, _VECTOR)
    builder.store(_VECTOR(None), total)
    with cgutils.for_range(builder, count) as loop:
        weight = builder.load(builder.gep(weights, [loop.index]))
        row = builder.gep(corner, [builder.mul(builder.add(first, loop.index), stride)])
        part = _nest(builder, row, axes[1:], term, builder.fmul(factor, weight))
        weighted = builder.fmul(part, _splat(builder, weight), flags=("contract",))
        builder.store(builder.fadd(builder.load(total), weighted, flags=("contract",)), total)
    return builder.load(total)


@intrinsic
def _strip(typing: Any, corner: Any, outer: Any, inner: Any, factor: Any, is_transposed: Any) -> Any:
    """Contract eight columns of the table with the outer stencils and the weights `inner`, or add to them.

    LLVM does not find these vector instructions by itself.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        corner, outer, inner, factor, is_transposed = values
        axes = [cgutils.unpack_tuple(builder, axis) for axis in cgutils.unpack_tuple(builder, outer)]
        weights = builder.load(_vector(builder, inner), align=8)
        total = cgutils.alloca_once_value(builder, _VECTOR(None))

        def read(row: Any, _: Any) -> Any:
            return builder.load(_vector(builder, row), align=8)

        def add(row: Any, scale: Any) -> Any:
            added = builder.fadd(read(row, scale), builder.fmul(weights, _splat(builder, scale)))
            builder.store(added, _vector(builder, row), align=8)
            return _VECTOR(None)

        with builder.if_else(is_transposed) as (adding, reading):
            with adding:
                _nest(builder, corner, axes, add, factor)
            with reading:
                builder.store(builder.fmul(_nest(builder, corner, axes, read, factor), weights), total)
        terms = [builder.extract_element(builder.load(total), ir.IntType(32)(j)) for j in range(PADDING)]
        while len(terms) > 1:
            terms = [builder.fadd(*pair) for pair in zip(terms[::2], terms[1::2], strict=True)]
        return builder.fmul(terms[0], factor)

    return REAL(DOUBLES, outer, DOUBLES, REAL, types.boolean), lower


@inlined
def _following(stencil: Any) -> Any:
    """A pointer, because returning a struct would copy it."""
    return at(after(stencil), (stencil.count + PADDING - 1) & -PADDING)


@inlined
def _walk(stencil: Any, axis: Any) -> tuple:
    return stencil.first, stencil.count, axis.stride, after(stencil)


@inlined
def _contract(setup: Any, table: Any, place: Any, factor: float, is_transposed: bool) -> tuple[float, Any]:
    """Read the table through one stencil for each axis, or add to it. Also returns where the stencils end."""
    d, axes, total, first = setup.states, setup.axes, 0.0, as_stencil(place)
    second = as_stencil(_following(first))
    third = second if d == 2 else as_stencil(_following(second))
    last = third if d < 4 else as_stencil(_following(third))
    for j in range(0, last.count, PADDING):
        corner, inner = at(table, last.first + j), at(after(last), j)
        if d == 2:
            total += _strip(corner, (_walk(first, axes[0]),), inner, factor, is_transposed)
        elif d == 3:
            total += _strip(
                corner, (_walk(first, axes[0]), _walk(second, axes[1])), inner, factor, is_transposed
            )
        else:
            outer = _walk(first, axes[0]), _walk(second, axes[1]), _walk(third, axes[2])
            total += _strip(corner, outer, inner, factor, is_transposed)
    return total, _following(last)


@inlined
def _stencils(setup: Any, states: Any, outputs: Any, stride: int, draws: Any, place: Any) -> Any:
    """Write the stencils of one copy of one step, and return where they end. Rows are `stride` apart."""
    d, eps = setup.states, setup.eps
    for k in range(d):
        axis, shift, v = setup.axes[k], eps * outputs[k * stride], 0.0
        for entry in range(axis.noise_from, axis.noise_to):
            noise, draw = outputs[(d + entry) * stride], draws[entry]
            if draw == draw:
                shift += math.sqrt(eps) * noise * draw
            else:
                v += noise * noise
        t = (states[k * stride] - axis.origin + shift) * axis.per_unit
        v *= eps * axis.per_unit * axis.per_unit
        stencil = as_stencil(place)
        if (axis.is_monotone == 0) & is_plain(t, v, axis.size - 1.0):
            stencil.first, stencil.count, weights = int(t) - 2, 6, after(stencil)
            weights[0], weights[1], weights[2], weights[3], weights[4], weights[5] = quintic(t - int(t), v)
            weights[6] = weights[7] = 0.0
        else:
            call(setup.fill, axis, t, v, stencil)
        place = _following(stencil)
    return place


def _score(count: int, first: int, points: int, tile: Any, setup: Any, table: Any) -> None:
    outputs, value = at(tile, (setup.states + setup.actions) * LANES), at(tile, setup.value * LANES)
    stencils, rate = scratch(setup, tile), 1.0 / setup.eps
    for lane in range(count):
        total = value[lane - LANES]
        for index in range(setup.copies):
            copy = at(setup.rule, index * (1 + setup.entries))
            _stencils(setup, at(tile, lane), at(outputs, lane), np.int64(LANES), at(copy, 1), stencils)
            total += _contract(setup, table, stencils, rate * copy[0], np.bool_(False))[0]
        value[lane] = total


score = scorer(_score)


@compiled
def tabulate(setup_at: int, nodes: np.ndarray, outputs: np.ndarray, stored: np.ndarray) -> None:
    setup, stencil, count = as_setup(setup_at), at(stored, 0), nodes.shape[1]
    for node in range(count):
        for index in range(setup.copies):
            draws = at(setup.rule, index * (1 + setup.entries) + 1)
            stencil = _stencils(setup, at(nodes, node), at(outputs, node), count, draws, stencil)


@compiled
def apply(
    setup_at: int, stored: np.ndarray, table: np.ndarray, values: np.ndarray, is_transposed: bool
) -> None:
    """`values` from the table, or the transpose."""
    setup, stencil = as_setup(setup_at), at(stored, 0)
    for node in range(len(values)):
        total, factor = 0.0, values[node] if is_transposed else 1.0
        for index in range(setup.copies):
            weight = factor * setup.rule[index * (1 + setup.entries)]
            part, stencil = _contract(setup, at(table, 0), stencil, weight, is_transposed)
            total += part
        if not is_transposed:
            values[node] = total
