"""What generated code calls. No function overflows on the way to a finite value, and NaN passes through.

LLVM cannot vectorise calls into libm, so the common functions are written here without branches:
reduce the argument, then sum a short series. They are good to a few units in the last place (sin
and cos for |x| < 1e15), and give the same bits in scalar and vector code.
"""

import math
from math import acos, asin, atan, atan2, cosh, sinh, sqrt, tan

from ofusym.runtime.intrinsics import fma, from_bits, polynomial, select, to_bits
from ofusym.runtime.jit import inlined

__all__ = [
    "acos",
    "asin",
    "atan",
    "atan2",
    "cos",
    "cosh",
    "exp",
    "log",
    "maximum",
    "minimum",
    "power",
    "sech",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "tan",
    "tanh",
    "where",
    "zero_if_nan",
]

# Adding this rounds to a whole number, which is then readable in the low bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = 0x4338000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# Sums of short pieces, so that a whole number times a piece is exact.
_LN2 = (0.6931471805592082, 7.371002565167799e-13)
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467864107189e-16, 1.27366343270219e-24)
_LOG2_E = 1 / math.log(2)
# A convergent of Lambert's continued fraction.
_TANH_ODD, _TANH_EVEN = (10395.0, 1260.0, 21.0), (10395.0, 4725.0, 210.0, 1.0)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(2, 14))
_ATANH_SERIES = tuple(2 / n for n in range(3, 23, 2))
_SIN_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 23, 2))


@inlined
def minimum(a: float, b: float) -> float:
    return select((a < b) | (a != a), a, b)


@inlined
def maximum(a: float, b: float) -> float:
    return select((a > b) | (a != a), a, b)


@inlined
def where(margin: float, above: float, otherwise: float) -> float:
    return select(margin > 0.0, above, select(margin <= 0.0, otherwise, margin))


@inlined
def sign(x: float) -> float:
    return select(x > 0.0, 1.0, select(x < 0.0, -1.0, x))


@inlined
def zero_if_nan(x: float) -> float:
    return select(x == x, x, 0.0)


@inlined
def exp(x: float) -> float:
    x = select(x > 710.0, 710.0, select(x < -746.0, -746.0, x))
    rounded = fma(x, _LOG2_E, _ROUNDER)
    r = fma(rounded - _ROUNDER, -_LN2[1], fma(rounded - _ROUNDER, -_LN2[0], x))
    # 2^k in two factors, since it may itself be out of range.
    k = to_bits(rounded) - _ROUNDER_BITS
    first, second = from_bits(((k >> 1) + 1023) << 52), from_bits((k - (k >> 1) + 1023) << 52)
    return fma(fma(r * r, polynomial(r, _EXP_SERIES), r), first, first) * second


@inlined
def tanh(x: float) -> float:
    """With |x| = h + k*ln(2)/2 and tanh(h) = odd/even, the addition formula needs one division in all."""
    size = select(abs(x) > 20.0, 20.0, abs(x))
    rounded = fma(size, 2 * _LOG2_E, _ROUNDER)
    h = fma(rounded - _ROUNDER, -0.5 / _LOG2_E, size)
    odd_over_h, even = polynomial(h * h, _TANH_ODD), polynomial(h * h, _TANH_EVEN)
    weight = from_bits((to_bits(rounded) - _ROUNDER_BITS + 1022) << 52) - 0.5
    both = fma(h, odd_over_h, even)
    return math.copysign(fma(weight, both, h * odd_over_h), x) / fma(weight, both, even)


@inlined
def sech(x: float) -> float:
    small = exp(-abs(x))
    return 2.0 * small / fma(small, small, 1.0)


@inlined
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return select(x > 0.0, 1.0, small) / (1.0 + small)


@inlined
def log(x: float) -> float:
    subnormal = x < 2.0**-1022
    bits = to_bits(select(subnormal, x * 2.0**54, x))
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(bits - (exponent << 52))
    k = from_bits(exponent + _ROUNDER_BITS) - select(subnormal, _ROUNDER + 54.0, _ROUNDER)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    value = fma(k, _LN2[0], fma(s, fma(s * s, polynomial(s * s, _ATANH_SERIES), 2.0), k * _LN2[1]))
    return select(x > 0.0, select(x < math.inf, value, x), select(x == 0.0, -math.inf, math.nan))


@inlined
def softplus(x: float) -> float:
    small = exp(-abs(x))
    whole = 1.0 + small
    return select(x > 0.0, x, 0.0) + (log(whole) + (small - (whole - 1.0)) / whole)


@inlined
def power(base: float, exponent: float) -> float:
    return select((exponent == 0.0) & (base >= 0.0), 1.0, exp(exponent * log(base)))


@inlined
def _sine(x: float, offset: float) -> float:
    """sin(x + offset*pi)."""
    rounded = fma(x, 1 / math.pi, offset) + _ROUNDER
    k = (rounded - _ROUNDER) - offset
    r = fma(k, -_PI[3], fma(k, -_PI[2], fma(k, -_PI[1], fma(k, -_PI[0], x))))
    r = select(r > 2.0, 2.0, select(r < -2.0, -2.0, r))
    value = fma(r * r * r, polynomial(r * r, _SIN_SERIES), r)
    value = select(value > 1.0, 1.0, select(value < -1.0, -1.0, value))
    return from_bits(to_bits(value) ^ (to_bits(rounded) << 63))


@inlined
def sin(x: float) -> float:
    return _sine(x, 0.0)


@inlined
def cos(x: float) -> float:
    return _sine(x, 0.5)
