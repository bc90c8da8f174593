"""Tests of the residuals against the model.

A fault is reported when it is both beyond chance and large enough to matter: a long log shows up
flaws that move no interval. Each kind of test raises a false alarm about once in a thousand logs.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtr, chdtrc, ndtri

from ofusym.estimation.likelihood import Likelihood
from ofusym.fitting.diagnostics.residuals import Residuals
from ofusym.fitting.report import ResidualSummary
from ofusym.logs import Log
from ofusym.results import counted
from ofusym.runtime.walls import CLIPPED, MIRRORED

FALSE_ALARM = 1e-3
_LAGS, _DELAYS = (1, 2, 3, 4, 6), (1, 2, 3, 4, 6, 9, 14, 20)
# The least faults that matter.
_CORRELATION, _SIZE, _WANDERING, _DEPENDENCE = 0.05, 0.05, 1.3, 0.1
_SAMPLED_ROWS = 30_000


def beyond_chance(tests: int) -> float:
    """In standard deviations."""
    return float(-ndtri(FALSE_ALARM / (2 * max(tests, 1))))


def autocorrelation(scores: np.ndarray, lags: Sequence[int]) -> np.ndarray:
    total = scores @ scores
    return np.array([scores[lag:] @ scores[:-lag] / total if total > 0 else math.nan for lag in lags])


def summary(residuals: Residuals) -> ResidualSummary:
    scores, has_noise = residuals.scores, residuals.count and residuals.stated_noise != 0
    size = math.sqrt(scores @ scores / residuals.count) if has_noise else math.nan
    return ResidualSummary(size, float(autocorrelation(scores, [1])[0]))


def faults(likelihood: Likelihood, log: Log, equations: list[Residuals]) -> Iterator[str]:
    """Each of these makes the intervals invalid."""
    uses, size = likelihood.steps.uses, log.records.size
    rows = (
        np.arange(size)
        if size <= _SAMPLED_ROWS
        else np.sort(np.random.default_rng(0).choice(size, _SAMPLED_ROWS, replace=False))
    )
    inputs = (*likelihood.system.states.names, *likelihood.system.actions.names)
    shapes = _shapes(log.records.table[: len(inputs), rows])
    changes = _past_changes(log.records.actions, rows)
    for residuals, used in zip(equations, uses, strict=True):
        if residuals.count and residuals.scores.any():
            fault = (
                _delayed(residuals, rows, changes, likelihood.system.actions.names, len(equations))
                or _correlated_in_time(residuals, len(equations))
                or _dependent(residuals, rows, shapes, inputs, len(equations))
            )
            yield from filter(None, [fault])
        if residuals.count and residuals.stated_noise != 0:
            yield from filter(None, [_wrong_size(residuals, int(used.sum()), len(equations))])
    yield from _correlated_together(equations, rows, np.triu(uses @ uses.T, 1))


def remarks(likelihood: Likelihood, log: Log, equations: list[Residuals]) -> Iterator[str]:
    yield from _shared_noise_at_walls(likelihood, log, equations)
    for residuals in equations:
        name, scores = residuals.name, residuals.scores
        if residuals.stray_noise:
            where = "" if residuals.stated_noise == 0 else " at some rows"
            yield (
                f"the equation for {name!r} has no noise{where}, but the data suggest a level of "
                f"{residuals.stray_noise:.3g}, which the intervals assume"
            )
        worst = max(int(scores.argmax()), int(scores.argmin()), key=lambda row: abs(scores[row]))
        typical = math.sqrt(max(1.0, (scores @ scores - scores[worst] ** 2) / max(residuals.count - 1, 1)))
        if (far := abs(scores[worst]) / typical) > 1 + beyond_chance(residuals.count * len(equations)):
            yield (
                f"the step of {name!r} from {log.row(worst)} is {far:.3g} standard deviations from the "
                "model's; if a reading there is false, empty its cell"
            )


def _shared_noise_at_walls(likelihood: Likelihood, log: Log, equations: list[Residuals]) -> Iterator[str]:
    box = likelihood.system.states
    walled = [e for e in equations if box.walls[e.state] in (CLIPPED, MIRRORED) and e.stated_noise != 0]
    if not likelihood.steps.is_correlated or len(walled) < 2:
        return
    near = np.zeros(log.records.size, int)
    for equation in walled:
        seen, state = log.records.next_states[equation.state], equation.state
        reach = equation.errors.std() if box.walls[state] == MIRRORED else 0.0
        near += np.minimum(seen - box.low[state], box.high[state] - seen) <= reach
    if (share := np.mean(near > 1)) > 0.01:
        yield (
            f"in {share:.0%} of the steps, two states with correlated noise are at walls at once; "
            "the likelihood is approximate there, so the intervals may be too narrow"
        )


def _past_changes(actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each delay and each action, how it differed then from now, as unit vectors."""
    changes = np.array([actions[:, np.maximum(rows - delay, 0)] - actions[:, rows] for delay in _DELAYS])
    return changes / np.maximum(np.linalg.norm(changes, axis=2, keepdims=True), 1e-300)


