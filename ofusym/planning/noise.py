"""Exploration noise on a controller's actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.planning.feedback.memory import Remembering
from ofusym.runtime.jit import Routine
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, call

# The draws repeat after so many steps. The plant's noise does not, so they stay independent of it.
_DRAWS = 4093


class _Noise(Struct):
    law: int
    data: Doubles
    states: int
    actions: int
    low: Doubles
    high: Doubles
    is_finite: Integers
    draws: Doubles  # for each step and action: what to add, or the choice to make instead unless it is NaN
    step: Integers  # one number, which each action moves on


def _with_noise(count: int, tile: Any, noise: Any) -> None:
    call(noise.law, count, tile, noise.data)
    for lane in range(count):
        for j in range(noise.actions):
            place, draw = (noise.states + j) * LANES + lane, noise.draws[noise.step[0] * noise.actions + j]
            if not noise.is_finite[j]:
                tile[place] = min(max(tile[place] + draw, noise.low[j]), noise.high[j])
            elif not np.isnan(draw):
                tile[place] = draw
        noise.step[0] = (noise.step[0] + 1) % _DRAWS


with_noise = Routine(_with_noise, INTEGER, DOUBLES, _Noise.type)


@dataclass(frozen=True, eq=False, kw_only=True)
class Noisy(Controller):
    """It serves one run, and counts the steps itself."""

    plain: Controller
    step: np.ndarray


def noisy(system: System, controller: Controller, levels: np.ndarray, rng: np.random.Generator) -> Controller:
    """A level is a standard deviation, or for a finite set the chance of a choice at random."""
    if isinstance(controller, Remembering):  # the filter must know what was played
        return controller.with_policy(noisy(system, controller.policy, levels, rng))
    actions, draws = system.actions, levels * rng.standard_normal((_DRAWS, len(levels)))
    for j, choices in enumerate(actions.choices):
        if choices is not None:
            draws[:, j] = np.where(rng.random(_DRAWS) < levels[j], rng.choice(choices, _DRAWS), np.nan)
    noise = _Noise(
        law=controller.law.address,
        data=controller.data,
        states=len(system.states),
        actions=len(actions),
        low=actions.low,
        high=actions.high,
        is_finite=np.array([choices is not None for choices in actions.choices], np.int64),
        draws=draws,
        step=np.zeros(1, np.int64),
    )
    policy = Controller(with_noise, noise.as_doubles(), len(actions))
    policy = system.constraints.after(policy) if system.constraints else policy
    return Noisy(policy.law, policy.data, len(actions), plain=controller, step=noise.step)


def wind(controller: Controller, step: int) -> None:
    """Make its next draw that of this step."""
    if isinstance(policy := getattr(controller, "policy", controller), Noisy):
        policy.step[0] = step % _DRAWS


def without_noise(controller: Controller) -> Controller:
    if isinstance(controller, Remembering) and isinstance(controller.policy, Noisy):
        return controller.with_policy(controller.policy.plain)
    return controller.plain if isinstance(controller, Noisy) else controller
