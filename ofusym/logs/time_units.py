"""Units of time: as an option names them, as a header or a cell does, and as the size of a stamp betrays."""

import re
import warnings

from ofusym.errors import ModelError

HOUR, DAY = 3600.0, 86400.0
_SPELLINGS = {
    1e-9: "ns nanos nanosecond nanoseconds",
    1e-6: "us μs usec micros microsecond microseconds",
    1e-3: "ms msec millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "week weeks",
}
SECONDS = {word: length for length, words in _SPELLINGS.items() for word in words.split()}
# A word that follows a number, as in "time (10 ms)", is only part of the unit.
_LAST_WORD = re.compile(r"(|.*?[^\W\d_])(?:^|[\W_]+(?:in[ _])?|(?<=[a-z])(?=[A-Z]))([^\W\d_]+)[)\]]?")
# The years 1990 to 2100, in seconds since 1970. No logger has been running for that long.
_RECENT = (6.3e8, 4.1e9)


def split_unit(header: str) -> tuple[str, float | None]:
    """Such as ("Time", 60.0) for `Time (min)`, `Time/min` or `Time_min`."""
    parts = _LAST_WORD.fullmatch(header.strip())
    if parts and (length := SECONDS.get(parts[2].casefold())):
        return parts[1], length
    return header, None


def unit_since_1970(stamp: float) -> float | None:
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if _RECENT[0] < stamp * unit < _RECENT[1]), None)


def unit_in_seconds(unit: object) -> float:
    """The length of a `--time-unit`, which may be a multiple."""
    import pandas as pd

    text = str(unit).strip()
    text = re.sub(r"(?i)(?<![a-z])d$", "D", re.sub(r"(?i)(?<![a-z])(w|weeks?)$", "W", text))
    try:
        with warnings.catch_warnings(action="ignore"):
            length = pd.Timedelta(text if text[:1].isdigit() else f"1{text}") / pd.Timedelta(seconds=1)
    except ValueError:
        length = 0.0
    if not length > 0 or not re.search("[A-Za-z:]", text):
        cure = "use ms, s, min, h, day or week, or a multiple such as 15min"
        raise ModelError(f"unknown time unit {unit!r}", cure=cure)
    return length
