"""Results are frozen dataclasses whose attributes are their JSON keys."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class ByName(dict[str, T]):
    """A mapping whose keys also read as attributes: `fit.estimate.k` is `fit.estimate["k"]`."""

    def __getattr__(self, name: str) -> T:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Plain aligned columns: nothing is cut, wrapped or read as markup."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def unused_name(name: str, taken: Sequence[str]) -> str:
    """For a log's bookkeeping column, since a model may use `time`, `run` or `reward` itself."""
    return unused_name(f"{name}_", taken) if name in map(str.lower, taken) else name


def as_json(value: Any) -> Any:
    """Plain JSON data. Fields declared with repr=False are left out; NaN and infinity become null."""
    if dataclasses.is_dataclass(value):
        return {f.name: as_json(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, Mapping):
        return {key: as_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
