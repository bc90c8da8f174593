"""Steps of a plant, simulated or real, and the one description of where their parts lie."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ofusym.runtime.tiles import LANES, doubles


class Rows(NamedTuple):
    """The first row of each part of a step, in a table or a tile. The states come first, from row 0.

    A record ends before `draws`. A kernel that reads records writes its outputs from there on.
    Records for a filter have one more row after the duration, which marks where runs begin.
    """

    actions: int
    next_states: int
    duration: int
    draws: int
    end: int
    outcomes: int  # the draws and the counts lie between the actions and the next states

    @classmethod
    def of(cls, states: int, actions: int, draws: int, marks_runs: bool = False, outcomes: int = 0) -> "Rows":
        duration = 2 * states + actions + outcomes
        first_draw = duration + 1 + marks_runs
        return cls(states, duration - states, duration, first_draw, first_draw + draws, states + actions)

    def tile(self) -> np.ndarray:
        """With room for the reward, which takes the place of the first draw."""
        return np.zeros((self.end + 1, LANES))


@dataclass(frozen=True, eq=False)
class Records:
    """One column for each step."""

    table: np.ndarray
    rows: Rows

    @classmethod
    def empty(cls, rows: Rows, size: int) -> "Records":
        records = cls(np.empty((rows.draws, size)), rows)
        records.begins[:] = 0.0
        return records

    @classmethod
    def of(cls, rows: Rows, states: Any, actions: Any, next_states: Any, durations: Any) -> "Records":
        """The `actions` are followed by any outcomes."""
        records = cls.empty(rows, np.shape(states)[1])
        records.states[:], records.given[:] = states, actions
        records.next_states[:], records.durations[:] = next_states, durations
        return records

    @property
    def size(self) -> int:
        return self.table.shape[1]

    @property
    def states(self) -> np.ndarray:
        return self.table[: self.rows.actions]

    @property
    def actions(self) -> np.ndarray:
        return self.table[self.rows.actions : self.rows.outcomes]

    @property
    def outcomes(self) -> np.ndarray:
        return self.table[self.rows.outcomes : self.rows.next_states]

    @property
    def given(self) -> np.ndarray:
        """The actions and the outcomes, which together are the "actions" of the equations."""
        return self.table[self.rows.actions : self.rows.next_states]

    @property
    def next_states(self) -> np.ndarray:
        return self.table[self.rows.next_states : self.rows.duration]

    @property
    def durations(self) -> np.ndarray:
        return self.table[self.rows.duration]

    @property
    def begins(self) -> np.ndarray:
        """For a filter, a row that is positive where a run begins, and negative after an outage."""
        return self.table[self.rows.duration + 1 : self.rows.draws]

    def take(self, columns: slice | np.ndarray) -> "Records":
        return Records(doubles(self.table[:, columns]), self.rows)
