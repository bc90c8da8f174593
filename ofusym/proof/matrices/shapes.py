"""Reads the leading part of an expression: a power of a norm, a linear map or a quadratic form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import algebra, exact
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import constant_range, to_fmpq, to_sympy
from ofusym.proof.arithmetic.intervals import Interval, between
from ofusym.proof.arithmetic.series import LINEAR, Tail, Terms
from ofusym.proof.arithmetic.space import Axis
from ofusym.proof.matrices.family import Matrix
from ofusym.proof.matrices.norms import Norm, Polyhedral, Quadratic, euclidean
from ofusym.proof.regularity import Domain

Row = dict[int, fmpq]


@dataclass(frozen=True)
class Shape:
    """V = c·norm^power·(1 + o(1)) far out, for some c > 0."""

    norm: Norm
    power: fmpq
    is_pure: bool  # nothing is left over
    core: sp.Expr  # V is a positive multiple of a power of this, plus a constant
    core_power: int


def directions(axis: Axis) -> Interval:
    """The multiples of a length by which a point on an unbounded axis can lie from its anchor."""
    return between(min([0, *axis.open_sides]), max([0, *axis.open_sides]))


def anchor(axis: Axis) -> Interval:
    """The end of a half-line, or zero."""
    ends = [end for end in (axis.low, axis.high) if end not in (sp.oo, -sp.oo)]
    return constant_range(ends[0] if ends else sp.S.Zero)


class Growth:
    """Growth in some of the states, uniformly in everything else.

    With `is_algebraic` the ranges are ignored, and only a constant is of lower order.
    """

    def __init__(self, domain: Domain, variables: Sequence[sp.Symbol], is_algebraic: bool = False) -> None:
        self._is_algebraic = is_algebraic
        self._domain, self._index = domain, {x: i for i, x in enumerate(variables)}
        path: dict[sp.Symbol, Terms] = {x: {0: values} for x, values in domain.space.box.items()}
        for x in domain.unbounded:
            path[x] = {LINEAR: directions(domain.space.axes[x]), 0: anchor(domain.space.axes[x])}
        self._tail = Tail(path)

    def is_below(self, expression: sp.Expr, degree: int) -> bool:
        """Whether the expression is at most C + o(|x|^degree) in size."""
        if self._is_algebraic:
            return not symbols(expression)
        if self._tail(expression).is_below(degree * LINEAR):
            return True
        return not expression.is_Symbol and self._domain.range(expression).is_finite

    def leading(self, expression: sp.Expr, degree: int) -> dict[tuple[int, ...], sp.Expr] | None:
        """The coefficients of the products of `degree` variables, if all else is of lower order."""
        terms: dict[tuple[int, ...], list[sp.Expr]] = {}
        for part in sp.Add.make_args(expression):
            if self.is_below(part, degree):
                continue
            for monomial, coefficient in algebra.expand(part).items():
                exponents = algebra.powers(monomial)
                factors = [x for x, k in exponents.items() if x in self._index for _ in range(k)][:degree]
                if self.is_below(monomial, degree):
                    continue
                if len(factors) < degree:
                    return None
                key = tuple(sorted(self._index[x] for x in factors))
                terms.setdefault(key, []).append(to_sympy(coefficient) * monomial / sp.Mul(*factors))
        return {key: sp.Add(*parts) for key, parts in terms.items()}

    def linear_part(self, expressions: Sequence[sp.Expr]) -> Matrix | None:
        matrix: dict[tuple[int, int], sp.Expr] = {}
        for i, expression in enumerate(expressions):
            if (row := self.leading(expression, 1)) is None:
                return None
            matrix |= {(i, j): entry for (j,), entry in row.items()}
        return matrix

    def quadratic_part(self, expression: sp.Expr) -> Matrix | None:
        if (terms := self.leading(expression, 2)) is None:
            return None
        return {(p, q): c if i == j else c / 2 for (i, j), c in terms.items() for p, q in ((i, j), (j, i))}

    def damping(self, expression: sp.Expr) -> tuple[sp.Expr, list[int]]:
        """Drops, and lists, each variable's pure powers if together they fall faster than any square."""
        pure: dict[sp.Symbol, dict[int, sp.Expr]] = {}
        terms = algebra.expand(expression)
        for monomial, coefficient in terms.items():
            if len(used := symbols(monomial).intersection(self._index)) == 1:
                (x,) = used
                degree = algebra.powers(monomial).get(x, 0)
                if degree > 0 and x not in symbols(factor := to_sympy(coefficient) * monomial / x**degree):
                    pure.setdefault(x, {})[degree] = pure.get(x, {}).get(degree, 0) + factor
        damped = [x for x, factors in pure.items() if self._falls_steeply(factors)]
        dropped = (factor * x**degree for x in damped for degree, factor in pure[x].items())
        return algebra.expanded(expression - sp.Add(*dropped)), [self._index[x] for x in damped]

    def _falls_steeply(self, factors: Mapping[int, sp.Expr]) -> bool:
        top, bound = max(factors), self._domain.range
        return (
            top > 2
            and top % 2 == 0
            and bound(factors[top]).high < 0
            and all(bound(f).is_finite for f in factors.values())
        )

    def shape(self, node: sp.Expr) -> Shape | None:
        if symbols(node).isdisjoint(self._index):
            return None
        if found := self._peeled(node):
            return found
        found = algebra.if_small(self._polyhedral, node, None) or algebra.if_small(
            self._quadratic, node, None
        )
        return replace(found, norm=euclidean(1)) if found and len(self._index) == 1 else found

    def _peeled(self, node: sp.Expr) -> Shape | None:
        """Through a power, a positive factor or an added constant."""
        if node.is_Pow or isinstance(node, fn.Sqrt | fn.Power):
            exponent = sp.S.Half if isinstance(node, fn.Sqrt) else node.args[1]
            if exponent.is_Rational and exponent > 0 and (inner := self.shape(node.args[0])):
                # A constant added inside a further power is no longer outside the core.
                core = (node.args[0], int(inner.power)) if inner.power in (1, 2) else (node, 0)
                return Shape(inner.norm, inner.power * to_fmpq(exponent), inner.is_pure, *core)
            if node.is_Pow and exponent > 2 and exponent % 2 == 0 and len(self._index) == 1:
                return self._peeled(fn.Abs(node.base) ** exponent) if self._row(node.base) else None
        if node.is_Add or node.is_Mul:
            varying = [part for part in node.args if symbols(part)]
            constant = node.func(*(part for part in node.args if not symbols(part)))
            fits = len(varying) == 1 and (node.is_Add or constant_range(constant).low > 0)
            if fits and (inner := self.shape(varying[0])):
                return replace(inner, is_pure=inner.is_pure and node.is_Mul)
        return None

    def _quadratic(self, node: sp.Expr) -> Shape | None:
        form = self.quadratic_part(node)
        if not form or not all(entry.is_Rational for entry in form.values()):
            return None
        norm = Quadratic({position: to_fmpq(entry) for position, entry in form.items()}, len(self._index))
        if not exact.is_definite(norm.matrix):
            return None
        exponents = map(algebra.powers, algebra.expand(node))
        is_pure = all(
            e.keys() <= self._index.keys() and sorted(e.values()) in ([2], [1, 1]) for e in exponents
        )
        return Shape(norm, fmpq(2), is_pure, node, 2)

    def _row(self, node: sp.Expr) -> tuple[Row, bool] | None:
        """The coefficients of an expression that is nearly linear, and whether it is exactly so."""
        terms = self.leading(node, 1)
        if not terms or not all(entry.is_Rational for entry in terms.values()):
            return None
        row = {j: to_fmpq(entry) for (j,), entry in terms.items()}
        return row, all(monomial in self._index for monomial in algebra.expand(node))

    def _polyhedral(self, node: sp.Expr) -> Shape | None:
        is_sum = not isinstance(node, fn.Max)
        parts = list(algebra.expand(node).items() if is_sum else _maximands(node))
        rows, is_pure = [], True
        for atom, weight in parts:
            # On a half-line, the state itself is its size, give or take a constant.
            sides = (
                self._domain.space.axes[atom].open_sides
                if atom in self._index and not self._is_algebraic
                else []
            )
            is_size = isinstance(atom, fn.Abs) and weight > 0
            found = (
                self._row(atom.args[0] if is_size else atom)
                if is_size or sides == [weight / abs(weight)]
                else None
            )
            if found:
                rows.append({j: weight * c for j, c in found[0].items()})
            elif not self.is_below(atom, 1):
                return None
            is_pure = is_pure and is_size and bool(found and found[1])
        if len(rows) != len(self._index):
            return None
        norm = Polyhedral(
            {(i, j): c for i, row in enumerate(rows) for j, c in row.items()}, len(rows), is_sum
        )
        return Shape(norm, fmpq(1), is_pure, node, 1) if norm.matrix.rank() == len(rows) else None


