"""Rays to infinity and approaches to a point, along which limits refute a bound."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

import sympy as sp

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, symbols
from ofusym.proof.arithmetic.evaluation import constant_range
from ofusym.proof.arithmetic.intervals import ZERO
from ofusym.proof.arithmetic.series import FAR, LINEAR, Tail
from ofusym.proof.arithmetic.space import Point, Space

_PATHS = 150
# The arguments at which a function is zero, extreme or at the end of its domain, where 0 is not all.
_LEVELS = {
    **dict.fromkeys((fn.Asin, fn.Acos), (0, 1, -1)),
    **dict.fromkeys((fn.Sin, fn.Cos, fn.Tan), (0, sp.pi / 2, sp.pi, -sp.pi / 2)),
}


@dataclass(frozen=True)
class Path:
    """Each moving variable is its base plus speed·t^power, as t grows without bound."""

    base: Point
    moves: Mapping[sp.Symbol, tuple[sp.Expr, int]]
    phase: str = ""  # set when only some of the times count

    def tail(self, both_sides: bool = False) -> Tail:
        terms = {x: {0: constant_range(value)} for x, value in self.base.items()}
        for x, (speed, power) in self.moves.items():
            terms[x] = {0: ZERO, **terms.get(x, {}), power * LINEAR: constant_range(speed)}
        return Tail(terms, both_sides=both_sides)


def rays(space: Space, variables: Sequence[sp.Symbol]) -> Iterator[Path]:
    """Along each unbounded axis, and then along some diagonals."""
    sides = {x: space.axes[x].open_sides for x in variables if space.axes[x].open_sides}
    headings = [{x: side} for x in sides for side in sides[x]]
    if len(sides) > 1:
        headings += [dict(zip(sides, signs, strict=True)) for signs in islice(product(*sides.values()), 8)]
    for base in space.typical_points(variables):
        for heading in headings:
            start = base | {x: space.axes[x].typical()[1] for x in heading}
            yield Path(start, {x: (sp.Integer(side), 1) for x, side in heading.items()})


def special_points(expressions: Sequence[sp.Expr], space: Space) -> Iterator[tuple[Point, sp.Symbol]]:
    """Points where a variable is at an end, or makes an inner expression vanish."""
    variables = space.in_order(symbols(*expressions))
    parts = [*expressions]
    for node in nodes(*expressions):
        if node.is_Pow or isinstance(node, fn.Elementary):
            parts += [node.args[0] - level for level in _LEVELS.get(type(node), (0,))]
    for base in space.typical_points(variables):
        for x in variables:
            axis, fix = space.axes[x], Rewrite({y: value for y, value in base.items() if y != x})
            inner = islice((part for part in dict.fromkeys(parts) if x in symbols(part)), 20)
            roots = [root for part in inner for root in algebra.zeros(fix(part), x, {}) or ()]
            for value in dict.fromkeys([*roots, sp.S.Zero, axis.low, axis.high]):
                if axis.contains(value):
                    yield base | {x: value}, x


def approaches(expressions: Sequence[sp.Expr], space: Space) -> Iterator[Path]:
    for point, x in special_points(expressions, space):
        for side in (1, -1):
            if space.axes[x].contains(point[x] + sp.Rational(side, int(FAR))):
                yield Path(point, {x: (sp.Integer(side), -1)})


def candidates(expressions: Sequence[sp.Expr], space: Space) -> Iterator[Path]:
    yield from islice(rays(space, space.in_order(symbols(*expressions))), _PATHS)
    yield from islice(approaches(expressions, space), _PATHS)


def blow_up(expression: sp.Expr, space: Space, is_slope: bool = False) -> Path | None:
    """A path along which the expression is unbounded."""
    angles = [node.args[0] for node in nodes(expression) if isinstance(node, fn.Sin | fn.Cos)]
    # A continuous angle that grows without bound passes every phase again and again.
    crests = [
        (angle, Rewrite({fn.Sin(angle): sp.Integer(sine), fn.Cos(angle): sp.Integer(1 - sine)})(expression))
        for angle in list(dict.fromkeys(angles))[:4]
        if not any(isinstance(node, fn.Where | fn.Sign | fn.Atan2 | fn.Tan) for node in nodes(angle))
        for sine in (0, 1)
    ]
    for path in candidates([expression], space):
        tail = path.tail(both_sides=is_slope)
        if tail(expression).diverges:
            return path
        for angle, at_crest in crests:
            if tail(angle).diverges and tail(at_crest).diverges:
                return Path(path.base, path.moves, "at the crests of its oscillation")
    return None