def _delayed(
    residuals: Residuals, rows: np.ndarray, changes: np.ndarray, actions: Sequence[str], equations: int
) -> str | None:
    """Past actions cannot know of the present noise, even under feedback."""
    scores = residuals.scores[rows]
    correlations = np.abs(changes @ scores) / max(np.linalg.norm(scores), 1e-300)
    limit = max(_DEPENDENCE, beyond_chance(correlations.size * equations) / math.sqrt(len(rows)))
    if correlations.max(initial=0.0) <= max(limit, abs(autocorrelation(residuals.scores, [1])[0])):
        return None
    delay, action = np.unravel_index(correlations.argmax(), correlations.shape)
    return (
        f"the residuals of {residuals.name!r} are correlated with {actions[action]!r} of "
        f"{counted(_DELAYS[delay], 'row')} before: the plant may have a dead time, or a lag to model"
    )


def _correlated_in_time(residuals: Residuals, equations: int) -> str | None:
    scores, count = residuals.scores, residuals.count
    correlations = autocorrelation(scores, _LAGS)
    limit = max(_CORRELATION, beyond_chance(len(_LAGS) * equations) / math.sqrt(count))
    cause = "the model may lack a state, such as a sensor's lag, or the readings may be noisy or rounded"
    if (is_high := np.abs(correlations) > limit).any():
        lag = int(is_high.argmax())
        found = f"{correlations[lag]:+.2f} at lag {_LAGS[lag]}"
        return f"the residuals of {residuals.name!r} are correlated ({found}): {cause}"
    # A slow disturbance shows little at any one lag, but adds up.
    blocks = min(math.isqrt(count), 200)
    sums = scores[: len(scores) // blocks * blocks].reshape(blocks, -1).sum(axis=1)
    ratio = sums @ sums / (scores @ scores)
    if ratio > _WANDERING and chdtrc(blocks, blocks * ratio) < FALSE_ALARM / equations:
        return (
            f"the residuals of {residuals.name!r} are correlated over long spans (their sums vary "
            f"{ratio:.3g} times too much): the model may lack an offset or a slow disturbance"
        )
    return None


def _wrong_size(residuals: Residuals, fitted: int, equations: int) -> str | None:
    total, count = residuals.scores @ residuals.scores, residuals.count
    if count <= fitted:
        return None
    ratio = math.sqrt(total / (count - fitted))
    chance = min(chdtr(count - fitted, total), chdtrc(count, total))
    if abs(ratio - 1) < _SIZE or chance > FALSE_ALARM / (2 * equations):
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

    slope = np.clip(standard(inputs) * math.sqrt(inputs.shape[1]), -3, 3)
    return np.array([standard(slope), standard(slope * slope), standard(slope * (slope * slope - 2))])


def _dependent(
    residuals: Residuals, rows: np.ndarray, shapes: np.ndarray, inputs: Sequence[str], equations: int
) -> str | None:
    scores = residuals.scores[rows]
    sizes = np.where(scores != 0, np.abs(scores) - np.abs(scores).sum() / max(1, np.count_nonzero(scores)), 0)
    limit = max(_DEPENDENCE, beyond_chance(6 * len(inputs) * equations) / math.sqrt(len(rows)))
    for values, what, cause in ((scores, "mean", "drift"), (sizes, "size", "noise")):
        correlations = np.abs(shapes @ values).max(axis=0) / max(np.linalg.norm(values), 1e-300)
        if correlations.max() > limit:
            return (
                f"the {what} of the residuals of {residuals.name!r} varies with "
                f"{inputs[correlations.argmax()]!r}: the {cause} may lack a term"
            )
    return None


def _correlated_together(equations: list[Residuals], rows: np.ndarray, is_pair: np.ndarray) -> Iterator[str]:
    """Only equations that share a parameter matter: others are fitted apart."""
    if not is_pair.any():
        return
    scores = np.array([residuals.scores[rows] for residuals in equations])
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)
    correlations = scores @ scores.T * is_pair
    i, k = np.unravel_index(np.abs(correlations).argmax(), is_pair.shape)
    if abs(correlations[i, k]) > max(_DEPENDENCE, beyond_chance(is_pair.sum()) / math.sqrt(len(rows))):
        yield (
            f"the residuals of {equations[i].name!r} and {equations[k].name!r} are correlated "
            f"with each other ({correlations[i, k]:+.2f}): give their equations a dW in common"
        )
