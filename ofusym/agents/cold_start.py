"""The first steps on a plant that a wrong feedback can blow up.

Feedback from a poor estimate is most violent where that estimate makes the plant hard to control. So until
the estimate's policy is safe, the agent leans on two things that hold for most plants in use: they can be
controlled at a modest cost, and they change little in one step. The data may overrule the second.
It also shakes the actions, since what they do is cheapest to learn while the state is still small.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from ofusym.agents.optimism import most_optimistic
from ofusym.agents.rehearsal import Rehearsal, Run
from ofusym.agents.situation import Situation
from ofusym.estimation.online import ConfidenceSet
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.quadratic import Expansion
from ofusym.planning import Solution
from ofusym.planning.noise import noisy
from ofusym.runtime.system import System

_DRAWS, _REACH = 6, 1.5  # from the posterior, and how far they are stretched so that few will do
_STEPS = 256  # in which a growth of 2% a step is plain
_RUINOUS = 10.0  # deviations of the reward, by which its mean falls
_BOLDNESS = 2.5  # that with which `ofu-biased` begins
# The usual share of one state by which it moves itself or another in a step, in units of their noise.
_CALM = 0.35
_STRENGTHS = 1.0, 0.2, 0.0  # of that belief, among which the data choose
_PROBE = 3.0  # deviations of the noise, by which a first probe should move the state: that is plain in a step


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
        if _is_ruinous(Rehearsal(system, theta, plan.outline, seed, _STEPS).own, usual):
            return True
    return False


def _is_ruinous(run: Run | None, usual: Run) -> bool:
    return not (run and run.rewards.mean() >= usual.rewards.mean() - _RUINOUS * usual.rewards.std())


def hopeful(situation: Situation) -> np.ndarray:
    """The theta that best trades gain against likelihood and calm."""
    region = situation.confidence_set
    calms = (_calm(situation.system).times(strength) for strength in _STRENGTHS)
    region = replace(region, leaning=max(calms, key=partial(_log_evidence, region)))
    plans = situation.playing, situation.plan(situation.estimate)
    variance = min((plan.variance for plan in plans if plan and plan.variance > 0), default=0.0)
    weight = _BOLDNESS * math.sqrt(situation.elapsed / variance) if variance else math.inf
    return most_optimistic(situation.within(region), weight)


def probing(situation: Situation, plan: Solution) -> np.ndarray:
    """Noise for the actions that have no bound. It fades with the doubt about what each one does."""
    system, rng, spread = situation.system, situation.rng, situation.confidence_set.basins[0].spread
    actions, widths = system.actions, system.parameters.high - system.parameters.low
    rehearsal = Rehearsal(system, plan.theta, plan.outline, int(rng.integers(2**63)), _STEPS)
    levels = np.zeros(len(actions))
    for unit in np.eye(len(actions))[actions.high - actions.low == np.inf]:
        moves, rows = _effect(system, 0.0, np.where(actions.high < np.inf, -unit, unit))
        doubt = np.linalg.norm(rows @ spread.T)
        mean_square = moves @ moves + np.sum((rows * widths) ** 2) / 12  # over the box
        if rehearsal.own and 0 < (level := _PROBE * doubt / mean_square) < math.inf:
            # A weak and costly action would need a probe that is ruinous itself.
            run = rehearsal.of(noisy(system, plan.outline.controller, level * unit, rng))
            levels += 0.0 if _is_ruinous(run, rehearsal.own) else level * unit
    return levels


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
    box, units = system.parameters, _noise_units(system)
    calm = Expansion.zero(len(box))
    for nudge in np.diag(units)[units > 0]:
        moves, rows = (part / _CALM for part in _effect(system, nudge, 0.0))
        may_vanish = np.abs(moves) < np.abs(rows) @ (box.high - box.low) / 2
        moves, rows = moves[may_vanish], rows[may_vanish]
        calm = calm.plus(Expansion(moves @ moves / 2, moves @ rows, rows.T @ rows))
    return calm


def _effect(
    system: System, nudge: np.ndarray | float, push: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """What a change of the start and of the idle action adds to a step, and the slopes of that in theta.

    Both are for the states that have noise, in its units.
    """
    units = _noise_units(system)
    drift, slopes = (
        (_at_centre(system, name, nudge, push) - _at_centre(system, name))[units > 0]
        for name in ("drift", "drift/parameters")
    )
    scales = system.eps / units[units > 0]
    return scales * drift, scales[:, None] * slopes


def _noise_units(system: System) -> np.ndarray:
    return np.sqrt(system.eps * (_at_centre(system, "noise") ** 2).sum(axis=1))


def _at_centre(
    system: System, name: str, nudge: np.ndarray | float = 0.0, push: np.ndarray | float = 0.0
) -> np.ndarray:
    theta = (system.parameters.low + system.parameters.high) / 2
    return system.equations.value(name, system.states.start + nudge, system.idle + push, theta)
