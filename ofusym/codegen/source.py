"""The text of generated functions, or their tapes where the text would be too long to compile.

Every identifier that comes from a model has a prefix for its kind and holds only ASCII letters,
digits and underscores, so a user's name can neither clash with ours nor be read as code.
"""

import re
from collections.abc import Iterable, Sequence

import sympy as sp

from ofusym.codegen.printer import Printer
from ofusym.codegen.quantities import Quantities, nodes
from ofusym.codegen.recorder import Recorder, is_too_long
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import value_of
from ofusym.language.model import Equation
from ofusym.runtime import elementary
from ofusym.runtime.tape import Tape

_IMPORTS = {
    "elementary": elementary.__all__,
    "jit": ("kernel", "stepping_loop"),
    "tiles": ("LANES", "at", "call", "evaluate"),
    "walls": ("clipped", "mirrored", "periodic"),
}


class Writer:
    def __init__(self, model: Model, quantities: Quantities) -> None:
        self._quantities = quantities
        self._states, self._actions, self._parameters = quantities.groups.values()
        self._draws = [sp.Symbol(name) for name in model.draws]
        self._next_row = len(self._states) + len(self._actions) + max(1, len(self._draws))
        self._feedback = (
            None if model.feedback is None else [formula.expression for formula in model.feedback]
        )
        self._moves = [
            _move(equation, state.symbol, model.eps, self._draws)
            for state, equation in zip(model.states, model.equations, strict=True)
        ]
        drifts = [equation.drift for equation in model.equations]
        used = set(nodes([*self._moves, *drifts, quantities["reward"].entries[()], *(self._feedback or ())]))
        exact = {symbol: value for symbol, value in model.numbers.items() if symbol in used}
        self._walls: dict[sp.Symbol, tuple[str, sp.Symbol, sp.Symbol]] = {}
        for state in model.states:
            if (state.low, state.high) != (-sp.oo, sp.oo):
                ends = sp.Symbol(f"{state.name} low"), sp.Symbol(f"{state.name} high")
                exact.update(zip(ends, (state.low, state.high), strict=True))
                self._walls[state.symbol] = (state.wall, *ends)
        self.numbers = {symbol: value_of(value) for symbol, value in exact.items()}
        self.names = _identifiers(
            x=self._states, u=self._actions, p=self._parameters, xi=self._draws, c=list(self.numbers)
        )

    def kernel(self, name: str, quantities: Sequence[str]) -> str:
        inputs = [*self._states, *self._actions]
        outputs = self._outputs(quantities)
        expressions = [expression for _, _, expression in outputs]
        used = set(nodes(expressions))
        body = self._reads((row, symbol) for row, symbol in enumerate(inputs) if symbol in used)
        show = Printer(self.names, inputs, expressions, body)
        for row, (quantity, index, expression) in enumerate(outputs, start=len(inputs)):
            code = show(expression)
            if _may_be_indeterminate(quantity, expression):
                code = f"zero_if_nan({code})"
            body.append(f"{_cell(row)} = {code}  # {quantity}{list(index) or ''}")
        return self._function("kernel", f"{name}(count, tile, theta, numbers)", used, [], body)

    def stepping(self, is_sequential: bool) -> str:
        """`run` if sequential, else `step`. Both do the same arithmetic, and so give the same bits."""
        n, m = len(self._states), len(self._actions)
        expressions = [*self._moves, *(self._feedback or ())]
        before, body = [], self._reads(enumerate(self._states))
        if is_sequential:
            before = [f"{self.names[x]} = tile[{row} * LANES]" for row, x in enumerate(self._states)]
            body = [f"{_cell(row)} = {self.names[x]}" for row, x in enumerate(self._states)]
        show = Printer(self.names, [*self._states, *self._actions, *self._draws], expressions, body)
        if self._feedback is None:
            if is_sequential:
                body += ["if law:", "    call(law, 1, at(tile, lane), law_data)"]
            body += self._reads(enumerate(self._actions, start=n))
        for row, (action, formula) in enumerate(
            zip(self._actions, self._feedback or (), strict=False), start=n
        ):
            show.define(action, formula)
            body.append(f"{_cell(row)} = {self.names[action]}")
        body += self._reads(enumerate(self._draws, start=n + m))
        for state, move in zip(self._states, self._moves, strict=True):
            code = show(move)
            if state in self._walls:
                wall, low, high = self._walls[state]
                code = f"{wall}({code}, {self.names[low]}, {self.names[high]})"
            body.append(f"next_{self.names[state]} = {code}")
        for row, state in enumerate(self._states, start=self._next_row):
            carried = f"{self.names[state]} = " if is_sequential else ""
            body.append(f"{_cell(row)} = {carried}next_{self.names[state]}")
        used = {*nodes(expressions), *(end for _, *ends in self._walls.values() for end in ends)}
        if is_sequential:
            return self._function(
                "stepping_loop", "run(count, tile, theta, numbers, law, law_data)", used, before, body
            )
        return self._function("kernel", "step(count, tile, theta, numbers)", used, before, body)

    def kernel_tape(self, quantities: Sequence[str]) -> Tape | None:
        """What `kernel` computes; None if that is short enough to compile."""
        outputs = self._outputs(quantities)
        if (recorder := self._recorder([expression for _, _, expression in outputs])) is None:
            return None
        for row, (quantity, _, expression) in enumerate(outputs, len(self._states) + len(self._actions)):
            value = recorder.value(expression)
            if _may_be_indeterminate(quantity, expression):
                value = recorder.apply("zero_if_nan", value)
            recorder.store(row, value)
        return recorder.tape()

    def stepping_tape(self, is_sequential: bool) -> Tape | None:
        """What `stepping` computes; None if that is short enough to compile."""
        if (recorder := self._recorder([*self._moves, *(self._feedback or ())])) is None:
            return None
        for row, formula in enumerate(self._feedback or (), start=len(self._states)):
            recorder.store(row, recorder.value(formula))
        for row, (state, move) in enumerate(zip(self._states, self._moves, strict=True), self._next_row):
            value = recorder.value(move)
            if state in self._walls:
                wall, low, high = self._walls[state]
                value = recorder.apply(wall, value, recorder.value(low), recorder.value(high))
            recorder.store(row, value)
        if is_sequential:
            return recorder.tape((len(self._states), self._next_row), obeys_law=self._feedback is None)
        return recorder.tape()

    def _recorder(self, expressions: list[sp.Expr]) -> Recorder | None:
        if not is_too_long(expressions):
            return None
        rows = {symbol: row for row, symbol in enumerate([*self._states, *self._actions, *self._draws])}
        return Recorder(self._parameters, list(self.numbers), rows, expressions)

    def _outputs(self, quantities: Sequence[str]) -> list[tuple[str, tuple[int, ...], sp.Expr]]:
        return [
            (quantity, index, expression)
            for quantity in quantities
            for index, expression in self._quantities[quantity].entries.items()
        ]

    def _reads(self, rows: Iterable[tuple[int, sp.Symbol]]) -> list[str]:
        return [f"{self.names[symbol]} = {_cell(row)}" for row, symbol in rows]

    def _function(
        self, decorator: str, head: str, used: set[sp.Expr], before: list[str], body: list[str]
    ) -> str:
        loads = [
            f"{self.names[symbol]} = {array}[{position}]"
            for array, symbols in (("theta", self._parameters), ("numbers", self.numbers))
            for position, symbol in enumerate(symbols)
            if symbol in used
        ]
        lines = [*loads, *before, "for lane in range(count):", *(f"    {line}" for line in body or ["pass"])]
        return f"@{decorator}\ndef {head}:\n" + "".join(f"    {line}\n" for line in lines)


