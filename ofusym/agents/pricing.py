"""The best use of an experiment about one unknown number, by dynamic programming.

The number z is one of a few values. A policy that gives information at the rate F adds F to the precision n
in unit time, and the posterior is the prior times exp(y z - n z²/2), where y is a Brownian motion in n with
drift z. Time runs out at the rate 1/H. With R a policy's expected loss rate, the least loss rate to come is

    v(y, n) = min over policies of (R + phi E v(y', n')) / (1 + phi),    phi = F H / (n' - n).
"""

import numpy as np
from scipy.special import ndtri

# Each level has so many times the precision of the last. By the last, neighbouring values are told apart.
GROWTH, _LEVELS = 1.35, 13
_WIDEST = 4.0  # of the places, in deviations
_PRECISIONS = GROWTH ** np.arange(_LEVELS + 1) - 1
_SIGNALS = np.outer(1 + _PRECISIONS, np.linspace(-4.5, 4.5, 61))  # y, which spreads with the precision
_MOVES = np.exp(
    -0.5 * (_SIGNALS[1:, None, :] - _SIGNALS[:-1, :, None]) ** 2 / np.diff(_PRECISIONS)[:, None, None]
)


def normal_scores(weights: np.ndarray) -> np.ndarray:
    """Places for values that are in order. They do not depend on how the number is measured."""
    return np.clip(ndtri((weights.cumsum() - weights / 2).clip(0, 1)), -_WIDEST, _WIDEST)


def losses_to_come(
    places: np.ndarray, weights: np.ndarray, losses: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """For each policy, the mean loss rate from playing it for one level, and the best ones after that.

    `places` are normal scores. `losses` has a row for each policy, and `information` is its F H.
    """
    exponents = _SIGNALS[..., None] * places - 0.5 * _PRECISIONS[:, None, None] * places**2
    masses = weights * np.exp(exponents)
    totals = masses.sum(axis=2)
    risks, later = masses @ losses.T / totals[..., None], np.zeros(totals.shape[1])
    for level in reversed(range(_LEVELS)):
        odds = information / (_PRECISIONS[level + 1] - _PRECISIONS[level])
        expected = _MOVES[level] @ (totals[level + 1] * later) / (_MOVES[level] @ totals[level + 1])
        options = (risks[level] + odds * expected[:, None]) / (1 + odds)
        later = options.min(axis=1)
    return options[len(options) // 2]
