"""The two sides of the equation, taken over the simulator's own step, for any W and at any state."""

from collections.abc import Callable

import numpy as np

from ofusym.runtime.system import System
from ofusym.simulation.ensemble import Ensemble

Bias = Callable[[np.ndarray], np.ndarray]

_DEPARTURE = 0.1  # of an action's scale: from here on, the play is not the optimal one
_LEAST_PROGRESS = 0.1  # of the rise in W that the equation asks of the optimal action


def rewards_and_rises(
    runs: Ensemble,
    system: System,
    bias: Bias,
    states: np.ndarray,
    actions: np.ndarray,
    rng: np.random.Generator | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """r and (E W(x') - W(x))/eps, by a rule that is exact for cubics. With `rng` it is unbiased too.

    It is Genz and Monahan's: the centre, and both ways along each draw at a radius of law chi(draws + 2).
    """
    draws, count = system.draws, states.shape[1]
    reached, rewards = runs.step_from(states, actions, np.zeros((draws, count)))
    expected = centre = bias(reached)
    radii = np.sqrt(rng.chisquare(draws + 2, count) if rng else np.full(count, draws + 2.0))
    axes = (
        np.linalg.qr(rng.normal(size=(count, draws, draws)))[0] if rng and draws > 1 else np.eye(draws)[None]
    )
    for axis in axes.T:
        for sign in (-1, 1):
            reached, _ = runs.step_from(states, actions, sign * radii * axis)
            expected = expected + (bias(reached) - centre) / (2 * radii**2)
    return rewards, (expected - bias(states)) / system.eps


def rough_gaps(
    runs: Ensemble,
    system: System,
    bias: Bias,
    gain: float,
    states: np.ndarray,
    played: np.ndarray,
    best: np.ndarray,
    scales: np.ndarray,
    is_uncharted: np.ndarray | bool = True,
) -> np.ndarray:
    """Expected regret where W is only roughly right.

    eps*(gain - r) + W(x) - E W(x') adds up to the regret for any W, however long the state stays away.
    For the optimal action it is W's own error, which is left out, unless W is only extrapolated
    there and the state is getting nowhere.
    """
    rewards, rises = rewards_and_rises(runs, system, bias, np.tile(states, 2), np.hstack([played, best]))
    return gaps_from(rewards, rises, system.eps, gain, played, best, scales, is_uncharted)


def gaps_from(
    rewards: np.ndarray,
    rises: np.ndarray,
    eps: float,
    gain: float,
    played: np.ndarray,
    best: np.ndarray,
    scales: np.ndarray,
    is_uncharted: np.ndarray | bool = True,
) -> np.ndarray:
    """The same, given both sides of the equation for the actions played and then for the best."""
    (own, ideal), (_, shortfall) = np.split(gain - rewards - rises, 2), np.split(gain - rewards, 2)
    departure = (np.abs(played - best) / (_DEPARTURE * scales[:, None])).max(0, initial=0.0)
    is_stuck = is_uncharted & (shortfall > 0) & (ideal > (1 - _LEAST_PROGRESS) * shortfall)
    is_near = ~is_stuck & (departure < 1)
    return eps * np.where(is_near, np.maximum(own - (1 - departure) * ideal, 0), own)
