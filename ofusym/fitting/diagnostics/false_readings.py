"""Transitions that are too far from the others' residuals to be believed."""

import numpy as np

from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.logs import Log
from ofusym.results import counted

DEVIATIONS = 12.0
# Gross false readings hide lesser ones, which show once the first are gone.
MOST_SCREENINGS = 4
_NAMED_ROWS = 20
# The deviation is taken from the size that nine residuals in ten stay under: 1.645, for a Gaussian.
_SHARE, _ITS_SIZE = 0.9, 1.645
_SAMPLED_ROWS = 20_000
# A sensor's last digit can flicker by this many of its steps, however still the rest of the log is.
_FLICKER = 3.0
# Errors this small beside a typical move are the rounding of a log's digits.
_ROUNDED = 1e-3


def named(log: Log, rows: np.ndarray) -> str:
    shown = ", ".join(log.origin.row(int(row)) for row in rows[:_NAMED_ROWS])
    shown += ", and more" if len(rows) > _NAMED_ROWS else ""
    return f"{counted(len(rows), 'reading')} over {DEVIATIONS:g} deviations out, taken to be false: {shown}"


def robust_deviation(scores: np.ndarray) -> float:
    return float(np.quantile(np.abs(scores[:: 1 + len(scores) // _SAMPLED_ROWS]), _SHARE)) / _ITS_SIZE


def least_error(moves: np.ndarray) -> float:
    return max(_FLICKER * moves.min(where=moves > 0, initial=np.inf), _ROUNDED * np.median(moves))


def unbelievable(log: Log, equations: list[Residuals], has_known_noise: bool) -> np.ndarray:
    """The transitions into a false reading, by index."""
    found = [np.empty(0, int)]
    for residuals in equations:
        scores, deviation = residuals.scores, robust_deviation(residuals.scores)
        if has_known_noise and residuals.stated_noise != 0:  # less noise than stated makes nothing suspect
            deviation = max(deviation, 1.0)
        if max(scores.max(), -scores.min()) <= DEVIATIONS * deviation:
            continue
        moves = np.abs(log.records.next_states[residuals.state] - log.records.states[residuals.state])
        least = least_error(moves)
        found.append(
            np.flatnonzero((np.abs(scores) > DEVIATIONS * deviation) & (np.abs(residuals.errors) > least))
        )
    return np.unique(np.concatenate(found))


def with_sequels(log: Log, transitions: np.ndarray) -> np.ndarray:
    """Whether each transition is one of these, or starts from its reading for as long as that is repeated."""
    records, is_lost = log.records, np.zeros(log.records.size, bool)
    spreads = np.abs(records.next_states - records.states).mean(axis=1) + 1e-300
    for index in transitions.tolist():
        if is_lost[index]:
            continue
        is_lost[index], reading = True, records.next_states[:, index]
        state = int((np.abs(reading - records.states[:, index]) / spreads).argmax())
        while (index := index + 1) < records.size and records.states[state, index] == reading[state]:
            is_lost[index] = True
    return is_lost
