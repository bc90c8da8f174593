"""What users must know about single parameters: unused, on a bound, or not told apart by the data."""

from collections.abc import Iterator

import numpy as np

from ofusym.estimation.diagnostics.misfit import beyond_chance
from ofusym.estimation.likelihood.coordinates import LOGARITHM, SAME, SQUARE
from ofusym.estimation.optimise.descent import newton_step
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.fitting.curvature import Curvature
from ofusym.logs.names import listed
from ofusym.runtime.system import System

_VARIANCES = 100.0  # times a variance: the width by which it is judged
_FORMS = {SAME: "{}", LOGARITHM: "log({})", SQUARE: "{}^2"}


def unused(system: System, is_fitted: np.ndarray) -> Iterator[str]:
    is_in_reward = system.parameters_in("reward", "pays")
    for is_named, place in ((is_in_reward, "only in the reward"), (~is_in_reward, "in no equation")):
        if len(group := np.flatnonzero(is_named & ~is_fitted)):
            yield f"no estimate for what occurs {place}: {_names(system, group)}"


def on_bounds(optimum: Optimum, is_fitted: np.ndarray) -> Iterator[str]:
    likelihood, theta = optimum.loss.likelihood, optimum.best.theta
    box = likelihood.system.parameters
    sides = ("lower", theta <= likelihood.low, box.low), ("upper", theta >= likelihood.high, box.high)
    for side, is_on, ends in sides:
        if named := [f"{box.names[j]!r} = {ends[j]:g}" for j in np.flatnonzero(is_on & is_fitted)]:
            yield f"on the {side} bound of its range, so a better fit may lie beyond it: {listed(named)}"


def beyond_range(optimum: Optimum) -> Iterator[str]:
    """A fault: the loss would fall by more than chance if the bounds that hold it were lifted."""
    likelihood, best = optimum.loss.likelihood, optimum.best
    held = np.flatnonzero((best.theta <= likelihood.low) | (best.theta >= likelihood.high))
    if len(held) and not likelihood.is_kinked:
        widths = likelihood.high - likelihood.low
        is_variance = likelihood.coordinates.kinds == SQUARE  # and so cannot be negative
        step = newton_step(best.at, np.where(is_variance, -best.theta, -2 * widths), 2 * widths)
        gain = best.at.loss - best.at.moved(step).loss
        if 2 * gain > beyond_chance(1) ** 2 + 2 * (len(held) - 1):
            yield f"the data point well beyond the range of {_names(likelihood.system, held)}"


def left_open(optimum: Optimum, lengths: np.ndarray, is_fitted: np.ndarray) -> Iterator[str]:
    """`lengths` are those of the intervals."""
    likelihood, curvature = optimum.loss.likelihood, _curvature(optimum)
    system = likelihood.system
    is_silent = is_fitted & (lengths > 0.9 * (system.parameters.high - system.parameters.low))
    for group in curvature.open_groups():
        if len(group) > 1:
            is_silent[group], fixed = False, ""
            if (coefficients := curvature.fixed_combination(group)) is not None:
                fixed = f" (near the estimate, they fix only {_combination(optimum, group, coefficients)})"
            cure = "make one a const, or log more varied actions"
            yield f"the data cannot tell apart {_names(system, group)}{fixed}: {cure}"
    if is_silent.any():
        yield f"the data say almost nothing about {_names(system, np.flatnonzero(is_silent))}"


def rivals(optimum: Optimum, rise: float) -> Iterator[str]:
    """Another minimum about as low as the best, with a hill between them."""
    likelihood, best = optimum.loss.likelihood, optimum.best
    names = likelihood.system.parameters.names
    curvature = _curvature(optimum)
    is_settled = np.ones(len(names), bool)
    for group in curvature.open_groups():
        is_settled[group] = False
    for other in optimum.basins[1:]:
        step = other.theta - best.theta
        moved = np.flatnonzero(is_settled & (step**2 > 2 * rise * curvature.covariance.diagonal()))
        if len(moved) and other.at.loss < best.at.loss + rise < optimum.loss.value(best.theta + step / 2):
            theta = likelihood.coordinates.theta(other.theta)
            shown = listed([f"{names[j]} = {theta[j]:.5g}" for j in moved])
            yield f"the data cannot tell the estimate from another, with {shown}; the intervals span both"
            return


def _combination(optimum: Optimum, pair: np.ndarray, coefficients: np.ndarray) -> str:
    """Of the likelihood's coordinates, as a formula in the parameters."""
    likelihood, order = optimum.loss.likelihood, np.abs(coefficients).argsort()
    pair, coefficients = pair[order], coefficients[order]
    names, kinds = [likelihood.system.parameters.names[j] for j in pair], likelihood.coordinates.kinds[pair]
    factor, value = coefficients[1], coefficients @ optimum.best.theta[pair]
    if (kinds == LOGARITHM).all():
        power = f"^{abs(factor):.4g}".removesuffix("^1")
        return f"{names[0]}{'/' if factor < 0 else '*'}{names[1]}{power} = {np.exp(value):.5g}"
    first, second = (_FORMS[kind].format(name) for kind, name in zip(kinds, names, strict=True))
    return f"{first} {'-' if factor < 0 else '+'} {abs(factor):.4g}*{second} = {value:.5g}"


def _curvature(optimum: Optimum) -> Curvature:
    """A variance is judged by its own size, beside which its range may be vast."""
    likelihood, best = optimum.loss.likelihood, optimum.best
    with np.errstate(divide="ignore"):
        sizes = _VARIANCES * np.maximum(best.theta, best.at.matrix.diagonal() ** -0.5)
    widths = likelihood.high - likelihood.low
    return Curvature.of(
        best.at, np.where(likelihood.coordinates.kinds == SQUARE, np.minimum(widths, sizes), widths)
    )


def _names(system: System, indices: np.ndarray) -> str:
    return listed([repr(system.parameters.names[j]) for j in indices])
