"""Kernels too long to compile, run from a list of instructions instead.

Compiling costs milliseconds for each operation, which is minutes for a dense model of a hundred
states. One interpreter, compiled once, serves all such models. It applies each instruction to all
lanes, and a whole sum of products is one instruction, so it is not much slower than their own code.

Its memory is flat. A steady value, the same in every lane, takes one slot; any other takes a row.
An instruction is: operation, target, number of operands, operands.
"""

import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ofusym.runtime import elementary as e
from ofusym.runtime import walls
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.tiles import LANES, at, call, copy

# LOAD and STORE exchange a row with the tile, and SPREAD fills one with a steady value.
# SUM takes pairs: a steady factor, and what it multiplies. DOT takes pairs of rows.
LOAD, STORE, SPREAD, SUM, DOT, TIMES, OVER, FIRST_FUNCTION = range(8)
FUNCTIONS = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "sech", "exp", "log", "sqrt"),
    *("abs", "sign", "sigmoid", "softplus", "zero_if_nan", "atan2", "min", "max", "power", "where"),
    *("clipped", "mirrored", "periodic", "snapped"),
)


@internal
def _function(k: int, a: float, b: float, c: float) -> float:
    """FUNCTIONS[k], which ignores the arguments that it does not need."""
    # fmt: off
    return (
        e.sin(a) if k == 0 else e.cos(a) if k == 1 else e.tan(a) if k == 2 else
        e.asin(a) if k == 3 else e.acos(a) if k == 4 else e.atan(a) if k == 5 else
        e.sinh(a) if k == 6 else e.cosh(a) if k == 7 else e.tanh(a) if k == 8 else
        e.sech(a) if k == 9 else e.exp(a) if k == 10 else e.log(a) if k == 11 else
        e.sqrt(a) if k == 12 else abs(a) if k == 13 else e.sign(a) if k == 14 else
        e.sigmoid(a) if k == 15 else e.softplus(a) if k == 16 else e.zero_if_nan(a) if k == 17 else
        e.atan2(a, b) if k == 18 else e.minimum(a, b) if k == 19 else e.maximum(a, b) if k == 20 else
        e.power(a, b) if k == 21 else e.where(a, b, c) if k == 22 else walls.clipped(a, b, c) if k == 23 else
        walls.mirrored(a, b, c) if k == 24 else walls.periodic(a, b, c) if k == 25 else walls.snapped(a, b)
    )
    # fmt: on


@internal
def _sum(target: Any, memory: Any, pairs: Any, size: int, count: int) -> None:
    """Four products at a time, and in the same order for one lane as for many."""
    whole = size - size % 8
    if count == 1:
        total = 0.0
        for k in range(0, whole, 8):
            p = at(pairs, k)
            total += (memory[p[0]] * memory[p[1]] + memory[p[2]] * memory[p[3]]) + (
                memory[p[4]] * memory[p[5]] + memory[p[6]] * memory[p[7]]
            )
        for k in range(whole, size, 2):
            total += memory[pairs[k]] * memory[pairs[k + 1]]
        target[0] = total
        return
    for lane in range(count):
        target[lane] = 0.0
    for k in range(0, whole, 8):
        p = at(pairs, k)
        a, b, c, d = memory[p[0]], memory[p[2]], memory[p[4]], memory[p[6]]
        w, x, y, z = at(memory, p[1]), at(memory, p[3]), at(memory, p[5]), at(memory, p[7])
        for lane in range(count):
            target[lane] += (a * w[lane] + b * x[lane]) + (c * y[lane] + d * z[lane])
    for k in range(whole, size, 2):
        a, w = memory[pairs[k]], at(memory, pairs[k + 1])
        for lane in range(count):
            target[lane] += a * w[lane]


@internal
def _dot(target: Any, memory: Any, pairs: Any, size: int, count: int) -> None:
    """Four lanes at a time, whose totals stay in one register."""
    for first in range(0, count - 3, 4):
        w = x = y = z = 0.0
        for k in range(0, size, 2):
            a, b = at(memory, pairs[k] + first), at(memory, pairs[k + 1] + first)
            w, x, y, z = w + a[0] * b[0], x + a[1] * b[1], y + a[2] * b[2], z + a[3] * b[3]
        target[first], target[first + 1], target[first + 2], target[first + 3] = w, x, y, z
    for lane in range(count - count % 4, count):
        total = 0.0
        for k in range(0, size, 2):
            total += memory[pairs[k] + lane] * memory[pairs[k + 1] + lane]
        target[lane] = total


