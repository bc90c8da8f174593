"""Numbers as people and spreadsheets write them.

Most cells can be read only one way, whichever the decimal mark. The rest, such as 1,234 and 1.234,
follow the mark that the log shows elsewhere.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ofusym.errors import ModelError

Complaint = Callable[[int, str, str], ModelError]  # from a row, a message and a cure

_FORM = r"[+-]?(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
_WITH_POINT, _WITH_COMMA = _FORM.format(group=",", mark="."), _FORM.format(group=".", mark=",")
_SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_QUANTITY = r"^([$€£¥]?)\s*([+-]?[.,]?\d[\d.,'’ ]*?(?:[eE][+-]?\d+)?)\s*((?:[^\W\d_]|[°%‰$€£¥]).*)?$"
_ACCOUNTANTS_MINUS = r"^\(([\d.,'’ ]+)\)$|^([\d.,'’ ]+)-$"
_EMPTY = ("", "-", "nan", "nat", "na", "n/a", "<na>", "null", "none")


def joined(parts: Sequence[Any]) -> pd.Series:
    return pd.concat(map(pd.Series, parts), ignore_index=True)


def as_text(cells: pd.Series) -> pd.Series:
    text = cells.astype(object).where(cells.notna(), "").astype(str)
    return text.str.normalize("NFKC").str.replace("−", "-").str.strip()


def decimal_mark(text: pd.Series) -> str | None:
    """The mark that these cells show, unless they show both or neither."""
    text = text.str.extract(_QUANTITY)[1].dropna()
    point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
    marks = [mark for mark, shown in ((".", point & ~comma), (",", comma & ~point)) if shown.any()]
    return marks[0] if len(marks) == 1 else None


def quantities(
    parts: Sequence[Any], mark: str | None, complain: Complaint
) -> tuple[np.ndarray, str | None, pd.Series]:
    """The numbers, the unit that most of them are written with, and the cells that stay unread."""
    values = _numbers(parts, mark, complain)
    text = unread(parts, values)
    split = text.drop_duplicates().str.extract(_QUANTITY).dropna(subset=1).fillna("")
    split = split[(split[0] + split[2]) != ""]
    has_unit = text.isin(text[split.index])
    # Among plain numbers, an odd "12abc" is a damaged cell.
    if has_unit.sum() <= np.count_nonzero(~np.isnan(values)):
        return values, None, text
    units = (split[0] + split[2]).drop_duplicates()
    if len(units) > 1:
        message = f"{text[units.index[1]]!r} is not in the unit of {text[units.index[0]]!r} above it"
        raise complain(units.index[1], message, "convert the column to one unit")
    amounts = _spelt(split[1], mark, complain).set_axis(text[split.index])
    values[text.index] = text.map(amounts)
    return values, units.iloc[0], text[np.isnan(values[text.index])]


def _numbers(parts: Sequence[Any], mark: str | None, complain: Complaint) -> np.ndarray:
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
    text = as_text(cells[values.isna() & cells.notna()]).str.replace(_ACCOUNTANTS_MINUS, _negated, regex=True)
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


def _negated(number: re.Match[str]) -> str:
    return f"-{number[1] or number[2]}"


def unread(parts: Sequence[Any], values: np.ndarray) -> pd.Series:
    """The cells that gave no value although they are not empty, by row."""
    is_missing = np.isnan(values)
    text = as_text(joined(parts)[is_missing].dropna() if is_missing.any() else pd.Series())
    return text[~text.str.lower().isin(_EMPTY)]


def distinct(parts: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a list of the distinct ones; -1 for an empty cell."""
    codes, cells = pd.factorize(joined(parts))
    tidy, names = pd.factorize(as_text(pd.Series(cells)))
    return np.append(tidy, -1)[codes], list(names)


def labels(parts: Sequence[Any]) -> np.ndarray:
    """A number for each distinct label; NaN for an empty cell."""
    codes, names = distinct(parts)
    text = pd.Series(names, dtype=str).str.removesuffix(".0")
    tidy, _ = pd.factorize(text.where(text != ""))
    return np.append(np.where(tidy < 0, np.nan, tidy), np.nan)[codes]
