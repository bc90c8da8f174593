"""Programs on tiles, as the text of a function or, where that would be too long to compile, as a tape.

Every identifier that comes from a model has a prefix for its kind and holds only ASCII letters,
digits and underscores, so a user's name can neither clash with ours nor be read as code.
"""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import sympy as sp

from ofusym.codegen.printer import Printer
from ofusym.codegen.quantities import nodes
from ofusym.codegen.recorder import Recorder, is_too_long
from ofusym.language import functions as fn
from ofusym.runtime import elementary
from ofusym.runtime.cache import SOURCE
from ofusym.runtime.jit import Routine
from ofusym.runtime.tape import Interpreted, Tape

_IMPORTS = {
    "elementary": elementary.__all__,
    "jit": ("kernel", "stepping_loop"),
    "tiles": ("LANES", "at", "call", "evaluate"),
    "walls": ("clipped", "mirrored", "periodic", "snapped"),
}
_NAN = fn.Sqrt(-1)


class Output(NamedTuple):
    row: int
    expression: sp.Expr
    remark: str


@dataclass(frozen=True)
class Program:
    name: str
    inputs: Mapping[sp.Symbol, int]  # the row of each
    outputs: Sequence[Output]
    # Inputs that are worked out first, and stored in their rows.
    defined: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    # For a stepping loop: the first inputs, which take the outputs of the lane before.
    carried: Sequence[sp.Symbol] = ()
    # Unless this is positive, the first output is NaN, and a stepping loop stops there.
    slack: sp.Expr = sp.S.One
    # Intermediate values, in order, which have no rows.
    values: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)

    @property
    def checked(self) -> list[Output]:
        outputs = list(self.outputs)
        if self.slack != 1:
            outputs[0] = outputs[0]._replace(expression=fn.Where(self.slack, outputs[0].expression, _NAN))
        return outputs

    @property
    def expressions(self) -> list[sp.Expr]:
        return [
            *self.values.values(),
            *self.defined.values(),
            *(output.expression for output in self.checked),
        ]


class Writer:
    def __init__(
        self, parameters: Sequence[sp.Symbol], numbers: Sequence[sp.Symbol], **inputs: Sequence
    ) -> None:
        """Each keyword is the prefix for a kind of input."""
        self._parameters, self._numbers = parameters, numbers
        self.names = _identifiers(**inputs, p=parameters, c=numbers)

    def routine(self, program: Program, lenience: int = 1) -> Routine:
        """`lenience` multiplies the size up to which it is compiled."""
        if is_too_long(program.expressions, lenience):
            return _interpreted(self._tape(program))
        return _loaded(self.text(program))

    def text(self, program: Program) -> str:
        """A stepping loop does the same arithmetic as a kernel, and so gives the same bits."""
        names, rows, used = self.names, program.inputs, set(nodes(program.expressions))
        before = [
            f"{names[symbol]} = {array}[{position}]"
            for array, symbols in (("theta", self._parameters), ("numbers", self._numbers))
            for position, symbol in enumerate(symbols)
            if symbol in used
        ]
        before += [f"{names[x]} = tile[{rows[x]} * LANES]" for x in program.carried]
        body = [f"{_cell(rows[x])} = {names[x]}" for x in program.carried]
        if program.carried and not program.defined:
            body += ["if law:", "    call(law, 1, at(tile, lane), law_data)"]
        unread = {*program.carried, *program.defined}
        body += [f"{names[x]} = {_cell(row)}" for x, row in rows.items() if x in used and x not in unread]
        show = Printer(names, rows, program.expressions, body)
        for symbol, expression in program.values.items():
            show.define(symbol, expression)
        for symbol, expression in program.defined.items():
            show.define(symbol, expression)
            body.append(f"{_cell(rows[symbol])} = {names[symbol]}")
        for row, expression, remark in program.outputs if program.carried else program.checked:
            code = show(expression)
            body.append(f"{_cell(row)} = {code}  # {remark}")
        if program.carried and program.slack != 1:  # a branch, so that the next step need not wait for it
            test = f"if not {show(program.slack)} > 0.0:"
            body += [test, f"    {_cell(program.outputs[0].row)} = {show(_NAN)}", "    return"]
        body += [
            f"{names[x]} = {_cell(o.row)}" for x, o in zip(program.carried, program.outputs, strict=False)
        ]
        head = f"@kernel\ndef {program.name}(count, tile, theta, numbers):\n"
        if program.carried:
            head = f"@stepping_loop\ndef {program.name}(count, tile, theta, numbers, law, law_data):\n"
        lines = [*before, "for lane in range(count):", *(f"    {line}" for line in body or ["pass"])]
        return head + "".join(f"    {line}\n" for line in lines)

    def _tape(self, program: Program) -> Tape:
        recorder = Recorder(self._parameters, self._numbers, program.inputs, program.expressions)
        for symbol, expression in program.values.items():
            recorder.define(symbol, expression)
        for symbol, expression in program.defined.items():
            recorder.store(program.inputs[symbol], recorder(expression))
        if program.values:  # its outputs may replace its inputs, so none is stored until all are read
            for output in program.checked:
                recorder(output.expression)
        for row, expression, _ in program.checked:
            recorder.store(row, recorder(expression))
        if program.carried:
            return recorder.tape((len(program.carried), program.outputs[0].row), not program.defined)
        return recorder.tape()


@cache
def _interpreted(tape: Tape) -> Routine:
    """Like compiled code, a tape is kept for good, since its address may outlive the model."""
    return _with_recipe(Interpreted(tape), _interpreted, tape)


@cache
def _loaded(function: str) -> Routine:
    """The module is named by its content, since Numba's symbols are global."""
    source = imports_for(function) + function
    module = ModuleType(f"ofusym_generated_{hashlib.sha256(source.encode()).hexdigest()[:24]}")
    sys.modules[module.__name__] = module
    setattr(module, SOURCE, source)
    exec(compile(source, "<generated>", "exec"), vars(module))
    routine = next(value for value in vars(module).values() if isinstance(value, Routine))
    return _with_recipe(routine, _loaded, function)


def _with_recipe(routine: Any, maker: Any, argument: Any) -> Routine:
    """Generated code has no name by which another process could find it."""
    routine.recipe = maker, (argument,)
    return routine


def imports_for(code: str) -> str:
    words = set(re.findall(r"\w+", code))
    needed = {module: [name for name in names if name in words] for module, names in _IMPORTS.items()}
    return "".join(
        f"from ofusym.runtime.{m} import {', '.join(names)}\n" for m, names in needed.items() if names
    )


def _cell(row: int) -> str:
    return f"tile[{row} * LANES + lane]"


def _identifiers(**groups: Sequence[sp.Symbol]) -> dict[sp.Symbol, str]:
    names: dict[sp.Symbol, str] = {}
    taken = set()
    for prefix, symbols in groups.items():
        for position, symbol in enumerate(symbols):
            stem = "" if symbol.name[0] == "#" else re.sub(r"[^A-Za-z0-9]+", "_", symbol.name).strip("_")[:30]
            name = f"{prefix}_{stem}"
            names[symbol] = name if stem and name not in taken else f"{prefix}{position}"
            taken.add(name)
    return names
