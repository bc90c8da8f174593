"""The three parts of an agent, and the agents that are built from the likelihood set."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ofusym.agents.optimism import most_optimistic
from ofusym.agents.situation import Choice, Situation
from ofusym.estimation.online import ConfidenceSet, Watch

_FIRST_BOLDNESS, _LEAST_BOLDNESS = 2.5, 0.8
_USUAL_REPLANS = 4  # for each parameter and each doubling of the events
SURPRISE = 12.0  # with Gaussian steps, chance alone reaches it in under one episode in a hundred


def likelihood_set(situation: Situation) -> ConfidenceSet:
    return situation.belief.likelihood_set


def lazily(situation: Situation, theta: np.ndarray) -> Watch:
    """Re-plan when the information or the events double, or the data could have told against `theta`."""
    loss = situation.belief.likelihood_set.quick
    chosen, best = loss.values(np.array([theta, situation.estimate]))
    watched = theta[None][: int((theta != situation.estimate).any())]
    # Beside a threshold, each experiment rules out only itself; growing patience keeps re-plans few.
    usual = _USUAL_REPLANS * (1 + len(theta)) * math.log2(2 + situation.events)
    divergence = 0.25 * (1 + max(0.0, chosen - best)) * 1.2 ** min(max(0.0, situation.replans - usual), 1000)
    return Watch(events=2 * situation.events, information=1.0, divergence=divergence, thetas=watched)


@dataclass(frozen=True)
class Strategy:
    name: str
    choose: Callable[[Situation], np.ndarray | Choice]
    confidence_set: Callable[[Situation], ConfidenceSet] = likelihood_set
    replan: Callable[[Situation, np.ndarray], Watch] = lazily
    # For a rule whose limit on divergence grows: its value after so many events, within such a radius.
    patience: Callable[..., float] | None = None
    is_unweighted: bool = False  # fit by plain least squares, not by likelihood
    yields_to_data: bool = True  # play the estimate once the data contradict every theta


def reward_biased(situation: Situation) -> np.ndarray:
    """Trade gain against likelihood at the rate boldness*sqrt(t/v).

    v is the variance of the reward in unit time. Boldness falls as the parameters become known:
    an experiment is cheapest to skip late, and a trap is cheapest to leave early.
    """
    plan = situation.plan(situation.estimate)
    if plan is None or not plan.variance > 0 or situation.belief.time == 0:
        return most_optimistic(situation)
    boldness = max(_LEAST_BOLDNESS, _FIRST_BOLDNESS * math.sqrt(situation.belief.shrinkage))
    return most_optimistic(situation, boldness * math.sqrt(situation.elapsed / plan.variance))


def estimate(situation: Situation) -> np.ndarray:
    return situation.estimate


def decaying_noise(situation: Situation) -> Choice:
    """The estimate, with noise whose variance falls as the root of the steps.

    That is the best rate on a linear plant. It starts at a quarter of a range, or at 1 with no range.
    """
    actions, share = situation.system.actions, (1 + situation.events) ** -0.25
    deviations = share * np.nan_to_num((actions.high - actions.low) / 4, posinf=1.0)
    noise = np.where([choices is None for choices in actions.choices], deviations, share**2)
    watch = Watch(events=2 * situation.events, information=1.0, surprise=SURPRISE)
    return Choice(situation.estimate, noise, watch)


def posterior_sample(situation: Situation) -> np.ndarray:
    """Draws that have no plan are drawn again."""
    draws = (situation.belief.posterior_sample(situation.rng) for _ in range(20))
    return next((theta for theta in draws if situation.plan(theta)), situation.estimate)
