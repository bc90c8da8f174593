"""Observed steps of a plant, simulated or real."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.runtime.tiles import doubles


@dataclass(frozen=True, eq=False)
class Transitions:
    """One column for each transition. Rows: states, actions, next states, and the step in time."""

    table: np.ndarray
    dimension: int  # the number of states

    @classmethod
    def of(cls, states: Any, actions: Any, next_states: Any, steps: Any) -> "Transitions":
        steps = np.broadcast_to(steps, np.shape(states)[1])
        return cls(doubles(np.vstack([states, actions, next_states, steps])), len(states))

    @property
    def size(self) -> int:
        return self.table.shape[1]

    @property
    def states(self) -> np.ndarray:
        return self.table[: self.dimension]

    @property
    def actions(self) -> np.ndarray:
        return self.table[self.dimension : -1 - self.dimension]

    @property
    def next_states(self) -> np.ndarray:
        return self.table[-1 - self.dimension : -1]

    @property
    def steps(self) -> np.ndarray:
        return self.table[-1]

    def take(self, columns: slice | np.ndarray) -> "Transitions":
        return Transitions(doubles(self.table[:, columns]), self.dimension)
