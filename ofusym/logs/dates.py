"""Time stamps that are dates, times of day or durations."""

import re
import warnings
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ofusym.errors import ModelError
from ofusym.logs import zones
from ofusym.logs.cells import Complaint, as_text, quantities
from ofusym.logs.table import SAMPLED_ROWS, Origin

_DATE_LIKE = (
    r".*\d(?::\d|[-/]\d+[-/]\d|\.\d+\.\d{2}(?:\d{2})?\b)|\d{4}-\d\d$|.*[A-Za-z]{3}.*\d{4}|\d+-[A-Za-z]{3}"
    r"|\d{8}[T _-]\d{4}"
)
_HAS_CLOCK = r"\d:\d|\d{8}[T _-]\d{4}"
_CLOCK = r"^((?:\d+ days?,? )?)(\d+)(:\d\d)(:\d\d)?([.,]\d+)? ?([AaPp])?(?:\.?[Mm]\.?)?$"
_TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?"
# An abbreviation, a name such as Europe/Paris, or the remark that JavaScript adds to an offset.
_ZONE = r"( [A-Z]{3,5}(?: |$)| ?\[?[A-Z][a-z]+(?:/[A-Za-z_-]+)+\]?$| \([A-Za-z ]+\)$)"
_AROUND_ZONE = rf"^(.*\d(?::\d\d|T\d{{4}})[\d.,:+-]*(?: ?[AP]M| [+-][\d:]+| GMT[+-]\d+)?){_ZONE}(.*)"
_SHORT_YEAR = r"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ])(\d\d)(?![\d:])"
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4})\b,?(.*)"
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_MOST_SPELLINGS = 6
_SECOND, _DAY = pd.Timedelta(seconds=1), pd.Timedelta(days=1)


def look(cells: Any) -> str | None:
    """What most of the first cells are: a "day", a "clock" with no day, or a "moment" with both."""
    cells = _first_filled(cells)
    if cells.dtype.kind == "m":
        return "clock"
    if cells.dtype.kind == "M":
        return "day" if (cells == cells.dt.normalize()).all() else "moment"
    text = as_text(cells)
    text = text[text != ""]
    if not text.str.match(_DATE_LIKE).mean() >= 0.5:
        return None
    if text.str.match(_CLOCK).mean() >= 0.5:
        return "clock"
    return "moment" if text.str.contains(_HAS_CLOCK).mean() >= 0.5 else "day"


def _first_filled(cells: Any) -> pd.Series:
    first = pd.Series(cells[:SAMPLED_ROWS]).dropna()
    return first if len(first) else pd.Series(cells).dropna().head(SAMPLED_ROWS)


