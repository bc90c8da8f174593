"""Logs in memory: a pandas, Polars or Arrow table, a structured array or any mapping of columns."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs.table import SAMPLED_ROWS, Origin, Parts, Table


def from_memory(log: Any) -> Table:
    origin, found = Origin("<log>"), _named_arrays(log)
    headers, arrays = [header for header, _ in found], [array for _, array in found]

    def read(positions: Collection[int]) -> tuple[dict[int, Parts], None]:
        lengths = {headers[position]: len(arrays[position]) for position in positions}
        if len(set(lengths.values())) > 1:
            shown = ", ".join(f"{header} has {length:,}" for header, length in lengths.items())
            cure = "give every column one entry a row; the last row's actions may be NaN"
            raise ModelError(f"the columns differ in length: {shown}", Place(origin.file), cure)
        return {position: [arrays[position]] for position in positions}, None

    return Table(origin, headers, [array[:SAMPLED_ROWS] for array in arrays], read)


def _named_arrays(log: Any) -> list[tuple[str, np.ndarray]]:
    """A 2-D column holds a vector."""
    items = (
        [(name, log[name]) for name in _column_names(log)] if not hasattr(log, "items") else [*log.items()]
    )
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


def _column_names(log: Any) -> Collection[str]:
    # Arrow's `columns` are the arrays, and those of Polars the names. A lazy table has no shape.
    if hasattr(log, "shape"):
        names = getattr(log, "column_names", None) or getattr(log, "columns", None)
        if names := names or getattr(getattr(log, "dtype", None), "names", None):
            return names
    raise ModelError(f"a log is a path, a data frame or a mapping of columns, not {type(log).__name__}")


def _array(values: Any) -> np.ndarray:
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        return np.asarray(values, dtype="datetime64[ns]")
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        return np.asarray(values)
    except ValueError:  # ragged
        return np.asarray(values, dtype=object)
