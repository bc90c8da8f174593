"""Closed intervals with rational ends, rounded outwards. Elementary functions come from Arb.

An end is exact while it is short. Otherwise it is zero, or between 1/LIMIT and LIMIT in size, or
INF, which stands for infinity. INF exceeds LIMIT³, so that a sum or a non-zero product with it is
still beyond LIMIT and rounds back to INF: the arithmetic needs no special cases.

A function's enclosure covers its values where it is defined, and says nothing of where that is.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from flint import arb, fmpq

LIMIT, INF = fmpq(2**1020), fmpq(2**3100)
_EXACT_BITS, _KEPT_BITS = 512, 100
_FLOOR = -LIMIT
_EXP_REACH = fmpq(700)  # exp(700) is below LIMIT


def _down(value: fmpq) -> fmpq:
    if value.height_bits() <= _EXACT_BITS:
        return value
    size = abs(value)
    if size > LIMIT:
        return LIMIT if value > 0 else -INF
    if size * LIMIT < 1:
        return fmpq(0) if value > 0 else -1 / LIMIT
    unit = fmpq(2) ** (value.p.bit_length() - value.q.bit_length() - _KEPT_BITS)
    return (value / unit).floor() * unit


def to_float(value: fmpq) -> float:
    if abs(value) > LIMIT:
        return math.inf if value > 0 else -math.inf
    return int(value.p) / int(value.q)


def from_float(value: float) -> fmpq:
    return fmpq(*float(value).as_integer_ratio())


def decimal_below(value: fmpq, digits: int) -> fmpq:
    """The largest decimal of about this many digits that does not exceed the value."""
    if value == 0:
        return value
    exponent = math.floor(math.log10(abs(int(value.p))) - math.log10(int(value.q)))
    exponent -= abs(value) < fmpq(10) ** exponent
    unit = fmpq(10) ** (exponent + 1 - digits)
    return (value / unit).floor() * unit


def decimal_above(value: fmpq, digits: int) -> fmpq:
    return -decimal_below(-value, digits)


class Interval:
    __slots__ = ("high", "low")

    def __init__(self, low: fmpq, high: fmpq) -> None:
        self.low = low if low.height_bits() <= _EXACT_BITS else _down(low)
        self.high = high if high.height_bits() <= _EXACT_BITS else -_down(-high)

    def __repr__(self) -> str:
        return f"[{to_float(self.low)}, {to_float(self.high)}]"

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __sub__(self, other: "Interval") -> "Interval":
        return Interval(self.low - other.high, self.high - other.low)

    def __mul__(self, other: "Interval") -> "Interval":
        a, b, c, d = self.low, self.high, other.low, other.high
        if a >= 0:
            return Interval((a if c >= 0 else b) * c, (b if d >= 0 else a) * d)
        if b <= 0:
            return Interval((a if d >= 0 else b) * d, (b if c >= 0 else a) * c)
        return Interval(min(a * d, b * c), max(a * c, b * d))

    def __truediv__(self, other: "Interval") -> "Interval":
        return self * other**-1

    def __abs__(self) -> "Interval":
        return Interval(max(self.low, -self.high, fmpq(0)), self.size)

    def __pow__(self, exponent: int) -> "Interval":
        if exponent < 0:
            return (self**-exponent)._reciprocal()
        if exponent > 64:
            return (self ** (exponent // 2)) ** 2 * self ** (exponent % 2)
        base = self if exponent % 2 else abs(self)
        return Interval(base.low**exponent, base.high**exponent)

    def _reciprocal(self) -> "Interval":
        if self.low < 0 < self.high or self.is_zero:
            return WHOLE
        return Interval(1 / self.high if self.high else -INF, 1 / self.low if self.low else INF)

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: "Interval") -> "Interval":
        """The common part of two enclosures of one thing. If there is none, it is defined nowhere."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else self

    @property
    def size(self) -> fmpq:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return bool(self.high <= LIMIT and self.low >= _FLOOR)

    @property
    def is_point(self) -> bool:
        return bool(self.low == self.high)

    @property
    def is_zero(self) -> bool:
        return not self.low and not self.high

    @property
    def sign(self) -> int:
        """1 or -1 if every member has that sign, else 0."""
        return 1 if self.low > 0 else -1 if self.high < 0 else 0

    @property
    def middle(self) -> fmpq:
        """A central member; the finite end of a half-line."""
        if self.is_finite:
            return (self.low + self.high) / 2
        return min(max(self.low, fmpq(0)), self.high)

    def ball(self) -> arb:
        return arb(self.low).union(arb(self.high)) if self.is_finite else arb.nan()


def between(low: int | fmpq, high: int | fmpq) -> Interval:
    return Interval(fmpq(low), fmpq(high))


def exactly(value: int | fmpq) -> Interval:
    return between(value, value)


def from_ball(ball: arb) -> Interval:
    return Interval(ball.lower().fmpq(), ball.upper().fmpq()) if ball.is_finite() else WHOLE


