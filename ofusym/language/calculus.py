"""Values, derivatives and degrees of expressions.

Each walk remembers the nodes it has seen, so its cost follows the size of the shared graph that
`let` builds, not the size of the tree written out.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import sympy as sp

from ofusym.language.functions import Elementary, Where

T = TypeVar("T")
Gradient = dict[sp.Symbol, sp.Expr]
Partials = Callable[..., tuple[sp.Expr | int, ...]]


class Walk(Generic[T]):
    """A function of an expression, which `_compute` finds once for each node."""

    _known: dict[sp.Expr, T]
    _compute: Callable[..., T]

    def assume(self, new_symbol: sp.Symbol, value: T) -> None:
        self._known[new_symbol] = value

    def __call__(self, expression: sp.Expr) -> T:
        if expression not in self._known:
            self._known[expression] = self._compute(expression)
        return self._known[expression]


class Evaluator(Walk[float]):
    """Plain floating-point values at one point; NaN where an expression is undefined."""

    def __init__(self, point: Mapping[sp.Symbol, float] | None = None) -> None:
        self._known = dict(point or {})

    def _compute(self, node: sp.Expr) -> float:
        if node.is_Rational:
            huge = node.p.bit_length() - node.q.bit_length() > 1022
            return float(node) if huge else node.p / node.q
        if not node.args:
            return float(node) if node.is_extended_real else math.nan
        values = [self(argument) for argument in node.args]
        if node.is_Add:
            return sum(values)
        if node.is_Mul:
            return math.prod(values)
        function: Any = np.power if node.is_Pow else type(node).plain
        with np.errstate(all="ignore"):
            return float(function(*values))


def value_of(constant: sp.Expr) -> float:
    """The double for an exact constant, such as the end of a range."""
    return Evaluator()(constant)


class Differentiator(Walk[Gradient]):
    """All the non-zero derivatives of an expression in the given variables, where they exist.

    `rules` replaces the partial derivatives of chosen functions.
    """

    def __init__(
        self, variables: Collection[sp.Symbol], rules: Mapping[type, Partials] | None = None
    ) -> None:
        self._known = {variable: {variable: sp.S.One} for variable in variables}
        self._rules = rules or {}

    def _compute(self, node: sp.Expr) -> Gradient:
        inner = [self(argument) for argument in node.args]
        if isinstance(node, Where):
            # Not a sum over both branches: the one not taken may be undefined.
            margin, above, otherwise = node.args[0], inner[1], inner[2]
            slopes = {x: Where(margin, above.get(x, 0), otherwise.get(x, 0)) for x in (*above, *otherwise)}
        else:
            terms = defaultdict(list)
            for position, gradient in enumerate(inner):
                outer = self._partial(node, position) if gradient else 0
                for variable, slope in gradient.items():
                    terms[variable].append(slope if outer == 1 else outer if slope == 1 else outer * slope)
            slopes = {variable: sp.Add(*parts) for variable, parts in terms.items()}
        return {variable: slope for variable, slope in slopes.items() if slope != 0}

    def _partial(self, node: sp.Expr, position: int) -> sp.Expr:
        if node.is_Add:
            return sp.S.One
        if node.is_Mul:
            return sp.Mul(*node.args[:position], *node.args[position + 1 :])
        if node.is_Pow:
            return node.exp * node.base ** (node.exp - 1)
        return sp.S(self._rules.get(type(node), type(node).partials)(*node.args)[position])


class Degree(Walk[float]):
    """An upper bound on the polynomial degree in the given variables; infinite for a non-polynomial."""

    def __init__(self, variables: Collection[sp.Symbol]) -> None:
        self._known = dict.fromkeys(variables, 1)

    def _compute(self, node: sp.Expr) -> float:
        degrees = [self(argument) for argument in node.args]
        if not any(degrees):
            return 0
        if node.is_Mul:
            return sum(degrees)
        if node.is_Pow:
            return degrees[0] * int(node.exp) if node.exp > 0 else math.inf
        if isinstance(node, Elementary) and not (isinstance(node, Where) and degrees[0] == 0):
            return math.inf
        return max(degrees)


class Substitution(Walk[sp.Expr]):
    """Replaces symbols, and rebuilds only the nodes that change."""

    def __init__(self, replacements: Mapping[sp.Symbol, sp.Expr]) -> None:
        self._known = dict(replacements)

    def _compute(self, node: sp.Expr) -> sp.Expr:
        arguments = [self(argument) for argument in node.args]
        changed = {new for new, old in zip(arguments, node.args, strict=True) if new is not old}
        if node.is_Mul and changed == {sp.S.Zero}:
            return sp.S.Zero  # SymPy would first ask, slowly, if the rest is finite
        return node.func(*arguments) if changed else node
