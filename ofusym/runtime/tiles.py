"""How compiled code exchanges points: in tiles.

A tile is one flat buffer of rows, LANES doubles each; `tile[row * LANES + lane]` is one quantity
at one point. States come first, then actions, then whatever a kernel writes. With one pointer and
a constant stride, LLVM can vectorise across lanes with no aliasing checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ofusym.runtime.jit import Routine, compiled, inlined

LANES = 64


def _pointer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


@intrinsic
def at(typing: Any, buffer: Any, offset: Any) -> Any:
    """A pointer `offset` entries into a contiguous array or past a pointer, with no reference counting."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(_pointer(context, builder, buffer, values[0]), [values[1]])

    return types.CPointer(buffer.dtype)(buffer, types.int64), lower


@intrinsic
def call(typing: Any, address: Any, *arguments: Any) -> Any:
    """Call a `Routine` by address, with integers, pointers and contiguous arrays of doubles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passed = [
            _pointer(context, builder, kind, builder.extract_value(values[1], position))
            for position, kind in enumerate(arguments)
        ]
        prototype = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), passed)
        return context.get_dummy_value()

    if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in arguments):
        return None
    return types.void(types.int64, types.StarArgTuple.from_types(arguments)), lower


@inlined
def copy(target: Any, source: Any, count: int) -> None:
    for position in range(count):
        target[position] = source[position]


@inlined
def load(tile: Any, row: int, columns: np.ndarray, first: int, count: int) -> None:
    """Copy `columns[:, first:first + count]`, of a C-contiguous array, to the tile from `row` on."""
    for i in range(columns.shape[0]):
        copy(at(tile, (row + i) * LANES), at(columns, i * columns.shape[1] + first), count)


@inlined
def store(tile: Any, row: int, columns: np.ndarray, first: int, count: int) -> None:
    """The reverse of `load`."""
    for i in range(columns.shape[0]):
        copy(at(columns, i * columns.shape[1] + first), at(tile, (row + i) * LANES), count)


@compiled
def _sweep(
    address: int,
    tile: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    theta: np.ndarray,
    numbers: np.ndarray,
    outputs: np.ndarray,
    is_law: bool,
) -> None:
    for first in range(0, states.shape[1], LANES):
        count = min(LANES, states.shape[1] - first)
        load(tile, 0, states, first, count)
        load(tile, len(states), actions, first, count)
        if is_law:
            call(address, count, tile, theta)
        else:
            call(address, count, tile, theta, numbers)
        store(tile, len(states) + len(actions), outputs, first, count)


@compiled
def _apply(law: int, tile: np.ndarray, data: np.ndarray) -> None:
    call(law, 1, tile, data)


def doubles(values: Any) -> np.ndarray:
    """The one array type that compiled code is built for; any other would compile it again."""
    array = np.asarray(values, np.float64, order="C")
    return array if array.flags.behaved else array.copy()


def evaluate(routine: Routine, rows: int, states: Any, actions: Any, theta: Any, numbers: Any) -> np.ndarray:
    """A kernel's output rows at many points. States and actions have one column for each point."""
    states, actions = doubles(states), doubles(actions)
    outputs = np.empty((rows, states.shape[1]))
    if actions.shape[1] != states.shape[1]:
        raise ValueError("states and actions need the same number of columns")
    tile = np.empty((len(states) + len(actions) + rows) * LANES)
    _sweep(routine.address, tile, states, actions, doubles(theta), doubles(numbers), outputs, False)
    return outputs


@dataclass(frozen=True, eq=False)
class Controller:
    """A policy that compiled code can run: a control law, and the doubles that it reads."""

    law: Routine
    data: np.ndarray
    actions: int

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The actions at many points, one column each."""
        states = doubles(states)
        chosen, none = np.empty((self.actions, states.shape[1])), np.empty((0, 0))
        tile = np.empty((len(states) + self.actions) * LANES)
        _sweep(self.law.address, tile, states, none, self.data, self.data, chosen, True)
        return chosen

    def at(self, state: Sequence[float]) -> np.ndarray:
        """The action at one point, with as little overhead as can be."""
        tile = np.empty((len(state) + self.actions, LANES))
        tile[: len(state), 0] = state
        _apply(self.law.address, tile, self.data)
        return tile[len(state) :, 0].copy()
