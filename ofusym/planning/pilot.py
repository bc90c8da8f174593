"""Following a policy for one run of a real plant, a step at a time."""

import math
from typing import Any

import numpy as np

from ofusym.runtime.arguments import Vector
from ofusym.runtime.jit import compiled, for_types_of
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, call


@compiled
def _apply(law: int, tile: np.ndarray, data: np.ndarray) -> None:
    call(law, 1, tile, data)


class Pilot:
    def __init__(self, system: System) -> None:
        visible, self._system = system.visible, system
        first, size = visible.inputs.start, len(visible)
        self.observation = Vector.of(
            visible, range(first), may_lack=system.is_filtered and not system.is_tracked
        )
        self.inputs = Vector.of(visible, visible.inputs)
        self._tile = np.zeros((size + len(system.actions), LANES))
        self._apply = for_types_of(_apply, 0, self._tile, np.empty(0))
        self._shown, self._chosen = np.split(self._tile[:, 0], [size])

    def __deepcopy__(self, memo: Any) -> "Pilot":
        """A copy's views would be of no tile."""
        return Pilot(self._system)

    def visible(self, what: str, observation: Any, inputs: Any) -> list[float]:
        return self.observation.checked(what, observation) + self.inputs.checked("inputs", inputs)

    def action(self, policy: Any, visible: list[float], moves_on: bool = False) -> np.ndarray:
        """The policy is a controller, or the next few actions as columns. Its filter `moves_on` or stays."""
        tile, limits = self._tile, self._system.constraints
        self._shown[:] = visible
        if not isinstance(policy, Controller):
            self._chosen[:] = (limits.nearest(self._states(), policy[:, :1]) if limits else policy)[:, 0]
        elif moves_on or not policy.memory:
            self._apply(policy.law.address, tile, policy.data)
        else:
            policy.choose(tile)  # type: ignore[attr-defined]
        action = self._chosen.copy()
        if limits and math.isnan(action[0]):
            limits.require_allowed(self._states(), action[:, None])
        return action

    def _states(self) -> np.ndarray:
        """As a column. No limit uses a hidden one."""
        states, shown = self._system.states, self._shown
        column, inputs = states.start.copy(), shown[self._system.visible.inputs]
        column[: states.hidden.start], column[states.inputs] = shown[: states.hidden.start], inputs
        return column[:, None]
