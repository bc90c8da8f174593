"""The first steps on a plant that a wrong feedback can blow up.

Feedback from a poor estimate is most violent where that estimate makes the plant hard to control. So until
the estimate's policy is safe, the agent leans on two things that hold for nearly all plants in use: they can
be controlled at a modest cost, and they are sampled so fast that they change little in one step.
"""

import math
import os
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ofusym.agents.optimism import most_optimistic
from ofusym.agents.rehearsal import Rehearsal
from ofusym.agents.situation import Situation
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.system import System

_DRAWS, _REACH = 6, float(os.environ.get("REACH", 1.5))  # from the posterior, and how far they are stretched
_STEPS = 256
_RUINOUS = 10.0  # deviations of the reward, by which its mean falls
_BOLDNESS = float(os.environ.get("BOLD", 2.5))
# The usual share of one state by which it moves itself or another in a step, in units of their noise.
_CALM = float(os.environ.get("CALM", 0.5))


def is_cold(situation: Situation) -> bool:
    """Whether actions have no bound, and the estimate's policy could be ruinous."""
    system, region, rng = situation.system, situation.confidence_set, situation.rng
    if (system.actions.high - system.actions.low < np.inf)[~system.unused_actions].all():
        return False
    plan, seed = situation.plan(situation.estimate), int(rng.integers(2**63))
    if plan is None or not (usual := Rehearsal(system, plan.theta, plan.outline, seed, _STEPS).own):
        return True
    steps = _REACH * rng.standard_normal((_DRAWS // 2, len(plan.theta))) @ region.basins[0].spread
    for theta in np.clip(plan.theta + np.vstack([steps, -steps]), region.low, region.high):
        run = Rehearsal(system, theta, plan.outline, seed, _STEPS).own
        if not (run and run.rewards.mean() >= usual.rewards.mean() - _RUINOUS * usual.rewards.std()):
            return True
    return False


def hopeful(situation: Situation) -> np.ndarray:
    """The theta that best trades gain against likelihood and calm."""
    region = replace(situation.confidence_set, leaning=_calm(situation.system))
    plans = situation.playing, situation.plan(situation.estimate)
    variance = min((plan.variance for plan in plans if plan and plan.variance > 0), default=0.0)
    weight = _BOLDNESS * math.sqrt(situation.elapsed / variance) if variance else math.inf
    return most_optimistic(situation.within(region), weight)


@lru_cache(maxsize=4)
def _calm(system: System) -> Expansion:
    """A Gaussian prior on eps times the drift's slopes in the states, about the centre of the box.

    It leaves out the slopes that cannot vanish, and the states that have no noise to measure them by.
    """
    box, code, start = system.parameters, system.equations, system.states.start
    theta, names = (box.low + box.high) / 2, ("drift", "drift/parameters")
    units = np.sqrt(system.eps * (code.value("noise", start, system.idle, theta) ** 2).sum(axis=1))
    noisy, calm = np.flatnonzero(units > 0), Expansion.zero(len(box))
    drift, slopes = (code.value(name, start, system.idle, theta)[noisy] for name in names)
    scales = system.eps / (_CALM * units[noisy])
    for nudge in np.diag(units)[noisy]:
        nudged = [code.value(name, start + nudge, system.idle, theta)[noisy] for name in names]
        moves, rows = scales * (nudged[0] - drift), scales[:, None] * (nudged[1] - slopes)
        may_vanish = np.abs(moves) < np.abs(rows) @ (box.high - box.low) / 2
        moves, rows = moves[may_vanish], rows[may_vanish]
        calm = calm.plus(Expansion(moves @ moves / 2, moves @ rows, rows.T @ rows))
    return calm
