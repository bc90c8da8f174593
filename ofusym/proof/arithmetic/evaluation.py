"""One walk over an expression, in intervals (to prove) or in arrays of floats (only to guide a search)."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any, Generic, TypeVar

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.language.functions import Where
from ofusym.proof.arithmetic import intervals
from ofusym.proof.arithmetic.intervals import Interval
from ofusym.proof.budget import tick

T = TypeVar("T")
Box = Mapping[sp.Symbol, Interval]


def to_fmpq(rational: sp.Rational) -> fmpq:
    return fmpq(rational.p, rational.q)


def to_sympy(rational: fmpq) -> sp.Rational:
    return sp.Rational(int(rational.p), int(rational.q))


@lru_cache(maxsize=4096)
def _leaf(node: sp.Expr) -> Interval:
    if node.is_Rational:
        return intervals.exactly(to_fmpq(node))
    return intervals.PI if node is sp.pi else intervals.WHOLE


class Evaluation(ABC, Generic[T]):
    def __init__(self, values: Mapping[sp.Symbol, T]) -> None:
        self._known = dict(values)

    def __call__(self, node: sp.Expr) -> T:
        value = self._known.get(node)
        if value is None:
            value = self._known[node] = self._compute(node)
        return value

    def _compute(self, node: sp.Expr) -> T:
        if not node.args:
            return self.constant(_leaf(node))
        tick()
        if node.is_Pow:
            return self.whole_power(self(node.base), int(node.exp))
        if isinstance(node, Where):
            return self.where(self(node.args[0]), *node.args[1:])
        values = [self(argument) for argument in node.args]
        if node.is_Add or node.is_Mul:
            return self.add(*values) if node.is_Add else reduce(self.multiply, values)
        return self.apply(type(node), *values)

    multiply: Any = staticmethod(operator.mul)
    whole_power: Any = staticmethod(operator.pow)

    def add(self, *terms: T) -> T:
        return reduce(operator.add, terms)

    @abstractmethod
    def constant(self, value: Interval) -> T: ...

    @abstractmethod
    def where(self, margin: T, above: sp.Expr, otherwise: sp.Expr) -> T: ...

    @abstractmethod
    def apply(self, function: Any, *arguments: T) -> T: ...


class Enclosure(Evaluation[Interval]):
    """Intervals over a box. A symbol that the box leaves out ranges over the whole line.

    A formula for a derivative means nothing exactly on a kink. With `both_sides`, a switch at zero
    takes all its values and 0·(1/0) is anything, so that the result also holds in the limit from the
    smooth points nearby.
    """

    def __init__(self, box: Box, both_sides: bool = False) -> None:
        super().__init__(box)
        self._both_sides = both_sides

    def constant(self, value: Interval) -> Interval:
        return value

    def multiply(self, a: Interval, b: Interval) -> Interval:
        is_indeterminate = self._both_sides and not (a.is_finite and b.is_finite) and (a.is_zero or b.is_zero)
        return intervals.WHOLE if is_indeterminate else a * b

    def where(self, margin: Interval, above: sp.Expr, otherwise: sp.Expr) -> Interval:
        if margin.low > 0:
            return self(above)
        if margin.high < 0 or (margin.high == 0 and not self._both_sides):
            return self(otherwise)
        return self(above) | self(otherwise)

    def apply(self, function: Any, *arguments: Interval) -> Interval:
        if self._both_sides and function.label == "sign" and not arguments[0].sign:
            return intervals.SIGNED_UNIT
        return intervals.FUNCTIONS[function.label](*arguments)


def constant_range(constant: sp.Expr) -> Interval:
    return Enclosure({})(constant)


def at_point(point: Mapping[sp.Symbol, sp.Expr], both_sides: bool = False) -> Enclosure:
    return Enclosure({symbol: constant_range(value) for symbol, value in point.items()}, both_sides)


class Floats(Evaluation[np.ndarray]):
    """Plain values at many points. Nothing is ever concluded from them."""

    def constant(self, value: Interval) -> np.ndarray:
        return np.array(intervals.to_float(value.middle) if value.is_finite else np.nan)

    def where(self, margin: np.ndarray, above: sp.Expr, otherwise: sp.Expr) -> np.ndarray:
        return np.where(margin > 0, self(above), self(otherwise))

    def apply(self, function: Any, *arguments: np.ndarray) -> np.ndarray:
        return function.plain(*arguments)
