"""Global minimisation of a loss in the parameter box.

Basins are found on a thinned sample, from a screen of points whose linear parameters are solved
for, and are then verified on all the data. A faint signal leaves no trace in a thinned sample, so
a thorough search also races the screened points on ever larger samples.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import SMALL_SAMPLE, Loss
from ofusym.estimation.optimise.descent import Minimum, descend, newton_step
from ofusym.estimation.optimise.lines import along

# A basin this far above the best, in units of the loss, is of no interest to any confidence set.
_HOPELESS = 60.0
_MOST_BASINS = 4
# A point leaves the race this far behind the best minimum; a lap reads at most this many transitions.
_BEHIND, _TRANSITIONS_A_LAP = 15.0, 5 * 10**7


class Effort(NamedTuple):
    screened: int
    descents: int
    tolerance: float
    most_steps: int
    reweighings: int
    steadiness: float  # weights that change by a smaller factor are settled

    def descend(self, loss: Loss, start: np.ndarray) -> Minimum:
        box = loss.likelihood
        return descend(loss, start, box.low, box.high, max(self.tolerance, loss.roughness), self.most_steps)


# An agent searches afresh at every re-plan and keeps what it found, so each search can be light.
ROUTINE = Effort(screened=32, descents=3, tolerance=1e-3, most_steps=30, reweighings=3, steadiness=2.0)
THOROUGH = Effort(
    screened=1024, descents=10, tolerance=1e-11, most_steps=300, reweighings=40, steadiness=1.001
)


def minima(
    loss: Loss, known: Sequence[np.ndarray], rng: np.random.Generator, effort: Effort
) -> list[Minimum]:
    """The distinct local minima worth knowing, best first. `known` holds at least one start."""
    low, high = loss.likelihood.low, loss.likelihood.high
    if loss.sample is None or not len(low):
        theta = known[0]
        for _ in range(2):  # the second step mends the rounding of the first
            theta = np.clip(theta + newton_step(loss(theta), low - theta, high - theta), low, high)
        return [Minimum(theta, loss(theta), True)]

    rough = loss.thinned()
    noise = 0.0 if rough.sample is None or rough is loss else rough.sample.weights.max()
    loose = effort._replace(tolerance=max(effort.tolerance, 1e-3 * noise))
    found = [loose.descend(rough, start) for start in known]
    best = min(found, key=_height)
    points, values = _screened(rough, best, rng, effort)
    found += [loose.descend(rough, start) for start in _promising(rough, best, points, values, effort)]
    basins = distinct(found, noise)
    if rough is not loss and effort is THOROUGH:
        basins = _verified(loss, basins, points[values < basins[0].at.loss + _BEHIND * noise], rng)
    elif rough is not loss:
        # The first known point was fitted to nearly all the data, so it is the better start in its basin.
        is_first = [basin.is_near(found[0].theta, 0.1 + noise) for basin in basins]
        starts = [known[0] if first else basin.theta for basin, first in zip(basins, is_first, strict=True)]
        starts += [] if any(is_first) else [known[0]]
        basins = distinct([effort.descend(loss, start) for start in starts])
    if loss.likelihood.is_kinked:
        basins[0] = _zoom(loss, basins[0], rng, effort)
    return basins


def polished(loss: Loss, starts: np.ndarray, rng: np.random.Generator) -> list[Minimum]:
    """The very bottoms of known basins, which a routine search only comes near. The best is first."""
    basins = distinct([THOROUGH._replace(tolerance=1e-4).descend(loss, start) for start in starts])
    if loss.likelihood.is_kinked:
        basins[0] = _zoom(loss, basins[0], rng, THOROUGH)
    return basins


def _height(minimum: Minimum) -> float:
    return minimum.at.loss


def distinct(found: list[Minimum], noise: float = 0.0) -> list[Minimum]:
    best, *others = sorted(found, key=_height)
    kept = [best]
    for other in others:
        is_known = any(basin.is_near(other.theta, 0.1 + noise) for basin in kept)
        if other.at.loss < best.at.loss + (_HOPELESS + 20 * noise) and not is_known:
            kept.append(other)
    return kept[:_MOST_BASINS]


def spread_over(low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube. Where a positive range spans decades, every other point is spread in its log."""
    shares = (rng.random((count, len(low))).argsort(axis=0) + rng.random((count, len(low)))) / count
    points = low + shares * (high - low)
    if (wide := (low > 0) & (high > 30 * low)).any():
        points[::2, wide] = low[wide] * (high[wide] / low[wide]) ** shares[::2, wide]
    return points


def _searched(likelihood: Likelihood, effort: Effort) -> np.ndarray:
    """The parameters of the drift that are screened. The others are solved for."""
    if effort is ROUTINE or not likelihood.is_kinked or likelihood.outcomes:
        return likelihood.nonlinear_parameters
    # A parameter that has a slope and occurs in none is a plain coefficient, even beside a kink.
    code = likelihood.system.equations
    is_plain = code.mentions("drift/parameters", "parameters").sum(axis=0) == 0
    plain = np.intersect1d(np.flatnonzero(is_plain), code.entries("drift/parameters")[:, 1])
    return np.setdiff1d(likelihood.nonlinear_parameters, plain)


