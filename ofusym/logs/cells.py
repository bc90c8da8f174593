"""Numbers as people and spreadsheets write them.

Most cells can be read only one way, whichever the decimal mark. The rest, such as 1,234 and 1.234,
follow the mark that the log shows elsewhere.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ofusym.errors import ModelError

Complaint = Callable[[int, str, str], ModelError]  # from a row, a message and a cure

_FORM = r"[+-]?(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
_WITH_POINT, _WITH_COMMA = _FORM.format(group=",", mark="."), _FORM.format(group=".", mark=",")
_SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_EMPTY = ("", "-", "nan", "nat", "na", "n/a", "<na>", "null", "none")


def joined(parts: Sequence[Any]) -> pd.Series:
    return pd.concat(map(pd.Series, parts), ignore_index=True)


def as_text(cells: pd.Series) -> pd.Series:
    text = cells.astype(object).where(cells.notna(), "").astype(str)
    return text.str.normalize("NFKC").str.replace("−", "-").str.strip()


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that these cells show, unless they show both or neither."""
    text = text[text.str.contains(r"\d")]
    point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
    marks = [mark for mark, shown in ((".", point & ~comma), (",", comma & ~point)) if shown.any()]
    return marks[0] if len(marks) == 1 else None


def numbers(parts: Sequence[Any], mark: str | None, complain: Complaint) -> np.ndarray:
    converted, first_row = [], 0
    for part in parts:
        cells = pd.Series(part, index=range(first_row, first_row + len(part)))
        converted.append(cells.astype(float) if cells.dtype.kind in "biuf" else _spelt(cells, mark, complain))
        first_row += len(part)
    return np.concatenate(converted)


def _spelt(cells: pd.Series, mark: str | None, complain: Complaint) -> pd.Series:
    values = pd.Series(np.nan, cells.index)
    if mark != ",":
        values = pd.to_numeric(cells.astype(object), errors="coerce").astype(float)
    text = as_text(cells[values.isna()])
    mark = mark or decimal_mark(as_text(cells.head(10_000)))
    point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
    if mark is None and len(doubtful := text[point & comma & text.str.contains(",")]):
        message = f"the comma in {doubtful.iloc[0]!r} may mark decimals or thousands"
        raise complain(doubtful.index[0], message, "write numbers with a decimal point and no grouping")
    comma &= ~point | (mark == ",")
    bare = text[point & ~comma].str.replace(r"[, '’]", "", regex=True)
    swapped = text[comma].str.replace(r"[. '’]", "", regex=True).str.replace(",", ".")
    words = text[~(point | comma)].str.lower().map(_SWITCHES)
    for part in (bare, swapped, words):
        values[part.index] = pd.to_numeric(part.astype(object), errors="coerce").astype(float)
    return values


def unread(parts: Sequence[Any], values: np.ndarray) -> pd.Series:
    """The cells that gave no value although they are not empty, by row."""
    text = as_text(joined(parts)[np.isnan(values)])
    return text[~text.str.lower().isin(_EMPTY)]


def labels(parts: Sequence[Any]) -> np.ndarray:
    """A number for each distinct label; NaN for an empty cell."""
    codes, distinct = pd.factorize(joined(parts))
    text = as_text(pd.Series(distinct)).str.removesuffix(".0")
    tidy, _ = pd.factorize(text.where(text != ""))
    return np.append(np.where(tidy < 0, np.nan, tidy), np.nan)[codes]
