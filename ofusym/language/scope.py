"""What the names of a model stand for, and the bookkeeping that bounds its size."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, Place
from ofusym.language import limits
from ofusym.language.calculus import Evaluator, Substitution, value_of
from ofusym.language.functions import FUNCTION_NAMES
from ofusym.language.syntax import too_deep
from ofusym.language.terms import Term

Shape = tuple[int, ...]
STATES = ("state", "hidden state", "input")  # the kinds of variable that describe the plant
DT, EPS, PI = sp.symbols("dt eps pi")


def is_reserved(name: str) -> bool:
    return name in (*FUNCTION_NAMES, "dt", "eps", "pi", "inf") or name.startswith("dW")


def entry_name(name: str, index: Shape) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def array_of(shape: Shape, entry: Callable[[Shape], object]) -> np.ndarray:
    array = np.empty(shape, dtype=object)
    for index in np.ndindex(shape):
        array[index] = entry(index)
    return array


def describe(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} by {shape[1]} matrix"
    return f"a vector of {shape[0]}" if shape else "a scalar"


@dataclass(frozen=True)
class Extent:
    operations: int
    depth: int
    degree: int
    is_constant: bool
    is_finite: bool


class Scope:
    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}
        # A `let` that holds noise is built where it is used, since the use gives dW its length.
        self.noisy_lets: dict[str, Callable[[Shape], np.ndarray]] = {}
        self.kinds: dict[sp.Symbol, str] = {DT: "dt"}
        self.declared: dict[str, list[str]] = defaultdict(list)
        self.numbers: dict[sp.Symbol, sp.Expr] = {}
        self.draws: dict[str, sp.Symbol] = {}
        self.nesting = 0
        self._draw_ranks: dict[str, int] = {}
        self._literals = self._operations = 0
        self._extents: dict[sp.Expr, Extent] = {}
        self._exact, self._plain = Substitution({}), Evaluator()
        self.values["dt"] = np.array(Term(DT))
        self.values["inf"] = np.array(Term(sp.oo))
        self.values["pi"] = np.array(self.number(sp.pi, PI))

    def number(self, exact: sp.Expr, symbol: sp.Symbol | None = None) -> Term:
        """A symbol that stands for an exact constant."""
        if exact in (sp.oo, -sp.oo):
            return Term(exact)
        if symbol is None:
            self._literals += 1
            symbol = sp.Symbol(f"#{self._literals:06}")
        self.numbers[symbol] = exact
        self._exact.assume(symbol, exact)
        self._plain.assume(symbol, value_of(exact))
        return Term(symbol)

    def variable(self, name: str, shape: Shape, kind: str) -> np.ndarray:
        symbols = array_of(shape, lambda index: sp.Symbol(entry_name(name, index)))
        self.declared[kind].append(name)
        self.kinds.update(dict.fromkeys(symbols.flat, kind))
        self.values[name] = array_of(shape, lambda index: Term(symbols[index]))
        return symbols

    def draw(self, name: str, index: Shape, place: Place) -> Term:
        if self._draw_ranks.setdefault(name, len(index)) != len(index):
            cure = "give each independent noise its own name: dW1, dW2, ..."
            raise ModelError(f"'{name}' is used both as a scalar and as a vector", place, cure)
        label = entry_name(name, index)
        symbol = self.draws.setdefault(label, sp.Symbol(label))
        if len(self.draws) > limits.VARIABLES:
            raise ModelError(f"more draws of noise than the limit of {limits.VARIABLES}", place)
        self.kinds[symbol] = "noise"
        return Term(symbol, steady=False, noisy=True)

    def spend(self, operations: int, place: Place) -> None:
        self._operations += operations
        if self._operations > limits.OPERATIONS:
            raise ModelError(f"the model needs more than the limit of {limits.OPERATIONS} operations", place)

    def admit(self, term: Term, place: Place, may_be_unused: bool) -> None:
        """Refuse a new term that is too large, or a constant with no finite value."""
        self.spend(len(term.requirements) + len(term.noise_requirements), place)
        extent = self.extent(term.expression)
        if extent.depth > limits.EXPRESSION_DEPTH:
            raise too_deep(place)
        if extent.operations > limits.OPERATIONS:
            message = f"written out, this is larger than the limit of {limits.OPERATIONS} operations"
            raise ModelError(message, place, "a 'let' that is used twice at each step doubles each time")
        if extent.degree > limits.DEGREE:
            raise ModelError(f"the powers here exceed the limit of degree {limits.DEGREE}", place)
        if term.expression in (sp.oo, -sp.oo):
            return
        if not extent.is_finite:
            raise ModelError("this is never finite", place, "look for a division by zero, or a stray 'inf'")
        if extent.is_constant and not may_be_unused and not math.isfinite(self._plain(term.expression)):
            raise ModelError("this number is undefined, or beyond the limit of 1.8e308", place)

    def extent(self, node: sp.Expr) -> Extent:
        if node not in self._extents:
            parts = [self.extent(argument) for argument in node.args]
            degrees = [part.degree for part in parts] or [int(node.is_Symbol)]
            degree = sum(degrees) if node.is_Mul else max(degrees)
            self._extents[node] = Extent(
                operations=max(1, len(parts) - 1) + sum(part.operations for part in parts) if parts else 0,
                depth=1 + max((part.depth for part in parts), default=0),
                degree=degrees[0] * abs(int(node.exp)) if node.is_Pow else degree,
                is_constant=node not in self.kinds and all(part.is_constant for part in parts),
                is_finite=all(p.is_finite for p in parts) if parts else node.is_Symbol or node.is_Rational,
            )
        return self._extents[node]

    def exact(self, expression: sp.Expr, place: Place) -> sp.Expr:
        """The exact value of a constant expression."""
        self.allow(expression, (), "a constant", place)
        exact = self._exact(expression)
        self.admit(Term(exact.xreplace({sp.pi: PI})), place, may_be_unused=False)
        if any(max(abs(r.p), r.q).bit_length() > limits.EXACT_BITS for r in exact.atoms(sp.Rational)):
            raise ModelError(f"this number needs more than the limit of {limits.EXACT_BITS} bits", place)
        return exact

    def allow(self, expression: sp.Expr, kinds: tuple[str, ...], what: str, place: Place) -> None:
        """Refuse an expression that holds a variable of any other kind."""
        if self.extent(expression).is_constant:
            return
        for symbol in sorted(expression.free_symbols, key=lambda symbol: symbol.name):
            if (kind := self.kinds.get(symbol)) and kind not in kinds:
                culprit = "dt" if kind == "dt" else f"the {kind} '{symbol.name}'"
                cure = "use 'let' for an expression that varies" if what == "a constant" else None
                if kind == "sensor" and not cure:
                    cure = "only a policy sees a reading; use what the sensor measures"
                raise ModelError(f"{what} cannot depend on {culprit}", place, cure)
