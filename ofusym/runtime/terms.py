"""What the likelihood of a model with outcomes knows of its kernel. `codegen.events.terms` writes it.

Each term has a kind, an observed value and two arguments:

    a law of `runtime.laws`   its own two. A law that has only one takes it second, after a 1.
    POISSON                   the exposure and the rate. That also serves an event whose rate holds still.
    MOVING                    for another event: its rate integrated over the wait, and its rate at the end.
    EXACT                     for a seen state with no noise: nothing, and the predicted value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ofusym.runtime import laws
from ofusym.runtime.events.course import Course
from ofusym.runtime.jit import inlined
from ofusym.runtime.structs import Doubles, Struct
from ofusym.runtime.tiles import LANES, at, call

MOVING, EXACT = len(laws.NAMES), len(laws.NAMES) + 1


class Term(NamedTuple):
    name: str
    kind: int
    value: int  # its row in a record
    first: int  # the row of its first argument in the tile, which the second follows
    parameters: np.ndarray
    slopes: np.ndarray  # for each of those, the rows of both arguments' slopes; -1 where there is none


class TermKernel(NamedTuple):
    """Either kernels or stepping loops to call in turn, or else a course for each record."""

    stages: list[int]
    course: Course
    carried: int  # rows from 0 on: the hidden states, and then any slopes of theirs


class _Stage(Struct):
    routine: int


class Kernel(Struct):
    """A `TermKernel` for compiled code."""

    size: int
    stages: list[_Stage]
    course: Course
    carried: int
    numbers: Doubles
    first_record_row: int
    record_rows: int
    next_carried: int


@inlined
def evaluate(kernel: Any, count: int, tile: Any, theta: Any) -> None:
    """For consecutive records, one a lane. The first lane holds what is carried into them."""
    for k in range(kernel.size):
        call(kernel.stages[k].routine, count, tile, theta, kernel.numbers, 0, theta)
    for lane in range(0 if kernel.size else count):
        for i in range(kernel.carried if lane else 0):
            tile[i * LANES + lane] = tile[(kernel.next_carried + i) * LANES + lane - 1]
        call(kernel.course.follow, kernel.course, at(tile, lane), theta, 0)
        call(kernel.course.end, 1, at(tile, lane), theta, kernel.numbers)


@dataclass(frozen=True, eq=False)
class Terms:
    members: tuple[Term, ...]
    first_record_row: int  # in the tile
    next_carried: int
    tile_rows: int
    numbers: np.ndarray
    work: int
    kernel: Callable[[bool], TermKernel]  # with slopes or without
    needed_draws: tuple[str, ...]
    carried_slopes: np.ndarray  # for each, its hidden state and its parameter

    def compiled(self, has_slopes: bool) -> Kernel:
        """With scratch space of its own."""
        stages, course, carried = self.kernel(has_slopes)
        return Kernel(
            size=len(stages),
            stages=[_Stage(routine=address) for address in stages],
            course=course.with_own_work(),
            carried=carried,
            numbers=self.numbers,
            first_record_row=self.first_record_row,
            record_rows=self.next_carried - self.first_record_row,
            next_carried=self.next_carried,
        )
