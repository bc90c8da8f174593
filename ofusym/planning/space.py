"""The jump equation for two to four states: products of stencils, applied without forming a matrix."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ofusym.planning.grid import along
from ofusym.planning.layout import (
    ACTIONS,
    AXES,
    AXIS,
    COUNT,
    DOUBLES,
    EPS,
    FILL,
    FIRST,
    INTEGER,
    IS_MONOTONE,
    MIXING,
    NOISE_FROM,
    NOISE_TO,
    ORIGIN,
    PER_UNIT,
    REAL,
    SIZE,
    STATES,
    STRIDE,
    VALUE,
    WEIGHTS,
)
from ofusym.planning.search import scratch
from ofusym.planning.stencil import PADDING, REACH, is_plain, quintic
from ofusym.runtime.jit import Routine, compiled, inlined
from ofusym.runtime.tiles import LANES, at, call

if TYPE_CHECKING:
    from ofusym.planning.jump import Jump

_VECTOR = ir.VectorType(ir.DoubleType(), PADDING)


def _vector(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), PADDING)(None))


def _nest(
    builder: Any, corner: Any, axes: list[tuple[Any, Any]], term: Callable[[Any, Any], Any], factor: Any
) -> Any:
    """Loop over the stencils of the outer axes, given with their strides, and sum `term` at each row."""
    if not axes:
        return term(corner, factor)
    (stencil, stride), total = axes[0], cgutils.alloca_once(builder, _VECTOR)
    first, count = (
        builder.fptosi(builder.load(cgutils.gep(builder, stencil, i)), stride.type) for i in (FIRST, COUNT)
    )
    builder.store(_VECTOR(None), total)
    with cgutils.for_range(builder, count) as loop:
        weight = builder.load(builder.gep(cgutils.gep(builder, stencil, WEIGHTS), [loop.index]))
        row = builder.gep(corner, [builder.mul(builder.add(first, loop.index), stride)])
        part = _nest(builder, row, axes[1:], term, builder.fmul(factor, weight))
        weighted = builder.fmul(part, _splat(builder, weight), flags=("contract",))
        builder.store(builder.fadd(builder.load(total), weighted, flags=("contract",)), total)
    return builder.load(total)


@intrinsic
def _strip(
    typing: Any, corner: Any, stencils: Any, strides: Any, inner: Any, factor: Any, is_transposed: Any
) -> Any:
    """Contract eight columns of the table with the outer stencils and the weights `inner`, or add to them.

    LLVM does not find these vector instructions by itself.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        corner, stencils, strides, inner, factor, is_transposed = values
        axes = list(
            zip(cgutils.unpack_tuple(builder, stencils), cgutils.unpack_tuple(builder, strides), strict=True)
        )
        weights, total = (
            builder.load(_vector(builder, inner), align=8),
            cgutils.alloca_once_value(builder, _VECTOR(None)),
        )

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

    return REAL(DOUBLES, stencils, strides, DOUBLES, REAL, types.boolean), lower


@inlined
def _following(stencil: Any) -> Any:
    return at(stencil, WEIGHTS + ((int(stencil[COUNT]) + PADDING - 1) & -PADDING))


@inlined
def _contract(setup: Any, table: Any, first: Any, factor: float, is_transposed: bool) -> tuple[float, Any]:
    """Read the table through one stencil for each axis, or add to it. Also returns where the stencils end."""
    d, total, axis = int(setup[STATES]), 0.0, at(setup, AXES + STRIDE)
    second = _following(first)
    third = second if d == 2 else _following(second)
    last = third if d < 4 else _following(third)
    for j in range(0, int(last[COUNT]), PADDING):
        corner, inner = at(table, int(last[FIRST]) + j), at(last, WEIGHTS + j)
        if d == 2:
            total += _strip(corner, (first,), (int(axis[0]),), inner, factor, is_transposed)
        elif d == 3:
            total += _strip(
                corner, (first, second), (int(axis[0]), int(axis[AXIS])), inner, factor, is_transposed
            )
        else:
            strides = int(axis[0]), int(axis[AXIS]), int(axis[2 * AXIS])
            total += _strip(corner, (first, second, third), strides, inner, factor, is_transposed)
    return total, _following(last)