def _screened(
    loss: Loss, best: Minimum, rng: np.random.Generator, effort: Effort
) -> tuple[np.ndarray, np.ndarray]:
    """Points from all over the box, and the loss at each."""
    likelihood = loss.likelihood
    nonlinear, count = _searched(likelihood, effort), min(effort.screened, 16 + 10**6 // likelihood.width)
    count = count if len(nonlinear) else max(8, count // 16)
    points = spread_over(likelihood.low, likelihood.high, count, rng)
    if effort is THOROUGH and len(nonlinear):
        # A wrong level of noise would hide how well a point's drift fits.
        levels = np.setdiff1d(np.flatnonzero(likelihood.is_in_noise), nonlinear)
        points[count // 16 :, levels] = best.theta[levels]
    if len(nonlinear) > 1:
        # With several non-linear parameters a blind screen is sparse, so half of it varies one at a time.
        for turn, point in enumerate(points[len(points) // 2 :]):
            held = np.delete(nonlinear, turn % len(nonlinear))
            point[held] = best.theta[held]
    points = np.concatenate([_with_linear_part_solved(loss, points, effort), points[:4]])
    return points, loss.values(points)


def _verified(
    loss: Loss, basins: list[Minimum], rivals: np.ndarray, rng: np.random.Generator
) -> list[Minimum]:
    """The minima on all the data, from those on the thinned sample and the points that came close there."""
    assert loss.sample is not None
    whole = loss.sample.size
    if whole > 64 * SMALL_SAMPLE:
        part, loose = _part(loss, whole // 16, rng), THOROUGH._replace(tolerance=1e-3)
        basins = distinct([loose.descend(part, basin.theta) for basin in basins])
    # Any less would drown in the rounding of the sum.
    tight = THOROUGH._replace(tolerance=max(THOROUGH.tolerance, 1e-14 * whole))
    found = [tight.descend(loss, basin.theta) for basin in basins]
    best = min(found, key=_height)
    if len(rivals) and not _is_one_valley(loss, best, rivals):
        found += [tight.descend(loss, start) for start in _raced(loss, best, rivals, rng)]
    return distinct(found)


def _part(loss: Loss, size: int, rng: np.random.Generator) -> Loss:
    assert loss.sample is not None
    columns = ((np.arange(size) + rng.random(size)) * loss.sample.size / size).astype(int)
    return replace(loss, sample=loss.sample.take(columns, np.ones(size)))


def _is_one_valley(loss: Loss, best: Minimum, points: np.ndarray) -> bool:
    """Whether the divergence from the best minimum, which has no noise, climbs all the way to each point."""
    if not len(loss.likelihood.nonlinear_parameters):
        return True
    divergence, points = loss.thinned().divergence_from(best.theta), points[:: 1 + len(points) // 32]
    paths = best.theta + np.linspace(0, 1, 7)[1:, None, None] * (points - best.theta)
    heights = divergence.values(_with_linear_part_solved(divergence, np.concatenate(paths))).reshape(6, -1)
    return bool((heights[1:] > 1.001 * heights[:-1]).all())


def _raced(loss: Loss, best: Minimum, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Starts from among `points` that keep up with the best minimum as the sample grows."""
    assert loss.sample is not None
    size, whole, screened = SMALL_SAMPLE, loss.sample.size, THOROUGH.screened
    while len(points) > screened / 2 or not all(best.is_near(p, 4 * _BEHIND * whole / size) for p in points):
        size = min(8 * size, whole)
        lap = _part(loss, size, rng) if size < whole else loss
        points = _with_linear_part_solved(lap, points)
        values = lap.values(points)
        if size == whole:
            return _promising(loss, best, points, values, THOROUGH._replace(descents=_MOST_BASINS))
        order = values.argsort()[: max(16, _TRANSITIONS_A_LAP // min(8 * size, whole))]
        points = points[order[values[order] < lap.value(best.theta) + _BEHIND]]
    return points[:0]


def _promising(
    loss: Loss, best: Minimum, points: np.ndarray, values: np.ndarray, effort: Effort
) -> np.ndarray:
    """The lowest points that a hill parts from the best minimum, and any that beat it."""
    order = values.argsort()[: 4 * effort.descents]
    points, values = points[order], values[order]
    between = [best.theta + share * (points - best.theta) for share in (0.25, 0.5, 0.75)]
    ridges = loss.values(np.concatenate(between)).reshape(3, -1).max(axis=0)
    is_new = (ridges > values) | (values < best.at.loss)
    is_new[0] |= effort is THOROUGH
    return points[is_new & np.isfinite(values)][: effort.descents]


def _with_linear_part_solved(loss: Loss, points: np.ndarray, effort: Effort = THOROUGH) -> np.ndarray:
    is_linear = np.array(~loss.likelihood.is_in_noise)
    is_linear[_searched(loss.likelihood, effort)] = False
    return loss.stepped(points, is_linear) if is_linear.any() else points


def _zoom(loss: Loss, best: Minimum, rng: np.random.Generator, effort: Effort) -> Minimum:
    """Derivatives stall at a kink and miss a jump, so scan each parameter on ever finer scales."""
    low, high = loss.likelihood.low, loss.likelihood.high
    rounds, count = (12, 16) if effort is THOROUGH else (4, 6)
    for j in _searched(loss.likelihood, effort):
        theta, height, reach = best.theta, best.at.loss, (high[j] - low[j]) / count
        for _ in range(rounds):
            offsets = (np.arange(count) + rng.random()) * 2 / count - 1
            points = along(theta, j, np.clip(theta[j] + reach * offsets, low[j], high[j]))
            values = loss.values(points)
            if values.min() < height:
                theta, height = points[values.argmin()], values.min()
            if values.max() < height + 100 * effort.tolerance:
                break
            reach /= 4
        if height < best.at.loss - effort.tolerance:
            best = effort.descend(loss, theta)
    return best
