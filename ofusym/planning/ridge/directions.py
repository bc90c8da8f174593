"""Where new ridges point."""

import numpy as np

from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.chart import KIND, PLAIN
from ofusym.planning.ridge.particles import Particles

_ALIKE = 0.98  # the correlation at which a direction adds nothing
_MOST_NAMED = 4  # for each coordinate
_COVERED = 3.2  # where a wide ridge has the particles' tail, just inside its last bump
_HEAVY = 1.7  # how much wider than the core's it must be, to be worth its cost
_MODES = 4
_SAMPLED = 1024


def first_directions(bias: Bias, particles: Particles, rng: np.random.Generator) -> np.ndarray:
    """Those that the model names, those that decide its actions, its slowest modes, and some at random."""
    problem, size = particles.problem, len(bias.slope)
    chart, start, dynamics = problem.chart, problem.start, problem.dynamics
    named = problem.system.equations.value("argument/states", start.centre, start.rest, dynamics.theta)
    named = np.vstack([chart.along(np.nan_to_num(named)), np.eye(size)[chart.axes[:, KIND] != PLAIN]])
    named = _distinct(named, particles, np.zeros((0, size)))[: _MOST_NAMED * max(size, 12)]
    deciding = chart.along(start.pushes.T) / chart.unit**2 @ bias.curvature
    rates, modes = np.linalg.eig(start.closed.T)
    slowest = modes.T[np.argsort(-rates.real)[:_MODES]]
    scattered = rng.standard_normal((max(2 * size - len(named) - len(deciding), 0), size))
    scattered = scattered @ np.linalg.inv(np.linalg.cholesky(_moments(particles)[1]))
    return np.vstack([named, deciding, chart.along(slowest.real), chart.along(slowest.imag), scattered])


def paired_directions(bias: Bias, particles: Particles, residuals: np.ndarray, pairs: int) -> np.ndarray:
    """Sums and differences of the directions whose product best explains the residuals."""
    residuals = np.nan_to_num(residuals - np.nanmedian(residuals))
    most = 4 * np.median(np.abs(residuals))
    residuals = residuals.clip(-most, most) - residuals.clip(-most, most).mean()
    mean, covariance = _moments(particles)
    units = bias.directions / _lengths(bias.directions, covariance)[:, None]
    positions = units @ (particles.points - mean[:, None])
    shapes = np.vstack([np.exp(-(positions**2)), positions * np.exp(-(positions**2)), np.tanh(positions)])
    shapes = ((shapes - shapes.mean(1, keepdims=True)) / (shapes.std(1, keepdims=True) + 1e-12)).astype(
        np.float32
    )
    scores = (shapes * residuals.astype(np.float32) @ shapes.T) ** 2 / (shapes**2 @ shapes.T**2 + 1e-12)
    scores = scores.reshape(3, bias.ridges, 3, bias.ridges).sum((0, 2))
    scores = np.triu(scores * (np.abs(units @ covariance @ units.T) < 0.9), 1)
    i, j = np.unravel_index(np.argsort(-scores, axis=None)[: 4 * pairs], scores.shape)
    found = np.stack([units[i] + units[j], units[i] - units[j]], axis=1).reshape(-1, len(mean))
    return _distinct(found, particles, bias.directions)[: 2 * pairs]


def widened(bias: Bias, particles: Particles, directions: np.ndarray) -> Bias:
    """With flat ridges along the directions that are new, each centred on the particles."""
    new = _distinct(directions, particles, bias.directions)
    points = particles.points[:, :_SAMPLED]
    positions = new @ (points - np.median(points, axis=1, keepdims=True))
    cores = np.clip(np.subtract(*np.quantile(positions, [0.84, 0.16], axis=1)) / 2, 0.1, 1)
    # Heavy tails stretch a ridge too thin for the core, where kinks matter most. So both scales are used.
    if bias.ridges:
        new[::2] /= cores[::2, None]
    else:
        tails = np.quantile(np.abs(positions), 0.995, axis=1) / _COVERED
        new = np.vstack([new / cores[:, None], (new / tails[:, None])[tails > _HEAVY * cores]])
    return bias.with_ridges(new, -new @ np.median(points, axis=1))


def _moments(particles: Particles) -> tuple[np.ndarray, np.ndarray]:
    points = particles.points.clip(*particles.box.T[:, :, None])
    return points.mean(1), np.atleast_2d(np.cov(points)) + 1e-3 * np.eye(len(points))


def _lengths(directions: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ki,ki->k", directions @ covariance, directions))


def _distinct(directions: np.ndarray, particles: Particles, known: np.ndarray) -> np.ndarray:
    """Those that are unlike the known ones and each other, scaled to a unit variance."""
    covariance = _moments(particles)[1]
    directions = directions[_lengths(directions, covariance) > 0]
    kept = known / _lengths(known, covariance)[:, None]
    for unit in directions / _lengths(directions, covariance)[:, None]:
        if np.abs(kept @ (covariance @ unit)).max(initial=0.0) < _ALIKE:
            kept = np.vstack([kept, unit])
    return kept[len(known) :]