def are_compact_days(cells: Any) -> bool:
    return bool(as_text(pd.Series(cells)).str.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d").mean() >= 0.5)


def compact(numbers: np.ndarray) -> pd.Series | None:
    """Dates written as 20240131 or 20240131080000, if all the numbers are such."""
    known = pd.Series(numbers)[np.isfinite(numbers)]
    spelling = _COMPACT_FORMATS.get(len(f"{known.iloc[0]:.0f}"))
    if spelling is None or (known % 1).any():
        return None
    stamps = pd.to_datetime(known.astype(int).astype(str), format=spelling, errors="coerce")
    return None if stamps.isna().any() else stamps.reindex(range(len(numbers)))


def roughly(sample: Any) -> np.ndarray:
    """Numbers in the order of a few stamps. Those in doubt count as rising, to be refused when read."""
    complain = Origin("").error
    try:
        if look(sample):
            return seconds(parsed([pd.Series(sample)], complain))
        return quantities([sample], None, complain)[0]
    except ModelError:
        return np.arange(len(sample))


def parsed(halves: list[pd.Series], complain: Complaint) -> pd.Series:
    """Moments or durations, from one column or from a day and a clock; NaT where a cell is unreadable."""
    if len(halves) == 1:
        return _parsed(halves[0], complain)
    days, clocks = halves
    if days.dtype.kind != "M":
        days = days.astype("Int64") if days.dtype.kind == "f" else days
        days = days.astype(object).where(days.isna(), days.astype(str))
    days = days.ffill()  # a day may be written only on its first row
    distinct = days.dropna().drop_duplicates()
    return days.map(_parsed(distinct, complain).set_axis(distinct)) + _parsed(clocks, complain)


def seconds(stamps: pd.Series) -> np.ndarray:
    """From the earliest stamp."""
    if stamps.isna().all():
        return np.full(len(stamps), np.nan)
    return ((stamps - stamps.min()) / _SECOND).to_numpy(dtype=float, na_value=np.nan, copy=True)


def start(stamps: pd.Series) -> datetime | None:
    first = stamps.min()
    is_date = isinstance(first, pd.Timestamp) and datetime.min.year < first.year < datetime.max.year
    return first.tz_localize(None).to_pydatetime(warn=False) if is_date else None


def are_times_of_day(stamps: pd.Series) -> bool:
    return stamps.dtype.kind == "m" and stamps.max() <= _DAY


def _parsed(cells: pd.Series, complain: Complaint) -> pd.Series:
    if cells.dtype.kind in "mM":
        return cells
    if look(cells) == "clock":
        return _durations(cells, complain)
    if as_text(_first_filled(cells)).str.match(_AROUND_ZONE).any():
        return _zoned(as_text(cells), complain)
    return _moments(cells, complain)


def _durations(cells: pd.Series, complain: Complaint) -> pd.Series:
    distinct = cells.dropna().drop_duplicates()
    text = as_text(distinct)
    parts = text.str.extract(_CLOCK).dropna(subset=1).fillna("")
    days, hours, minutes, whole, fraction, half = (parts[i] for i in range(6))
    hours, is_short = hours.astype(float), whole == ""
    if (is_doubtful := is_short & ((hours > 24) | (fraction != ""))).any():
        row = is_doubtful.idxmax()
        message = f"{text[row]!r} is no time of day, and may count hours or minutes"
        raise complain(row, message, "write times as hh:mm:ss")
    hours = hours.where(half == "", hours % 12 + 12 * (half.str.lower() == "p"))
    spelt = days.str.replace(",", "") + hours.map("{:02.0f}".format).astype(str) + minutes
    spelt += whole.mask(is_short, ":00") + fraction.str.replace(",", ".")
    lengths = pd.to_timedelta(spelt, errors="coerce").set_axis(distinct[parts.index])
    return lengths.reindex(cells).set_axis(cells.index)


def _zoned(text: pd.Series, complain: Complaint) -> pd.Series:
    """Only differences matter, so one name throughout needs no offset, and CST may be any CST."""
    parts = text.str.extract(_AROUND_ZONE)
    bare = (parts[0] + " " + parts[2]).str.strip().fillna(text)
    stamps = _moments(bare, complain)
    has_offset = bare.str.contains(r":\d\d(?:[.,]\d+)? ?(?:GMT)?[+-]\d\d")
    names = parts[1][stamps.notna() & ~has_offset].dropna().str.strip()
    if len(distinct := names.drop_duplicates()) < 2:
        return stamps
    if (offsets := zones.offsets(list(distinct), stamps[distinct.index[1]].year)) is None:
        message = f"the time zone changes from {distinct.iloc[0]!r} to {distinct.iloc[1]!r}"
        raise complain(distinct.index[1], message, "write offsets in their place: 2024-01-31 08:00:00+01:00")
    return stamps - pd.to_timedelta(names.map(offsets)).reindex(stamps.index)


def _moments(cells: pd.Series, complain: Complaint) -> pd.Series:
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
    return stamps.fillna(_spelt(others, complain))


def _spelt(cells: pd.Series, complain: Complaint) -> pd.Series:
    stamps = pd.Series(pd.NaT, cells.index, dtype="datetime64[us, UTC]")
    text = as_text(cells).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text[text.str.match(_DATE_LIKE)].str.replace(r"^(\d{8})[_-]", r"\1T", regex=True)
    # In GMT+1, pandas would follow POSIX and take the offset to be west.
    text = text.str.replace(r"(?:GMT|UTC)([+-]\d\d)", r"\1", regex=True)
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
    stamp = re.sub(r"(?i)\s\d{1,2}(:\d\d(?::\d\d(?:\.\d+)?)?\s*)[ap]m", r" 09\1AM", stamp)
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
