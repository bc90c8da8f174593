"""Recognises a linear-quadratic model however it is written, as with norm(x)^2 or a term times zero.

The rewritten formulas serve only to read off coefficients. Simulation and proofs keep those as written.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Differentiator, Evaluator, Substitution, value_of
from ofusym.language.model import Requirement

_DEGREES = {"noise": 0, "drift": 1, "reward": 2}
_NEVER_NEGATIVE = fn.Abs, fn.Sqrt, fn.Power, fn.Exp, fn.Cosh, fn.Sech, fn.Sigmoid, fn.Softplus
# Rounding moves the zero eigenvalues of a matrix with a unit diagonal by less than this.
_ROUNDING = 1e-14


class LinearQuadraticForm:
    """Call it for the equations as polynomials, or None if they are of too high a degree."""

    def __init__(self, model: Model, code: EquationCode) -> None:
        self._code, groups = code, code.quantities.groups
        self._variables = [*groups["states"], *groups["actions"]]
        self._numbers = {symbol: value_of(exact) for symbol, exact in model.numbers.items()}
        self._lows = {parameter.symbol: value_of(parameter.low) for parameter in model.parameters}
        self._requirements = {
            "noise": [each for equation in model.equations for each in equation.noise_requirements],
            "drift": [each for equation in model.equations for each in equation.requirements],
            "reward": list(model.reward.requirements if model.reward else ()),
        }

    def __call__(self) -> EquationCode | None:
        code = self._code
        pending = [name for name, most in _DEGREES.items() if code.degree(name, "states", "actions") > most]
        if not pending:
            return code
        rewriter, rewritten = _Rewriter(self._variables, self._numbers, self._lows), {}
        for name in pending:
            entries = rewriter.lowered(code.quantities[name].entries, _DEGREES[name], code.values)
            # sqrt(x)^2 is not x: a run stops where x is negative.
            if entries is None or not all(map(rewriter.always_meets, self._requirements[name])):
                return None
            rewritten[name] = entries
        return code.with_entries(rewritten)


class _Rewriter:
    def __init__(
        self, variables: list[sp.Symbol], numbers: Mapping[sp.Symbol, float], lows: Mapping[sp.Symbol, float]
    ) -> None:
        self._variables, self._numbers, self._lows = variables, numbers, lows
        self._degree, self._value = Degree(variables), Evaluator(numbers)
        self._varies, self._in_parameters = Degree([*variables, *lows]), Degree(lows)
        self._simplified, self._least = cache(self._simplify), cache(self._find_least)

    def lowered(
        self, entries: Mapping[tuple, sp.Expr], most: int, numbers: Mapping[sp.Symbol, float]
    ) -> dict[tuple, sp.Expr] | None:
        """Zero and equal numbers are used only if need be: editing those would compile again."""
        first: dict[float, sp.Expr] = {0.0: sp.S.Zero}
        merged = {symbol: first.setdefault(value, symbol) for symbol, value in numbers.items()}
        for substitute in Substitution({}), Substitution(merged):
            found = {index: self._simplified(substitute(entry)) for index, entry in entries.items()}
            if all(self._degree(entry) <= most for entry in found.values()):
                return found
        return None

    def always_meets(self, requirement: Requirement) -> bool:
        if not self._degree(requirement.expression):
            return True
        for margin, is_positive in requirement.guards:
            if not self._varies(margin) and (self._value(margin) > 0) != is_positive:
                return True
        least = self._least(self._simplified(requirement.expression))
        return least >= 0 if requirement.demand == "nonnegative" else least > 0

    def _simplify(self, node: sp.Expr) -> sp.Expr:
        if self._degree(node) <= 1:
            return node
        arguments = [self._simplified(argument) for argument in node.args]
        if isinstance(node, fn.Where) and not self._varies(arguments[0]):
            return arguments[1 if self._value(arguments[0]) > 0 else 2]
        return self._without_roots(node if tuple(arguments) == node.args else node.func(*arguments))

    def _without_roots(self, node: sp.Expr) -> sp.Expr:
        """A tower of powers, roots and magnitudes is |base|^exponent, which may be a whole power."""
        base, exponent, is_magnitude = node, 1.0, False
        while isinstance(base, sp.Pow | fn.Sqrt | fn.Abs | fn.Power):
            if isinstance(base, fn.Sqrt):
                exponent /= 2
            elif not isinstance(base, fn.Abs):
                exponent *= math.nan if self._varies(base.args[1]) else self._value(base.args[1])
            base, is_magnitude = base.args[0], is_magnitude or not base.is_Pow
            if is_magnitude and exponent.is_integer() and (exponent % 2 == 0 or self._least(base) >= 0):
                return self._without_roots(base ** int(exponent))
        return node

    def _find_least(self, node: sp.Expr) -> float:
        """A lower bound over all states, actions and allowed parameters."""
        if not self._varies(node):
            return self._value(node)
        if node.is_Symbol:
            return self._lows.get(node, -math.inf)
        if isinstance(node, _NEVER_NEGATIVE) or (node.is_Pow and node.exp % 2 == 0):
            return 0.0
        bounds = [self._least(argument) for argument in node.args]
        if node.is_Pow and bounds[0] >= 0:
            return 0.0
        if (node.is_Add or node.is_Mul) and min(bounds) >= 0:
            return sum(bounds) if node.is_Add else math.prod(bounds)
        return 0.0 if self._is_semidefinite(node) else -math.inf

    def _is_semidefinite(self, node: sp.Expr) -> bool:
        """Whether it is a quadratic that is never negative, such as x @ Q @ x."""
        if self._degree(node) != 2 or self._in_parameters(node):
            return False
        gradient = Differentiator(self._variables)
        origin = Evaluator({**self._numbers, **dict.fromkeys(self._variables, 0.0)})

        def slopes(expression: sp.Expr, variables: Iterable[sp.Symbol]) -> list[float]:
            return [origin(gradient(expression).get(variable, sp.S.Zero)) for variable in variables]

        first = gradient(node)
        rows = [[*slopes(slope, first), origin(slope)] for slope in first.values()]
        form = np.array([*rows, [*slopes(node, first), 2 * origin(node)]])
        sizes = np.sqrt(np.abs(form.diagonal()))
        sizes[sizes == 0] = 1
        form /= np.outer(sizes, sizes)
        return bool(np.isfinite(form).all() and np.linalg.eigvalsh(form)[0] >= -_ROUNDING * len(form))
