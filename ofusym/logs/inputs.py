"""`read_inputs`: the inputs of a log alone, for a plant to meet again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock, sparse
from ofusym.logs.names import RUN, TIME, Wanted
from ofusym.logs.reading import read_columns
from ofusym.logs.timeline import Timeline
from ofusym.runtime.system import System
from ofusym.simulation.replay import Replay


def read_inputs(
    system: System,
    log: Any,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
) -> Replay:
    """The options are those of `read_log`. An input with a declared value needs no column."""
    box = system.states
    if not box.inputs:
        raise ModelError("the model has no input to replay", Place(system.file), "declare one: input w = 0")
    names = [box.names[i] for i in box.inputs]
    wanted = Wanted.of(system, time, column).only(*names, TIME, RUN)
    spared = {box.names[i] for i in box.inputs if box.has_start[i] and wanted.headers[box.names[i]] in names}
    columns = read_columns(log, wanted.sparing(spared))
    with np.errstate(invalid="ignore", over="ignore"):
        scale = clock.time_scale(system, columns, time_unit)
        timeline = Timeline(system, columns, scale, [name for name in names if name in columns.values], True)
    waits = np.full(len(timeline.rows) - 1, np.nan) if timeline.waits is None or not scale else timeline.waits
    usual = float(np.median(known)) if len(known := waits[waits > 0]) else system.eps
    times = np.append(0.0, np.nan_to_num(waits, nan=usual).cumsum())  # runs follow one another
    values = np.repeat(box.start[box.inputs, None], len(times), axis=1)
    for row, name, is_interpolated in zip(values, names, box.is_interpolated[box.inputs], strict=True):
        if name not in columns.values:
            columns.warnings.append(f"the log has no column {name!r}, so that input stays at {row[0]:g}")
        elif not np.isfinite(columns.values[name]).any():
            raise ModelError(f"column {columns.headers[name]!r} has no value", columns.origin.header)
        else:
            row[:] = sparse.completed(columns.values[name], times, is_interpolated)
    return Replay(times, values, box.is_interpolated[box.inputs], times[-1] + usual, tuple(columns.warnings))
