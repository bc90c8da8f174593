"""Enclosures along a path to infinity or to a point: sums of interval × t^p × log(t)^q, for all t >= T.

Each coefficient stands for some function of t with values in its interval. An order (p, q) is
packed into the integer p·LINEAR + q, so that orders add and compare as integers do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import intervals as iv
from ofusym.proof.arithmetic.evaluation import Enclosure, Evaluation
from ofusym.proof.arithmetic.intervals import HALF, ONE, UNIT, ZERO, Interval, between, exactly
from ofusym.proof.budget import tick

_LOGS = 2**40
LINEAR = 720_720_000 * _LOGS
FAR = fmpq(2**96)
_TERMS = 5
_EXP_DEGREE = 12  # exp(z) is compared with this power of z
_Z = sp.Dummy("z")
Terms = dict[int, Interval]


def _unpack(order: int) -> tuple[fmpq, int]:
    logs = (order + _LOGS // 2) % _LOGS - _LOGS // 2
    return fmpq(order - logs, LINEAR), logs


@lru_cache(maxsize=4096)
def _scale(order: int, start: fmpq) -> Interval:
    """The range of t^p log(t)^q over t >= start, where start >= 3."""
    if order >= 0:
        return _scale(-order, start) ** -1 if order else ONE
    p, q = _unpack(order)
    log_t = iv.log(exactly(start))
    if q > 0:
        log_t = iv.maximum(log_t, exactly(-q / p))  # where the product peaks
    return between(0, iv.decimal_above(max((iv.exp(exactly(p) * log_t) * log_t**q).high, FAR**-2), 6))


@dataclass(frozen=True)
class Series:
    terms: Terms  # by falling order
    order: int
    lead: Interval  # the whole sum, divided by the scale of `order`
    span: Interval  # the plain range

    @property
    def sign(self) -> int:
        return self.lead.sign or self.span.sign

    @property
    def diverges(self) -> bool:
        """Whether the size tends to infinity."""
        return self.order > 0 and self.lead.sign != 0

    @property
    def limit(self) -> Interval:
        """Holds every limit point."""
        return self.terms.get(0, ZERO) if self.order <= 0 and self.lead.is_finite else self.span

    def is_below(self, order: int) -> bool:
        """Whether the size is negligible beside the scale of this order."""
        return self.span.is_zero or (self.order < order and self.lead.is_finite)


class Tail(Evaluation[Series]):
    """Evaluates where each symbol is a given sum of terms. `both_sides` is as for `Enclosure`."""

    def __init__(self, path: Mapping[sp.Symbol, Terms], start: fmpq = FAR, both_sides: bool = False) -> None:
        self._start, self._both_sides = start, both_sides
        self._plain = Enclosure({}, both_sides)
        super().__init__({symbol: self._series(terms) for symbol, terms in path.items()})

    def _fold(self, terms: Terms, order: int) -> Interval:
        return iv.total(c if k == order else c * _scale(k - order, self._start) for k, c in terms.items())

    def _series(self, terms: Terms, span: Interval = iv.WHOLE) -> Series:
        tick()
        orders = sorted((k for k, c in terms.items() if not c.is_zero), reverse=True)
        if not orders:
            return Series({}, 0, ZERO, ZERO)
        top, kept = orders[0], {k: terms[k] for k in orders[:_TERMS]}
        if len(orders) > _TERMS:
            last = orders[_TERMS - 1]
            kept[last] = self._fold({k: terms[k] for k in orders[_TERMS - 1 :]}, last)
        lead = self._fold(kept, top)
        span &= lead * _scale(top, self._start)
        if span.is_finite and (top > 0 or not lead.is_finite):
            return self.constant(span)
        return Series(kept, top, lead, span)

    def constant(self, value: Interval) -> Series:
        return Series({} if value.is_zero else {0: value}, 0, value, value)

    def add(self, *parts: Series) -> Series:
        terms: Terms = {}
        for part in parts:
            terms |= {k: terms[k] + c if k in terms else c for k, c in part.terms.items()}
        return self._series(terms, iv.total(part.span for part in parts))

    def multiply(self, a: Series, b: Series) -> Series:
        if self._both_sides and not (a.terms and b.terms) and not (a.lead.is_finite and b.lead.is_finite):
            return self.constant(iv.WHOLE)
        if a.span.is_point and a.span.sign and b.lead.is_finite:
            return Series(
                {k: a.span * c for k, c in b.terms.items()}, b.order, a.span * b.lead, a.span * b.span
            )
        terms: Terms = {}
        for j, c in a.terms.items():
            for k, d in b.terms.items():
                product = c**2 if a is b and j == k else c * d
                terms[j + k] = terms[j + k] + product if j + k in terms else product
        return self._series(terms, a.span**2 if a is b else a.span * b.span)

    def _times(self, factor: Interval, a: Series) -> Series:
        return self.constant(ZERO) if factor.is_zero else self.multiply(self.constant(factor), a)

    def whole_power(self, a: Series, exponent: int) -> Series:
        span = a.span**exponent
        if exponent < 0:
            return self._series(self._raised(a, fmpq(exponent)), span)
        if len(a.terms) == 1 or not (a.lead.sign and a.lead.is_finite):
            return self._series({a.order * exponent: a.lead**exponent}, span)
        if exponent == 1:
            return a
        half = self.whole_power(a, exponent // 2)
        square = self.multiply(half, half)
        return self.multiply(square, a) if exponent % 2 else square

    def _raised(self, a: Series, exponent: fmpq) -> Terms:
        """a^exponent, by the mean value theorem about the leading term."""

        def power(x: Interval, e: fmpq) -> Interval:
            if e.q <= 2:
                return (x if e.q == 1 else iv.sqrt(x)) ** int(e.p)
            return iv.power(x, exactly(e))

        order = a.order * exponent
        fits = exponent.q == 1 or (a.order % _LOGS == 0 and (order / _LOGS).q == 1)
        if not fits or (exponent < 0 and not a.lead.sign):
            return {0: power(a.span, exponent)}
        top, *rest = a.terms.items() or [(0, ZERO)]
        if not (rest and a.lead.sign and a.lead.is_finite):
            return {int(order): power(a.lead, exponent)}
        slope = exactly(exponent) * power(a.lead | top[1], exponent - 1)
        return {int(order): power(top[1], exponent)} | {int(order) + k - a.order: slope * c for k, c in rest}

    def where(self, margin: Series, above: sp.Expr, otherwise: sp.Expr) -> Series:
        if margin.sign or (margin.span.high <= 0 and not self._both_sides):
            return self(above if margin.sign > 0 else otherwise)
        a, b = self(above), self(otherwise)
        terms = {k: a.terms.get(k, ZERO) | b.terms.get(k, ZERO) for k in a.terms | b.terms}
        return self._series(terms, a.span | b.span)

    def apply(self, function: Any, *arguments: Series) -> Series:
        span = self._plain.apply(function, *(argument.span for argument in arguments))
        return self._series(self._expansion(function, *arguments) or {0: span}, span)

    def _expansion(self, function: Any, x: Series, y: Series | None = None) -> Terms | None:
        if y is not None:
            if function is fn.Power:
                return self._real_power(x, y.span) if y.span.size < 1000 else None
            return None if function is fn.Atan2 else self._extreme(function, x, y)
        if function is fn.Sign:
            return {0: exactly(x.sign)} if x.sign else None
        if function is fn.Abs:
            return self._times(exactly(x.sign), x).terms if x.sign else {x.order: abs(x.lead)}
        if function is fn.Sqrt:
            return self._raised(x, fmpq(1, 2))
        if function is fn.Log and x.order:
            return self._logarithm(x)
        if x.order > 0:
            far = self._far(function, x)
            return far.terms if far else None
        return self._near(function, x)

    def _real_power(self, base: Series, exponent: Interval) -> Terms | None:
        """With a range of exponents: a floor on growth that may beat linear, or else a ceiling."""
        if exponent.is_point:
            return self._raised(base, exponent.low)
        if base.order <= 0 or base.order % (1000 * _LOGS):
            return None
        factor, thousandth = iv.power(base.lead, exponent), base.order // 1000
        if exponent.high > 1 and base.lead.low > 0:
            return {thousandth * int((1000 * exponent.low).floor()): factor * between(1, iv.INF)}
        return {thousandth * int((1000 * exponent.high).ceil()): factor * UNIT}

    def _extreme(self, function: Any, a: Series, b: Series) -> Terms:
        gap = self.add(a, self._times(-ONE, b)).span
        if gap.low >= 0 or gap.high <= 0:
            return a.terms if (gap.low >= 0) == (function is fn.Max) else b.terms
        top = max(a.order, b.order)
        return {top: iv.FUNCTIONS[function.label](self._fold(a.terms, top), self._fold(b.terms, top))}

    def _logarithm(self, x: Series) -> Terms | None:
        p, q = _unpack(x.order)
        if q == 0 and x.lead.low > 0:
            return {1: exactly(p), 0: iv.log(x.lead)}
        if q == 0 and p > 0 and x.span.low > 0:
            return {1: between(0, p), 0: ZERO | iv.log(exactly(x.span.low) | exactly(x.lead.high))}
        return None

    def _near(self, function: Any, x: Series) -> Terms | None:
        """A smooth function of a bounded argument, by the mean value theorem about its constant term."""
        centre = x.terms.get(0, ZERO)
        slope = Enclosure({_Z: centre | x.span})(function.partials(_Z)[0])
        if not (slope.is_finite and x.lead.is_finite) or (function is fn.Log and centre.low <= 0):
            return None
        return {k: slope * c for k, c in x.terms.items()} | {0: iv.FUNCTIONS[function.label](centre)}

    def _far(self, function: Any, x: Series) -> Series | None:
        """A function of an argument that may grow."""
        sign = exactly(x.lead.sign)
        decay = self._decay(x)
        if function is fn.Softplus:
            return self.add(self.apply(fn.Max, x, self.constant(ZERO)), self._times(UNIT, decay))
        if not x.lead.sign:
            return None
        if function is fn.Atan:
            return self.add(self.constant(sign * iv.PI * HALF), self._times(-UNIT, self.whole_power(x, -1)))
        rising = x.lead.sign > 0
        # Each is limit + below·exp(-|x|) + above·exp(|x|).
        forms = {
            fn.Exp: (ZERO, ZERO, ONE) if rising else (ZERO, ONE, ZERO),
            fn.Sigmoid: (ONE, -UNIT, ZERO) if rising else (ZERO, UNIT, ZERO),
            fn.Tanh: (sign, sign * between(-2, 0), ZERO),
            fn.Sech: (ZERO, between(0, 2), ZERO),
            fn.Cosh: (ZERO, HALF, HALF),
            fn.Sinh: (ZERO, -sign * HALF, sign * HALF),
        }
        if function not in forms:
            return None
        limit, below, above = forms[function]
        growth = self._times(above, self._series({-k: c**-1 for k, c in decay.terms.items()}))
        return self.add(self.constant(limit), self._times(below, decay), growth)

    def _decay(self, x: Series) -> Series:
        """exp(-|x|). The product z^k exp(-z) peaks at z = k and then falls."""
        if not x.lead.sign:
            return self.constant(UNIT)
        least = exactly(abs(x.lead).low)
        peak = exactly(min(max((least * _scale(x.order, self._start)).low, fmpq(_EXP_DEGREE)), fmpq(500)))
        factor = UNIT * (peak / least) ** _EXP_DEGREE * iv.exp(-peak)
        return Series({-_EXP_DEGREE * x.order: factor}, -_EXP_DEGREE * x.order, factor, iv.exp(-abs(x.span)))
