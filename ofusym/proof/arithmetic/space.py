"""Where the variables range: boxes to prove over, and exact points to refute at."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic.evaluation import Box, constant_range
from ofusym.proof.arithmetic.intervals import INF, LIMIT, Interval, between, hull, to_float
from ofusym.proof.lazy import lazy

Point = dict[sp.Symbol, sp.Expr]  # exact constants


def approximate(constant: sp.Expr) -> float:
    return to_float(constant_range(constant).middle)


@dataclass(frozen=True)
class Axis:
    low: sp.Expr
    high: sp.Expr
    choices: Sequence[sp.Expr] | None = None

    @lazy
    def range(self) -> Interval:
        if self.choices:
            return hull(self._options)
        low = -INF if self.low is -sp.oo else constant_range(self.low).low
        return between(low, INF if self.high is sp.oo else constant_range(self.high).high)

    @lazy
    def _options(self) -> list[Interval]:
        return [constant_range(choice) for choice in self.choices or ()]

    @lazy
    def _are_apart(self) -> bool:
        return bool(self.choices) and all(a.high < b.low for a, b in pairwise(self._options))

    @lazy
    def floats(self) -> np.ndarray:
        """The choices, or else the two ends."""
        if self.choices:
            return np.array([to_float(option.middle) for option in self._options])
        return np.array([to_float(self.range.low), to_float(self.range.high)])

    @property
    def open_sides(self) -> list[int]:
        """The directions in which the axis has no end."""
        return [side for side, end in ((1, self.high), (-1, self.low)) if end is side * sp.oo]

    def contains(self, value: sp.Expr) -> bool:
        if self.choices:
            return value in self.choices
        if not constant_range(value).is_finite:
            return False
        above = self.low is -sp.oo or constant_range(value - self.low).low >= 0
        return above and (self.high is sp.oo or constant_range(self.high - value).low >= 0)

    def exact(self, value: float, digits: int) -> sp.Expr:
        """A member near the value: a choice, a short decimal or an end."""
        nearest = int(np.argmin(abs(np.clip(self.floats, -1e308, 1e308) - value)))
        if self.choices:
            return self.choices[nearest]
        decimal = sp.Rational(f"{value:.{digits}g}")
        if value not in self.floats and self.contains(decimal):
            return decimal
        return self.low if value - self.floats[0] <= self.floats[1] - value else self.high

    def split(self, part: Interval) -> list[Interval]:
        """Smaller parts that cover the members in this one."""
        if not self._are_apart:
            return split(part)
        first = bisect_left(self._options, part.low, key=lambda option: option.high)
        inside = self._options[first : bisect_right(self._options, part.high, key=lambda option: option.low)]
        half = len(inside) // 2
        return [hull(inside[:half]), hull(inside[half:])] if half else []

    def typical(self) -> list[sp.Expr]:
        """A few members: an unremarkable one, one near zero, then the finite ends."""
        low, high = self.floats[0], self.floats[-1]
        if math.isfinite(high - low):
            return [self.exact(value, 3) for value in (0.3 * low + 0.7 * high, 0.0, low, high)]
        centre = min(max(low, 0.0), high)
        inwards = 1 if high > centre else -1
        return [self.exact(centre + inwards * step, 15) for step in (1, 0, -1, 2)]


def split(part: Interval) -> list[Interval]:
    low, high = part.low, part.high
    if part.is_point or max(low, -high) > LIMIT / 16:
        return []
    if low < -LIMIT and high > LIMIT:
        cuts = [fmpq(-4), fmpq(4)]
    elif low < 0 < high:
        cuts = [fmpq(0)]
    elif part.is_finite:
        cuts = [part.middle]
    else:
        cuts = [max(4 * low, fmpq(4)) if high > LIMIT else min(4 * high, fmpq(-4))]
    return [Interval(a, b) for a, b in zip([low, *cuts], [*cuts, high], strict=True)]


class Space:
    def __init__(self, axes: Mapping[sp.Symbol, Axis]) -> None:
        self.axes = axes
        self.box: Box = {symbol: axis.range for symbol, axis in axes.items()}
        self._position = {symbol: position for position, symbol in enumerate(axes)}

    def in_order(self, chosen: Collection[sp.Symbol]) -> list[sp.Symbol]:
        """As declared, so that nothing depends on the order within a set."""
        return sorted(chosen, key=lambda symbol: self._position.get(symbol, -1))

    def split(self, box: Box, symbol: sp.Symbol) -> list[Box]:
        parts = self.axes[symbol].split(box[symbol]) if symbol in self.axes else split(box[symbol])
        return [{**box, symbol: part} for part in parts]

    def discrete(self, among: Collection[sp.Symbol]) -> set[sp.Symbol]:
        return {symbol for symbol in among if symbol in self.axes and self.axes[symbol].choices}

    def part(self, chosen: Collection[sp.Symbol]) -> Box:
        return {symbol: self.box[symbol] for symbol in self.in_order(chosen)}

    def typical_points(self, chosen: Collection[sp.Symbol]) -> list[Point]:
        values = {symbol: self.axes[symbol].typical() for symbol in self.in_order(chosen)}
        points = [tuple(options[k] for options in values.values()) for k in range(4)]
        return [dict(zip(values, point, strict=True)) for point in dict.fromkeys(points)]
