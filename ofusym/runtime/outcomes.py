"""The draws and the counts of a step, and the control law that makes them once the action is chosen."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.errors import Place
from ofusym.runtime.boxes import Box
from ofusym.runtime.jit import Routine
from ofusym.runtime.laws import POISSON, quantile
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, copy


@dataclass(frozen=True, eq=False)
class Outcomes(Box):
    """The draws in their order, and then the count of each event."""

    laws: tuple[int, ...]  # of the draws, as codes of `runtime.laws`
    is_whole: np.ndarray
    places: tuple[Place, ...]
    equation_places: tuple[Place, ...]  # for the faults of a wait
    reward_place: Place
    stepped: Place | None = None  # of a `next` equation on a stepping clock, which has no diffusive limit

    @property
    def draws(self) -> range:
        return range(len(self.laws))

    @property
    def events(self) -> range:
        return range(len(self.laws), len(self))

    def is_impossible(self, j: int, values: Any) -> Any:
        """Whatever the parameters. NaN, for a value that is missing, is not."""
        return (values < self.low[j]) | (values > self.high[j]) | (self.is_whole[j] & (values % 1 > 0))

    def demand(self, j: int) -> str:
        kind = "a whole number" if self.is_whole[j] else "a number"
        return f"{self.names[j]!r} is {kind} in [{self.low[j]:g}, {self.high[j]:g}]"


class Drawing(Struct):
    law: int  # the address of the policy, or 0 if the tile holds the actions
    data: Doubles
    kernel: int  # of "law", and on a stepping clock of "rate"
    theta: Doubles
    numbers: Doubles
    scratch: Doubles  # its tile
    first_outcome: int  # these three are rows
    first_argument: int
    first_normal: int
    draws: int
    counts: int
    laws: Integers
    is_chained: Integers  # for each draw, whether its arguments use earlier ones
    eps: float
    gamma_inverse: int
    after: int  # the address of a law that hears of the outcomes, or 0
    after_data: Doubles


def _draw(count: int, tile: Any, drawing: Any) -> None:
    if drawing.law:
        call(drawing.law, count, tile, drawing.data)
    scratch, draws = drawing.scratch, drawing.draws
    for row in range(drawing.first_outcome):
        copy(at(scratch, row * LANES), at(tile, row * LANES), count)
    for j in range(draws + drawing.counts):
        if j == 0 or (j < draws and drawing.is_chained[j]):
            call(drawing.kernel, count, scratch, drawing.theta, drawing.numbers)
        first = at(scratch, (drawing.first_argument + j + min(j, draws)) * LANES)
        value, normal = (
            at(tile, (drawing.first_outcome + j) * LANES),
            at(tile, (drawing.first_normal + j) * LANES),
        )
        for lane in range(count):
            if j < draws:
                law, a, b = drawing.laws[j], first[lane], first[LANES + lane]
            else:
                law, a, b = POISSON, drawing.eps * first[lane], 0.0
            value[lane] = quantile(law, a, b, normal[lane], drawing.gamma_inverse)
        copy(at(scratch, (drawing.first_outcome + j) * LANES), value, count)
    if drawing.after:
        call(drawing.after, count, tile, drawing.after_data)


draw = Routine(_draw, INTEGER, DOUBLES, Drawing.type)
