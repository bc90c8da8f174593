"""Which columns hold the time: one by a usual name or by its look, or a date and a time of day apart."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from ofusym.logs.names import without_unit
from ofusym.logs.table import Table, is_numeric
from ofusym.logs.time_units import split_unit

# Best first. Dates and times of day need no such name, since they are known by their look.
_USUAL_NAMES = (
    *("time", "timestamp", "datetime", "elapsed", "elapsedtime", "timeelapsed", "unixtime", "unixtimestamp"),
    *("unix", "epoch", "epochtime", "uptime", "ts", "t", "seconds", "milliseconds", "millis", "micros"),
    *("minutes", "hours", "days", "date"),
)
_TIME_LIKE = re.compile(r"t\b|time|date|.*\btime\b|elapsed")
# The rest may be new runs, midnights and faults. A noisy reading goes one way only half the time.
_ONE_WAY = 0.75


def usual_rank(header: str) -> int | None:
    name = re.sub(r"[\W_]", "", without_unit(split_unit(header)[0] or header))
    # T and Ts are temperatures.
    name = name.casefold() if len(name) > 2 else name
    return _USUAL_NAMES.index(name) if name in _USUAL_NAMES else None


def time_columns(table: Table, named: int | None, taken: Collection[int]) -> list[int]:
    """No position, one, or those of a date and of its time of day. `named` is the user's choice."""
    free = [i for i in range(len(table.headers)) if i not in taken]
    if named is not None:
        return _with_other_half(table, named, free)
    for position in _candidates(table, free):
        halves = _with_other_half(table, position, free)
        if goes_one_way(table.samples[halves[-1]]):
            return halves
    return []


def unused_time_column(table: Table, taken: Collection[int]) -> list[str]:
    """A warning, when a log that is read without times seems to have some."""
    likely = [
        h.strip() for i, h in enumerate(table.headers) if i not in taken and _TIME_LIKE.match(h.lower())
    ]
    if not likely:
        return []
    advice = f'if {likely[0]!r} holds the times, pass --time "{likely[0]}"'
    return [f"no column is named time, so each row counts as one step of the clock; {advice}"]


def _candidates(table: Table, free: list[int]) -> list[int]:
    ranks = {i: rank for i in free if (rank := usual_rank(table.headers[i])) is not None}
    by_name = sorted(ranks, key=ranks.__getitem__)
    looks = {i: _look(table.samples[i]) for i in by_name + [i for i in free if i not in ranks]}
    # Full dates come first, since they leave no doubt about the unit.
    return sorted((i for i in looks if i in ranks or looks[i]), key=lambda i: looks[i] != "moment")


def _look(sample: Any) -> str | None:
    if is_numeric(sample):
        return None
    from ofusym.logs import dates

    return dates.look(sample)


def _with_other_half(table: Table, position: int, free: list[int]) -> list[int]:
    sample = table.samples[position]
    look = _look(sample)
    # A date that changes on every row is whole, and a time of day beside it is something else.
    if look != "clock" and not (look == "day" and len(set(sample)) < len(sample)):
        return [position]
    from ofusym.logs import dates

    for i in free:
        if abs(i - position) == 1 or usual_rank(table.headers[i]) is not None:
            other = "day" if dates.are_compact_days(table.samples[i]) else _look(table.samples[i])
            if {look, other} == {"day", "clock"}:
                return [i, position] if look == "clock" else [position, i]
    return [position]


def goes_one_way(sample: Any) -> bool:
    if not is_numeric(sample):
        from ofusym.logs import dates

        sample = dates.roughly(sample)
    moves = np.sign(np.diff(sample[np.isfinite(sample)].astype(float)))
    return max((moves > 0).sum(), (moves < 0).sum()) > _ONE_WAY * np.count_nonzero(moves)
