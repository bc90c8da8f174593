"""A log's columns as arrays of doubles, wherever they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs.names import RUN, TIME, Wanted, unused_time_column


@dataclass(frozen=True)
class Origin:
    """Names a row: by its line in a file, or by its position from 0 in memory."""

    file: str
    first_line: int | None = None

    def row(self, row: int) -> str:
        return f"row {row}" if self.first_line is None else f"line {self.first_line + row}"

    def error(self, row: int, message: str, cure: str | None = None) -> ModelError:
        if self.first_line is None:
            return ModelError(f"{self.row(row)}: {message}", Place(self.file), cure)
        return ModelError(message, Place(self.file, self.first_line + row), cure)


@dataclass
class Columns:
    origin: Origin
    headers: dict[str, str]
    warnings: list[str]
    values: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where a cell is empty or unreadable
    has_dates: bool = False  # then the times are in seconds

    @classmethod
    def named(cls, origin: Origin, headers: Sequence[str], positions: Mapping[str, int]) -> "Columns":
        chosen = {key: headers[position].strip() for key, position in positions.items()}
        return cls(origin, chosen, unused_time_column(headers, positions))

    def fill(self, key: str, parts: Sequence[Any], decimal_mark: str | None = None) -> None:
        """Convert a column, which may come in consecutive parts."""
        if all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in parts):
            self.values[key] = np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts), dtype=float)
            return
        from ofusym.logs import cells, dates

        if key == RUN:
            self.values[key] = cells.labels(parts)
            return
        if key == TIME and dates.are_dates(parts[0]):
            self.has_dates, column = True, dates.seconds(cells.joined(parts), self.origin.error)
        else:
            column = cells.numbers(parts, decimal_mark, self.origin.error)
        self.values[key] = column
        self._report_unread(key, cells.unread(parts, column))

    def _report_unread(self, key: str, unread: Any) -> None:
        if not len(unread):
            return
        row, text, header = int(unread.index[0]), repr(unread.iloc[0][:40]), self.headers[key]
        kind, cure = "a number", "write plain numbers, with no unit"
        if key == TIME:
            kind, cure = "a number or a date", "write dates as 2024-01-31 08:00:00"
        if np.isnan(self.values[key]).all():
            raise self.origin.error(row, f"column {header!r} holds {text}, which is not {kind}", cure)
        others = f", as do {len(unread) - 1:,} more such cells" if len(unread) > 1 else ""
        self.warnings.append(
            f"{self.origin.row(row)}: {text} in column {header!r} is not {kind}; it counts as empty{others}"
        )


def from_memory(log: Any, wanted: Wanted) -> Columns:
    """A data frame, a structured array or any mapping of columns. A 2-D column holds a vector."""
    origin, found = Origin("<log>"), _named_arrays(log)
    headers = [header for header, _ in found]
    positions = wanted.positions(headers, Place(origin.file))
    columns = Columns.named(origin, headers, positions)
    lengths = {headers[position]: len(found[position][1]) for position in positions.values()}
    if len(set(lengths.values())) > 1:
        shown = ", ".join(f"{header} has {length:,}" for header, length in lengths.items())
        cure = "give every column one entry a row; the last row's actions may be NaN"
        raise ModelError(f"the columns differ in length: {shown}", Place(origin.file), cure)
    for key, position in positions.items():
        columns.fill(key, [found[position][1]])
    return columns


def _named_arrays(log: Any) -> list[tuple[str, Any]]:
    if hasattr(log, "items"):
        items = list(log.items())
    elif names := getattr(log, "columns", None) or getattr(getattr(log, "dtype", None), "names", None):
        items = [(name, log[name]) for name in names]
    else:
        raise ModelError(f"a log is a path, a data frame or a mapping of columns, not {type(log).__name__}")
    if (index := getattr(log, "index", None)) is not None and hasattr(index, "names"):
        for level, name in enumerate(index.names):
            values = index.get_level_values(level)
            name = "time" if name is None and values.dtype.kind in "mM" else name
            if name is not None and name not in log:
                items.append((name, values))
    found = []
    for name, values in items:
        array = _array(values)
        if array.ndim == 1:
            found.append((str(name), array))
        elif array.ndim == 2:
            found += [(f"{name}[{i}]", entry) for i, entry in enumerate(array.T)]
            if array.shape[1] == 1:
                found.append((str(name), array[:, 0]))
    return found


def _array(values: Any) -> Any:
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        return np.asarray(values, dtype="datetime64[ns]")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        return np.asarray(values)
    except ValueError:  # ragged
        return np.asarray(values, dtype=object)
