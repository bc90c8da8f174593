"""`read_log`: find the columns, put the rows in order, and make records of them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym.logs import clock
from ofusym.logs.columns import Columns, columns_of
from ofusym.logs.memory import from_memory
from ofusym.logs.names import Wanted
from ofusym.logs.outcomes import outcome_log
from ofusym.logs.pairing import Log, Pairing
from ofusym.logs.series import Series
from ofusym.logs.timeline import Timeline
from ofusym.runtime.system import System


def read_log(
    system: System,
    log: Any,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    as_series: bool = False,
) -> Log:
    """Read a path, a data frame or a mapping of columns. `column` maps the model's names to the log's.

    A model with hidden states or sensors always gets a series: unbroken runs, with NaN for a lost reading.
    """
    as_series = as_series or system.is_filtered
    columns = read_columns(log, Wanted.of(system, time, column).sparing(_unneeded_draws(system)))
    with np.errstate(invalid="ignore", over="ignore"):
        scale = clock.time_scale(system, columns, time_unit)
        if system.outcomes:
            return outcome_log(system, columns, scale)
        timeline = Timeline(system, columns, scale, [*system.visible.names, *system.actions.names], as_series)
        return (Series if as_series else Pairing)(system, columns, timeline).log(scale is not None)


def _unneeded_draws(system: System) -> list[str]:
    """Those whose laws are known, and which nothing that is fitted uses."""
    if not system.outcomes.draws:
        return []
    code, is_used = system.equations, np.zeros(len(system.idle), bool)
    if not system.is_event_driven and system.parameters_in("drift", "noise").any():
        is_used = np.vstack([code.mentions(name, "actions") for name in ("drift", "noise")]).sum(axis=0) > 0
    pairs = zip(
        system.outcomes.names[: len(system.outcomes.draws)], is_used[len(system.actions) :], strict=False
    )
    return [name for name, used in pairs if not used and name not in system.terms.needed_draws]


def read_columns(log: Any, wanted: Wanted) -> Columns:
    if not isinstance(log, str | os.PathLike):
        return columns_of(from_memory(log), wanted)
    from ofusym.logs.delimited import from_file

    with from_file(log, wanted) as table:
        return columns_of(table, wanted)
