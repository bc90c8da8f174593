"""What a controller earns in the simulator, from the model's start."""

import math
from typing import NamedTuple

import numpy as np

from ofusym.planning.interface import Request
from ofusym.planning.stretches import Mean, doubling, stretches
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

# Steps in a run. The usual number gives a standard error of a few thousandths of the reward's spread.
_FEWEST, _USUAL, _MOST = 2**8, 2**14, 2**17
_AGREEMENT = 3.0  # standard errors between two stretches


class Earnings(NamedTuple):
    mean: float
    error: float  # its standard error, and what the last stretch still changed beyond chance
    is_settled: bool


def earnings(
    system: System,
    theta: np.ndarray,
    start: np.ndarray,
    controller: Controller,
    request: Request,
    wanders: bool,
) -> Earnings:
    """The mean over the second half of runs that double until that agrees with the quarter before it.

    If a state `wanders`, the runs stay as short as that allows, and there are more of them.
    """
    effort, inputs, rng = request.effort, system.states.inputs, np.random.default_rng(0)
    if (start[inputs] == system.states.start[inputs]).all():
        start = system.states.start

    def runs() -> Ensemble:
        starts = np.tile(start, (LANES, 1))
        if system.states.hidden:
            starts = np.array([system.start(theta, rng.standard_normal(len(start)), own) for own in starts])
        return Ensemble(system, theta, controller, starts.T, rng)

    effort.report("simulating with the filter")
    made = stretches(runs(), [_FEWEST, *doubling(_FEWEST, _MOST // 2)], rng)
    last, total, is_settled = next(made), 0.0, False
    for stretch in made:
        change, total, last = (
            Mean.of(stretch.rewards - last.rewards),
            total + last.steps * last.rewards,
            stretch,
        )
        overall = (total / last.steps + last.rewards).mean() / 2
        excess = max(abs(change.value) - _AGREEMENT * change.noise, 0.0)
        is_settled = excess <= request.tol * max(abs(last.rewards.mean()), abs(overall))
        if effort.is_spent or (is_settled and (wanders or 2 * last.steps >= _USUAL)):
            break
    if not last.is_finite:
        return Earnings(math.nan, math.inf, False)
    means = [last.rewards]
    for _ in range(1, _USUAL // (2 * last.steps)):
        means.append([*stretches(runs(), [last.steps] * 2, rng)][-1].rewards)
    earned = Mean.of(np.concatenate(means))
    return Earnings(earned.value, earned.noise + excess, bool(is_settled))
