"""Following a policy for one run of a real plant, a step at a time."""

import math

import numpy as np

from ofusym.runtime.jit import compiled, for_types_of
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, call


@compiled
def _apply(law: int, tile: np.ndarray, data: np.ndarray) -> None:
    call(law, 1, tile, data)


class Pilot:
    def __init__(self, system: System) -> None:
        self._constraints, size = system.constraints, len(system.states)
        tile = np.zeros((size + len(system.actions), LANES))
        self._tile, self._size = tile, size
        self._apply = for_types_of(_apply, 0, tile, np.empty(0))

    def action(self, policy: Controller | np.ndarray, state: list[float]) -> np.ndarray:
        """The policy is a controller, or the next few actions as columns."""
        tile, size, constraints = self._tile, self._size, self._constraints
        tile[:size, 0] = state
        if isinstance(policy, Controller):
            self._apply(policy.law.address, tile, policy.data)
            action = tile[size:, 0].copy()
        else:
            action = (constraints.nearest(tile[:size, :1], policy[:, :1]) if constraints else policy)[:, 0]
        if constraints and math.isnan(action[0]):
            constraints.require_allowed(tile[:size, :1], action[:, None])
        return action
