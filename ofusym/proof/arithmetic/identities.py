"""Textbook spellings, such as 1/(1 + exp(-x)), as the single functions that enclose well."""

import sympy as sp

from ofusym.language import functions as fn


def standard(node: sp.Expr) -> sp.Expr:
    """An equal expression, for a node whose arguments are already standard."""
    if node.is_Mul:
        return _merged(node)
    if node.is_Pow and node.exp < 0:
        if isinstance(node.base, fn.Cosh):
            return fn.Sech(*node.base.args) ** -node.exp
        if found := _one_plus_exp(node.base):
            return (fn.Sigmoid(-found[1]) / found[0]) ** -node.exp
    if isinstance(node, fn.Log) and (found := _one_plus_exp(node.args[0])):
        return _log(found[0]) + fn.Softplus(found[1])
    if isinstance(node, fn.Sqrt) and node.args[0].is_Pow and node.args[0].exp == 2:
        return fn.Abs(node.args[0].base)
    if isinstance(node, fn.Sin | fn.Cos):
        return _turned(node)
    return node


def _log(constant: sp.Rational) -> sp.Expr:
    return sp.S.Zero if constant == 1 else fn.Log(constant)


def _one_plus_exp(node: sp.Expr) -> tuple[sp.Rational, sp.Expr] | None:
    """c and z, if the node is c·(1 + exp(z)) with c > 0."""
    constant, rest = node.as_coeff_Add(rational=True)
    factor, exponential = rest.as_coeff_Mul(rational=True)
    if isinstance(exponential, fn.Exp) and constant > 0 and factor > 0:
        return constant, exponential.args[0] + _log(factor / constant)
    return None


def _merged(product: sp.Expr) -> sp.Expr:
    """exp(z)·sigmoid(-z) is sigmoid(z), and sinh(z)·sech(z) is tanh(z)."""
    for factor in product.args:
        if isinstance(factor, fn.Exp | fn.Sinh):
            (z,) = factor.args
            partner, merged = (
                (fn.Sigmoid(-z), fn.Sigmoid) if isinstance(factor, fn.Exp) else (fn.Sech(z), fn.Tanh)
            )
            if partner in product.args:
                return sp.Mul(merged(z), *(other for other in product.args if other not in (factor, partner)))
    return product


def _turned(wave: sp.Expr) -> sp.Expr:
    """A sine or cosine with its whole quarter turns taken out."""
    (angle,) = wave.args
    halves = sum((part / sp.pi for part in sp.Add.make_args(angle) if part.as_coeff_Mul()[1] is sp.pi), 0)
    if not (quarters := int(sp.floor(2 * halves))):
        return wave
    rest = angle - quarters * sp.pi / 2
    sine, cosine = (sp.S.Zero, sp.S.One) if rest == 0 else (fn.Sin(rest), fn.Cos(rest))
    return (sine, cosine, -sine, -cosine)[(quarters + isinstance(wave, fn.Cos)) % 4]
