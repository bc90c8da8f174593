"""Parameters across which L jumps, such as c in where(x > c, a, b).

No derivative sees them, so they are scanned. Near its minimum L is a random walk in such a parameter,
not a parabola, and rises to the truth by more than q with probability at most about 1 - (1 - exp(-q))².
"""

import math
from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood.channel import GRADIENT, LOSS
from ofusym.estimation.loss import Loss
from ofusym.estimation.optimise.descent import newton_step
from ofusym.estimation.optimise.lines import along
from ofusym.estimation.optimise.reweighting import Optimum

_TRANSITIONS_A_ROUND = 2 * 10**7
# Between points of a scan, the walk may dip this far below them.
_UNSEEN_DIP = 6.0
_MOST_ROUNDS, _KEPT_POINTS = 20, 5


class Scan(NamedTuple):
    low: float
    high: float
    points: np.ndarray  # the best, then some others from all over the interval


def jumping(optimum: Optimum) -> list[int]:
    loss = optimum.loss
    if not loss.likelihood.is_kinked or loss.sample is None:
        return []
    rough, theta = loss.thinned(), optimum.best.theta
    suspects = (
        loss.likelihood.steps.filter.thresholds.tolist() if loss.likelihood.innovations else range(len(theta))
    )
    return [j for j in suspects if j in loss.likelihood.edge_parameters or _jumps(rough, theta, j)]


def _jumps(loss: Loss, theta: np.ndarray, j: int) -> bool:
    """Close in on the change that the slope explains least, and see whether it outlasts the narrowing."""
    low, high = loss.likelihood.low[j], loss.likelihood.high[j]
    for _ in range(9):
        values = np.linspace(low, high, 17)
        sums = loss.sums(along(theta, j, values))
        heights, slopes = sums[:, LOSS], sums[:, GRADIENT + j]
        with np.errstate(invalid="ignore", over="ignore"):
            surprise = np.abs(np.diff(heights) - np.diff(values) * (slopes[1:] + slopes[:-1]) / 2)
            surprise -= np.abs(np.diff(values) * np.diff(slopes)) + 1e-10 * np.abs(heights[1:])
        worst = int(np.nan_to_num(surprise, posinf=0.0).argmax())
        if not surprise[worst] > 1e-4:
            return False
        low, high = values[worst : worst + 2]
    return True


def scan(optimum: Optimum, j: int, delta: float, least_rise: float) -> Scan:
    """Narrow a grid to where the profile is low. The interval ends at the first points outside it."""
    loss, theta = optimum.loss, optimum.best.theta
    assert loss.sample is not None
    rise = max(least_rise, -math.log(1 - math.sqrt(1 - delta)))
    count = int(np.clip(_TRANSITIONS_A_ROUND // loss.sample.size, 24, 256))
    low, high = loss.likelihood.low[j], loss.likelihood.high[j]
    for _ in range(_MOST_ROUNDS):
        values = np.unique([*np.linspace(low, high, count), theta[j]])
        points, heights = _profiled(loss, along(theta, j, values), j)
        theta = points[heights.argmin()]
        width, (low, high) = high - low, _hull(values, heights <= heights.min() + rise + _UNSEEN_DIP)
        if high - low > 0.6 * width:
            break
    is_inside = heights <= heights.min() + rise
    inside = points[is_inside]
    spread = inside[np.unique(np.linspace(0, len(inside) - 1, _KEPT_POINTS, dtype=int))]
    return Scan(*_hull(values, is_inside), np.vstack([theta, spread]))


def _hull(values: np.ndarray, is_inside: np.ndarray) -> tuple[float, float]:
    inside = np.flatnonzero(is_inside)
    return values[max(inside[0] - 1, 0)], values[min(inside[-1] + 1, len(values) - 1)]


def _profiled(loss: Loss, points: np.ndarray, j: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point after one step in the other parameters, if that helps, and its loss."""
    likelihood, others = loss.likelihood, np.delete(np.arange(points.shape[1]), j)
    moved, before = points.copy(), np.empty(len(points))
    for k, sums in enumerate(loss.sums(points)):
        at = likelihood.expansion(sums).of(others)
        before[k] = at.loss
        if len(others):
            least, most = (likelihood.low - points[k])[others], (likelihood.high - points[k])[others]
            moved[k, others] += newton_step(at, least, most)
    moved = np.clip(moved, likelihood.low, likelihood.high)
    after = loss.values(moved)
    return np.where((after < before)[:, None], moved, points), np.minimum(before, after)
