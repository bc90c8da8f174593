"""Tests of the residuals against the model.

A fault is reported when it is both beyond chance and large enough to matter: a long log shows up
flaws that move no interval. By default, each kind of test raises a false alarm once in a thousand logs.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc, kolmogorov, ndtr, ndtri

from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.results import counted
from ofusym.runtime.records import Records

FALSE_ALARM = 1e-3
_LAGS, _DELAYS = (1, 2, 3, 4, 6), (1, 2, 3, 4, 6, 9, 14, 20)
# The least faults that matter.
_CORRELATION, _SIZE, _WANDERING, _DEPENDENCE = 0.05, 0.05, 0.3, 0.1
_DISTANCE = 0.02
_SAMPLED_ROWS = 30_000
KINDS = 6  # of test


def beyond_chance(tests: int, chance: float = FALSE_ALARM) -> float:
    """In standard deviations."""
    return float(-ndtri(chance / (2 * max(tests, 1))))


class Standard(NamedTuple):
    chance: float  # of a false alarm from each kind of test
    least: float = 1.0  # times the least faults that matter

    def limit(self, correlation: float, tests: int, count: int) -> float:
        return max(self.least * correlation, beyond_chance(tests, self.chance) / math.sqrt(count))


FOR_A_LOG = Standard(FALSE_ALARM)


def autocorrelation(scores: np.ndarray, lags: Sequence[int]) -> np.ndarray:
    total = scores @ scores
    return np.array([scores[lag:] @ scores[:-lag] / total if total > 0 else math.nan for lag in lags])


def least_correlation(count: int, equations: int) -> float:
    """In time, for a fault in a log."""
    return FOR_A_LOG.limit(_CORRELATION, len(_LAGS) * equations, max(1, count))


def faults(
    likelihood: Likelihood, records: Records, equations: list[Residuals], standard: Standard = FOR_A_LOG
) -> Iterator[str]:
    """Each of these makes the intervals invalid."""
    uses, size = likelihood.steps.uses, records.size
    count = min(size, _SAMPLED_ROWS)  # one from each of so many even spans
    starts = np.arange(count + 1) * size // max(count, 1)
    rows = np.random.default_rng(0).integers(starts[:-1], starts[1:])
    inputs = (*likelihood.system.visible.names, *likelihood.system.actions.names)
    shapes = _shapes(records.table[: len(inputs)].take(rows, axis=1))
    first = likelihood.system.visible.inputs.start  # the inputs, and then the actions
    changes = _past_changes(records.table[first : len(inputs)], rows)
    each = standard._replace(chance=standard.chance / max(1, len(equations)))
    for residuals, used in zip(equations, uses, strict=True):
        if residuals.variances is not None:
            tests = (
                _misshapen(residuals, each),
                _clustered(residuals, each),
                _uneven(residuals, rows, shapes, inputs, each),
            )
            yield from islice(filter(None, tests), 1)
            continue
        if residuals.count and residuals.scores.any():
            fault = (
                _delayed(residuals, rows, changes, shapes[0, first:], inputs[first:], each)
                or _correlated_in_time(residuals, each)
                or _dependent(residuals, rows, shapes, inputs, each)
            )
            yield from filter(None, [fault])
        if residuals.count and residuals.stated_noise != 0:
            yield from filter(None, [_wrong_size(residuals, int(used.sum()), each)])
    is_state = np.array([own.variances is None for own in equations])
    is_pair = np.triu(uses @ uses.T, 1) & np.outer(is_state, is_state)
    yield from _correlated_together(equations, rows, is_pair, standard)


def _misshapen(residuals: Residuals, standard: Standard) -> str | None:
    """Kolmogorov and Smirnov's test of the ranks. Fitted parameters only make it more cautious."""
    scores = residuals.scored
    if not len(ranks := np.sort(ndtr(scores[:: 1 + len(scores) // _SAMPLED_ROWS]))):
        return None
    distance = np.abs(ranks - (np.arange(len(ranks)) + 0.5) / len(ranks)).max() + 0.5 / len(ranks)
    if (
        distance < standard.least * _DISTANCE
        or kolmogorov(distance * math.sqrt(len(ranks))) > standard.chance
    ):
        return None
    return (
        f"{residuals.name!r} does not follow its law (its ranks, or those of its rescaled waits, are "
        f"{distance:.2g} from uniform): its rate or its mean may vary with something that the model lacks"
    )


def _clustered(residuals: Residuals, standard: Standard) -> str | None:
    cause = "its rate or its mean may wander, or it may excite itself"
    return _correlated_in_time(residuals, standard, cause) if residuals.count > max(_LAGS) else None


def _uneven(
    residuals: Residuals, rows: np.ndarray, shapes: np.ndarray, inputs: Sequence[str], standard: Standard
) -> str | None:
    """A score test: any function of the state and the action, times the error, has a mean of zero."""
    assert residuals.variances is not None
    errors, variances = residuals.errors[rows], residuals.variances[rows]
    # The spread that was seen guards against the long tail of a rare event.
    spreads = np.sqrt(np.maximum(shapes**2 @ variances, shapes**2 @ errors**2))
    scores = (np.abs(shapes @ errors) / np.maximum(spreads, 1e-300)).max(axis=0)
    count = max(1, int(np.count_nonzero(residuals.scores[rows])))
    if scores.max(initial=0.0) <= math.sqrt(count) * standard.limit(_DEPENDENCE, 3 * len(inputs), count):
        return None
    return f"{residuals.name!r} varies with {inputs[scores.argmax()]!r} in a way that the model lacks"


def _past_changes(actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each delay and each action, how it differed then from now, as unit vectors."""
    now = actions.take(rows, axis=1)
    changes = np.array([actions.take(rows - delay, axis=1, mode="clip") - now for delay in _DELAYS])
    return changes / np.maximum(np.linalg.norm(changes, axis=2, keepdims=True), 1e-300)


def _delayed(
    residuals: Residuals,
    rows: np.ndarray,
    changes: np.ndarray,
    present: np.ndarray,
    actions: Sequence[str],
    standard: Standard,
) -> str | None:
    """Past actions cannot know of the present noise, even under feedback."""
    scores = residuals.scores[rows]
    size = max(np.linalg.norm(scores), 1e-300)
    correlations = np.abs(changes @ scores) / size
    # A fault in how the present action acts shows in every change too.
    at_once = np.abs(present @ scores).max(initial=0.0) / size
    limit = standard.limit(_DEPENDENCE, correlations.size, len(rows))
    if correlations.max(initial=0.0) <= max(limit, at_once, abs(autocorrelation(residuals.scores, [1])[0])):
        return None
    delay, action = np.unravel_index(correlations.argmax(), correlations.shape)
    return (
        f"the residuals of {residuals.name!r} are correlated with {actions[action]!r} of "
        f"{counted(_DELAYS[delay], 'row')} before: the plant may have a dead time, or a lag to model"
    )


def _correlated_in_time(residuals: Residuals, standard: Standard, cause: str | None = None) -> str | None:
    scores, count = residuals.scored, residuals.count  # a sensor may skip rows
    correlations = autocorrelation(scores, _LAGS)
    limit = standard.limit(_CORRELATION, len(_LAGS), count)
    usual = "the model may lack a state, such as a sensor's lag, or the readings may be noisy or rounded"
    if (is_high := np.abs(correlations) > limit).any():
        lag = int(is_high.argmax())
        found = f"{correlations[lag]:+.2f} at lag {_LAGS[lag]}"
        return f"the residuals of {residuals.name!r} are correlated ({found}): {cause or usual}"
    # A slow disturbance shows little at any one lag, but adds up.
    blocks = min(math.isqrt(len(scores)), 200)
    sums = scores[: len(scores) // blocks * blocks].reshape(blocks, -1).sum(axis=1)
    ratio = sums @ sums / (scores @ scores)
    if ratio > 1 + standard.least * _WANDERING and chdtrc(blocks, blocks * ratio) < standard.chance:
        return (
            f"the residuals of {residuals.name!r} are correlated over long spans (their sums vary "
            f"{ratio:.3g} times too much): the model may lack an offset or a slow disturbance"
        )
    return None


def _wrong_size(residuals: Residuals, fitted: int, standard: Standard) -> str | None:
    total, count = residuals.scores @ residuals.scores, residuals.count
    if count <= fitted:
        return None
    ratio = math.sqrt(total / (count - fitted))
    chance = min(chdtr(count - fitted, total), chdtrc(count, total))
    if abs(ratio - 1) < standard.least * _SIZE or chance > standard.chance / 2:
        return None
    found = f"the residuals of {residuals.name!r} are {ratio:.3g} times the size that its noise allows"
    if residuals.stated_noise > 0:
        stated = residuals.stated_noise
        found += f": the data suggest a noise level of {ratio * stated:.3g}, not {stated:.3g}"
    return f"{found}; make the level a param with room to move"


def _shapes(inputs: np.ndarray) -> np.ndarray:
    """For each state and action, a slope, a bend and a twist, as unit vectors."""

    def standard(rows: np.ndarray) -> np.ndarray:
        centred = rows - rows[:, :1]
        centred -= centred.mean(axis=1, keepdims=True)
        return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)

    if (is_missing := np.isnan(inputs)).any():
        means = np.nansum(inputs, axis=1) / np.maximum((~is_missing).sum(axis=1), 1)
        inputs = np.where(is_missing, means[:, None], inputs)
    slope = np.clip(standard(inputs) * math.sqrt(inputs.shape[1]), -3, 3)
    return np.array([standard(slope), standard(slope * slope), standard(slope * (slope * slope - 2))])


def _dependent(
    residuals: Residuals, rows: np.ndarray, shapes: np.ndarray, inputs: Sequence[str], standard: Standard
) -> str | None:
    scores = residuals.scores[rows]
    sizes = np.where(scores != 0, np.abs(scores) - np.abs(scores).sum() / max(1, np.count_nonzero(scores)), 0)
    limit = standard.limit(_DEPENDENCE, 6 * len(inputs), len(rows))
    for values, what, cause in ((scores, "mean", "drift"), (sizes, "size", "noise")):
        correlations = np.abs(shapes @ values).max(axis=0) / max(np.linalg.norm(values), 1e-300)
        if correlations.max() > limit:
            return (
                f"the {what} of the residuals of {residuals.name!r} varies with "
                f"{inputs[correlations.argmax()]!r}: the {cause} may lack a term"
            )
    return None


def _correlated_together(
    equations: list[Residuals], rows: np.ndarray, is_pair: np.ndarray, standard: Standard
) -> Iterator[str]:
    """Only equations that share a parameter matter: others are fitted apart."""
    if not is_pair.any():
        return
    scores = np.array([residuals.scores[rows] for residuals in equations])
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)
    correlations = scores @ scores.T * is_pair
    i, k = np.unravel_index(np.abs(correlations).argmax(), is_pair.shape)
    if abs(correlations[i, k]) > standard.limit(_DEPENDENCE, is_pair.sum(), len(rows)):
        yield (
            f"the residuals of {equations[i].name!r} and {equations[k].name!r} are correlated "
            f"with each other ({correlations[i, k]:+.2f}): give their equations a dW in common"
        )
