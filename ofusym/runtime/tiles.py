"""How compiled code exchanges points: in tiles.

A tile is one flat buffer of rows, LANES doubles each; `tile[row * LANES + lane]` is one quantity
at one point. States come first, then actions, then whatever a kernel writes. With one pointer and
a constant stride, LLVM can vectorise across lanes with no aliasing checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ofusym.runtime.jit import Routine, compiled, inlined, internal, reordered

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


@internal
def clear(row: Any, count: int) -> None:
    for lane in range(count):
        row[lane] = 0.0


@internal
def multiply(product: Any, a: Any, b: Any, count: int) -> None:
    for lane in range(count):
        product[lane] = a[lane] * b[lane]


@reordered
def dot(a: Any, b: Any, count: int) -> float:
    total = 0.0
    for lane in range(count):
        total += a[lane] * b[lane]
    return total


@internal
def dot_in_order(a: Any, b: Any, count: int) -> float:
    """Unlike `dot`, its rounding does not depend on how the compiler groups the terms."""
    total = 0.0
    for position in range(count):
        total += a[position] * b[position]
    return total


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
    others: np.ndarray,
    theta: np.ndarray,
    numbers: np.ndarray,
    outputs: np.ndarray,
    is_law: bool,
) -> None:
    for first in range(0, states.shape[1], LANES):
        count = min(LANES, states.shape[1] - first)
        load(tile, 0, states, first, count)
        load(tile, len(states), others, first, count)
        if is_law:
            call(address, count, tile, theta)
        else:
            call(address, count, tile, theta, numbers)
        store(tile, len(states) + len(others), outputs, first, count)


@compiled
def _follow(law: int, tile: np.ndarray, data: np.ndarray, states: np.ndarray) -> None:
    for step in range(states.shape[1]):
        load(tile, 0, states, step, 1)
        call(law, 1, tile, data)


def doubles(values: Any) -> np.ndarray:
    """The one array type that compiled code is built for; any other would compile it again."""
    array = np.asarray(values, np.float64, order="C")
    return array if array.flags.behaved else array.copy()


def evaluate(routine: Routine, rows: int, inputs: Sequence[Any], theta: Any, numbers: Any) -> np.ndarray:
    """A kernel's output rows. `inputs` holds the states and the actions, or records: a column a point."""
    first = doubles(inputs[0])
    second = doubles(inputs[1]) if len(inputs) > 1 else first[:0]
    if first.shape[1] != second.shape[1]:
        raise ValueError("states and actions need the same number of columns")
    tile, outputs = np.empty((len(first) + len(second) + rows) * LANES), np.empty((rows, first.shape[1]))
    _sweep(routine.address, tile, first, second, doubles(theta), doubles(numbers), outputs, False)
    return outputs


@dataclass(frozen=True, eq=False)
class Controller:
    """A policy that compiled code can run: a control law, and the doubles that it reads.

    The first `memory` rows of `data` are the law's to change, each lane for its own run.
    """

    law: Routine
    data: np.ndarray
    actions: int
    memory: int = 0
    # Where it is tabulated, the innermost first: for each state, a row with the two ends and the nodes.
    regions: tuple[np.ndarray, ...] = ()

    def started(self) -> "Controller":
        """One for a new run, which remembers what this one does now."""
        return replace(self, data=self.data.copy()) if self.memory else self

    def __deepcopy__(self, memo: Any) -> "Controller":
        """The data may be a struct, whose copy would not keep alive what it points to."""
        return self.started()

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The actions at many points, one column each. It is for a controller with no memory."""
        states = doubles(states)
        chosen, none = np.empty((self.actions, states.shape[1])), np.empty((0, 0))
        tile = np.empty((len(states) + self.actions) * LANES)
        _sweep(self.law.address, tile, states, none, self.data, self.data, chosen, True)
        return chosen

    def follow(self, states: np.ndarray) -> np.ndarray:
        """Show it the next states of a run, one column each, and get the action for the last."""
        tile = np.empty((len(states) + self.actions, LANES))
        _follow(self.law.address, tile, self.data, np.ascontiguousarray(states, float))
        return tile[len(states) :, 0].copy()