def total(parts: Iterable[Interval]) -> Interval:
    low = high = fmpq(0)
    for part in parts:
        low, high = low + part.low, high + part.high
        if low.height_bits() > 4 * _EXACT_BITS or high.height_bits() > 4 * _EXACT_BITS:
            low, high = _down(low), -_down(-high)
    return Interval(low, high)


def hull(parts: Iterable[Interval]) -> Interval:
    return reduce(Interval.__or__, parts)


WHOLE, NONNEGATIVE = between(-INF, INF), between(0, INF)
ZERO, ONE, HALF = exactly(0), exactly(1), exactly(fmpq(1, 2))
UNIT, SIGNED_UNIT = between(0, 1), between(-1, 1)
PI = from_ball(arb.pi())


def _increasing(function: Callable[[arb], arb], x: Interval, values: Interval, reach: fmpq) -> Interval:
    """The image under an increasing function, which is only ever evaluated within `reach` of zero."""
    low = values.low if x.low < -reach else from_ball(function(arb(min(x.low, reach)))).low
    high = values.high if x.high > reach else from_ball(function(arb(max(x.high, -reach)))).high
    return Interval(max(low, values.low), min(high, values.high))


def exp(x: Interval) -> Interval:
    return _increasing(arb.exp, x, NONNEGATIVE, _EXP_REACH)


def log(x: Interval) -> Interval:
    return _increasing(arb.log, x & NONNEGATIVE, WHOLE, LIMIT) if x.high > 0 else WHOLE


def sqrt(x: Interval) -> Interval:
    def root(end: fmpq) -> Interval:
        if end <= LIMIT and end.p.is_square() and end.q.is_square():
            return exactly(fmpq(end.p.isqrt(), end.q.isqrt()))
        return _increasing(arb.sqrt, Interval(end, end), NONNEGATIVE, LIMIT)

    return Interval(root(max(x.low, fmpq(0))).low, root(x.high).high) if x.high >= 0 else WHOLE


def power(base: Interval, exponent: Interval) -> Interval:
    return ZERO if base.is_zero and exponent.low > 0 else exp(exponent * log(base))


def _wave(function: Callable[[arb], arb], crest: Interval, x: Interval) -> Interval:
    """Sine or cosine, whose maximum is at `crest` turns and whose minimum is half a turn on."""
    if x.high - x.low > 7:
        return SIGNED_UNIT
    values = from_ball(function(arb(x.low))) | from_ball(function(arb(x.high)))
    turns = x / (PI + PI) - crest
    for phase, extreme in ((turns, ONE), (turns - HALF, -ONE)):
        if phase.low.ceil() <= phase.high.floor():
            values |= extreme
    return values & SIGNED_UNIT


def sin(x: Interval) -> Interval:
    return _wave(arb.sin, HALF * HALF, x)


def cos(x: Interval) -> Interval:
    return _wave(arb.cos, ZERO, x)


def _tan(x: Interval) -> Interval:
    return _increasing(arb.tan, x, WHOLE, LIMIT) if cos(x).sign else WHOLE


def _asin(x: Interval) -> Interval:
    return _increasing(arb.asin, x & SIGNED_UNIT, SIGNED_UNIT * PI * HALF, fmpq(1))


def _atan(x: Interval) -> Interval:
    return _increasing(arb.atan, x, SIGNED_UNIT * PI * HALF, LIMIT)


def _atan2(y: Interval, x: Interval) -> Interval:
    if x.low > 0:
        return _atan(y / x)
    return exactly(y.sign) * PI * HALF - _atan(x / y) if y.sign else SIGNED_UNIT * PI


def _cosh(x: Interval) -> Interval:
    return _increasing(arb.cosh, abs(x), between(1, INF), _EXP_REACH)


def maximum(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), max(a.high, b.high))


def _sign(x: Interval) -> Interval:
    return between((x.low > 0) - (x.low < 0), (x.high > 0) - (x.high < 0))


def _softplus(x: Interval) -> Interval:
    near = _increasing(lambda ball: ball.exp().log1p(), x, NONNEGATIVE, _EXP_REACH)
    return near & (maximum(x, ZERO) + UNIT * exp(-abs(x)))


FUNCTIONS: dict[str, Any] = {
    "sin": sin,
    "cos": cos,
    "tan": _tan,
    "asin": _asin,
    "acos": lambda x: (PI * HALF - _asin(x)) & NONNEGATIVE,
    "atan": _atan,
    "atan2": _atan2,
    "sinh": lambda x: _increasing(arb.sinh, x, WHOLE, _EXP_REACH),
    "cosh": _cosh,
    "tanh": lambda x: _increasing(arb.tanh, x, SIGNED_UNIT, _EXP_REACH),
    "sech": lambda x: _cosh(x) ** -1,
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "abs": abs,
    "sign": _sign,
    "min": lambda a, b: -maximum(-a, -b),
    "max": maximum,
    "sigmoid": lambda x: (ONE + exp(-x)) ** -1,
    "softplus": _softplus,
    "power": power,
}
