"""The jump equation for two to four states: products of stencils, applied without forming a matrix."""

import math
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


def _vector_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), PADDING)(None))


@intrinsic
def _block_dot(typing: Any, table: Any, stride: Any, outer: Any, rows: Any, inner: Any) -> Any:
    """The sum of outer[i]*inner[j]*table[i*stride + j] over i < rows and j < 8. LLVM would not vectorise it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table, stride, outer, rows, inner = values
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, rows) as loop:
            row = builder.load(_vector_at(builder, table, builder.mul(loop.index, stride)), align=8)
            term = builder.fmul(row, _splat(builder, builder.load(builder.gep(outer, [loop.index]))))
            builder.store(builder.fadd(builder.load(total), term), total)
        product = builder.fmul(
            builder.load(total), builder.load(_vector_at(builder, inner, rows.type(0)), align=8)
        )
        terms = [builder.extract_element(product, ir.IntType(32)(j)) for j in range(PADDING)]
        while len(terms) > 1:
            terms = [builder.fadd(*pair) for pair in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    return REAL(DOUBLES, INTEGER, DOUBLES, INTEGER, DOUBLES), lower


@intrinsic
def _block_add(typing: Any, table: Any, stride: Any, outer: Any, rows: Any, inner: Any, factor: Any) -> Any:
    """The transpose of `_block_dot`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table, stride, outer, rows, inner, factor = values
        scaled = builder.fmul(
            builder.load(_vector_at(builder, inner, rows.type(0)), align=8), _splat(builder, factor)
        )
        with cgutils.for_range(builder, rows) as loop:
            row = _vector_at(builder, table, builder.mul(loop.index, stride))
            term = builder.fmul(scaled, _splat(builder, builder.load(builder.gep(outer, [loop.index]))))
            builder.store(builder.fadd(builder.load(row, align=8), term), row, align=8)
        return context.get_dummy_value()

    return types.void(DOUBLES, INTEGER, DOUBLES, INTEGER, DOUBLES, REAL), lower


@inlined
def _following(stencil: Any) -> Any:
    return at(stencil, WEIGHTS + ((int(stencil[COUNT]) + PADDING - 1) & -PADDING))


@inlined
def _plane(table: Any, stride: int, outer: Any, inner: Any, factor: float, is_transposed: bool) -> float:
    corner, total = at(table, int(outer[FIRST]) * stride + int(inner[FIRST])), 0.0
    for j in range(0, int(inner[COUNT]), PADDING):
        block, rows, weights = at(corner, j), int(outer[COUNT]), at(inner, WEIGHTS + j)
        if is_transposed:
            _block_add(block, stride, at(outer, WEIGHTS), rows, weights, factor)
        else:
            total += _block_dot(block, stride, at(outer, WEIGHTS), rows, weights)
    return total * factor


@inlined
def _contract(setup: Any, table: Any, first: Any, factor: float, is_transposed: bool) -> tuple[float, Any]:
    """Read the table through one stencil for each axis, or add to it. Also returns where the stencils end."""
    d, second, total = int(setup[STATES]), _following(first), 0.0
    stride, third = int(setup[AXES + STRIDE]), _following(second)
    if d == 2:
        return _plane(table, stride, first, second, factor, is_transposed), third
    fourth, middle = _following(third), int(setup[AXES + AXIS + STRIDE])
    for i in range(int(first[COUNT])):
        slab, weight = at(table, (int(first[FIRST]) + i) * stride), factor * first[WEIGHTS + i]
        if d == 3:
            total += _plane(slab, middle, second, third, weight, is_transposed)
        else:
            for j in range(int(second[COUNT])):
                plane, inner = (
                    at(slab, (int(second[FIRST]) + j) * middle),
                    int(setup[AXES + 2 * AXIS + STRIDE]),
                )
                total += _plane(plane, inner, third, fourth, weight * second[WEIGHTS + j], is_transposed)
    return total, (fourth if d == 3 else _following(fourth))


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