def _maximands(node: sp.Expr) -> Iterator[tuple[sp.Expr, fmpq]]:
    for part in node.args:
        if isinstance(part, fn.Max):
            yield from _maximands(part)
        elif part != 0:
            weight, atom = part.as_coeff_Mul(rational=True)
            yield atom, to_fmpq(weight)


def homogeneous_degree(expression: sp.Expr) -> sp.Rational | None:
    """The degree, if the form of the expression shows that it is positively homogeneous."""
    degrees: dict[sp.Expr, sp.Rational | None] = {}

    def degree(node: sp.Expr) -> sp.Rational | None:
        if node not in degrees:
            degrees[node] = _degree(node, {part: degree(part) for part in node.args})
        return degrees[node]

    return degree(expression)


def _degree(node: sp.Expr, inner: Mapping[sp.Expr, sp.Rational | None]) -> sp.Rational | None:
    if node.is_Symbol or not symbols(node):
        return sp.Integer(node.is_Symbol)
    if None in inner.values():
        return None
    if node.is_Mul:
        return sp.Add(*inner.values())
    if node.is_Pow or isinstance(node, fn.Sqrt | fn.Power):
        exponent = sp.S.Half if isinstance(node, fn.Sqrt) else node.args[1]
        return inner[node.args[0]] * exponent if exponent.is_Rational else None
    if isinstance(node, fn.Sign):
        return sp.S.Zero
    parts = node.args[1:] if isinstance(node, fn.Where) else node.args
    found = {inner[part] for part in parts if part != 0}
    scales = node.is_Add or isinstance(node, fn.Abs | fn.Min | fn.Max | fn.Where)
    return found.pop() if scales and len(found) == 1 else None
