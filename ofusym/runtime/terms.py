"""What the likelihood of a model with outcomes knows of its kernel. `codegen.events.terms` writes it.

Each term has a kind, an observed value and two arguments:

    a law of `runtime.laws`   its own two. A law that has only one takes it second, after a 1.
    POISSON                   the exposure and the rate. That also serves an event whose rate holds still.
    MOVING                    for another event: its rate integrated over the wait, and its rate at the end.
    EXACT                     for a seen state with no noise: nothing, and the predicted value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ofusym.runtime import laws
from ofusym.runtime.events.course import Course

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