def _move(equation: Equation, state: sp.Symbol, eps: sp.Symbol, draws: list[sp.Symbol]) -> sp.Expr:
    """The next state, before any wall."""
    noise = [fn.Sqrt(eps) * scale * draws[j] for j, scale in equation.noise.items()]
    terms = sp.Add.make_args(equation.drift)
    slow = [term for term in terms if any(isinstance(node, fn.Elementary) for node in nodes([term]))]
    if not slow or equation.mean != state + eps * equation.drift:
        return sp.Add(equation.mean, *noise)
    # The next event waits for these terms, so they join the sum last.
    return sp.Add(state, eps * (equation.drift - sp.Add(*slow)), *(eps * term for term in slow), *noise)


def imports_for(code: str) -> str:
    words = set(re.findall(r"\w+", code))
    needed = {module: [name for name in names if name in words] for module, names in _IMPORTS.items()}
    return "".join(
        f"from ofusym.runtime.{m} import {', '.join(names)}\n" for m, names in needed.items() if names
    )


def _cell(row: int) -> str:
    return f"tile[{row} * LANES + lane]"


def _may_be_indeterminate(quantity: str, slope: sp.Expr) -> bool:
    """Whether 0*inf can arise where the value itself is flat and finite, as for exp(-k/x) at x = 0."""
    return quantity.endswith("/parameters") and any(
        (node.is_Pow and node.exp < 0) or isinstance(node, fn.Exp) for node in nodes([slope])
    )


def _identifiers(**groups: list[sp.Symbol]) -> dict[sp.Symbol, str]:
    names: dict[sp.Symbol, str] = {}
    taken = set()
    for prefix, symbols in groups.items():
        for position, symbol in enumerate(symbols):
            stem = "" if symbol.name[0] == "#" else re.sub(r"[^A-Za-z0-9]+", "_", symbol.name).strip("_")[:30]
            name = f"{prefix}_{stem}"
            names[symbol] = name if stem and name not in taken else f"{prefix}{position}"
            taken.add(name)
    return names
