"""A log for a filter, which goes through every row of a run in turn and can do without any reading."""

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock
from ofusym.logs.names import RUN, TIME
from ofusym.logs.pairing import Log, Moments, Pairing
from ofusym.results import counted
from ofusym.runtime.records import Records, Rows

_MOST_LOST_ROWS = 10**7  # each becomes a record


class Series(Pairing):
    _is_gap: np.ndarray  # for each wait, whether the filter has to bridge it

    def log(self, has_unit: bool) -> Log:
        system, values = self._system, self._values
        steps, durations = self._steps(has_unit)
        self._keep_to_ranges()
        self._complete([*self._inputs, *system.actions.names])
        for name in self._readings:
            values[name] = np.where(np.isfinite(values[name]), values[name], np.nan)
        self._require_readings()
        self._begin_where_seen()
        if not self._is_kept.any():
            reasons = "\n".join(self._warnings) or "each run needs at least two rows"
            raise ModelError("the log has no usable transition", Place(self._origin.file), reasons)
        # A gap of several steps gets blank rows, and the inputs go on through them.
        counts = steps[self._is_kept]
        firsts = np.flatnonzero(self._is_kept).repeat(counts)
        done = np.arange(len(firsts)) - (counts.cumsum() - counts).repeat(counts)
        shares = np.array([done, done + 1]) / steps[firsts]
        rows = Rows.of(len(system.visible), len(system.actions), 0, marks_runs=True)
        records = Records.empty(rows, len(firsts))
        for i, name in enumerate(system.visible.names):
            records.states[i], records.next_states[i] = self._between(name, firsts, shares)
        for i, name in enumerate(system.actions.names):
            records.actions[i] = values[name][firsts]
        records.durations[:] = durations[firsts]
        begins = (done == 0) & ~np.append(False, self._is_kept)[firsts]
        records.begins[:] = begins * begins.cumsum()
        moments = self._moments(firsts, shares, np.flatnonzero(begins), records)
        return Log(records, self._dropped, tuple(self._warnings), self._origin, self._rows[firsts], moments)

    @property
    def _readings(self) -> tuple[str, ...]:
        return self._system.visible.names[: self._system.visible.inputs.start]

    def _drop_rows(self, is_bad: np.ndarray, reason: str, name: str) -> None:
        self._values[name] = np.where(is_bad, np.nan, self._values[name])
        if count := int(is_bad.sum()):
            self._warn(f"skipped {counted(count, 'reading')} {reason}, first at {self._row(is_bad.argmax())}")

    def _steps(self, has_unit: bool) -> tuple[np.ndarray, np.ndarray]:
        """How many steps lead from each row to the next, and how long each of them is."""
        system, waits, steps = self._system, self._waits, np.ones(len(self._is_kept), int)
        self._is_gap = np.zeros(len(steps), bool)
        if waits is None:
            return steps, np.full(len(steps), system.eps)
        follows_waits = has_unit and clock.uses_waits(system)
        is_gap = clock.gaps(system, waits, has_unit, self._warnings) & self._is_kept
        if not system.states.hidden:  # a run can then begin again from its readings
            self._drop(is_gap, "across a gap in time")
        elif is_gap.any():
            self._is_gap = is_gap
            if not (system.is_followed and follows_waits):
                usual = (np.mean if system.is_poisson else np.median)(waits[self._is_kept & ~is_gap])
                if (waits[is_gap] / usual).sum() > _MOST_LOST_ROWS:
                    message = f"the gaps in time hold more than {_MOST_LOST_ROWS:,} steps"
                    row = int(self._rows[np.where(is_gap, waits, 0).argmax() + 1])
                    raise self._origin.error(row, message, "mark separate recordings in a column 'run'")
                steps[is_gap] = np.rint(waits[is_gap] / usual).clip(1)
        return steps, waits / steps if follows_waits else np.full(len(steps), system.eps)

    def _require_readings(self) -> None:
        empty = [self._columns.headers[name] for name in self._readings if np.isnan(self._values[name]).all()]
        if len(empty) == len(self._readings):
            raise ModelError(f"column {empty[0]!r} has no value", self._origin.header)
        self._warnings += [f"column {header!r} has no value" for header in empty]

    def _begin_where_seen(self) -> None:
        """A run begins at the first row by which every seen state has been read."""
        seen = self._readings[: self._system.states.hidden.start]
        is_early = np.zeros(len(self._rows), bool)
        for run in self._runs() if seen else ():
            written = [np.flatnonzero(~np.isnan(self._values[name][run])) + run.start for name in seen]
            first = max(own[0] if len(own) else run.stop for own in written)
            is_early[run.start : first] = True
            for name, own in zip(seen, written, strict=True):
                if first < run.stop:
                    self._values[name][first] = self._values[name][own[own <= first][-1]]
        self._drop(is_early[:-1], "before every seen state has a value")

    def _between(self, name: str, firsts: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """A variable at these shares of the way from some rows to the next."""
        before, after = self._values[name][firsts], self._values[name][firsts + 1]
        within = np.nan if name in self._readings else before
        if self._inputs.get(name):
            within = before + shares * (after - before)
        return np.where(shares == 0, before, np.where(shares == 1, after, within))

    def _moments(
        self, firsts: np.ndarray, shares: np.ndarray, begins: np.ndarray, records: Records
    ) -> Moments:
        places = np.insert(firsts + shares[1], begins, firsts[begins])
        rows, stamps = places.astype(int), self._columns.stamps
        runs = self._values.get(RUN, np.zeros(len(self._rows)))[rows]
        if TIME in self._values:
            times = np.interp(places, np.arange(len(self._rows)), self._values[TIME])
        else:
            elapsed = np.insert(records.durations, begins, 0.0).cumsum()
            is_first = np.insert(np.zeros(records.size, bool), begins, True)
            times = elapsed - np.maximum.accumulate(elapsed * is_first)
        start = None if stamps.are_times_of_day else stamps.start
        return Moments(
            self._rows[rows], runs, times, start, (places == rows) & np.append(False, self._is_gap)[rows]
        )
