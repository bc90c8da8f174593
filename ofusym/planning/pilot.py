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
        first, self._size = visible.inputs.start, len(visible)
        self.observation = Vector.of(visible, range(first), may_lack=system.is_filtered)
        self.inputs = Vector.of(visible, visible.inputs)
        self._tile = np.zeros((self._size + len(system.actions), LANES))
        self._apply = for_types_of(_apply, 0, self._tile, np.empty(0))

    def visible(self, what: str, observation: Any, inputs: Any) -> list[float]:
        return self.observation.checked(what, observation) + self.inputs.checked("inputs", inputs)

    def action(self, policy: Any, visible: list[float], moves_on: bool = False) -> np.ndarray:
        """The policy is a controller, or the next few actions as columns. Its filter `moves_on` or stays."""
        tile, size, limits = self._tile, self._size, self._system.constraints
        tile[:size, 0] = visible
        if not isinstance(policy, Controller):
            tile[size:, :1] = limits.nearest(self._states(), policy[:, :1]) if limits else policy[:, :1]
        elif moves_on or not policy.memory:
            self._apply(policy.law.address, tile, policy.data)
        else:
            policy.choose(tile)  # type: ignore[attr-defined]
        action = tile[size:, 0].copy()
        if limits and math.isnan(action[0]):
            limits.require_allowed(self._states(), action[:, None])
        return action

    def _states(self) -> np.ndarray:
        """As a column. No limit uses a hidden one."""
        states, shown = self._system.states, self._tile[: self._size, 0]
        column, inputs = states.start.copy(), shown[self._system.visible.inputs]
        column[: states.hidden.start], column[states.inputs] = shown[: states.hidden.start], inputs
        return column[:, None]
