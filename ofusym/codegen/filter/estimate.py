"""A Gaussian estimate as expressions, and the linear algebra that every stage of the filter shares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

from ofusym.codegen.flow.closure import Averaged
from ofusym.codegen.quantities import nodes

Matrix = Mapping[tuple[int, int], sp.Expr]  # without its zeros


class Sheet:
    """Named intermediate values. SymPy would otherwise multiply out, and so repeat, what stages share."""

    def __init__(self) -> None:
        self._values: dict[sp.Symbol, sp.Expr] = {}
        self._names: dict[sp.Expr, sp.Symbol] = {}

    def let(self, expression: sp.Expr) -> sp.Expr:
        if not (expression := sp.S(expression)).args:
            return expression
        if expression not in self._names:
            self._names[expression] = symbol = sp.Symbol(f"#value {len(self._values):06}")
            self._values[symbol] = expression
        return self._names[expression]

    def sum(self, terms: Iterable[sp.Expr]) -> sp.Expr:
        return self.let(sp.Add(*terms))

    def behind(self, expressions: Sequence[sp.Expr]) -> dict[sp.Symbol, sp.Expr]:
        """The values that these need, in order."""
        needed = set(nodes(expressions))
        for symbol in reversed(self._values):
            if symbol in needed:
                needed.update(nodes([self._values[symbol]]))
        return {symbol: value for symbol, value in self._values.items() if symbol in needed}


class Estimate(NamedTuple):
    """The covariance is P + A A'. Apart, an unknown start can be vast and still cost P no digits."""

    mean: Sequence[sp.Expr]
    lower: Matrix  # of P
    vague: Matrix  # A

    def covariance(self, i: int, k: int) -> sp.Expr:
        return self.lower.get((max(i, k), min(i, k)), sp.S.Zero)


@dataclass(frozen=True)
class Layout:
    """The moments of an estimate that can be non-zero, in the order of their rows."""

    size: int
    pairs: Sequence[tuple[int, int]]
    columns: Sequence[tuple[int, int]]

    def __len__(self) -> int:
        return self.size + len(self.pairs) + len(self.columns)

    def flat(self, estimate: Estimate) -> list[sp.Expr]:
        lower = (estimate.lower.get(pair, sp.S.Zero) for pair in self.pairs)
        return [*estimate.mean, *lower, *(estimate.vague.get(entry, sp.S.Zero) for entry in self.columns)]

    def of(self, moments: Sequence[sp.Expr]) -> Estimate:
        end = self.size + len(self.pairs)
        lower, vague = zip(self.pairs, moments[self.size :], strict=False), moments[end:]
        return Estimate(moments[: self.size], dict(lower), dict(zip(self.columns, vague, strict=True)))


def transformed(
    sheet: Sheet, layout: Layout, before: Estimate, images: Sequence[Averaged], added: Matrix
) -> Estimate:
    """The estimate of some functions, given by their means and slopes, plus independent noise."""
    slopes = [{k: sheet.let(slope) for k, slope in image.slopes.items()} for image in images]
    crossed: dict[tuple[int, int], sp.Expr] = {}

    def cross(i: int, j: int) -> sp.Expr:
        if (i, j) not in crossed:
            crossed[i, j] = sheet.sum(slope * before.covariance(k, j) for k, slope in slopes[i].items())
        return crossed[i, j]

    lower = {
        (i, k): sheet.sum([*(cross(i, j) * slope for j, slope in slopes[k].items()), added.get((i, k), 0)])
        for i, k in layout.pairs
    }
    vague = {
        (i, c): sheet.sum(slope * before.vague.get((k, c), 0) for k, slope in slopes[i].items())
        for i, c in layout.columns
    }
    return Estimate([sheet.let(image.mean) for image in images], lower, vague)


def unchanged(estimate: Estimate, i: int) -> Averaged:
    return Averaged(estimate.mean[i], {i: sp.S.One})
