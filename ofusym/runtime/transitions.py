"""Observed steps of a plant, simulated or real."""

from typing import NamedTuple

import numpy as np

from ofusym.runtime.tiles import doubles


class Transitions(NamedTuple):
    """C-contiguous doubles with one column for each transition."""

    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    steps: np.ndarray  # one row: the step in time that each took, which is usually eps

    @property
    def size(self) -> int:
        return self.states.shape[1]

    def take(self, columns: slice | np.ndarray) -> "Transitions":
        return Transitions(*(doubles(part[:, columns]) for part in self))
