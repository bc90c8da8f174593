"""`read_log`: pair each row with the next one of its run, and leave out the pairs that cannot be trusted."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock, sparse
from ofusym.logs.columns import Columns, columns_of
from ofusym.logs.memory import from_memory
from ofusym.logs.names import Wanted
from ofusym.logs.table import Origin
from ofusym.logs.timeline import Timeline
from ofusym.results import counted
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.walls import PERIODIC

# A state this far past its range, as a share of the end's size, was only rounded.
_ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class Log:
    records: Records  # run by run, in time order
    dropped: int
    warnings: tuple[str, ...]
    origin: Origin = field(repr=False)
    rows: np.ndarray = field(repr=False)  # where each transition starts

    def row(self, transition: int) -> str:
        """Such as "line 12"."""
        return self.origin.row(int(self.rows[transition]))


def read_log(
    system: System,
    log: Any,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
) -> Log:
    """Read a path, a data frame or a mapping of columns. `column` maps the model's names to the log's."""
    columns = read_columns(log, Wanted.of(system, time, column))
    with np.errstate(invalid="ignore", over="ignore"):
        scale = clock.time_scale(system, columns, time_unit)
        timeline = Timeline(system, columns, scale, [*system.visible.names, *system.actions.names], False)
        return _Pairing(system, columns, timeline).log(scale is not None)


def read_columns(log: Any, wanted: Wanted) -> Columns:
    if not isinstance(log, str | os.PathLike):
        return columns_of(from_memory(log), wanted)
    from ofusym.logs.delimited import from_file

    with from_file(log, wanted) as table:
        return columns_of(table, wanted)


class _Pairing:
    def __init__(self, system: System, columns: Columns, timeline: Timeline) -> None:
        self._system, self._columns, self._origin = system, columns, columns.origin
        self._values, self._warnings = columns.values, columns.warnings
        self._warn = self._warnings.append
        self._rows, self._waits, self._is_kept = timeline.rows, timeline.waits, timeline.is_same_run
        self._dropped = 0

    def log(self, has_unit: bool) -> Log:
        system, values, waits = self._system, self._values, self._waits
        self._hold_actions()
        if waits is not None:
            self._drop(clock.gaps(system, waits, has_unit, self._warnings), "across a gap in time")
        self._drop_incomplete()
        self._keep_to_ranges()
        if not self._is_kept.any():
            reasons = "\n".join(self._warnings) or "each run needs at least two rows"
            raise ModelError("the log has no usable transition", Place(self._origin.file), reasons)
        kept = slice(None) if self._is_kept.all() else self._is_kept
        rows = self._rows[:-1][kept]
        records = Records.empty(system.step.rows, len(rows))
        for i, name in enumerate(system.states.names):
            records.states[i], records.next_states[i] = values[name][:-1][kept], values[name][1:][kept]
        for i, name in enumerate(system.actions.names):
            records.actions[i] = values[name][:-1][kept]
        follows_waits = has_unit and clock.uses_waits(system)
        records.durations[:] = waits[kept] if waits is not None and follows_waits else system.eps
        return Log(records, self._dropped, tuple(self._warnings), self._origin, rows)

    def _row(self, position: int | np.integer) -> str:
        return self._origin.row(self._rows[position])

    def _hold_actions(self) -> None:
        for name in self._system.actions.names:
            if (filled := sparse.held(self._values[name], self._is_kept)) is not None:
                self._values[name], header = filled, self._columns.headers[name]
                self._warn(f"column {header!r} seems written only on change, so a value holds until the next")

    def _drop_incomplete(self) -> None:
        for key, values in self._values.items():
            if not (is_finite := np.isfinite(values)).all():
                is_action = key in self._system.actions.names
                reason = f"with no value in column {self._columns.headers[key]!r}"
                self._drop_rows(~is_finite, reason, both_sides=not is_action)

    def _keep_to_ranges(self) -> None:
        states, actions = self._system.states, self._system.actions
        for box in (states, actions):
            for i, (name, low, high) in enumerate(zip(box.names, box.low, box.high, strict=True)):
                values = self._values[name]
                if (low, high) == (-np.inf, np.inf) or not ((values < low) | (values > high)).any():
                    continue
                slack = _ROUNDING * max(abs(end) for end in (low, high) if np.isfinite(end))
                is_out = ((values < low - slack) | (values > high + slack)) & np.isfinite(values)
                fault = f"{name!r} is outside its range [{low:g}, {high:g}]"
                is_wrapped = box is states and states.walls[i] == PERIODIC
                if is_wrapped:
                    self._values[name] = low + (values - low) % (high - low)
                elif box is states:
                    self._values[name] = np.clip(values, low, high)
                    self._drop_rows(is_out, f"where {fault}", both_sides=True)
                if is_out.any() and (is_wrapped or box is actions):
                    self._warn(
                        f"{fault} in {is_out.sum():,} of {len(values):,} rows, first at "
                        f"{self._row(is_out.argmax())}; "
                        f"it is {'wrapped into the range' if is_wrapped else 'used as it stands'}"
                    )

    def _drop_rows(self, is_bad: np.ndarray, reason: str, both_sides: bool) -> None:
        is_touched = is_bad[:-1] | (is_bad[1:] & both_sides)
        first = int((is_touched & self._is_kept).argmax())
        self._drop(is_touched, reason, first + (not is_bad[first]))

    def _drop(self, is_touched: np.ndarray, reason: str, culprit: int | None = None) -> None:
        is_lost = is_touched & self._is_kept
        if count := int(np.count_nonzero(is_lost)):
            row = self._row(is_lost.argmax() if culprit is None else culprit)
            self._warn(f"dropped {counted(count, 'transition')} {reason}, first at {row}")
            self._is_kept, self._dropped = self._is_kept & ~is_lost, self._dropped + count
