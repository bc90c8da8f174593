"""Time stamps that are dates, times of day or durations."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ofusym.errors import ModelError
from ofusym.logs.cells import Complaint, as_text

_DATE_LIKE = (
    r".*\d(?::\d|[-/]\d+[-/]\d|\.\d+\.\d{2}(?:\d{2})?\b)|\d{4}-\d\d$|.*[A-Za-z]{3}.*\d{4}|\d+-[A-Za-z]{3}"
)
_DURATION = r"(?:\d+ days? )?\d+:\d\d:\d\d(?:[.,]\d+)?"
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?"
_SHORT_YEAR = r"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ])(\d\d)(?![\d:])"
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4})\b,?(.*)"
_MOST_SPELLINGS = 6
_SECOND = pd.Timedelta(seconds=1)


def are_dates(part: Any) -> bool:
    cells = pd.Series(part).dropna()
    return cells.dtype.kind in "mM" or as_text(cells.head(200)).str.match(_DATE_LIKE).mean() >= 0.5


def unit_in_seconds(unit: Any) -> float:
    text = str(unit).strip()
    text = re.sub(r"(?i)(?<![a-z])d$", "D", re.sub(r"(?i)(?<![a-z])(w|weeks?)$", "W", text))
    try:
        with warnings.catch_warnings(action="ignore"):
            length = pd.Timedelta(text if text[:1].isdigit() else f"1{text}") / _SECOND
    except ValueError:
        length = np.nan
    if not length > 0 or not re.search("[A-Za-z:]", text):
        cure = "use ms, s, min, h, day or week, or a multiple such as 15min"
        raise ModelError(f"unknown time unit {unit!r}", cure=cure)
    return length


def seconds(cells: pd.Series, complain: Complaint) -> np.ndarray:
    """Seconds from the earliest stamp; NaN where a cell is empty or unreadable."""
    stamps = cells if cells.dtype.kind in "mM" else _parsed(cells, complain)
    if stamps.isna().all():
        return np.full(len(stamps), np.nan)
    return ((stamps - stamps.min()) / _SECOND).to_numpy(dtype=float, na_value=np.nan)


def _parsed(cells: pd.Series, complain: Complaint) -> pd.Series:
    stamps = pd.to_datetime(cells.astype(str), format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    if not len(others := cells[stamps.isna() & cells.notna()].astype(str)):
        return stamps
    # A long log has few distinct days and times of day, and each is slow to read.
    parts = others.str.rpartition(" ")
    days, clocks = parts[0].drop_duplicates(), parts[2].drop_duplicates()
    if clocks.str.fullmatch(_TIME_OF_DAY).all() and days.str.match(_DATE_LIKE).all():
        midnights = _spelt(days.str.rstrip(", "), complain)
        lengths = pd.to_timedelta(clocks + np.where(clocks.str.count(":") == 1, ":00", ""), errors="coerce")
        return stamps.fillna(parts[0].map(midnights.set_axis(days)) + parts[2].map(lengths.set_axis(clocks)))
    if (is_duration := as_text(others).str.fullmatch(_DURATION)).sum() > cells.count() / 2:
        durations = others[is_duration].str.replace(",", ".")
        return pd.to_timedelta(durations, errors="coerce").reindex(cells.index)
    return stamps.fillna(_spelt(others, complain))


def _spelt(cells: pd.Series, complain: Complaint) -> pd.Series:
    stamps = pd.Series(pd.NaT, cells.index, dtype="datetime64[us, UTC]")
    text = as_text(cells).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text[text.str.match(_DATE_LIKE)]
    text = text.str.replace(_SHORT_YEAR, _with_century, regex=True)
    text = _month_first(text, complain)
    for _ in range(_MOST_SPELLINGS):
        if not len(text):
            break
        if spelling := _spelling(text.iloc[0]):
            read = pd.to_datetime(text, format=spelling, utc=True, errors="coerce").dropna()
            stamps[read.index] = read.dt.as_unit("us")
        text = text.iloc[1:][stamps[text.index[1:]].isna()]
    return stamps


def _with_century(date: re.Match[str]) -> str:
    return f"{date[1]}{20 if date[2] < '69' else 19}{date[2]}"


def _spelling(stamp: str) -> str | None:
    # pandas cannot guess a 12-hour clock from every hour, so it is shown an easy one.
    if twelve := re.fullmatch(r"(?i)(.*\s)\d{1,2}(:\d\d(?::\d\d(?:\.\d+)?)?\s*)[ap]m", stamp):
        stamp = f"{twelve[1]}09{twelve[2]}AM"
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(stamp)


def _month_first(text: pd.Series, complain: Complaint) -> pd.Series:
    """Settle the order of day and month once for the whole column. Dates with dots put the day first."""
    parts = text.str.extract(_YEAR_LAST).dropna()
    if not len(parts):
        return text
    first, mark, second, year, rest = (parts[i] for i in range(5))
    lead = int((first.astype(int) > 12).sum() - (second.astype(int) > 12).sum())
    is_one_day = (first + mark + second + mark + year).nunique() == 1
    if not lead and not is_one_day and (mark != ".").any():
        row = (first.astype(int) != second.astype(int)).idxmax()
        message = f"{text[row]!r} may put the day or the month first, and no date in the log settles it"
        raise complain(row, message, "write dates with the year first: 2024-01-31 08:00:00")
    month, day = (first, second) if lead < 0 else (second, first)
    return (month + "/" + day + "/" + year + rest).reindex(text.index).fillna(text)
