"""A log's rows in order: run by run, one for each moment, with the waits between them."""

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import clock, rounding, sparse
from ofusym.logs.columns import Columns
from ofusym.logs.names import RUN, TIME
from ofusym.results import counted
from ofusym.runtime.system import System

# Rounding by less than this share of the step changes no estimate, and is not worth a warning.
_SLIGHT = 0.01
# The usual level of a test.
_UNLIKELY = 0.05
# One plant moves further in a longer time, or as far if its readings are mere noise. This leaves a margin.
_NEARER = 0.8
_SEPARATE_RUNS = "if the log holds several plants or recordings, tell them apart in a column 'run'"


class Timeline:
    """Rearranges the values of `columns`. `scale` is the units of the stamps in one of the model's time.

    If `allows_holes`, every moment at which anything was written stays a row.
    """

    def __init__(
        self, system: System, columns: Columns, scale: float | None, variables: list[str], allows_holes: bool
    ) -> None:
        self._system, self._columns, self._origin = system, columns, columns.origin
        self._values, self._warn = columns.values, columns.warnings.append
        self._variables = variables
        self.rows = np.arange(len(self._values[self._variables[0]]))
        self._label_runs()
        if allows_holes:
            self._merge_readings()
        elif sparse.is_scattered([self._values[name] for name in self._variables]):
            self._gather_readings()
        self._skip_empty_rows()
        if allows_holes and TIME in self._values and not (has_time := np.isfinite(self._values[TIME])).all():
            first = self._row(has_time.argmin())
            self._warn(f"skipped {counted(int((~has_time).sum()), 'row')} with no time, first at {first}")
            self._select(has_time)
        if len(self.rows) < 2:
            message = f"the log has {len(self.rows)} rows of data, and a transition needs two"
            raise ModelError(message, Place(self._origin.file))
        self._group_runs()
        self.waits = self._waits(scale) if TIME in self._values else None

    @property
    def is_same_run(self) -> np.ndarray:
        runs = self._values.get(RUN)
        return np.ones(len(self.rows) - 1, bool) if runs is None else runs[1:] == runs[:-1]

    def _row(self, position: int | np.integer) -> str:
        return self._origin.row(self.rows[position])

    def _select(self, rows: np.ndarray | slice) -> None:
        self.rows = self.rows[rows]
        self._values.update({key: values[rows] for key, values in self._values.items()})

    def _label_runs(self) -> None:
        """A label holds until the next one."""
        if RUN in self._values and not (is_labelled := np.isfinite(self._values[RUN])).all():
            self._values[RUN] = np.nan_to_num(sparse.filled_down(self._values[RUN], is_labelled), nan=-1.0)

    def _group_runs(self) -> None:
        """Runs may take turns, row by row."""
        if RUN in self._values and np.count_nonzero(~self.is_same_run) > len(self.rows) / 2:
            self._select(np.argsort(self._values[RUN], kind="stable"))

    def _skip_empty_rows(self) -> None:
        """Without time stamps, an empty row may be a lost reading, unless every other line is empty."""
        first, *others = (values for key, values in self._values.items() if key != RUN)
        if (is_finite := np.isfinite(first)).all():
            return
        is_empty = ~is_finite
        for values in others:
            is_empty &= ~np.isfinite(values)
        filled = np.flatnonzero(~is_empty)
        is_skipped = TIME in self._values or (np.diff(filled) > 1).all()
        self._select(filled if is_skipped else slice(filled[0], filled[-1] + 1))

    def _merge_readings(self) -> None:
        """Where variables have rows of their own, put those in order, and join the ones of one moment."""
        values, times = self._values, self._values.get(TIME)
        written = [~np.isnan(values[name]) for name in self._variables]
        if times is None or all(map(np.all, written)) or not ((np.diff(times) <= 0) & self.is_same_run).any():
            return
        runs = values.get(RUN, np.zeros(len(times)))
        by_run = np.argsort(runs, kind="stable")
        is_ordered = True  # each variable by itself; if not, sorting would hide a fault or a midnight
        for is_written in written:
            own = by_run[is_written[by_run]]
            is_ordered &= not ((np.diff(times[own]) <= 0) & (np.diff(runs[own]) == 0)).any()
        if is_ordered:
            self._select(np.lexsort((times, runs)))
        firsts = np.flatnonzero(np.append(True, (np.diff(values[TIME]) != 0) | ~self.is_same_run))
        if all(np.add.reduceat(~np.isnan(values[name]), firsts).max() <= 1 for name in self._variables):
            merged = {name: np.fmax.reduceat(values[name], firsts) for name in self._variables}
            self._select(firsts)
            values.update(merged)

    def _gather_readings(self) -> None:
        """Keep the rows of the first state, and bring the other variables to them."""
        values, first = self._values, self._variables[0]
        if TIME not in values:
            message = "the log has one reading a row, and no times to bring them together"
            raise ModelError(message, self._origin.header, "name the column of times with --time")
        runs = values.get(RUN, np.zeros(len(self.rows)))
        order = np.argsort(runs, kind="stable")
        order = order[np.isfinite(values[TIME][order])]
        kept, gathered = [order[:0]], {name: np.full(len(runs), np.inf) for name in self._variables}
        for run in np.split(order, np.flatnonzero(np.diff(runs[order])) + 1):
            rows = {name: run[~np.isnan(values[name][run])] for name in self._variables}
            if len(rows[first]):
                kept.append(rows[first])
                for name, column in self._at_first_state(run, rows).items():
                    gathered[name][rows[first]] = column
        values.update(gathered)
        self._select(np.concatenate(kept))

    def _at_first_state(self, run: np.ndarray, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        values, times, first = self._values, self._values[TIME], self._variables[0]
        if all(np.array_equal(times[own], times[rows[first]]) for own in rows.values()):
            return {name: values[name][own] for name, own in rows.items()}
        stamps, waits = times[run], np.diff(times[run])
        waits += (lost := clock.set_back(stamps, waits, self._columns.stamps))
        if (waits >= 0).all():
            stamps = stamps + np.append(0, lost.cumsum())
        order = slice(None, None, -1 if _runs_backward(np.diff(times[rows[first]])) else 1)
        series = {}
        for name, own in rows.items():
            own_times = stamps[np.searchsorted(run, own[order])]
            is_wrong = np.diff(own_times) <= 0 if name == first else np.diff(own_times) < 0
            self._refuse_disorder(own[order], np.diff(own_times), is_wrong)
            series[name] = own_times, values[name][own[order]]
        note = f"the readings have stamps of their own, and are matched to those of {first!r}"
        if note not in self._columns.warnings:
            self._warn(note)
        found = sparse.at_stamps(series[first][0], series, self._system.actions.names)
        box = self._system.states
        for i in (i for i in box.inputs if len(series[box.names[i]][0])):
            found[box.names[i]] = sparse.input_at(
                series[first][0], *series[box.names[i]], box.is_interpolated[i]
            )
        return {name: column[order] for name, column in found.items()}

    def _waits(self, scale: float | None) -> np.ndarray:
        waits = np.diff(self._values[TIME])
        if RUN in self._values:
            waits[~self.is_same_run] = np.nan
        waits[np.isinf(waits)] = np.nan
        if is_suspect := (waits <= 0).any():
            waits = self._put_in_order(waits)
            self._refuse_disorder(self.rows, waits, waits < 0)
        if not self._system.has_random_times:
            waits = self._unrounded(waits, scale)
        if is_suspect:
            self._report_ties(waits)
        if scale not in (None, 1.0):
            waits /= scale
        return waits

    def _report_ties(self, waits: np.ndarray) -> None:
        """Events on a Poisson clock may come closer together than the stamps can tell."""
        if not self._system.has_random_times:
            self._refuse_disorder(self.rows, waits, waits == 0)
        elif (is_tied := waits == 0).any():
            row = self._row(is_tied.argmax() + 1)
            self._warn(f"repeated times count as separate events: {is_tied.sum():,}, the first at {row}")

    def _put_in_order(self, waits: np.ndarray) -> np.ndarray:
        if _runs_backward(waits):
            self._warn("the times run backward, so the rows are read from last to first")
            self._select(slice(None, None, -1))
            waits = -waits[::-1]
        if not self._system.has_random_times and self._are_copies(is_tied := waits == 0):
            first = self._row(is_tied.argmax() + 1)
            self._warn(f"skipped {counted(int(is_tied.sum()), 'row')} written twice, first at {first}")
            self._select(np.append(True, ~is_tied))
            waits = waits[~is_tied]
        lost = clock.set_back(self._values[TIME], waits, self._columns.stamps)
        if lost.any() and not self._columns.stamps.are_times_of_day:
            self._warn(f"summer time ends at {self._row(lost.argmax() + 1)}, so that hour is counted twice")
        return waits + lost

    def _are_copies(self, is_tied: np.ndarray) -> bool:
        """Rounded stamps repeat too, but then the readings agree no more often than in other rows."""
        changes = np.array([np.diff(self._values[name]) for name in self._variables])
        is_same = np.count_nonzero(abs(changes) > 0, axis=0) == 0
        chance = (is_same & ~is_tied).sum() / max((~is_tied).sum(), 1)
        return bool(is_same[is_tied].all() and chance ** is_tied.sum() < _UNLIKELY)

    def _unrounded(self, waits: np.ndarray, scale: float | None) -> np.ndarray:
        times, unit = self._values[TIME], self._columns.stamps.unit
        minute = 60.0 if unit == 1 else None
        even = rounding.evened(waits, times, minute, self._system.eps * (scale or np.nan))
        if even is None or self._take_turns(even.tick / even.step):
            return waits
        if even.tick > _SLIGHT * even.step:
            self._warn(
                f"the stamps seem rounded to {even.tick / (scale or 1):.4g}, "
                f"so the rows are taken to be an even {even.step / (scale or 1):.6g} apart"
            )
        return even.waits

    def _take_turns(self, rows_a_stamp: float) -> bool:
        """Whether rows that share a stamp come from different plants, each like the row a stamp later."""
        if not 1 < (lag := round(rows_a_stamp)) < len(self.rows):
            return False
        states = (self._values[name] for name in self._variables if name not in self._system.actions.names)
        moves = ((abs(x[lag:] - x[:-lag]), abs(np.diff(x))) for x in states)
        return any(
            far[np.isfinite(far)].sum() < _NEARER * near[np.isfinite(near)].sum() for far, near in moves
        )

    def _refuse_disorder(self, rows: np.ndarray, waits: np.ndarray, is_wrong: np.ndarray) -> None:
        """Sorting is no cure: it would shuffle together two recordings, two days or a repeated hour."""
        if not len(wrong := np.flatnonzero(is_wrong)):
            return
        stamps, wait, before = self._columns.stamps, waits[wrong[0]], self._origin.row(rows[wrong[0]])
        if wait == 0:
            fault, cure = (
                f"repeats that of {before}",
                "stamp the rows more finely, delete a false one, or leave out the times of an even log",
            )
        else:
            fault = f"goes backward from {before}, by {-wait:.6g}{' s' if stamps.are_dates else ''}"
            cure = "correct the stamp, or move the row to its place"
        if stamps.are_times_of_day:
            cure = "write each time with its date, on a 24-hour clock"
        message = f"the time in column {self._columns.headers[TIME]!r} {fault}"
        if len(wrong) > 1:
            message += f", and {len(wrong) - 1:,} more are out of order"
        raise self._origin.error(int(rows[wrong[0] + 1]), message, f"{_SEPARATE_RUNS}\notherwise {cure}")


def _runs_backward(waits: np.ndarray) -> bool:
    return int(np.count_nonzero(waits < 0)) > max(1, 2 * int(np.count_nonzero(waits > 0)))
