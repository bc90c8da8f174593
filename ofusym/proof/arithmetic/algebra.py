"""Exact manipulation of expressions. Every walk is memoised, watches the clock and limits its size."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import sympy as sp
from flint import fmpq, fmpq_poly

from ofusym.language import functions as fn
from ofusym.proof.arithmetic.evaluation import Box, Enclosure, to_fmpq, to_sympy
from ofusym.proof.arithmetic.identities import standard
from ofusym.proof.budget import TooLarge, tick

Polynomial = Mapping[sp.Expr, fmpq]  # the coefficient of each product of symbols and other atoms
_PRODUCTS = 20_000
_BITS = 50_000
_CACHED = 2**15


@lru_cache(maxsize=_CACHED)
def _occurrences(node: sp.Expr) -> tuple[frozenset[sp.Symbol], frozenset[sp.Symbol]]:
    tick()
    seen = {node} if node.is_Symbol else set()
    again: set[sp.Symbol] = set()
    for argument in node.args:
        inner, inner_again = _occurrences(argument)
        again |= inner_again | (seen & inner)
        seen |= inner
    return frozenset(seen), frozenset(again)


def symbols(*expressions: sp.Expr) -> frozenset[sp.Symbol]:
    return frozenset().union(*(_occurrences(expression)[0] for expression in expressions))


def repeated(*expressions: sp.Expr) -> frozenset[sp.Symbol]:
    """The symbols that occur more than once, which are what makes interval arithmetic lose."""
    return _occurrences(sp.Tuple(*expressions))[1]


def nodes(*expressions: sp.Expr) -> Iterator[sp.Expr]:
    """Each distinct subexpression once."""
    seen, waiting = set(), list(expressions)
    while waiting:
        if (node := waiting.pop()) not in seen:
            tick()
            seen.add(node)
            waiting.extend(node.args)
            yield node


def connected(parts: Iterable[sp.Expr], among: Collection[sp.Symbol] | None = None) -> list[list[sp.Expr]]:
    """Groups of parts such that no two groups share a symbol (of those given)."""
    groups: list[tuple[frozenset[sp.Symbol], list[sp.Expr]]] = []
    for part in parts:
        used = symbols(part) if among is None else symbols(part).intersection(among)
        joined = [group for group in groups if group[0] & used]
        groups = [group for group in groups if not group[0] & used]
        members = [member for group in joined for member in group[1]]
        groups.append((used.union(*(group[0] for group in joined)), [*members, part]))
        tick()
    return [members for _, members in groups]


class Rewrite:
    """Replaces subexpressions, and settles what is then exact: constants, and switches fixed on the box."""

    def __init__(self, replacements: Mapping[sp.Expr, sp.Expr], box: Box | None = None) -> None:
        self._known = dict(replacements)
        self._range = Enclosure(box or {})

    def __call__(self, node: sp.Expr) -> sp.Expr:
        if node.args and node not in self._known:
            tick()
            self._known[node] = self.rebuild(node)
        return self._known.get(node, node)

    def rebuild(self, node: sp.Expr) -> sp.Expr:
        if isinstance(node, fn.Where):
            margin = self(node.args[0])
            if (values := self._range(margin)).low > 0 or values.high <= 0:
                return self(node.args[1 if values.low > 0 else 2])
        arguments = [self(argument) for argument in node.args]
        if node.is_Pow and (factor := arguments[0].as_coeff_Mul()[0]).is_Rational:
            _limit_bits(to_fmpq(factor).height_bits() * abs(int(node.exp)))
        if isinstance(node, fn.Elementary):
            return self._call(type(node), *arguments)
        if node.is_Mul or node.is_Add:
            factors = (argument.as_coeff_Mul()[0] for argument in arguments)
            heights = [to_fmpq(factor).height_bits() for factor in factors if factor.is_Rational]
            _limit_bits(sum(height for height in heights if height > 64))
        is_same = all(a is b for a, b in zip(arguments, node.args, strict=True))
        return standard(node if is_same else node.func(*arguments))

    def _call(self, function: Any, *arguments: sp.Expr) -> sp.Expr:
        first = arguments[0]
        if function in (fn.Abs, fn.Min, fn.Max):
            other = -first if function is fn.Abs else arguments[1]
            gap = self._range(first - other)
            if gap.low >= 0 or gap.high <= 0:
                return first if (gap.low >= 0) == (function is not fn.Min) else other
        node = standard(function(*arguments))
        if (function is fn.Sign or not symbols(node)) and (value := self._range(node)).is_point:
            return to_sympy(value.low)
        return node


def _limit_bits(bits: int) -> None:
    if bits > _BITS:
        raise TooLarge


def collect(terms: Iterable[tuple[sp.Expr, fmpq]]) -> Polynomial:
    sums: dict[sp.Expr, fmpq] = {}
    for monomial, coefficient in terms:
        tick()
        sums[monomial] = sums.get(monomial, 0) + coefficient
        _limit_bits(sums[monomial].height_bits())
    return {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    if len(a) * len(b) > _PRODUCTS:
        raise TooLarge
    return collect((m * n, c * d) for m, c in a.items() for n, d in b.items())


@lru_cache(maxsize=_CACHED)
def expand(node: sp.Expr) -> Polynomial:
    """Multiplied out. The result equals the expression wherever that is defined."""
    if node.is_Rational:
        return collect([(sp.S.One, to_fmpq(node))])
    if node.is_Add:
        return collect(term for argument in node.args for term in expand(argument).items())
    if node.is_Pow and isinstance(node.base, fn.Sqrt | fn.Abs) and node.exp > 0 and node.exp % 2 == 0:
        return expand(node.base.args[0] ** (node.exp // (2 if isinstance(node.base, fn.Sqrt) else 1)))
    if node.is_Mul or (node.is_Pow and node.exp > 0 and node.base.is_Add):
        if node.is_Pow and math.comb(int(node.exp) + len(expand(node.base)), int(node.exp)) > _PRODUCTS:
            raise TooLarge
        result: Polynomial = {sp.S.One: fmpq(1)}
        for factor in node.args if node.is_Mul else [node.base] * int(node.exp):
            result = _product(result, expand(factor))
        return result
    return {node: fmpq(1)}


def expanded(expression: sp.Expr) -> sp.Expr:
    return assemble(expand(expression))


def assemble(polynomial: Polynomial) -> sp.Expr:
    if len(polynomial) > _PRODUCTS // 4:
        raise TooLarge
    terms = []
    for monomial, coefficient in polynomial.items():
        tick()
        terms.append(to_sympy(coefficient) * monomial)
    return sp.Add(*terms)


def if_small(form: Callable[[sp.Expr], Any], expression: sp.Expr, otherwise: Any) -> Any:
    try:
        return form(expression)
    except TooLarge:
        return otherwise


def powers(monomial: sp.Expr) -> dict[sp.Expr, int]:
    factors = () if monomial is sp.S.One else sp.Mul.make_args(monomial)
    return dict((factor.base, int(factor.exp)) if factor.is_Pow else (factor, 1) for factor in factors)


def canonical(expression: sp.Expr) -> tuple[sp.Rational, sp.Expr]:
    """A rational factor, and what is left, which is the same for all multiples of a sum or a product."""
    if expression.is_Mul:
        factors, parts = zip(*map(canonical, expression.args), strict=True)
        return sp.Mul(*factors), sp.Mul(*parts)
    factor, rest = expression.primitive()
    return (-factor, -rest) if rest.could_extract_minus_sign() else (factor, rest)


def ratio(a: sp.Expr, b: sp.Expr) -> fmpq | None:
    """The rational k with a = k·b, if there plainly is one."""
    if a == b:
        return fmpq(1)
    if symbols(a) != symbols(b):
        return None
    first, second = (if_small(expand, side, {side: fmpq(1)}) for side in (a, b))
    if first.keys() != second.keys():
        return None
    ratios = {first[monomial] / second[monomial] for monomial in first}
    return ratios.pop() if len(ratios) == 1 else None


def solve_for(atom: sp.Expr, expression: sp.Expr) -> sp.Expr | None:
    """The value of an atom that makes the expression zero, if that is the only term with its symbols."""
    rest = dict(if_small(expand, expression, {}))
    slope = rest.pop(atom, None)
    if slope is None or symbols(*rest) & symbols(atom):
        return None
    return assemble({monomial: -coefficient / slope for monomial, coefficient in rest.items()})


def _linear_root(terms: Polynomial, x: sp.Symbol, box: Box) -> sp.Expr | None:
    slope = assemble({monomial / x: c for monomial, c in terms.items() if x in symbols(monomial)})
    if x in symbols(slope) or not Enclosure(box)(slope).sign:
        return None
    return -assemble({monomial: c for monomial, c in terms.items() if x not in symbols(monomial)}) / slope


def zeros(expression: sp.Expr, x: sp.Symbol, box: Box) -> list[sp.Expr] | None:
    """Every value of x at which the expression can vanish; None if they cannot all be written down."""
    terms = if_small(expand, expression, {})
    if (root := _linear_root(terms, x, box)) is not None:
        return [root]
    for atom in terms:
        if (
            isinstance(atom, fn.Abs)
            and x in symbols(atom)
            and (size := solve_for(atom, expression)) is not None
        ):
            above, below = (zeros(atom.args[0] - side, x, box) for side in (size, -size))
            return None if above is None or below is None else above + below
    exponents = [powers(monomial) for monomial in terms]
    if not terms or any(set(found) - {x} or not 0 <= found.get(x, 0) <= 8 for found in exponents):
        return None
    by_degree = {found.get(x, 0): c for found, c in zip(exponents, terms.values(), strict=True)}
    factors = [factor for factor, _ in fmpq_poly([by_degree.get(k, 0) for k in range(9)]).factor()[1]]
    if any(factor.degree() > 1 for factor in factors):
        return None
    return [to_sympy(-factor[0] / factor[1]) for factor in factors]
