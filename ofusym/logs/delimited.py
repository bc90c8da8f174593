"""Logs in text files: find the header and the separator, then let pandas read the rest."""

import csv
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pandas as pd

from ofusym.errors import ModelError, Place
from ofusym.files import PathLike
from ofusym.logs import cells
from ofusym.logs.columns import Columns, Origin
from ofusym.logs.names import Wanted, plain

_SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES, _SAMPLED_LINES, _LONGEST_LINE = 100, 300, 100_000
_CELLS_A_CHUNK = 2**19
_TOO_MANY_CELLS = "this row has more cells than the header"
_QUOTE = "put quotes around a cell that holds the separator"


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]


def from_file(path: PathLike, wanted: Wanted) -> Columns:
    try:
        # Numbers are ASCII, so a stray byte in a title or a note does no harm.
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return _read(file, str(path), wanted)
    except OSError as error:
        raise ModelError(f"cannot read the log: {error.strerror or error}", Place(str(path))) from None


def _read(file: TextIO, name: str, wanted: Wanted) -> Columns:
    lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _TITLE_LINES + _SAMPLED_LINES))
    if not "".join(lines).strip():
        raise ModelError("the log is empty", Place(name))
    if "\0" in lines[0] or len(lines[0]) == _LONGEST_LINE:
        raise ModelError("the log is not a table in UTF-8 text", Place(name), "save it as CSV, in UTF-8")
    header = _header(lines, wanted)
    positions = wanted.positions(header.names, Place(name, header.line + 1))
    columns = Columns.named(Origin(name, header.line + 2), header.names, positions)
    rows = (_split(line, header.separator) for line in lines[header.line + 1 :])
    sample = [row[i] for row in rows for i in positions.values() if i < len(row)]
    mark = cells.decimal_mark(cells.as_text(pd.Series(sample, dtype=object)))
    file.seek(0)
    for _ in range(header.line + 1):
        file.readline(_LONGEST_LINE)
    parts: dict[str, list[Any]] = {key: [] for key in positions}
    for chunk in _chunks(file, header, mark, columns.origin):
        for key, position in positions.items():
            parts[key].append(chunk[position].to_numpy(copy=True))
    for key in positions:
        columns.fill(key, parts.pop(key), mark)
    return columns


def _split(line: str, separator: str) -> list[str]:
    text = line.strip().replace("\t", " ") if separator == " " else line.rstrip("\n")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _header(lines: list[str], wanted: Wanted) -> Header:
    """The line and separator that show the most wanted names; of those, the one most like the rows below."""
    names = set(map(plain, wanted.headers.values()))

    def merit(header: Header) -> tuple[int, bool, bool, int]:
        below = [line for line in lines[header.line + 1 :][:8] if line.strip()]
        is_like = bool(below) and len(_split(below[-1], header.separator)) == len(header.names)
        found = len(names.intersection(map(plain, header.names)))
        return found, header.separator != " " and (found > 0 or len(header.names) > 1), is_like, -header.line

    candidates = [
        Header(number, separator, _split(line.lstrip("#"), separator))
        for number, line in enumerate(lines[:_TITLE_LINES])
        if line.strip()
        for separator in _SEPARATORS
    ]
    return max(candidates, key=merit, default=Header(0, ",", []))


def _chunks(file: TextIO, header: Header, mark: str | None, origin: Origin) -> Iterator[pd.DataFrame]:
    """Every column is read, and two spare ones, so that a row whose cells have shifted is noticed."""
    width = len(header.names)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
            reader = pd.read_csv(
                file,
                sep=r"\s+" if header.separator == " " else header.separator,
                names=range(width + 2),
                index_col=False,
                decimal=mark or ".",
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=1 + _CELLS_A_CHUNK // width,
            )
            for chunk in reader:
                if (is_long := chunk[[width, width + 1]].notna().any(axis=1)).any():
                    raise origin.error(int(is_long.idxmax()), _TOO_MANY_CELLS, _QUOTE)
                yield chunk
    except pd.errors.ParserError as error:
        if long := re.search(r"fields in line (\d+)", str(error)):
            raise origin.error(int(long[1]) - 1, _TOO_MANY_CELLS, _QUOTE) from None
        if unclosed := re.search(r"inside string starting at row (\d+)", str(error)):
            raise origin.error(int(unclosed[1]), "a quotation mark is never closed") from None
        raise ModelError(f"cannot read the log: {str(error).strip()}", Place(origin.file)) from None
