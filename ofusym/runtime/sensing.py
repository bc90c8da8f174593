"""The control law that stands between a plant and a controller that may see only its sensors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ofusym.runtime.jit import Routine
from ofusym.runtime.records import Rows
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.tiles import LANES, Controller, at, call, copy


class Formula(NamedTuple):
    """A kernel that fills the actions from what is visible."""

    routine: Routine
    numbers: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Listening(Controller):
    """A controller that must hear what came of each step, which `after` is given as a record."""

    after: Routine

    def witness(self, steps: np.ndarray, rows: Rows) -> None:
        """The same for past records, one a row."""
        raise NotImplementedError


class Sensing(Struct):
    seen: int  # these five are counts
    hidden: int
    sensors: int
    inputs: int
    actions: int
    first_draw: int  # the row of the first sensor's, in the plant's tile
    first_reading: int  # the row of the first sensor's mean, in `readings`
    read: int  # the address of the kernel of "reading" and "reading_noise", or 0
    theta: Doubles
    numbers: Doubles
    readings: Doubles  # its tile
    shown: Doubles  # the controller's tile
    law: int  # one of these two addresses is 0
    formula: int
    data: Doubles  # the law's, or the formula's numbers
    after: int  # the address of a listener's routine, which finds a record in `shown`
    told: int  # the actions and the outcomes
    duration_row: int  # in the plant's tile, or 0 if `shown` holds that of every step


def _sense(count: int, tile: Any, sensing: Any) -> None:
    shown, readings, seen, sensors = sensing.shown, sensing.readings, sensing.seen, sensing.sensors
    states, visible = seen + sensing.hidden + sensing.inputs, seen + sensors + sensing.inputs
    for row in range(states):
        copy(at(readings, row * LANES), at(tile, row * LANES), count)
        if not seen <= row < seen + sensing.hidden:
            place = row if row < seen else row + visible - states
            copy(at(shown, place * LANES), at(tile, row * LANES), count)
    if sensors:
        call(sensing.read, count, readings, sensing.theta, sensing.numbers)
    for j in range(sensors):
        mean = at(readings, (sensing.first_reading + j) * LANES)
        deviation, draw = at(mean, sensors * LANES), at(tile, (sensing.first_draw + j) * LANES)
        for lane in range(count):
            shown[(seen + j) * LANES + lane] = mean[lane] + deviation[lane] * draw[lane]
    if sensing.law:
        call(sensing.law, count, shown, sensing.data)
    else:
        call(sensing.formula, count, shown, sensing.theta, sensing.data)
    for j in range(sensing.actions):
        copy(at(tile, (states + j) * LANES), at(shown, (visible + j) * LANES), count)


def _tell(count: int, tile: Any, sensing: Any) -> None:
    """For one lane, whose visible states were the last to be shown."""
    visible = sensing.seen + sensing.inputs
    for j in range(sensing.told):
        sensing.shown[(visible + j) * LANES] = tile[(visible + sensing.hidden + j) * LANES]
    if sensing.duration_row:
        sensing.shown[(2 * visible + sensing.told) * LANES] = tile[sensing.duration_row * LANES]
    call(sensing.after, 1, sensing.shown, sensing.data)


sense, tell = (Routine(function, INTEGER, DOUBLES, Sensing.type) for function in (_sense, _tell))
