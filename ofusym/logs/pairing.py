"""Pair each row with the next one of its run, and leave out the pairs that cannot be trusted."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock, sparse
from ofusym.logs.columns import Columns
from ofusym.logs.table import Origin
from ofusym.logs.timeline import Timeline
from ofusym.results import counted
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.walls import PERIODIC

# A state this far past its range, as a share of the end's size, was only rounded.
_ROUNDING = 1e-4
# An input that this share of the rows lack was logged less often than the rest, and not lost.
_SLOWER = 0.4


@dataclass(frozen=True, eq=False)
class Moments:
    """Of a series: the start of each run, and the end of each record."""

    rows: np.ndarray
    runs: np.ndarray
    times: np.ndarray  # as the log has them, or in seconds if it has dates
    start: datetime | None  # the date at 0
    is_after_gap: np.ndarray

    def stamps(self) -> list[Any]:
        times = self.times.tolist()
        return [str(self.start + timedelta(seconds=time)) for time in times] if self.start else times


@dataclass(frozen=True, eq=False)
class Log:
    records: Records  # run by run, in time order
    dropped: int
    warnings: tuple[str, ...]
    origin: Origin = field(repr=False)
    rows: np.ndarray = field(repr=False)  # where each transition starts
    moments: Moments | None = field(default=None, repr=False)

    def row(self, transition: int) -> str:
        """Such as "line 12"."""
        return self.origin.row(int(self.rows[transition]))


class Pairing:
    def __init__(self, system: System, columns: Columns, timeline: Timeline) -> None:
        self._system, self._columns, self._origin = system, columns, columns.origin
        self._values, self._warnings = columns.values, columns.warnings
        self._warn = self._warnings.append
        self._rows, self._waits, self._is_kept = timeline.rows, timeline.waits, timeline.is_same_run
        self._dropped, box = 0, system.states
        self._inputs = {box.names[i]: bool(box.is_interpolated[i]) for i in box.inputs}
        self._require_whole_numbers()

    def log(self, has_unit: bool) -> Log:
        system, values, waits = self._system, self._values, self._waits
        self._hold_actions()
        self._complete([name for name in self._inputs if np.isnan(values[name]).mean() > _SLOWER])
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
            if name in self._inputs:  # one that is held needs no value at the end of a step
                np.copyto(
                    records.next_states[i], records.states[i], where=~np.isfinite(records.next_states[i])
                )
        for i, name in enumerate(system.actions.names):
            records.actions[i] = values[name][:-1][kept]
        follows_waits = has_unit and clock.uses_waits(system)
        records.durations[:] = waits[kept] if waits is not None and follows_waits else system.eps
        return Log(records, self._dropped, tuple(self._warnings), self._origin, rows)

    def _row(self, position: int | np.integer) -> str:
        return self._origin.row(self._rows[position])

    def _runs(self) -> list[slice]:
        ends = [0, *(np.flatnonzero(~self._is_kept) + 1).tolist(), len(self._rows)]
        return [slice(*pair) for pair in pairwise(ends)]

    def _require_whole_numbers(self) -> None:
        for name in (self._system.states.names[i] for i in self._system.states.whole):
            values, header = self._values[name], self._columns.headers[name]
            if (is_fraction := np.abs(values - np.rint(values)) > _ROUNDING).any():
                first = is_fraction.argmax()
                message = f"column {header!r} holds {values[first]:.10g}, but {name!r} is a whole number"
                cure = "round the column, or give the state a range such as [0, 10] clipped"
                raise self._origin.error(int(self._rows[first]), message, cure)
            self._values[name] = np.rint(values)

    def _complete(self, names: list[str]) -> None:
        """Give these actions and inputs a value on every row."""
        for name in names:
            values, is_interpolated = self._values[name].copy(), self._inputs.get(name, False)
            if not (is_lacking := ~np.isfinite(values)).any():
                continue
            waits = np.ones(len(self._is_kept)) if self._waits is None else np.nan_to_num(self._waits)
            times, header = np.append(0.0, waits.cumsum()), self._columns.headers[name]
            for run in self._runs():
                if not is_lacking[run].all():
                    values[run] = sparse.completed(values[run], times[run], is_interpolated)
                elif run.stop > run.start + 1:
                    message = f"column {header!r} has no value in the run that begins here"
                    raise self._origin.error(int(self._rows[run.start]), message)
            self._values[name], is_needed = values, np.append(self._is_kept, False) | is_interpolated
            if count := int((is_lacking & is_needed).sum()):
                self._warn(
                    f"column {header!r} has no value in {counted(count, 'row')}, first at "
                    f"{self._row((is_lacking & is_needed).argmax())}, so it is "
                    f"{'interpolated' if is_interpolated else 'held'} there"
                )

    def _hold_actions(self) -> None:
        held = (name for name, is_interpolated in self._inputs.items() if not is_interpolated)
        for name in (*self._system.actions.names, *held):
            if (filled := sparse.held(self._values[name], self._is_kept)) is not None:
                self._values[name], header = filled, self._columns.headers[name]
                self._warn(f"column {header!r} seems written only on change, so a value holds until the next")

    def _drop_incomplete(self) -> None:
        for key, values in self._values.items():
            if not (is_finite := np.isfinite(values)).all():
                reason = f"with no value in column {self._columns.headers[key]!r}"
                self._drop_rows(~is_finite, reason, key)

    def _keep_to_ranges(self) -> None:
        states, actions = self._system.visible, self._system.actions
        for box in (states, actions):
            for i, (name, low, high) in enumerate(zip(box.names, box.low, box.high, strict=True)):
                values = self._values[name]
                if (low, high) == (-np.inf, np.inf) or not ((values < low) | (values > high)).any():
                    continue
                slack = _ROUNDING * max(abs(end) for end in (low, high) if np.isfinite(end))
                is_out = ((values < low - slack) | (values > high + slack)) & np.isfinite(values)
                fault = f"{name!r} is outside its range [{low:g}, {high:g}]"
                is_state = box is states and name not in self._inputs
                is_wrapped = is_state and states.walls[i] == PERIODIC
                if is_wrapped:
                    self._values[name] = low + (values - low) % (high - low)
                elif is_state:
                    self._values[name] = np.clip(values, low, high)
                    self._drop_rows(is_out, f"where {fault}", name)
                if is_out.any() and (is_wrapped or not is_state):
                    self._warn(
                        f"{fault} in {is_out.sum():,} of {len(values):,} rows, first at "
                        f"{self._row(is_out.argmax())}; "
                        f"it is {'wrapped into the range' if is_wrapped else 'used as it stands'}"
                    )

    def _drop_rows(self, is_bad: np.ndarray, reason: str, name: str) -> None:
        both_sides = self._inputs.get(name, name not in self._system.actions.names)
        is_touched = is_bad[:-1] | (is_bad[1:] & both_sides)
        first = int((is_touched & self._is_kept).argmax())
        self._drop(is_touched, reason, first + (not is_bad[first]))

    def _drop(self, is_touched: np.ndarray, reason: str, culprit: int | None = None) -> None:
        is_lost = is_touched & self._is_kept
        if count := int(np.count_nonzero(is_lost)):
            row = self._row(is_lost.argmax() if culprit is None else culprit)
            self._warn(f"dropped {counted(count, 'transition')} {reason}, first at {row}")
            self._is_kept, self._dropped = self._is_kept & ~is_lost, self._dropped + count