@inlined
def _stencils(setup: Any, states: Any, outputs: Any, stride: int, draws: Any, stencil: Any) -> Any:
    """Write the stencils of one copy of one step, and return where they end. Rows are `stride` apart."""
    d, eps = int(setup[STATES]), setup[EPS]
    inputs = d + int(setup[ACTIONS])
    for k in range(d):
        axis, shift, v = at(setup, AXES + k * AXIS), eps * outputs[k * stride], 0.0
        for row in range(int(axis[NOISE_FROM]) - inputs, int(axis[NOISE_TO]) - inputs):
            noise, draw = outputs[row * stride], draws[row - d]
            if draw == draw:
                shift += math.sqrt(eps) * noise * draw
            else:
                v += noise * noise
        t = (states[k * stride] - axis[ORIGIN] + shift) * axis[PER_UNIT]
        v *= eps * axis[PER_UNIT] * axis[PER_UNIT]
        if (axis[IS_MONOTONE] == 0.0) & is_plain(t, v, axis[SIZE] - 1.0):
            stencil[FIRST], stencil[COUNT] = int(t) - 2, 6
            weights = at(stencil, WEIGHTS)
            weights[0], weights[1], weights[2], weights[3], weights[4], weights[5] = quintic(t - int(t), v)
            weights[6] = weights[7] = 0.0
        else:
            call(int(setup[FILL]), axis, t, v, stencil)
        stencil = _following(stencil)
    return stencil


@inlined
def _copy(setup: Any, index: int) -> Any:
    """One copy of the step: its weight, then its draws."""
    entries = int(setup[VALUE] - 1 - 2 * setup[STATES] - setup[ACTIONS])
    return at(setup, int(setup[MIXING]) + 1 + index * (1 + entries))


def _score(count: int, tile: Any, first: int, setup: Any, table: Any) -> None:
    outputs, value = (
        at(tile, int(setup[STATES] + setup[ACTIONS]) * LANES),
        at(tile, int(setup[VALUE]) * LANES),
    )
    stencils, rate = scratch(setup, tile), 1.0 / setup[EPS]
    for lane in range(count):
        total = value[lane - LANES]
        for index in range(int(setup[int(setup[MIXING])])):
            copy = _copy(setup, index)
            _stencils(setup, at(tile, lane), at(outputs, lane), np.int64(LANES), at(copy, 1), stencils)
            total += _contract(setup, table, stencils, rate * copy[0], np.bool_(False))[0]
        value[lane] = total


score = Routine(_score, INTEGER, DOUBLES, INTEGER, DOUBLES, DOUBLES)


@compiled
def _tabulate(setup: np.ndarray, nodes: np.ndarray, outputs: np.ndarray, stored: np.ndarray) -> None:
    stencil, count, header = at(stored, 0), nodes.shape[1], at(setup, 0)
    for node in range(count):
        for index in range(int(setup[int(setup[MIXING])])):
            draws = at(_copy(header, index), 1)
            stencil = _stencils(header, at(nodes, node), at(outputs, node), count, draws, stencil)


@compiled
def _apply(
    setup: np.ndarray, stored: np.ndarray, table: np.ndarray, values: np.ndarray, is_transposed: bool
) -> None:
    """`values` from the table, or the transpose."""
    stencil, header = at(stored, 0), at(setup, 0)
    for node in range(len(values)):
        total, factor = 0.0, values[node] if is_transposed else 1.0
        for index in range(int(setup[int(setup[MIXING])])):
            part, stencil = _contract(
                header, at(table, 0), stencil, factor * _copy(header, index)[0], is_transposed
            )
            total += part
        if not is_transposed:
            values[node] = total


class Transitions:
    """G under one policy, with every node's stencils stored."""

    def __init__(self, scheme: "Jump", outputs: np.ndarray) -> None:
        self._scheme, problem, setup = scheme, scheme.problem, scheme.setup
        axes = setup[AXES : AXES + problem.dimension * AXIS].reshape(-1, AXIS)
        spread = np.sqrt(problem.variances(outputs) * problem.eps) * axes[:, [PER_UNIT]]
        spread[axes[:, NOISE_FROM] == axes[:, NOISE_TO]] = 0
        room = np.fmin(2 * REACH * spread + 8, axes[:, [SIZE]]) + WEIGHTS + PADDING
        self._stored = np.empty(int(room.sum() * setup[int(setup[MIXING])]) + 4 * PADDING)
        _tabulate(setup, scheme.grid.nodes, outputs, self._stored)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scheme, expected = self._scheme, np.empty(len(values))
        _apply(scheme.setup, self._stored, scheme.table(values), expected, False)
        return (expected - values) / scheme.problem.eps

    def transposed(self, mass: np.ndarray) -> np.ndarray:
        scheme = self._scheme
        table = np.zeros(math.prod(scheme.table_shape) + PADDING)
        _apply(scheme.setup, self._stored, table, mass, True)
        moved = table[:-PADDING].reshape(scheme.table_shape)
        for axis, matrix in scheme.matrices:
            moved = along(matrix.T, moved, axis)
        return (moved.ravel() - mass) / scheme.problem.eps
