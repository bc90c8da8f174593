"""What time stamps mean.

An equation in dt on a fixed clock moves by the time that passed. On a Poisson clock, or with a
`next` equation, each row is one event that moves the state by eps: the stamps only reveal gaps.
"""

import math

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.logs.columns import Columns
from ofusym.runtime.system import System

_SAMPLED_WAITS = 20_000
# A wait of 1.5 steps is nearer to a missing row than to none.
_MISSING_ROW = 1.5
# About five standard deviations, for a log that is irregular throughout.
_MEDIAN_DEVIATIONS = 7.5
# A log on a Poisson clock has a longer wait than log(rows) plus this many means once in 100,000.
_UNLIKELY_WAIT = 11.5


def uses_waits(system: System) -> bool:
    return not (system.is_poisson or system.is_map)


def time_scale(system: System, columns: Columns, time_unit: str | None) -> float | None:
    """The units of the stamps in one unit of the model's time; None if unknown and not needed."""
    if time_unit is not None:
        from ofusym.logs.dates import unit_in_seconds

        length = unit_in_seconds(time_unit)
        if not columns.has_dates:
            columns.warnings.append("--time-unit has no effect, since the log has no dates")
        return length if columns.has_dates else 1.0
    if columns.has_dates and uses_waits(system):
        cure = "say what one unit of the model's time is: --time-unit s, min, h or day"
        raise ModelError("the times are dates, so they need a time unit", Place(columns.origin.file), cure)
    return None if columns.has_dates else 1.0


def longest_wait(system: System, waits: np.ndarray, has_unit: bool, warnings: list[str]) -> float:
    """Any longer wait is a gap. `waits` is NaN between runs and where a stamp is missing."""
    count = len(waits)
    if count > _SAMPLED_WAITS:
        waits = waits[np.random.default_rng(0).integers(count, size=_SAMPLED_WAITS)]
    waits = waits[waits > 0]
    if not len(waits):
        return math.inf
    usual = float(np.median(waits))
    if system.is_poisson:
        return max(usual / math.log(2), system.eps * has_unit) * (math.log(count) + _UNLIKELY_WAIT)
    if has_unit and abs(math.log(usual / system.eps)) > (0.1 if system.is_map else math.log(_MISSING_ROW)):
        outcome = "each row still counts as one step" if system.is_map else "the log's own steps are used"
        warnings.append(
            f"the log's usual step is {usual:.4g} and the model's is {system.eps:.4g}; "
            f"{outcome}, so check that both are in the same unit"
        )
    return max(_MISSING_ROW * usual, usual + _MEDIAN_DEVIATIONS * float(np.median(abs(waits - usual))))
