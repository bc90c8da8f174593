"""What time stamps mean.

An equation in dt on a fixed clock moves by the time that passed. On a Poisson clock, or with a
`next` equation, each row is one event that moves the state by eps: the stamps only reveal gaps.
"""

import math
from datetime import timedelta

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs import zones
from ofusym.logs.columns import Columns, Stamps
from ofusym.logs.names import TIME
from ofusym.logs.time_units import DAY, HOUR, unit_in_seconds
from ofusym.runtime.system import System

_SAMPLED_WAITS = 20_000
# A wait of 1.5 steps is nearer to a missing row than to none.
_MISSING_ROW = 1.5
# About five standard deviations, for a log that is irregular throughout.
_MEDIAN_DEVIATIONS = 7.5
# A log on a Poisson clock has a longer wait than log(rows) plus this many means once in 100,000.
_UNLIKELY_WAIT = 11.5
# Nine like waits among ten are another rate. Even with a third of the rows lost, that is seldom chance.
_NEIGHBOURS = 10
# Rounding that passed for gaps would bias the steps by about the share of them, and less is not noticed.
_MANY_GAPS, _ENOUGH_GAPS = 0.05, 10
# The years 1990 to 2050, in the days that spreadsheets count.
_SPREADSHEET_DAYS = (32_874, 54_789)


def uses_waits(system: System) -> bool:
    return system.is_event_driven or not (system.is_poisson or system.is_map)


def time_scale(system: System, columns: Columns, time_unit: str | None) -> float | None:
    """The units of the stamps in one unit of the model's time; None if each row counts as one step."""
    stamps, length = columns.stamps, None if time_unit is None else unit_in_seconds(time_unit)
    if length and stamps.unit:
        return length / stamps.unit
    if length:
        _report_unknown_unit(columns, length)
    if not uses_waits(system):
        return None if stamps.are_dates else 1.0
    cure = "say what one unit of the model's time is: --time-unit s, min, h or day"
    if stamps.are_dates and (system.is_event_driven or not stamps.is_inferred):
        raise ModelError("the times are dates, so they need a time unit", Place(columns.origin.file), cure)
    if stamps.are_dates:
        reason = f"holds dates; to use them, {cure}"
    elif stamps.is_inferred and not stamps.unit and system.eps != 1 and _counts_rows(columns.values[TIME]):
        reason = "only counts them; if it holds the times, name it with --time"
    else:
        return 1.0
    header = columns.headers[TIME]
    columns.warnings.append(f"each row counts as one step of the clock, since column {header!r} {reason}")
    return None


def _counts_rows(times: np.ndarray) -> bool:
    return bool((np.diff(times) == 1).mean() > 0.5)


def _report_unknown_unit(columns: Columns, length: float) -> None:
    times = columns.values.get(TIME, np.empty(0))
    times = times[np.isfinite(times)]
    is_serial = len(times) and _SPREADSHEET_DAYS[0] < times.min() and times.max() < _SPREADSHEET_DAYS[1]
    if is_serial and length != DAY:
        header = columns.headers[TIME]
        message = f"{times[0]:.10g} in column {header!r} may be a spreadsheet's date or the model's own time"
        cure = f'for dates, name the column "{header} (day)"; otherwise leave out --time-unit'
        raise columns.origin.error(int(np.isfinite(columns.values[TIME]).argmax()), message, cure)
    columns.warnings.append(
        '--time-unit has no effect, since the log has no dates and no header such as "time (s)"'
    )


def set_back(times: np.ndarray, waits: np.ndarray, stamps: Stamps) -> np.ndarray:
    """What to add to each wait where the clock went back: at midnight, or at the end of summer time."""
    lost = np.zeros(len(waits))
    if not stamps.are_dates or not (is_back := waits <= 0).any():
        return lost
    if stamps.are_times_of_day:
        # A shorter way back is likelier to be a fault.
        lost[waits < -DAY / 2] = DAY
    elif stamps.start and (waits > 0).any():
        # Rows that are merely swapped or repeated go back by much less than the hour.
        furthest = max(HOUR / 2, _MISSING_ROW * np.median(waits[waits > 0]))
        for row in np.flatnonzero(is_back & (waits >= -HOUR) & (waits + HOUR <= furthest)):
            if not zones.is_in_repeated_hour(stamps.start + timedelta(seconds=times[row + 1])):
                break
            lost[row] = HOUR
    return lost


def gaps(system: System, waits: np.ndarray, has_unit: bool, warnings: list[str]) -> np.ndarray:
    """The waits that are not one step. `waits` is NaN between runs and where a stamp is missing."""
    count, sample = len(waits), waits
    if count > _SAMPLED_WAITS:
        sample = waits[np.random.default_rng(0).integers(count, size=_SAMPLED_WAITS)]
    sample = sample[sample > 0]
    if not len(sample):
        return np.zeros(count, bool)
    usual = float(np.median(sample))
    if system.is_poisson:
        return waits > max(usual / math.log(2), system.eps * has_unit) * (math.log(count) + _UNLIKELY_WAIT)
    follows_waits = has_unit and uses_waits(system)
    if has_unit and abs(math.log(usual / system.eps)) > (math.log(_MISSING_ROW) if follows_waits else 0.1):
        outcome = "the log's own steps are used" if follows_waits else "each row still counts as one step"
        warnings.append(
            f"the log's usual step is {usual:.4g} and the model's is {system.eps:.4g}; "
            f"{outcome}, so check that both are in the same unit"
        )
    spread = _MEDIAN_DEVIATIONS * float(np.median(abs(sample - usual)))
    is_long = waits > max(_MISSING_ROW * usual, usual + spread)
    # A step of fixed length suits only the usual rate, whereas one that follows the waits suits any.
    if not follows_waits:
        return is_long | _is_a_rate(waits, (waits < usual / _MISSING_ROW) | (waits > _MISSING_ROW * usual))
    is_long &= ~_is_a_rate(waits, is_long)
    if np.count_nonzero(is_long) > max(_MANY_GAPS * count, _ENOUGH_GAPS):
        warnings.append(
            f"{is_long.mean():.0%} of the waits look like lost rows; if instead the stamps are rounded, "
            f"the step of {usual:.4g} is too short, so stamp the rows more finely"
        )
    return is_long


def _is_a_rate(waits: np.ndarray, is_unusual: np.ndarray) -> np.ndarray:
    """Which of these waits are like those just before them, or like those just after."""
    rows, found = np.flatnonzero(is_unusual), np.zeros(len(waits), bool)
    if not len(rows):
        return found
    own, padded = waits[rows], np.pad(waits, _NEIGHBOURS, constant_values=np.nan)
    for side in (-1, 1):
        ratios = (padded[rows + _NEIGHBOURS + side * offset] / own for offset in range(_NEIGHBOURS))
        alike = sum((ratio < _MISSING_ROW) & (ratio * _MISSING_ROW > 1) for ratio in ratios)
        found[rows] |= alike >= _NEIGHBOURS - 1
    return found
