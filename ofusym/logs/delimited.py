"""Logs in text files: find the header and the separator, then let pandas read the rest."""

import csv
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import charset_normalizer
import numpy as np
import pandas as pd

from ofusym.errors import ModelError, Place
from ofusym.files import PathLike
from ofusym.logs import cells, dates
from ofusym.logs.names import Wanted, is_value_name, plain, without_unit
from ofusym.logs.table import SAMPLED_ROWS, Origin, Parts, Table
from ofusym.logs.time_column import goes_one_way, usual_rank

_SEPARATORS = (",", ";", "\t", "|", " ")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_TITLE_LINES, _LONGEST_LINE, _SAMPLED_BYTES = 100, 100_000, 2**16
_CELLS_A_CHUNK = 2**19
_COUNTER_NAMES = ("", "#", "i", "k", "n", "id", "no", "no.", "nr", "index", "row", "sample", "step", "record")
_REMARK_NAMES = ("", "comment", "comments", "note", "notes", "remark", "remarks")
_NUMBER_START = re.compile(r"\s*[+-]?\.?\d")
_TOO_MANY_CELLS = "this row has more cells than the header"
_QUOTE = "name every column in the header, and put quotes around a cell that holds the separator"


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]


@contextmanager
def from_file(path: PathLike, wanted: Wanted) -> Iterator[Table]:
    try:
        # Numbers are ASCII, so a stray byte in a title or a note does no harm.
        with Path(path).open(encoding=_encoding(Path(path)), errors="replace") as file:
            yield _table(file, str(path), wanted)
    except OSError as error:
        raise ModelError(f"cannot read the log: {error.strerror or error}", Place(str(path))) from None


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_SAMPLED_BYTES)
        while head[-1:] >= b"\x80" and (more := file.read(2)):  # end on a whole character
            head += more
    matches = charset_normalizer.from_bytes(head, threshold=np.inf, cp_isolation=_ENCODINGS)
    # The library ranks by likeness to prose, which a table lacks, and may then pass over valid UTF-8.
    return min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in head).encoding


def _table(file: TextIO, name: str, wanted: Wanted) -> Table:
    lines = iter(lambda: file.readline(_LONGEST_LINE), "")
    head = [line.removeprefix("\ufeff") for line in islice(lines, _TITLE_LINES + SAMPLED_ROWS)]
    if not "".join(head).strip():
        raise ModelError("the log is empty", Place(name))
    if "\0" in head[0] or len(head[0]) == _LONGEST_LINE:
        raise ModelError("the log is not a table in text", Place(name), "save it as CSV, in UTF-8")
    header, warnings = _header(head, wanted), []
    origin = Origin(name, header.line + 2)
    rows = [_split(line, header.separator) for line in head[header.line + 1 :] if line.strip()]
    if _has_row_names(header.names, rows):
        header = header._replace(names=["", *header.names])
        warnings.append("the header is one name short, so the first cell of each row is taken as its name")
    samples = [np.array(cells, object) for _, *cells in zip_longest(header.names, *rows, fillvalue="")]

    def read(positions: Collection[int]) -> tuple[dict[int, Parts], str | None]:
        sample = pd.Series([cell for i in positions for cell in samples[i]], dtype=object)
        mark = cells.decimal_mark(cells.as_text(sample))
        file.seek(0)
        for _ in range(header.line + 1):
            file.readline(_LONGEST_LINE)
        parts: dict[int, Any] = {position: [] for position in positions}
        last, is_reached = _named_width(header.names) - 1, not rows
        for chunk in _chunks(file, header, mark, origin):
            is_reached = is_reached or chunk[last].notna().any()
            for position, column in parts.items():
                column.append(chunk[position].to_numpy(copy=True))
        if not is_reached and (width := max(map(len, rows))) <= last:
            message = f"the header has {last + 1} names, and no row has more than {width} cells"
            cure = "give the header one name for each cell, with quotes around one that holds the separator"
            raise ModelError(message, origin.header, cure)
        return parts, mark

    return Table(origin, header.names, samples, read, warnings)


def _named_width(names: list[str]) -> int:
    """Without a column of remarks at the end, whose cell loggers write only when there is one."""
    return max((i + 1 for i, name in enumerate(names) if plain(name) not in _REMARK_NAMES), default=1)


def _has_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """R and pandas write them with no header. They differ from each other, and numbered ones rise."""
    if len(rows) < 2 or any(len(row) != len(names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    first, second = (np.array([row[i] for row in rows], object) for i in (0, 1))
    # A first name that promises a count or a time may belong to the first cell, and the last cell lack one.
    is_promised = plain(names[0]) in _COUNTER_NAMES or usual_rank(names[0]) is not None
    if is_promised and not goes_one_way(second):
        return False
    if all(cell.isdecimal() for cell in first):
        return bool((np.diff(first.astype(float)) > 0).all())
    are_words = not any(map(_NUMBER_START.match, first))
    return len(set(first)) == len(first) and (are_words or dates.look(first) is not None)


def _split(line: str, separator: str) -> list[str]:
    text = line.strip().replace("\t", " ") if separator == " " else line.rstrip("\n")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _names(line: str, separator: str) -> list[str]:
    if separator == " ":  # a unit stays with its name
        line = re.sub(r"\s+(?=[(\[])", "", line)
    return _split(line.lstrip("#"), separator)


def _header(lines: list[str], wanted: Wanted) -> Header:
    """The line and separator that show the most wanted names; of those, the one most like the rows below."""
    names = set(map(plain, wanted.headers.values()))

    def merit(header: Header) -> tuple[int, bool, bool, bool, int]:
        below = [line for line in lines[header.line + 1 :][:8] if line.strip()]
        is_like = bool(below) and len(_split(below[-1], header.separator)) == len(header.names)
        words = [name for name in header.names if not _NUMBER_START.match(name)]
        found = len(names.intersection(map(plain, [*header.names, *map(without_unit, words)])))
        # In a log with one reading a row, the rows show one name each, beside numbers.
        if found == 1 and len(words) < len(header.names):
            found = 0
        is_separated = header.separator != " " and (found > 0 or len(header.names) > 1)
        return found, is_separated, is_like, any(map(is_value_name, words)), -header.line

    candidates = [
        Header(number, separator, _names(line, separator))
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
