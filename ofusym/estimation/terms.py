"""One equation's term of the negative log-likelihood, in each lane.

With residual e and standard deviation s, a free step has z = e/s and the loss z²/2 + log s. Every
kind of term is described by the rows below: with dm and dl the changes in the mean over s and in log s,

    d(loss) = -PULL*dm + (SPREAD - SQUARE)*dl,   curvature = CURVATURE*(dm + LEVER*dl)² + SPREAD*dl².

The curvature is Gauss-Newton's, and never negative. Constants that no parameter moves are left out.
"""

import math

import numpy as np

from ofusym.runtime import walls as wall_rules
from ofusym.runtime.elementary import exp, log
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import internal
from ofusym.runtime.walls import CLIPPED, MIRRORED, PERIODIC

LOSS, PULL, SQUARE, SPREAD, CURVATURE, LEVER, INVERSE_SD, WEIGHT, SCRATCH = range(9)
TERM_ROWS = SCRATCH + 1
_FARTHEST_IMAGE = 12
# An image whose loss exceeds the best by this much has no weight in double precision.
_NEGLIGIBLE = 37.0


@internal
def gaussian_terms(
    terms: np.ndarray,
    residual: np.ndarray,
    variance: np.ndarray,
    step: np.ndarray,
    is_exact: bool,
    count: int,
) -> None:
    """Lanes with no variance belong to the exact channel, where the variance is taken to be the step."""
    for lane in range(count):
        belongs = (variance[lane] == 0.0) == is_exact
        inverse_sd = select(belongs, 1.0 / math.sqrt(select(is_exact, step[lane], variance[lane])), 0.0)
        terms[INVERSE_SD, lane] = inverse_sd
    for lane in range(count):
        terms[PULL, lane] = residual[lane] * terms[INVERSE_SD, lane]
    for lane in range(count):
        terms[CURVATURE, lane] = select(terms[INVERSE_SD, lane] != 0.0, 1.0, 0.0)
    for lane in range(count):
        z = terms[PULL, lane]
        terms[LOSS, lane], terms[SQUARE, lane], terms[LEVER, lane] = 0.5 * z * z, z * z, z
        terms[SPREAD, lane] = terms[CURVATURE, lane]


@internal
def add_log_sd(terms: np.ndarray, count: int) -> None:
    for lane in range(count):
        terms[LOSS, lane] -= select(terms[SPREAD, lane] > 0.0, log(terms[INVERSE_SD, lane]), 0.0)


@internal
def add_variance_divergence(terms: np.ndarray, reference_variance: np.ndarray, count: int) -> None:
    """Turn the terms of a shift in the mean into the Kullback-Leibler divergence from the reference."""
    for lane in range(count):
        ratio = reference_variance[lane] * terms[INVERSE_SD, lane] ** 2
        terms[LOSS, lane] += select(ratio > 0.0, 0.5 * (ratio - 1.0 - log(ratio)), 0.0)
        terms[SQUARE, lane] += ratio + terms[SPREAD, lane]
        terms[SPREAD, lane] *= 2.0


@internal
def wall_terms(
    terms: np.ndarray,
    wall: np.ndarray,
    observed: np.ndarray,
    residual: np.ndarray,
    is_exact: bool,
    count: int,
) -> None:
    """Replace the Gaussian terms wherever the wall makes a difference."""
    kind, low, high = wall[0], wall[1], wall[2]
    for lane in range(count):
        scale, seen = terms[INVERSE_SD, lane], observed[lane]
        mean = seen - residual[lane]
        if not (scale > 0.0 and abs(mean) < np.inf):
            continue
        if is_exact:
            _exact_term(terms, lane, kind, low, high, seen, mean)
        elif kind == CLIPPED and (seen <= low or seen >= high):
            side = -1.0 if seen <= low else 1.0
            _censored_term(terms, lane, side, side * (mean - (low if seen <= low else high)) * scale)
        elif kind == PERIODIC:
            if (0.5 * (high - low) - abs(residual[lane])) * (high - low) * scale**2 < _NEGLIGIBLE:
                _image_term(terms, lane, residual[lane], np.nan, high - low)
        elif kind == MIRRORED:
            nearness = min((seen - low) * (mean - low), (high - seen) * (high - mean))
            if 2.0 * nearness * scale**2 < _NEGLIGIBLE:
                end = low if low > -np.inf else high
                _image_term(terms, lane, residual[lane], (end - seen) + (end - mean), 2.0 * (high - low))


@internal
def _exact_term(
    terms: np.ndarray, lane: int, kind: float, low: float, high: float, seen: float, mean: float
) -> None:
    error, slope = seen - mean, 1.0
    if kind == PERIODIC:
        error -= (high - low) * np.rint(error / (high - low))
    elif kind == CLIPPED and ((seen <= low and mean <= low) or (seen >= high and mean >= high)):
        error, slope = 0.0, 0.0
    elif kind == MIRRORED and not low <= mean <= high:
        error = wall_rules.mirrored(mean, low, high) - seen
    z = error * terms[INVERSE_SD, lane]
    terms[LOSS, lane], terms[PULL, lane], terms[CURVATURE, lane] = 0.5 * z * z, z, slope


@internal
def _censored_term(terms: np.ndarray, lane: int, side: float, depth: float) -> None:
    """The chance of ending at a clipping wall, when the mean is `depth` deviations beyond it."""
    if depth > -25.0:
        chance = 0.5 * math.erfc(-depth / math.sqrt(2.0))
        loss, hazard = -math.log(chance), exp(-0.5 * depth**2) / (math.sqrt(2.0 * math.pi) * chance)
    else:
        hazard = -depth - 1.0 / (depth + 2.0 / (depth + 3.0 / (depth + 4.0 / depth)))
        loss = 0.5 * depth**2 + math.log(math.sqrt(2.0 * math.pi) * hazard)
    terms[LOSS, lane], terms[PULL, lane], terms[SQUARE, lane] = loss, side * hazard, -hazard * depth
    terms[CURVATURE, lane] = min(1.0, max(0.0, hazard * (depth + hazard)))
    terms[LEVER, lane], terms[SPREAD, lane] = -side * depth, 0.0


@internal
def _image_term(terms: np.ndarray, lane: int, direct: float, reflected: float, period: float) -> None:
    """Sum over every free step that folds onto the observed one. `reflected` is NaN without a mirror."""
    scale, reach = terms[INVERSE_SD, lane], 0
    if period < np.inf:
        direct -= period * np.rint(direct / period)
        reflected -= period * np.rint(reflected / period)
        reach = int(min(1.0 + 8.0 / (scale * period), _FARTHEST_IMAGE))
    best = (scale * (reflected if abs(reflected) < abs(direct) else direct)) ** 2
    total = mean = square = 0.0
    for shift in range(-reach, reach + 1):
        for error in (direct, reflected):
            z = scale * (error + shift * period if shift else error)
            if 0.5 * (z * z - best) < _NEGLIGIBLE:
                weight = exp(0.5 * (best - z * z))
                total, mean, square = total + weight, mean + weight * z, square + weight * z * z
    mean, square = mean / total, square / total
    terms[LOSS, lane], terms[SQUARE, lane] = 0.5 * best - math.log(total), square
    terms[PULL, lane] = terms[LEVER, lane] = mean
    # The share of a free step's information that survives the folding.
    terms[CURVATURE, lane] = 1.0 / (1.0 + 2.0 * (square - mean * mean))
