"""Whether the rows of a log are too far apart for a step to be Gaussian.

Two half steps follow the equations four times as closely as one whole step. If the plant had made those,
the likelihood's slope at the estimate would not be zero on average, and that slope gives the bias.
"""

from collections.abc import Iterator

import numpy as np

from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.fitting.curvature import Curvature
from ofusym.logs.names import listed
from ofusym.runtime import walls
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

# With a bias of so many standard errors, a 95% interval still covers in 93%.
MOST_BIAS = 0.4
# Half steps keep a quarter of the error, so their difference from a whole one shows three quarters.
_UNSEEN = 4 / 3
# Rows times the square of the states: the bias is a mean over rows, and a tenth of it is accuracy enough.
_EFFORT, _FEWEST_ROWS = 2048, 64


def too_coarse(optimum: Optimum, records: Records) -> Iterator[str]:
    likelihood, best = optimum.loss.likelihood, optimum.best
    system = likelihood.system
    is_exact = system.has_additive_noise and system.equations.degree("drift", "states") <= 1
    # A `next` equation has no half step.
    if not system.is_followed or is_exact or system.is_map:
        return
    count = min(records.size, max(_FEWEST_ROWS, _EFFORT // len(system.states) ** 2))
    rows = records.take(np.random.default_rng(0).choice(records.size, count, replace=False))
    laws = _law(system, rows, rows.states, 1.0, best.theta), _two_halves(system, rows, best.theta)
    is_defined = np.isfinite(laws[1][1]).all(axis=(1, 2))
    rows, slopes = rows.take(is_defined), []
    for means, covariances in laws:
        outcomes = _around(means[is_defined], covariances[is_defined], np.sqrt(len(system.states)))
        outcomes = walls.applied(outcomes, system.states.walls, system.states.low, system.states.high)
        table = _repeated(rows, outcomes.shape[1] // max(1, rows.size))
        table.next_states[:] = outcomes
        sums = optimum.weights @ likelihood.sums(table.table, best.theta[None])[0]
        slopes.append(likelihood.expansion(sums).gradient * records.size / max(1, table.size))
    covariance = Curvature.of(best.at, likelihood.high - likelihood.low).covariance
    biases = _UNSEEN * np.abs(covariance @ (slopes[1] - slopes[0])) / np.sqrt(covariance.diagonal())
    if biases.max() > MOST_BIAS:
        names = listed([repr(system.parameters.names[j]) for j in np.flatnonzero(biases > MOST_BIAS)])
        yield (
            f"the log is too coarse: over one of its steps the noise spreads so far that the equations bend, "
            f"which biases {names} by up to about {biases.max():.2g} standard errors; log more often"
        )


def _law(
    system: System, rows: Records, states: np.ndarray, share: float, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance after a share of each step from `states`, stacked on a first axis."""
    durations = share * rows.durations
    table = Records.of(rows.rows, states, rows.actions, states, durations).table
    drift, lower = system.step.moments(has_slopes=False)(table, theta)
    lower = (durations * lower).transpose(2, 0, 1)
    return (states + durations * drift).T, lower + np.tril(lower, -1).transpose(0, 2, 1)


def _two_halves(system: System, rows: Records, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first half ends at its mean or √3 deviations along an axis, which matches a Gaussian's kurtosis."""
    n, (middle, spread) = len(system.states), _law(system, rows, rows.states, 0.5, theta)
    points = np.hstack([middle.T, _around(middle, np.nan_to_num(spread), np.sqrt(3))])
    weights = np.array([1 - n / 3, *[1 / 6] * (2 * n)])
    means, covariances = _law(system, _repeated(rows, len(weights)), points, 0.5, theta)
    means, covariances = means.reshape(len(weights), -1, n), covariances.reshape(len(weights), -1, n, n)
    offsets = means - (mean := np.tensordot(weights, means, 1))
    return mean, np.tensordot(weights, covariances + offsets[..., None] * offsets[..., None, :], 1)


def _around(means: np.ndarray, covariances: np.ndarray, deviations: float) -> np.ndarray:
    """Points on both sides of each mean along each axis, as columns; the means vary quickest."""
    sizes = np.sqrt(np.abs(covariances.diagonal(axis1=1, axis2=2)))
    units = np.where(sizes > 0, sizes, 1.0)
    values, vectors = np.linalg.eigh(covariances / (units[:, :, None] * units[:, None, :]))
    # The symmetric root, which moves little when the covariance does.
    axes = (
        deviations
        * (vectors * np.sqrt(values.clip(0))[:, None])
        @ vectors.transpose(0, 2, 1)
        * sizes[:, None]
    )
    return (
        (means[:, None] + np.concatenate([axes, -axes], axis=1))
        .transpose(2, 1, 0)
        .reshape(means.shape[1], -1)
    )


def _repeated(rows: Records, times: int) -> Records:
    return Records(np.tile(rows.table, times), rows.rows)
