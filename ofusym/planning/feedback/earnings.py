"""What a controller earns in the simulator, from the model's start."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.planning.interface import Request
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.plant import side_by_side
from ofusym.simulation.streams import Schedule

# Steps in a run. The usual number gives a standard error of a few thousandths of the reward's spread.
_FEWEST, _USUAL, _MOST = 2**8, 2**14, 2**17
_AGREEMENT = 3.0  # standard errors between two stretches
_SEED = 13  # not one that `simulate` is likely to be given, which can so serve as a second opinion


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
    effort, inputs = request.effort, system.states.inputs
    if (start[inputs] != system.states.start[inputs]).any():
        system = replace(system, states=replace(system.states, start=start))

    def totals(steps: int, first: int = 0) -> np.ndarray:
        effort.report(f"simulating {steps:,} steps")
        schedule, runs = (
            Schedule(system.eps, False, steps * system.eps, LANES, _SEED),
            range(first, first + LANES),
        )
        *_, (_, found) = side_by_side(system, theta, schedule, runs, controller)
        return found

    steps, before = _FEWEST, totals(_FEWEST)
    means, is_settled = before / steps, False
    while not (is_settled and (wanders or steps >= _USUAL)) and steps < _MOST and np.isfinite(means).all():
        if steps > _FEWEST and effort.is_spent:
            break
        after = totals(2 * steps)
        changes, means = (after - before) / steps - means, (after - before) / steps
        steps, before = 2 * steps, after
        excess = max(abs(changes.mean()) - _AGREEMENT * _standard_error(changes), 0.0)
        is_settled = excess <= request.tol * max(abs(means.mean()), abs(before.mean()) / steps)
    if not np.isfinite(means).all():
        return Earnings(math.nan, math.inf, False)
    for first in range(LANES, LANES * _USUAL // steps, LANES):
        means = np.append(means, (totals(steps, first) - totals(steps // 2, first)) / (steps // 2))
    return Earnings(float(means.mean()), _standard_error(means) + excess, bool(is_settled))


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values)))
