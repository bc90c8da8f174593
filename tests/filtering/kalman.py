"""A textbook filter and smoother in NumPy, and logs of linear plants."""

import numpy as np
from scipy.linalg import expm


def discretised(slopes, spreads, time):
    """Van Loan's method."""
    n = len(slopes)
    whole = expm(np.block([[-slopes, spreads], [0 * slopes, slopes.T]]) * time)
    return whole[n:, n:].T, whole[n:, n:].T @ whole[:n, n:]


def filtered(mean, covariance, readings, sights, noises, predict, skipped=0):
    """`predict(k, mean, covariance)` gives the prior of row k + 1, and the step's matrix.

    Returns the log-likelihood, without each sensor's first `skipped` readings, and the smoothed states.
    """
    total, priors, posteriors, counts = 0.0, [], [], np.zeros(len(sights))
    for k, row in enumerate(readings):
        if k:
            mean, covariance, matrix = predict(k - 1, mean, covariance)
            priors.append((mean, covariance, matrix))
        for j in np.flatnonzero(~np.isnan(row)):
            variance, error = sights[j] @ covariance @ sights[j] + noises[j] ** 2, row[j] - sights[j] @ mean
            counts[j] += 1
            if variance > 0:
                gain = covariance @ sights[j] / variance
                mean, covariance = mean + gain * error, covariance - np.outer(gain, gain) * variance
                total -= 0.5 * (np.log(2 * np.pi * variance) + error**2 / variance) * (counts[j] > skipped)
        posteriors.append((mean, covariance))
    smoothed = [posteriors.pop()]
    for (mean, covariance), (ahead, spread, matrix) in zip(posteriors[::-1], priors[::-1], strict=True):
        gain, (later, its_spread) = covariance @ matrix.T @ np.linalg.pinv(spread), smoothed[-1]
        smoothed.append((mean + gain @ (later - ahead), covariance + gain @ (its_spread - spread) @ gain.T))
    return total, *map(np.array, zip(*smoothed[::-1], strict=True))
