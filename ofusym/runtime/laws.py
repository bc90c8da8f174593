"""The laws of draws and counts. Each has two arguments, of which it may ignore the second.

A value is the quantile at a standard normal draw. So each takes one draw whatever its arguments, and
policies that meet the same noise get values that rise and fall together.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from ofusym.runtime.jit import compiled, inlined, internal
from ofusym.runtime.tiles import doubles

NAMES = "normal", "lognormal", "uniform", "exponential", "gamma", "bernoulli", "binomial", "poisson"
NORMAL, LOGNORMAL, UNIFORM, EXPONENTIAL, GAMMA, BERNOULLI, BINOMIAL, POISSON = range(8)
LARGEST_COUNT = 1e15  # doubles count exactly a little further
# What each law asks of its arguments, as `is_valid` tests it.
DEMANDS = (
    "the standard deviation cannot be negative",
    "sigma cannot be negative",
    "the low end cannot be above the high one",
    "the mean cannot be negative",
    "the shape must be positive, and the scale cannot be negative",
    "the probability must lie in [0, 1]",
    "n must be a whole number from 0 up, and the probability must lie in [0, 1]",
    f"the mean must lie in [0, {LARGEST_COUNT:g}]",
)
# Below this mean, counting up from zero is quicker than the expansion, and the expansion is less accurate.
_SMALL_MEAN = 25.0
_NEGLIGIBLE = 1e-18  # beside a sum of probabilities


@inlined
def is_valid(law: int, a: float, b: float) -> bool:
    if not abs(a) + abs(b) < math.inf:
        return False
    if law == UNIFORM:
        return a <= b
    if law == BINOMIAL:
        return 0 <= a <= LARGEST_COUNT and abs(a - np.rint(a)) < 1e-6 and 0 <= b <= 1
    if law in (BERNOULLI, POISSON):
        return 0 <= a <= (1.0 if law == BERNOULLI else LARGEST_COUNT)
    return b >= 0 and (law <= LOGNORMAL or a > 0 or (a == 0 and law == EXPONENTIAL))


@inlined
def _below(z: float) -> float:
    return 0.5 * math.erfc(-z * math.sqrt(0.5))


@internal
def _count(mean: float, p: float, z: float) -> float:
    """A binomial quantile for p up to 1/2, or with p = 0 a Poisson one."""
    q = 1 - p
    first, fall = mean / q, p / q  # P(k + 1)/P(k) = (first - fall*k)/(k + 1)
    if mean < _SMALL_MEAN:
        k, chance = 0.0, math.exp(mean * (math.log1p(-p) / p if p else -1.0))
        left = _below(z) - chance
        while left > 0:
            chance *= (first - fall * k) / (k + 1)
            if chance < _NEGLIGIBLE and k + 1 > mean:
                break
            k, left = k + 1, left - chance
        return k
    # The Cornish-Fisher expansion of a continuous count decides, unless it falls within its error of a step.
    variance = mean * q
    spread = math.sqrt(variance)
    x = mean + spread * z + (2 + 2 * p + (q - p) * z * z) / 6
    x += z * (14 * p * q - 2 - (1 + 2 * p * q) * z * z) / (72 * spread)
    if abs(x - np.rint(x)) > (0.2 + 0.05 * z**4) / variance or variance > 1e9:
        return np.floor(x)
    k, weight = np.floor(mean), 1.0
    while weight > _NEGLIGIBLE and k > 0:
        k -= 1
        weight *= (k + 1) / (first - fall * k)
    total, term, j = 0.0, weight, k
    while term > _NEGLIGIBLE or j <= mean:
        total, term, j = total + term, term * (first - fall * j) / (j + 1), j + 1
    left = total * _below(z) - weight
    while left > 0 and k + 1 < j:
        weight *= (first - fall * k) / (k + 1)
        k, left = k + 1, left - weight
    return k


@intrinsic
def _special(typing: Any, address: Any, a: Any, b: Any) -> Any:
    """Call a function of two doubles from SciPy's Cython interface."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag = ir.IntType(32)(0)
        prototype = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), ir.DoubleType(), flag.type])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), [*values[1:], flag])

    return types.float64(types.int64, types.float64, types.float64), lower


def gamma_inverse(laws: Collection[int]) -> int:
    """The address that `quantile` needs for a gamma law. SciPy is loaded only if there is one."""
    return get_cython_function_address("scipy.special.cython_special", "gammaincinv") if GAMMA in laws else 0


@internal
def quantile(law: int, a: float, b: float, z: float, inverse: int) -> float:
    """NaN if the arguments do not suit the law."""
    if not is_valid(law, a, b):
        return math.nan
    if law <= LOGNORMAL:
        return a + b * z if law == NORMAL else math.exp(a + b * z)
    if law == UNIFORM:
        return a + (b - a) * _below(z)
    if law == EXPONENTIAL:
        return -a * math.log(_below(-z))
    if law == GAMMA:
        return b * _special(inverse, a, min(_below(z), 1 - 2.0**-53))
    if law == BERNOULLI:
        return 1.0 if _below(-z) < a or a == 1 else 0.0
    if law == POISSON:
        return _count(a, 0.0, z)
    n, is_likely = np.rint(a), b > 0.5
    p = 1 - b if is_likely else b
    rarer = min(max(_count(n * p, p, -z if is_likely else z), 0.0), n)
    return n - rarer if is_likely else rarer


@compiled
def _quantiles(law: int, a: np.ndarray, b: np.ndarray, z: np.ndarray, inverse: int, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = quantile(law, a[k], b[k], z[k], inverse)


def quantiles(law: int, a: Any, b: Any, z: Any) -> np.ndarray:
    """The values that the plant gives for these standard normal draws. The three are broadcast."""
    a, b, z = np.broadcast_arrays(a, b, z)
    out = np.empty(z.shape)
    _quantiles(law, *(doubles(part).ravel() for part in (a, b, z)), gamma_inverse([law]), out.reshape(-1))
    return out


def cumulative(law: int, a: Any, b: Any, value: Any) -> np.ndarray:
    """The chance of this value or less."""
    from scipy import special

    with np.errstate(all="ignore"):
        if law <= LOGNORMAL:
            return special.ndtr(((value if law == NORMAL else np.log(np.maximum(value, 0))) - a) / b)
        if law == UNIFORM:
            return np.clip((value - a) / (b - a), 0, 1)
        if law <= GAMMA:
            shape, scale = (a, b) if law == GAMMA else (1.0, a)
            return special.gammainc(shape, np.maximum(value, 0) / scale)
        k = np.floor(value)
        if law == POISSON:
            return np.where(k < 0, 0.0, special.gammaincc(k + 1, a))
        n, p = (a, b) if law == BINOMIAL else (1.0, a)
        return np.where(k < 0, 0.0, np.where(k >= n, 1.0, special.betainc(n - k, k + 1, 1 - p)))
