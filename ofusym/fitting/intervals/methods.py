"""Choose each parameter's kind of interval, and take in any better fit that turns up while drawing them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood.coordinates import SAME
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.fitting.intervals import profile, thresholds

_MOST_RESTARTS = 4
# Of the rise. A filter's rough loss has many such dents, and ends drawn before one are up to 5% too wide.
_DENT = 0.1


class Uncertainty(NamedTuple):
    optimum: Optimum
    ends: np.ndarray
    methods: list[str]
    rise: float  # that the intervals allow the loss


def quantify(optimum: Optimum, size: int, delta: float, is_fitted: np.ndarray) -> Uncertainty:
    rises, jumping = _rises(optimum, size, delta), thresholds.jumping(optimum)
    is_smooth = is_fitted & ~np.isin(np.arange(len(rises)), jumping)
    for _ in range(_MOST_RESTARTS):
        before, scans = optimum.best.at.loss, {}
        for j in jumping:
            scans[j] = thresholds.scan(optimum, j, delta, rises[j])
            optimum = optimum.restarted(scans[j].points)
        ends, is_profiled, lower_point = profile.intervals(optimum, rises, is_smooth)
        if lower_point is not None:
            optimum = optimum.restarted([lower_point])
            if optimum.loss.likelihood.has_memory and before - optimum.best.at.loss < _DENT * rises.min():
                break
        elif len(jumping) < 2 or optimum.best.at.loss > before - 0.01:
            break
    else:
        if optimum.best.at.loss < before - rises.min():  # the intervals are those of a far worse fit
            optimum = replace(optimum, is_settled=False)
    is_profiled |= optimum.loss.likelihood.coordinates.kinds != SAME  # Wald's would be symmetric
    methods = np.where(is_fitted, np.where(is_profiled, "profile", "wald"), "range").tolist()
    for j, scan in scans.items():
        ends[j], methods[j] = (scan.low, scan.high), "scan"
    theta = optimum.best.theta
    ends = np.column_stack([np.minimum(ends[:, 0], theta), np.maximum(ends[:, 1], theta)])
    return Uncertainty(optimum, ends, methods, float(rises.min()))


def _rises(optimum: Optimum, size: int, delta: float) -> np.ndarray:
    likelihood, is_held = optimum.loss.likelihood, optimum.estimates_noise
    is_held = is_held or bool(likelihood.innovations and likelihood.innovations.is_free)
    if not (likelihood.is_in_noise.any() or is_held):
        return np.full(likelihood.parameters, profile.allowed_rise(delta))
    slopes = likelihood.system.equations.entries("drift/parameters")
    fitted = int(np.bincount(slopes[:, 0], minlength=1).max())
    if likelihood.innovations or likelihood.outcomes:  # every reading may feel every parameter
        fitted = len(likelihood.nonlinear_parameters)
    rise = profile.allowed_rise_with_unknown_noise(delta, size, fitted, is_held)
    rise_for_noise = max(rise, profile.allowed_rise_for_noise(delta, size, fitted))
    return np.where(likelihood.is_in_noise, rise_for_noise, rise)
