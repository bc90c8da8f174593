"""The equations as they are written. `runtime.kernels.Code` describes each service."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ofusym.codegen.quantities import Quantities, mentioned, nodes
from ofusym.codegen.source import Output, Program, Writer
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Evaluator, value_of
from ofusym.language.progressions import reachable
from ofusym.runtime.kernels import Block, Kernel, scatter
from ofusym.runtime.records import Rows


class EquationCode:
    def __init__(self, model: Model) -> None:
        self.quantities, self.eps = Quantities(model), model.eps
        states, actions, _ = self.quantities.groups.values()
        self.inputs = {symbol: row for row, symbol in enumerate([*states, *actions])}
        self.rows = Rows.of(len(states), len(actions), len(model.draws))
        self.policy = {u: rule.expression for u, rule in zip(actions, model.feedback or (), strict=False)}
        # A step works the policy out itself, unless sensors come before it or a projection after it.
        self.feedback = {} if model.constraints or model.is_filtered else self.policy
        self.carried = [state.symbol for state in model.states if state.role != "input"]
        formulas = [*self.policy.values()]
        for name in (
            "reward",
            "limit",
            "reading",
            "reading_noise",
            "start",
            "start_noise",
            "law",
            "rate",
            "pays",
        ):
            formulas += self.quantities[name].entries.values()
        for equation in model.equations:
            formulas += [equation.drift, equation.mean, *equation.noise.values()]
        used = {model.eps, *nodes(formulas)}
        exact = {symbol: value for symbol, value in model.numbers.items() if symbol in used}
        self.walls: dict[sp.Symbol, tuple[Any, sp.Symbol, sp.Symbol]] = {}
        for state in model.states:
            if (state.low, state.high) != (-sp.oo, sp.oo) and state.role != "input":
                ends = sp.Symbol(f"{state.name} low"), sp.Symbol(f"{state.name} high")
                exact.update(zip(ends, (state.low, state.high), strict=True))
                self.walls[state.symbol] = (fn.WALLS[state.wall], *ends)
        self.progressions = reachable(model)
        self.denominators: dict[sp.Symbol, sp.Symbol] = {}
        for state, values in zip(model.states, self.progressions, strict=True):
            if values:
                self.denominators[state.symbol] = sp.Symbol(f"{state.name} denominator")
                exact[self.denominators[state.symbol]] = sp.Integer(values.denominator)
        self.values = {symbol: value_of(value) for symbol, value in exact.items()}
        self.numbers = np.array(list(self.values.values()), dtype=float)
        self.writer = self.writer_with()
        self._kernels: dict[tuple[tuple[str, ...], bool], Kernel] = {}

    def with_entries(self, entries: Mapping[str, Mapping[Any, sp.Expr]]) -> "EquationCode":
        """A copy with other expressions, in the same symbols, for the drift, the noise or the reward."""
        other = copy.copy(self)
        other.quantities, other._kernels = self.quantities.with_entries(entries), {}
        return other

    def snapped(self, state: sp.Symbol, move: sp.Expr) -> sp.Expr:
        """Rounding would otherwise build up, and decide tests such as hour >= 17."""
        return fn.Snapped(move, self.denominators[state]) if state in self.denominators else move

    def writer_with(self, numbers: Sequence[sp.Symbol] = (), **inputs: Sequence[sp.Symbol]) -> Writer:
        """For programs with further numbers, or further inputs under these prefixes."""
        states, actions, parameters = self.quantities.groups.values()
        return Writer(parameters, [*self.values, *numbers], x=states, u=actions, **inputs)

    def program(self, name: str, quantities: Sequence[str], first_row: int) -> Program:
        outputs: list[Output] = []
        for quantity in quantities:
            for index, expression in self.quantities[quantity].entries.items():
                if quantity.endswith("/parameters") and _may_be_indeterminate(expression):
                    expression = fn.ZeroIfNan(expression)
                outputs.append(Output(first_row + len(outputs), expression, f"{quantity}{list(index) or ''}"))
        return Program(name, self.inputs, outputs)

    def kernel(self, *quantities: str, reads_records: bool = False) -> Kernel:
        if (quantities, reads_records) not in self._kernels:
            row = inputs = self.rows.draws if reads_records else len(self.inputs)
            blocks = {}
            for name in quantities:
                blocks[name] = Block(row, self.quantities[name].shape, self.entries(name))
                row += len(blocks[name].entries)
            routine = self.writer.routine(self.program("quantities", quantities, inputs))
            kernel = Kernel(routine, blocks, inputs, row, self.numbers, routine.work)
            self._kernels[quantities, reads_records] = kernel
        return self._kernels[quantities, reads_records]

    def value(self, quantity: str, state: Any, action: Any, theta: Any) -> np.ndarray:
        """Interpreted: nothing is compiled."""
        point = dict(self.values)
        for symbols, values in zip(self.quantities.groups.values(), (state, action, theta), strict=True):
            point.update(zip(symbols, map(float, values), strict=True))
        plain, found = Evaluator(point), self.quantities[quantity]
        rows = np.array([plain(expression) for expression in found.entries.values()], dtype=float)
        return scatter(rows, found.shape, self.entries(quantity))

    def entries(self, quantity: str) -> np.ndarray:
        found = self.quantities[quantity]
        return np.array(list(found.entries), dtype=np.int64).reshape(len(found.entries), len(found.shape))

    def degree(self, quantity: str, *groups: str) -> float:
        degree = Degree([symbol for group in groups for symbol in self.quantities.groups[group]])
        return max(map(degree, self.quantities[quantity].entries.values()), default=0)

    def mentions(self, quantity: str, group: str) -> np.ndarray:
        return mentioned(list(self.quantities[quantity].entries.values()), self.quantities.groups[group])

    def has_kinks(self, quantity: str, group: str) -> bool:
        degree = Degree(self.quantities.groups[group])
        return any(
            degree(node.args[0] if isinstance(node, fn.Where) else node) > 0
            for node in nodes(self.quantities[quantity].entries.values())
            if isinstance(node, fn.Abs | fn.Sign | fn.Min | fn.Max | fn.Where)
        )


def _may_be_indeterminate(slope: sp.Expr) -> bool:
    """Whether 0*inf can arise where the value itself is flat and finite, as for exp(-k/x) at x = 0."""
    return any((node.is_Pow and node.exp < 0) or isinstance(node, fn.Exp) for node in nodes([slope]))
