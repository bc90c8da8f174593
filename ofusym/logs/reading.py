"""`read_log`: pair each row with the next one of its run, and leave out the pairs that cannot be trusted."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock
from ofusym.logs.columns import Columns, Origin, from_memory
from ofusym.logs.names import RUN, TIME, Wanted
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
    wanted = Wanted.of(system, time, column)
    if isinstance(log, str | os.PathLike):
        from ofusym.logs.delimited import from_file

        columns = from_file(log, wanted)
    else:
        columns = from_memory(log, wanted)
    with np.errstate(invalid="ignore", over="ignore"):
        return _Pairing(system, columns).log(time_unit)


class _Pairing:
    def __init__(self, system: System, columns: Columns) -> None:
        self._system, self._columns, self._origin = system, columns, columns.origin
        self._values, self._warnings = columns.values, columns.warnings
        self._warn = self._warnings.append
        self._rows = np.arange(len(self._values[system.states.names[0]]))
        self._skip_empty_rows()
        if len(self._rows) < 2:
            message = f"the log has {len(self._rows)} rows of data, and a transition needs two"
            raise ModelError(message, Place(self._origin.file))
        self._is_kept = self._within_runs()
        self._dropped = 0

    def log(self, time_unit: str | None) -> Log:
        system, values = self._system, self._values
        scale = clock.time_scale(system, self._columns, time_unit)
        waits = self._waits(scale) if TIME in values else None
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
        records.durations[:] = waits[kept] if waits is not None and clock.uses_waits(system) else system.eps
        return Log(records, self._dropped, tuple(self._warnings), self._origin, rows)

    def _row(self, position: int | np.integer) -> str:
        return self._origin.row(self._rows[position])

    def _select(self, rows: np.ndarray | slice) -> None:
        self._rows = self._rows[rows]
        self._values.update({key: values[rows] for key, values in self._values.items()})

    def _skip_empty_rows(self) -> None:
        """Without time stamps, an empty row may be a lost reading, unless every other line is empty."""
        first, *others = (values for key, values in self._values.items() if key != RUN)
        if not (is_empty := np.isnan(first)).any():
            return
        for values in others:
            is_empty &= np.isnan(values)
        filled = np.flatnonzero(~is_empty)
        is_skipped = TIME in self._values or (np.diff(filled) > 1).all()
        self._select(filled if is_skipped else slice(filled[0], filled[-1] + 1))

    def _within_runs(self) -> np.ndarray:
        if RUN not in self._values:
            return np.ones(len(self._rows) - 1, bool)
        runs = self._values.pop(RUN)
        if np.isnan(runs).any():  # a label holds until the next one
            labelled = np.maximum.accumulate(np.arange(len(runs)) * ~np.isnan(runs))
            runs = np.nan_to_num(runs[labelled], nan=-1.0)
        if np.count_nonzero(np.diff(runs)) > len(runs) / 2:  # the runs take turns
            order = np.argsort(runs, kind="stable")
            runs = runs[order]
            self._select(order)
        return runs[1:] == runs[:-1]

    def _waits(self, scale: float | None) -> np.ndarray:
        waits = np.diff(self._values[TIME])
        waits[~self._is_kept] = np.nan
        if np.count_nonzero(waits < 0) > 1 and not (waits >= 0).any():
            self._warn("the times run backward throughout, so the rows are read from last to first")
            self._select(slice(None, None, -1))
            self._is_kept, waits = self._is_kept[::-1], -waits[::-1]
        self._check_order(waits)
        if scale not in (None, 1.0):
            waits /= scale
        longest = clock.longest_wait(self._system, waits, scale is not None, self._warnings)
        self._drop((waits > longest) & (waits < np.inf), "across a gap in time")
        return waits

    def _check_order(self, waits: np.ndarray) -> None:
        header = self._columns.headers[TIME]
        # Events on a Poisson clock may come closer together than the stamps can tell.
        wrong = np.flatnonzero(waits < 0 if self._system.is_poisson else waits <= 0)
        if len(wrong := wrong[np.isfinite(waits[wrong])]):
            fault = "repeats that of" if waits[wrong[0]] == 0 else "goes backward from"
            message = f"the time in column {header!r} {fault} {self._row(wrong[0])}"
            message += f", and {len(wrong) - 1:,} more are out of order" if len(wrong) > 1 else ""
            cure = "sort the rows by time and remove repeats, or tell separate runs apart in a column 'run'"
            raise self._origin.error(int(self._rows[wrong[0] + 1]), message, cure)
        if self._system.is_poisson and (is_tied := waits == 0).any():
            row = self._row(is_tied.argmax() + 1)
            self._warn(f"repeated times count as separate events: {is_tied.sum():,}, the first at {row}")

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
