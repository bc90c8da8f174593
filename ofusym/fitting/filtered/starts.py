"""What a whole run says of its unknown starts."""

import numpy as np

from ofusym.estimation.likelihood.innovations import Innovations

# Deviations left to a start once it has been found. Its run then counts twice by only a thousandth, an
# extended filter's tangents stay near the truth, and the smoother's bands lose few digits.
SPREAD = 30.0
RECENTRINGS = 4


def origins(innovations: Innovations, table: np.ndarray, theta: np.ndarray, spread: float) -> np.ndarray:
    """For each run and each unknown start: its estimate, and `spread` times the deviation of that."""
    own, trace = innovations.filter, innovations.trace(table, theta, keeps_estimates=True)
    is_last = np.append(np.diff(trace.ends) > 1, True)
    means, covariances = own.unpacked(trace.estimates[:, trace.ends[is_last]])
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2)[:, own.states :])
    return np.stack([means[:, own.states :], spread * deviations], axis=-1)


def settled(
    innovations: Innovations, table: np.ndarray, theta: np.ndarray, spread: float = SPREAD
) -> Innovations:
    """With its unknown starts at their estimates, so that even its first predictions are good."""
    if not len(innovations.filter.unknown):
        return innovations
    for _ in range(0 if innovations.filter.is_exact else RECENTRINGS):
        innovations = innovations.with_settings(origins=origins(innovations, table, theta, SPREAD))
    return innovations.with_settings(origins=origins(innovations, table, theta, spread))
