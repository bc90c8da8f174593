"""A log's cells as they were written, wherever they came from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place

Parts = Sequence[np.ndarray]  # one column, in consecutive pieces
# Enough rows to tell what a column holds.
SAMPLED_ROWS = 300


@dataclass(frozen=True)
class Origin:
    """Names a row: by its line in a file, or by its position from 0 in memory."""

    file: str
    first_line: int | None = None

    @property
    def header(self) -> Place:
        return Place(self.file, None if self.first_line is None else self.first_line - 1)

    def row(self, row: int) -> str:
        return f"row {row}" if self.first_line is None else f"line {self.first_line + row}"

    def error(self, row: int, message: str, cure: str | None = None) -> ModelError:
        if self.first_line is None:
            return ModelError(f"{self.row(row)}: {message}", Place(self.file), cure)
        return ModelError(message, Place(self.file, self.first_line + row), cure)


@dataclass(frozen=True)
class Table:
    origin: Origin
    headers: list[str]
    samples: Sequence[Any]  # the first cells of each column
    read: Callable[[Collection[int]], tuple[dict[int, Parts], str | None]]  # columns, and their decimal mark
    warnings: list[str] = field(default_factory=list)


def is_numeric(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"
