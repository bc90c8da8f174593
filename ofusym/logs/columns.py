"""From a table's cells to one array of doubles for each variable."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from ofusym.logs.names import EVENT, RUN, TIME, Wanted, is_value_name
from ofusym.logs.table import Origin, Parts, Table, is_numeric
from ofusym.logs.time_column import time_columns, unused_time_column
from ofusym.logs.time_units import SECONDS, split_unit, unit_since_1970

# The first eight digits of a date written as a number.
_COMPACT_DAYS = ("19900101", "21001231")


@dataclass
class Stamps:
    """What is known about the numbers in the time column."""

    is_inferred: bool = False  # the column was neither asked for nor named time
    unit: float | None = None  # in seconds
    are_dates: bool = False  # or times of day, or durations
    are_times_of_day: bool = False
    start: datetime | None = None  # the date at 0


@dataclass
class Columns:
    origin: Origin
    warnings: list[str]
    headers: dict[str, str] = field(default_factory=dict)
    values: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where empty, infinite where unreadable
    stamps: Stamps = field(default_factory=Stamps)
    labels: list[str] = field(default_factory=list)  # which the values of EVENT number


def columns_of(table: Table, wanted: Wanted) -> Columns:
    place = table.origin.header
    is_long = EVENT not in wanted.headers and not wanted.matches(table.headers, place).keys() - {TIME, RUN}
    positions = (wanted.only(TIME, RUN) if is_long else wanted).positions(table.headers, place)
    named = positions.pop(TIME, None)
    times = time_columns(table, named, positions.values())
    used = [*positions.values(), *times]
    others = [i for i in range(len(table.headers)) if is_long and i not in used]
    parts, mark = table.read(used + others)
    found = {key: (table.headers[i], parts[i]) for key, i in positions.items()}
    if is_long:
        found |= _spread(table, {i: parts[i] for i in others}, wanted)
    columns = Columns(table.origin, list(table.warnings))
    converter = _Converter(columns, mark)
    for key, (header, column) in found.items():
        converter.add(key, header, column)
    if times:
        columns.stamps.is_inferred = named is None
        converter.add_times(table.headers[times[-1]], [parts[i] for i in times])
    else:
        columns.warnings += unused_time_column(table, used)
    return columns


def _spread(table: Table, parts: dict[int, Parts], wanted: Wanted) -> dict[str, tuple[str, Parts]]:
    """One column names the variable, and another holds its reading. Each variable gets a sparse column."""
    from ofusym.logs import cells

    place, variables = table.origin.header, wanted.only(*wanted.headers.keys() - {TIME, RUN})
    for position, column in parts.items():
        rest = [i for i in parts if i != position]
        values = [i for i in rest if is_value_name(table.headers[i])] or rest
        if len(values) != 1 or all(map(is_numeric, column)):
            continue
        codes, names = cells.distinct(column)
        if variables.matches(names, place):
            readings = cells.joined(parts[values[0]])
            return {
                key: (names[code], [readings.where(codes == code).to_numpy()])
                for key, code in variables.positions(names, place).items()
            }
    raise variables.missing(list(variables.headers), table.headers, place)


class _Converter:
    def __init__(self, columns: Columns, decimal_mark: str | None) -> None:
        self._columns, self._mark, self._complain = columns, decimal_mark, columns.origin.error

    def add(self, key: str, header: str, parts: Parts) -> str | None:
        """Returns the unit that the cells are written with."""
        columns = self._columns
        columns.headers[key] = header.strip()
        if key != EVENT and all(map(is_numeric, parts)):
            columns.values[key] = np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts), float)
            return None
        from ofusym.logs import cells

        if key == EVENT:
            codes, columns.labels = cells.distinct(parts)
            columns.values[key] = np.where(codes < 0, np.nan, codes)
            return None
        if key == RUN:
            columns.values[key] = cells.labels(parts)
            return None
        columns.values[key], unit, unread = cells.quantities(parts, self._mark, self._complain)
        self._report_unread(key, unread)
        if unit == "%":
            columns.warnings.append(f"column {header.strip()!r} is read in percent: 50% is 50, not 0.5")
        return unit

    def add_times(self, header: str, halves: list[Parts]) -> None:
        if not all(map(is_numeric, halves[-1])):
            from ofusym.logs import dates

            if dates.look(halves[-1][0]):
                return self._add_dates(header, halves)
        unit, times = self.add(TIME, header, halves[0]), self._columns.values[TIME]
        first = times[np.isfinite(times).argmax()] if len(times) else np.nan
        # The first cell may be one of a row of units.
        unit = unit or "".join(map(str, halves[0][0][:1])).strip(" ()[]")
        stated = SECONDS.get(unit.casefold()) or split_unit(header)[1]
        self._columns.stamps.unit = stated or unit_since_1970(first)
        if not stated and _COMPACT_DAYS[0] <= (digits := f"{first:.0f}")[:8] <= _COMPACT_DAYS[1]:
            from ofusym.logs import dates

            if len(digits) >= 8 and (compact := dates.compact(times)) is not None:
                self._add_dates(header, [[compact.to_numpy()]])
        return None

    def _add_dates(self, header: str, halves: list[Parts]) -> None:
        from ofusym.logs import cells, dates

        columns, stamps = self._columns, self._columns.stamps
        moments = dates.parsed([cells.joined(half) for half in halves], self._complain)
        columns.headers[TIME], columns.values[TIME] = header.strip(), dates.seconds(moments)
        stamps.unit, stamps.are_dates = 1.0, True
        stamps.start, stamps.are_times_of_day = dates.start(moments), dates.are_times_of_day(moments)
        self._report_unread(TIME, cells.unread(halves[-1], columns.values[TIME]))

    def _report_unread(self, key: str, unread: Any) -> None:
        if not len(unread):
            return
        columns = self._columns
        row, text, header = int(unread.index[0]), repr(unread.iloc[0][:40]), columns.headers[key]
        kind, cure = "a number", "write a number in each cell"
        if key == TIME:
            kind, cure = "a number or a date", "write dates as 2024-01-31 08:00:00"
        if np.isnan(columns.values[key]).all():
            raise self._complain(row, f"column {header!r} holds {text}, which is not {kind}", cure)
        columns.values[key][unread.index] = np.inf
        others = f", as do {len(unread) - 1:,} more such cells" if len(unread) > 1 else ""
        columns.warnings.append(
            f"{columns.origin.row(row)}: {text} in column {header!r} is not {kind}; it counts as lost{others}"
        )
