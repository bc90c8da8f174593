"""What a filter must not believe: false readings, and its own predictions across an outage."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.innovations import Trace
from ofusym.fitting.diagnostics.false_readings import DEVIATIONS, least_error, named, robust_deviation
from ofusym.logs import Log
from ofusym.results import counted
from ofusym.runtime.records import Records

# If a filter would skip more than this share of a sensor's readings, it is the filter that is lost.
_MOST_SKIPPED = 0.1
# Deviations. Chance gives more once in 16,000 readings, so something happened that the log does not show.
_AFTER_A_GAP = 4.0
_RECORDS_A_GAP = 50  # with any fewer, distrusting every gap would leave too little to fit
_NEIGHBOURS = 7


def _ends(records: Records) -> np.ndarray:
    """The moment at which each record ends."""
    return np.arange(records.size) + (records.begins[0] > 0).cumsum()


def _blanked(log: Log, is_false: np.ndarray) -> Log:
    """`is_false` has a row for each reading, and a column for each moment."""
    assert log.moments
    if not is_false.any():
        return log
    records, ends = Records(log.records.table.copy(), log.records.rows), _ends(log.records)
    records.states[: len(is_false)][is_false[:, ends - 1]] = np.nan
    records.next_states[: len(is_false)][is_false[:, ends]] = np.nan
    warnings = *log.warnings, f"skipped {named(log, log.moments.rows[np.nonzero(is_false.T)[0]])}"
    return replace(log, records=records, dropped=log.dropped + int(is_false.sum()), warnings=warnings)


def without_false_firsts(log: Log, blind: np.ndarray, seen: int) -> Log:
    """Nothing predicts the readings that settle an unknown start, so those that follow judge them."""
    records, begins = log.records, np.flatnonzero(log.records.begins[0] > 0)
    readings = np.insert(
        records.next_states[: len(blind)], begins, records.states[: len(blind), begins], axis=1
    )
    is_false, firsts = np.zeros(readings.shape, bool), begins + np.arange(len(begins))
    for j in seen + np.flatnonzero(blind[seen:]):
        moments, count = np.flatnonzero(~np.isnan(readings[j])), int(blind[j])
        if not (moves := np.abs(np.diff(readings[j, moments]))).any():
            continue
        usual = max(robust_deviation(moves), least_error(moves))
        for run in np.split(moments, moments.searchsorted(firsts[1:])):
            if len(later := readings[j, run[count : count + _NEIGHBOURS]]) == _NEIGHBOURS:
                reach = DEVIATIONS * count * max(usual, np.abs(np.diff(later)).max())
                is_false[j, run[:count]] = np.abs(readings[j, run[:count]] - later[0]) > reach
    return _blanked(log, is_false)


def distrusting_gaps(log: Log) -> Log:
    """For a first fit, in which an outage would otherwise pass for noise and so hide itself."""
    gaps = _gaps(log)
    longest = gaps[log.records.durations[gaps].argsort()[::-1][: log.records.size // _RECORDS_A_GAP]]
    return _marked(log, longest) if len(longest) else log


def _gaps(log: Log) -> np.ndarray:
    assert log.moments
    return np.flatnonzero(log.moments.is_after_gap[_ends(log.records)] & (log.records.begins[0] == 0))


def _marked(log: Log, outages: np.ndarray | list[int]) -> Log:
    records = Records(log.records.table.copy(), log.records.rows)
    records.begins[0, outages] = -1.0
    return replace(log, records=records)


def screened(likelihood: Likelihood, log: Log, theta: np.ndarray) -> Log:
    """The log itself, if all of it can be believed at this theta."""
    trace = likelihood.steps.trace(log.records.table, theta)
    terms = (row[np.isfinite(row)] for row in trace.scores)
    deviations = np.array([robust_deviation(own) if own.any() else np.inf for own in terms])
    deviations = np.maximum(deviations, 1e-100 if likelihood.is_in_noise.any() else 1.0)
    log, limits = _with_outages(likelihood, log, trace, deviations), DEVIATIONS * deviations
    if not (np.abs(trace.scores) > limits[:, None]).any():
        return log
    # The filter skips suspects as it goes, and so is not misled by them.
    trace = likelihood.steps.with_settings(doubts=limits**-2).trace(log.records.table, theta)
    is_false = np.zeros(trace.observed.shape, bool)
    for j, (row, limit) in enumerate(zip(np.abs(trace.scores), limits, strict=True)):
        moments = np.flatnonzero(np.isfinite(row))
        if not (is_far := row[moments] > limit).any() or is_far.mean() > _MOST_SKIPPED:
            continue
        # False readings end as abruptly as they began. After a true jump, the filter only widens to it.
        nearest = np.minimum.accumulate(np.where(is_far, len(moments), np.arange(len(moments)))[::-1])[::-1]
        is_far &= np.append(row[moments], 0.0)[nearest] < limit / 2
        observed = trace.observed[j, moments]
        is_large = np.abs(observed - trace.means[j, moments]) > least_error(np.abs(np.diff(observed)))
        is_false[j, moments] = is_far & is_large
    return _blanked(log, is_false)


def _with_outages(likelihood: Likelihood, log: Log, trace: Trace, deviations: np.ndarray) -> Log:
    """Actions and inputs are taken to hold through a gap, unless the readings after it say otherwise."""
    if not len(gaps := _gaps(log)) or not len(likelihood.steps.filter.pairs):
        return log
    is_far = (np.abs(trace.scores) > _AFTER_A_GAP * deviations[:, None]).any(axis=0)
    reach = 1 + len(likelihood.system.states.hidden)
    if not (lost := [k for k in gaps.tolist() if is_far[trace.ends[k] :][:reach].any()]):
        return log
    warning = (
        f"the plant did not do as predicted across {counted(len(lost), 'gap')} in time, first at "
        f"{log.row(lost[0])}, so its states are estimated afresh there"
    )
    return replace(_marked(log, lost), warnings=(*log.warnings, warning))


def jumps(log: Log, equations: list[Residuals]) -> Iterator[str]:
    """A reading that far out was not skipped only because those after it agree with it."""
    assert log.moments
    for residuals in equations:
        sizes, seen = np.abs(residuals.scores), log.records.next_states[residuals.state]
        if residuals.count < 2 or not sizes.any():
            continue
        far = sizes[worst := sizes.argmax()] / max(robust_deviation(sizes[sizes > 0]), 1e-100)
        moves = np.abs(np.diff(seen[~np.isnan(seen)]))
        if far > DEVIATIONS and abs(residuals.errors[worst]) > least_error(moves):
            row = log.origin.row(int(log.moments.rows[_ends(log.records)[worst]]))
            yield (
                f"{residuals.name!r} jumps by {far:.3g} deviations at {row}, and does not come back: "
                "the plant or the sensor may have changed there, so fit the two parts apart"
            )
