"""The first steps on a plant that a wrong feedback can blow up.

Feedback from a poor estimate is most violent where that estimate makes the plant hard to control. So until
the estimate's policy is safe, the agent leans on two things that hold for most plants in use: they can be
controlled at a modest cost, and they change little in one step. The data may overrule the second.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ofusym.agents.optimism import most_optimistic
from ofusym.agents.rehearsal import Rehearsal
from ofusym.agents.situation import Situation
from ofusym.estimation.online import ConfidenceSet
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.system import System

_DRAWS, _REACH = 6, 1.5  # from the posterior, and how far they are stretched so that few will do
_STEPS = 256  # in which a growth of 2% a step is plain
_RUINOUS = 10.0  # deviations of the reward, by which its mean falls
_BOLDNESS = 2.5  # that with which `ofu-biased` begins
# The usual share of one state by which it moves itself or another in a step, in units of their noise.
_CALM = 0.35
_STRENGTHS = 1.0, 0.2, 0.0  # of that belief, among which the data choose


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
    region = situation.confidence_set
    calms = (_calm(situation.system).times(strength) for strength in _STRENGTHS)
    region = replace(region, leaning=max(calms, key=partial(_log_evidence, region)))
    plans = situation.playing, situation.plan(situation.estimate)
    variance = min((plan.variance for plan in plans if plan and plan.variance > 0), default=0.0)
    weight = _BOLDNESS * math.sqrt(situation.elapsed / variance) if variance else math.inf
    return most_optimistic(situation.within(region), weight)


def _log_evidence(region: ConfidenceSet, leaning: Expansion) -> float:
    """How well the prior with this leaning foresaw the data, by Laplace's method and up to a constant."""
    best, prior = region.basins[0], region.prior
    after = Minimum(best.theta, best.at.plus(leaning.moved(best.theta - prior.centre)), True)
    before = Minimum(prior.centre, prior.quadratic.plus(leaning), True)
    return _log_mass(after) - _log_mass(before)


def _log_mass(at: Minimum) -> float:
    return at.log_volume - at.at.loss + 0.5 * float(np.sum((at.spread @ at.at.gradient) ** 2))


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
