"""The states that a plan takes to keep their present values: inputs, and hidden ones that only wander."""

from typing import Any

import numpy as np

from ofusym.planning.interface import Outline, Pinned
from ofusym.runtime.jit import Routine
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, at, call, copy

# A wandering state with no range is covered for so many deviations, after so many steps.
_DEVIATIONS, _STEPS = 2, 1000


def reference(system: System, cover: Pinned, theta: np.ndarray | None = None) -> np.ndarray:
    """The start from which the gain is taken. Without theta, hidden states are at their stand-ins."""
    states = system.states
    start = states.start.copy()
    for k in states.inputs:
        low, high = cover.get(k, (states.low[k], states.high[k]))
        if not (states.has_start[k] and low <= start[k] <= high) and high - low < np.inf:
            start[k] = (low + high) / 2
    return start if theta is None else system.start(theta, states=start)


def covered(system: System, cover: Pinned, start: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """For each state, the two ends within which plans are made if it is held."""
    states, point = system.states, (start, np.zeros(len(system.actions)), theta)
    ends, wandering = np.column_stack([start, start]), system.is_held.copy()
    wandering[states.inputs] = False
    if wandering.any():
        deviation, noise = (system.equations.value(name, *point) for name in ("start_noise", "noise"))
        reach = _DEVIATIONS * np.sqrt(deviation**2 + _STEPS * system.eps * (noise**2).sum(axis=1))
        ends += np.outer(np.where(wandering, reach, 0.0), [-1, 1])
    declared = np.column_stack([states.low, states.last])
    ends = np.where(np.isfinite(declared).all(axis=1, keepdims=True), declared, ends.T.clip(*declared.T).T)
    for k, own in cover.items():
        ends[k] = own
    return ends


class _Unheld(Struct):
    law: int  # of a policy on the moving states alone
    data: Doubles
    scratch: Doubles
    states: int
    moving: int
    rows: Integers
    actions: int


def _on_moving_states(count: int, tile: Any, own: Any) -> None:
    for k in range(own.moving):
        copy(at(own.scratch, k * LANES), at(tile, own.rows[k] * LANES), count)
    call(own.law, count, own.scratch, own.data)
    for j in range(own.actions):
        copy(at(tile, (own.states + j) * LANES), at(own.scratch, (own.moving + j) * LANES), count)


on_moving_states = Routine(_on_moving_states, INTEGER, DOUBLES, _Unheld.type)


def outline_at(system: System, start: np.ndarray, pinned: Outline) -> Outline:
    """On all the states, from that of the system with its held states pinned at `start`."""
    moving, policy = np.flatnonzero(~system.is_held), pinned.controller
    own = _Unheld(
        law=policy.law.address,
        data=policy.data,
        scratch=np.zeros((len(moving) + policy.actions, LANES)),
        states=len(system.states),
        moving=len(moving),
        rows=moving,
        actions=policy.actions,
    )
    controller = Controller(on_moving_states, own.as_doubles(), policy.actions)
    return Outline(controller, lambda states, actions: pinned.loss_rates(states[moving], actions), start)


def near_start(system: System) -> tuple[str, ...]:
    """The warning that a gain needs if some held states wander."""
    noisy = system.equations.entries("noise")[:, 0]
    names = [system.states.names[k] for k in system.states.hidden if system.is_held[k] and k in noisy]
    warning = f"the gain is that near the start of {', '.join(names)}, and changes as that wanders off"
    return (warning,) if names else ()
