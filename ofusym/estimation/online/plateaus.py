"""Estimates of thresholds. Between two actions or states that were met, the loss is flat in one.

The prior alone would put the estimate on an edge of that plateau. Every descent would then stall against
the jump, and each experiment would rule out only itself. From the middle, each one halves the plateau.
"""

from dataclasses import replace

import numpy as np

from ofusym.estimation.loss import Loss
from ofusym.estimation.optimise.descent import Minimum, descend
from ofusym.estimation.optimise.lines import along
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.estimation.optimise.search import distinct

_LEVEL = 0.5  # of the loss: less than one step usually tells
_OFFSETS = 0.4 ** np.arange(16)  # of the range, down to a millionth
_REFINED, _MOST_REFINEMENTS = 17, 3


def centred(found: Optimum, prior: Loss) -> Optimum:
    likelihood, effort = found.loss.likelihood, found.effort
    if not likelihood.is_kinked or found.loss.sample is None:
        return found
    is_flat = found.best.at.information.diagonal() <= (1 + 1e-9) * prior.quadratic.matrix.diagonal()
    if not is_flat.any():
        return found
    target = found.loss.plus(prior.quadratic, prior.centre)

    def settled(theta: np.ndarray) -> Minimum:
        low, high = np.where(is_flat, theta, likelihood.low), np.where(is_flat, theta, likelihood.high)
        return descend(target, theta, low, high, effort.tolerance, effort.most_steps)

    theta, *others = (basin.theta for basin in distinct([settled(basin.theta) for basin in found.basins]))
    for j in np.flatnonzero(is_flat).tolist():
        theta = _middle(found.loss, theta, j)
    best = settled(theta)
    rivals = [settled(other) for other in others if not best.is_near(other, _LEVEL)]
    return replace(found, basins=(best, *rivals))


def _middle(loss: Loss, theta: np.ndarray, j: int) -> np.ndarray:
    """Of the lowest plateau that a scan of parameter j finds."""
    low, high = loss.likelihood.low[j], loss.likelihood.high[j]
    values = np.unique(np.clip(theta[j] + (high - low) * np.r_[0.0, _OFFSETS, -_OFFSETS], low, high))
    for _ in range(_MOST_REFINEMENTS):
        losses = loss.values(along(theta, j, values))
        best = int(losses.argmin())
        higher = np.flatnonzero(losses > losses[best] + _LEVEL)
        below, above = higher[higher < best].max(initial=-1), higher[higher > best].min(initial=len(values))
        ends, bracket = values[[below + 1, above - 1]], values[[max(below, 0), min(above, len(values) - 1)]]
        middle = values[below + 1 : above][np.abs(values[below + 1 : above] - ends.mean()).argmin()]
        if np.ptp(ends) >= 0.7 * np.ptp(bracket):
            break
        values = np.unique(np.append(np.linspace(bracket[0], bracket[1], _REFINED), middle))
    # The loss may rise between two points that were scanned.
    options = along(theta, j, np.array([ends.mean(), middle]))
    return options[int(loss.value(options[0]) > losses[best] + _LEVEL)]
