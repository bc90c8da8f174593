"""Derivatives, in forms that enclose tightly. Each is valid wherever the function is smooth."""

from collections.abc import Collection

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.language.calculus import Differentiator, Gradient, Partials
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import to_sympy
from ofusym.proof.arithmetic.signs import is_square_sum
from ofusym.proof.budget import TooLarge, tick

_FACTORS = 100


def _by_order(a: sp.Expr, b: sp.Expr) -> tuple[sp.Expr, ...]:
    """Steps for a > b and for b > a. Kinks in one place get one margin, and so stay tied together."""
    factor, margin = algebra.canonical(a - b)
    return (fn.Where(margin, 1, 0), fn.Where(margin, 0, 1))[:: 1 if factor > 0 else -1]


def _signs(x: sp.Expr) -> tuple[sp.Expr]:
    factor, margin = algebra.canonical(x)
    return (fn.Where(margin, sp.sign(factor), -sp.sign(factor)),)


_RULES: dict[type, Partials] = {
    fn.Sigmoid: lambda x: (fn.Sech(x / 2) ** 2 / 4,),
    fn.Max: _by_order,
    fn.Min: lambda a, b: _by_order(a, b)[::-1],
    fn.Abs: _signs,
}


class Slopes(Differentiator):
    def __init__(self, variables: Collection[sp.Symbol]) -> None:
        super().__init__(variables, _RULES)

    def __call__(self, expression: sp.Expr) -> Gradient:
        tick()
        return super().__call__(expression)

    def _partial(self, node: sp.Expr, position: int) -> sp.Expr:
        tick()
        if node.is_Mul and len(node.args) > _FACTORS:
            raise TooLarge
        return super()._partial(node, position)


class FirstSlopes(Slopes):
    """Better still to bound, but not meant to be differentiated again."""

    def _compute(self, node: sp.Expr) -> Gradient:
        gradient = super()._compute(node)
        if isinstance(node, fn.Log) and isinstance(node.args[0], fn.Cosh):
            (inner,) = node.args[0].args
            return {x: fn.Tanh(inner) * slope for x, slope in self(inner).items()}
        if isinstance(node, fn.Sqrt) and gradient and is_square_sum(node.args[0], strict=False):
            if len(gradient) == 1 and is_square_sum(node.args[0], strict=True):
                return gradient
            return {x: _within_root(slope, node.args[0], x) for x, slope in gradient.items()}
        if node.is_Mul and len(gradient) < 4:
            return {x: self._of_quotient(node, x) or slope for x, slope in gradient.items()}
        return gradient

    def _of_quotient(self, node: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
        """By the quotient rule, if the top then comes to one term, as for x/(k + x)."""
        varying = [factor for factor in node.args if x in symbols(factor)]
        divisors = [factor for factor in varying if factor.is_Pow and factor.exp < 0 and factor.base.is_Add]
        if len(divisors) != 1 or len(varying) == 1:
            return None
        top, (base, exponent) = sp.Mul(*varying) / divisors[0], divisors[0].args
        change = self(top).get(x, 0) * base + exponent * top * self(base).get(x, 0)
        terms = algebra.if_small(algebra.expand, change, {})
        if len(terms) != 1:
            return None
        return sp.Mul(
            *(f for f in node.args if f not in varying), algebra.assemble(terms), base ** (exponent - 1)
        )


def _within_root(slope: sp.Expr, quadratic: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The root of a quadratic that is never negative has slopes below the roots of its diagonal."""
    factor, rest = algebra.canonical(slope)
    limit = fn.Sqrt(to_sympy(algebra.expand(quadratic).get(x**2, fmpq(0))) / factor**2)
    return factor * fn.Min(fn.Max(rest, -limit), limit)