@internal
def _execute(program: Any, length: int, memory: Any, tile: Any, count: int) -> None:
    position = 0
    while position < length:
        operation, slot, size = program[position], program[position + 1], program[position + 2]
        operands = at(program, position + 3)
        position += 3 + size
        if operation == STORE:
            copy(at(tile, slot * LANES), at(memory, operands[0]), count)
        elif operation == LOAD:
            copy(at(memory, slot), at(tile, operands[0] * LANES), count)
        elif operation == SPREAD:
            for lane in range(count):
                memory[slot + lane] = memory[operands[0]]
        elif operation == SUM:
            _sum(at(memory, slot), memory, operands, size, count)
        elif operation == DOT:
            _dot(at(memory, slot), memory, operands, size, count)
        else:
            target, a = at(memory, slot), at(memory, operands[0])
            b, c = at(memory, operands[size // 2]), at(memory, operands[size - 1])
            if operation == TIMES:
                for lane in range(count):
                    target[lane] = a[lane] * b[lane]
            elif operation == OVER:
                for lane in range(count):
                    target[lane] = a[lane] / b[lane]
            else:
                for lane in range(count):
                    target[lane] = _function(operation - FIRST_FUNCTION, a[lane], b[lane], c[lane])


def _interpret(
    count: int, tile: Any, theta: Any, numbers: Any, law: int, law_data: Any, words: Any, literals: Any
) -> None:
    parameters, constants, written, slots = words[0], words[1], words[2], words[3]
    preamble, length, states, next_row = words[4], words[5], words[6], words[7]
    owner = np.empty(slots)
    memory, program = at(owner, 0), at(words, 8 + preamble)
    copy(memory, theta, parameters)
    copy(at(memory, parameters), numbers, constants)
    copy(at(memory, parameters + constants), literals, written)
    _execute(at(words, 8), preamble, memory, tile, np.int64(1))
    for lane in range(count if states else 1):
        for i in range(states if lane else 0):
            tile[i * LANES + lane] = tile[(next_row + i) * LANES + lane - 1]
        if law:
            call(law, 1, at(tile, lane), law_data)
        _execute(program, length, memory, at(tile, lane), 1 if states else count)
        if states and np.isnan(tile[next_row * LANES + lane]):
            break
    owner[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


_DOUBLES, _WORDS = types.CPointer(types.float64), types.CPointer(types.int32)
_INTERPRETER = Routine(_interpret, types.int64, *[_DOUBLES] * 3, types.int64, _DOUBLES, _WORDS, _DOUBLES)


@dataclass(frozen=True)
class Tape:
    """Memory starts with theta, the model's numbers and the literals."""

    parameters: int
    numbers: int
    literals: tuple[float, ...]
    slots: int
    preamble: tuple[int, ...]  # works out the other steady values
    program: tuple[int, ...]
    # For a stepping loop, whose rows have one lane: the number of states, and the first next state's row.
    carried: tuple[int, int] | None = None
    obeys_law: bool = False


class Interpreted(Routine):
    """A tape behind the C signature of a kernel, or of a stepping loop if it carries states."""

    def __init__(self, tape: Tape) -> None:
        sizes = tape.parameters, tape.numbers, len(tape.literals), tape.slots
        header = *sizes, len(tape.preamble), len(tape.program), *(tape.carried or (0, 0))
        words = np.array([*header, *tape.preamble, *tape.program], dtype=np.int32)
        self.function, self.arguments = _interpret, _INTERPRETER.arguments[: 6 if tape.carried else 4]
        self.tape = words, np.array(tape.literals, dtype=float)  # the function's last arguments
        self.work, self._passed = len(tape.program), 6 if tape.obeys_law else 4

    def _compiled(self) -> int:
        """A stub that calls the interpreter with this tape; LLVM builds it in milliseconds."""
        word, pointer = ir.IntType(64), ir.DoubleType().as_pointer()
        kinds = [word, pointer, pointer, pointer, word, pointer, pointer, pointer]
        name = f"ofusym_tape_{uuid.uuid4().hex}"
        library = cpu_target.target_context.codegen().create_library(name)
        module = library.create_ir_module(name)
        stub = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds[: len(self.arguments)]), name)
        builder = ir.IRBuilder(stub.append_basic_block())
        unused = [kind(None) for kind in kinds[self._passed : 6]]
        tape = [word(array.ctypes.data).inttoptr(pointer) for array in self.tape]
        prototype = ir.FunctionType(ir.VoidType(), kinds).as_pointer()
        interpreter = builder.inttoptr(word(_INTERPRETER.address), prototype)
        builder.call(interpreter, [*stub.args[: self._passed], *unused, *tape])
        builder.ret_void()
        with global_compiler_lock:
            library.add_ir_module(module)
            return library.get_pointer_to_function(name)
