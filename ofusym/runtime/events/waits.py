"""What every stage knows of the step under `clock events`. `codegen.events` writes its kernels."""

from typing import Protocol

import numpy as np

from ofusym.runtime.events.course import Course
from ofusym.runtime.records import Rows
from ofusym.runtime.structs import Doubles, Struct

# After a record, a tile has these rows: what the step pays, the most that it may last, a uniform draw that
# picks the event, and then exponential draws. The draws' standard normals follow, from `Rows.end` on.
PAID, LIMIT, PICK, EXPONENTIALS = range(4)
NO_EVENT = 2.0  # as a pick


class Waits(Struct):
    """The step at one theta. Its arrays are scratch space, so each thread needs its own."""

    # The address of generated code that fills the counts, the next states, the duration and PAID. Where it
    # has no closed form, it leaves NaN in the row `next_states`, which is the duration if there is no state.
    quick: int
    theta: Doubles
    numbers: Doubles
    course: Course  # blank until a step needs it
    carried: int  # the states before the inputs
    states: int
    next_states: int  # these four are rows
    duration: int
    draws: int
    end: int
    normals: int


class EventStep(Protocol):
    rows: Rows
    tile_rows: int
    flowing: list[int]  # the states that move between events
    has_closed_form: bool  # wherever no rate is on its way down to a level below zero, or up from below

    def waits(self, theta: np.ndarray, is_sequential: bool, has_course: bool) -> Waits:
        """If `is_sequential`, lane k + 1 starts where lane k ends, and `quick` is a stepping loop."""

    def last_point(self, column: np.ndarray) -> np.ndarray:
        """The states at which a course failed, from its lane of the tile."""

    def texts(self) -> list[str]:
        """The generated functions behind it, for people to read."""
