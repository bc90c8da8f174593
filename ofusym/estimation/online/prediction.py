"""What was predicted for an episode before it began. Any density would do; a good one keeps sets small."""

import math

import numpy as np

from ofusym.estimation.history import History
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.optimise.search import spread_over
from ofusym.estimation.quadratic import Expansion

_DRAWS, _NOISE_LEVELS = 32, 8


def by_tangent(before: Minimum, episode: Expansion) -> float:
    """For Gaussian steps of known variance: the drift is linearised, and averaged over N(estimate, H⁻¹)."""
    after = Minimum(before.theta, before.at.plus(episode), True)
    gained = 0.5 * np.sum((after.spread @ episode.gradient) ** 2)
    return episode.loss - gained + before.log_volume - after.log_volume


def by_draws(before: Minimum, episode: Expansion, history: History, rng: np.random.Generator) -> float:
    """The model's own density, averaged over draws from that law."""
    likelihood, theta = history.likelihood, before.theta
    draws = theta + rng.standard_normal((_DRAWS, len(theta))) @ before.spread
    # A few draws from all over the box cap what a badly wrong early estimate can cost.
    anywhere = spread_over(likelihood.low, likelihood.high, _DRAWS // 8, rng)
    draws = np.vstack(
        [np.clip(draws, likelihood.low, likelihood.high), anywhere, noisier(likelihood, theta, rng)]
    )
    losses = np.nan_to_num(history.latest_losses(draws), nan=np.inf)
    losses = np.append(losses, [episode.loss] * (_DRAWS // 8))
    return math.log(len(losses)) - np.logaddexp.reduce(-losses)


def noisier(likelihood: Likelihood, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Copies of theta with other levels of noise. The first few steps are fitted with none at all."""
    if not likelihood.is_in_noise.any():
        return np.empty((0, len(theta)))
    return np.where(
        likelihood.is_in_noise, spread_over(likelihood.low, likelihood.high, _NOISE_LEVELS, rng), theta
    )
