"""The posterior along one direction, as a few thetas with weights.

The path follows the valley of the loss and slides along the faces of the box. The prior is uniform.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ofusym.estimation.online.belief import Belief, ConfidenceSet
from ofusym.estimation.quadratic import Expansion

# In deviations: where the path is fitted to the valley. It is straight in between.
_KNOTS = np.array([-6.0, -4.0, -2.5, -1.2, 0.0, 1.2, 2.5, 4.0, 6.0])
_SCANNED, _MOST_SCANS = 49, 5
_RESOLVED, _BULK = 12, 2.0  # a scan is fine enough with so many points whose loss is so near the least
# The bounds of the cells on each side, as shares of the outermost in normal scores.
_CELLS = np.array([0.12, 0.38, 0.67, 1.0])
_CENTRAL = 0.2  # the estimate stands for the middle cell only if so much mass lies beyond it


class Profile(NamedTuple):
    thetas: np.ndarray  # in order along the path; all are in the confidence set, and one is the estimate
    weights: np.ndarray
    centre: int  # the estimate's index


def profile(belief: Belief, unit: np.ndarray) -> Profile:
    """`unit` is a direction in the coordinates in which the information is the identity."""
    region = belief.likelihood_set
    knots, along = _path(region, unit)

    def at(wanted: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(wanted, along, column) for column in knots.T])

    loss = region.loss if region.loss.likelihood.is_kinked else region.quick  # a thinned one blurs a jump
    scanned, masses = _scanned(lambda wanted: loss.values(at(wanted)), along[0], along[-1], region.limit)
    places, weights = _cells(scanned, masses, belief.events)
    middle = weights.cumsum().searchsorted(0.5)
    if np.abs(places).argmin() == middle and weights[places * places[middle] < 0].sum() > _CENTRAL:
        places[middle] = 0.0
    elif places.all():
        first = places.searchsorted(0.0)
        places, weights = np.insert(places, first, 0.0), np.insert(weights, first, 0.0)
    thetas = np.where(places[:, None] == 0, belief.estimate, at(places))
    is_kept = (loss.values(thetas) <= region.limit) | (places == 0)
    return Profile(thetas[is_kept], weights[is_kept], int((places[is_kept] < 0).sum()))


def between_basins(belief: Belief) -> Profile:
    """The estimate and the other explanations, which the data tell apart as if they were in a row."""
    region = belief.likelihood_set
    first, *others = region.basins
    basins = [first, *(basin for basin in others if region.contains(basin.theta))]
    log_masses = np.array([basin.log_volume - basin.at.loss for basin in basins])
    return Profile(np.array([basin.theta for basin in basins]), np.exp(log_masses - log_masses.max()), 0)


def _path(region: ConfidenceSet, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its knots, and how many deviations along `unit` each lies from the estimate."""
    best = region.basins[0]
    step, coordinate = unit @ best.spread, np.linalg.solve(best.spread, unit)
    straight = best.theta + np.outer(_KNOTS, step)
    knots = np.clip(straight, region.low, region.high)
    if region.quick.sample is not None or (knots != straight).any():
        is_free = (knots == straight) & (_KNOTS != 0)[:, None]
        # On a plateau or at a kink, the estimate has a slope that leads nowhere.
        slope = np.where((region.low < best.theta) & (best.theta < region.high), best.at.gradient, 0.0)
        level = region.penalty.plus(Expansion.zero(len(unit))._replace(gradient=-slope), best.theta)
        for _ in range(2):
            knots = level.stepped(knots, is_free, coordinate)
    places = (knots - best.theta) @ coordinate
    # Where the box has stopped the path, further knots add nothing.
    places, firsts = np.unique(places.round(9), return_index=True)
    return knots[firsts], places


def _scanned(
    loss_at: Callable[[np.ndarray], np.ndarray], low: float, high: float, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Places in the confidence set, and the posterior mass around each.

    Beside a threshold no curvature tells how narrow the posterior is, so each scan closes in on its bulk.
    """
    places, losses = np.zeros(1), loss_at(np.zeros(1))
    for _ in range(_MOST_SCANS):
        fresh = np.linspace(low, high, _SCANNED)
        places, firsts = np.unique(np.append(places, fresh), return_index=True)
        losses = np.append(losses, loss_at(fresh))[firsts]
        bulk = np.flatnonzero(losses <= losses.min() + _BULK)
        if len(bulk) >= _RESOLVED or low == high:
            break
        low, high = places[max(bulk[0] - 1, 0)], places[min(bulk[-1] + 1, len(places) - 1)]
    is_inside = (losses <= limit) | (places == 0)
    masses = ((np.gradient(places) if len(places) > 1 else 1.0) * np.exp(losses.min() - losses))[is_inside]
    masses += 1e-300
    return places[is_inside], masses / masses.sum()


def _cells(places: np.ndarray, masses: np.ndarray, events: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean place and the mass of each cell. The outermost hold a share of the order of 1/events.

    So whatever the confidence set allows is in the end given a theta of its own, if it could repay a trial.
    """
    outermost = math.sqrt(2 * math.log(20 + events)) - 0.6
    levels = np.concatenate([[0.0], ndtr(outermost * np.append(-_CELLS[::-1], _CELLS)), [1.0]])
    shares = np.append(0.0, masses.cumsum())
    moments = np.interp(levels, shares, np.append(0.0, (masses * places).cumsum()))
    means, cells = np.unique((np.diff(moments) / np.diff(levels)).round(12), return_inverse=True)
    return means.clip(places[0], places[-1]), np.bincount(cells, np.diff(levels))
