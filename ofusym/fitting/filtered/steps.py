"""One step of the filter from each of many estimates, side by side."""

from typing import Any, NamedTuple

import numpy as np

from ofusym.runtime import filtering
from ofusym.runtime.filtering import Stages
from ofusym.runtime.jit import compiled
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, at, doubles, load, store

_COLUMNS_A_CALL = 2**14  # so that Ctrl-C is heard
as_stages = Stages.viewer()


class Stepped(NamedTuple):
    means: np.ndarray  # of the readings
    variances: np.ndarray
    estimates: np.ndarray


def stepped(
    system: System,
    theta: np.ndarray,
    records: Records,
    estimates: np.ndarray,
    readings: np.ndarray | float = np.nan,
    share: float = 1.0,
) -> Stepped:
    """Predict through a `share` of each record, and take in these readings. All are in columns."""
    own = system.filter
    rows, box = own.rows, system.visible
    given = np.zeros((rows.theta, records.size))
    changes = (records.next_states - records.states)[box.is_interpolated]
    given[: own.readings], given[own.readings : rows.actions] = readings, np.nan
    given[rows.actions : rows.slopes] = records.actions
    given[rows.slopes : rows.duration] = (changes / records.durations)[: rows.duration - rows.slopes]
    given[rows.duration] = share * records.durations
    laws, after = np.empty((2 * own.readings, records.size)), np.empty_like(estimates := doubles(estimates))
    tile = own.tile(theta, system.eps)
    for first in range(0, records.size, _COLUMNS_A_CALL):
        last = min(first + _COLUMNS_A_CALL, records.size)
        _step(own.stages.address, tile, given, estimates, laws, after, first, last)
    return Stepped(laws[: own.readings], laws[own.readings :], after)


@compiled
def _step(
    address: int, tile: Any, given: Any, before: Any, laws: Any, after: Any, first: int, last: int
) -> None:
    stages = as_stages(address)
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        load(tile, 0, given, start, count)
        load(tile, stages.rows.posterior, before, start, count)
        filtering.predict(stages, count, at(tile, 0))
        filtering.update(stages, count, at(tile, 0))
        store(tile, stages.rows.predicted, laws, start, count)
        store(tile, stages.rows.posterior, after, start, count)
