"""Scalar operations that keep track of where they are defined."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from ofusym.language import functions as fn
from ofusym.language.model import Requirement


@dataclass(frozen=True)
class Term:
    """An expression, with the requirements of its steady part and of the part that multiplies noise."""

    expression: sp.Expr
    requirements: tuple[Requirement, ...] = ()
    noise_requirements: tuple[Requirement, ...] = ()
    steady: bool = True
    noisy: bool = False


def _union(groups: Iterable[Iterable[Requirement]]) -> tuple[Requirement, ...]:
    return tuple(dict.fromkeys(requirement for group in groups for requirement in group))


def _combine(expression: sp.Expr, parts: Sequence[Term], *own: Requirement) -> Term:
    return Term(
        expression,
        _union([*(part.requirements for part in parts), own]),
        _union(part.noise_requirements for part in parts),
        steady=any(part.steady for part in parts),
        noisy=any(part.noisy for part in parts),
    )


def add(*terms: Term) -> Term:
    return _combine(sp.Add(*(term.expression for term in terms)), terms)


def negate(term: Term) -> Term:
    return replace(term, expression=-term.expression)


def multiply(*factors: Term) -> Term:
    product = _combine(sp.Mul(*(factor.expression for factor in factors)), factors)
    if not product.noisy:
        return product
    steady = all(factor.steady for factor in factors)
    scaling = (factor.requirements for factor in factors if not factor.noisy)
    in_noise = _union([product.noise_requirements, *scaling])
    return Term(product.expression, product.requirements if steady else (), in_noise, steady, noisy=True)


def whole_power(base: Term, exponent: int) -> Term:
    pole = [Requirement(base.expression, "nonzero")] if exponent < 0 else []
    return _combine(base.expression**exponent, [base], *pole)


def real_power(base: Term, exponent: Term) -> Term:
    b, e = base.expression, exponent.expression
    domain = Requirement(b, "nonnegative"), Requirement(b, "nonzero", ((-e, True),))
    return _combine(fn.Power(b, e), [base, exponent], *domain)


def apply(function: Any, *arguments: Term) -> Term:
    x = arguments[0].expression
    domain = []
    if function is fn.Log:
        domain = [Requirement(x, "positive")]
    elif function is fn.Sqrt:
        domain = [Requirement(x, "nonnegative")]
    elif function is fn.Tan:
        domain = [Requirement(fn.Cos(x), "nonzero")]
    elif function in (fn.Asin, fn.Acos):
        domain = [Requirement(1 - x, "nonnegative"), Requirement(1 + x, "nonnegative")]
    return _combine(function(*(argument.expression for argument in arguments)), arguments, *domain)


def root_of_squares(squares: Term) -> Term:
    return replace(squares, expression=fn.Sqrt(squares.expression))


def extreme(function: Any, *terms: Term) -> Term:
    """`Min` or `Max` of any number of terms, as a balanced tree. An idle infinite bound drops out."""
    idle = sp.oo if function is fn.Min else -sp.oo
    terms = tuple(term for term in terms if term.expression is not idle) or terms[:1]
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return apply(function, extreme(function, *terms[:half]), extreme(function, *terms[half:]))


def where(margin: Term, above: Term, otherwise: Term) -> Term:
    def guarded(branch: Term, taken_when_positive: bool) -> Term:
        guard = (margin.expression, taken_when_positive)
        steady, noise = (
            tuple(replace(requirement, guards=(guard, *requirement.guards)) for requirement in group)
            for group in (branch.requirements, branch.noise_requirements)
        )
        return replace(branch, requirements=steady, noise_requirements=noise)

    value = fn.Where(margin.expression, above.expression, otherwise.expression)
    return _combine(value, [margin, guarded(above, True), guarded(otherwise, False)])


def nearest(term: Term, choices: Sequence[Term]) -> Term:
    """The nearest of some increasing choices."""
    if len(choices) == 1:
        return choices[0]
    half = len(choices) // 2
    boundary = Term((choices[half - 1].expression + choices[half].expression) / 2)
    return where(add(term, negate(boundary)), nearest(term, choices[half:]), nearest(term, choices[:half]))
