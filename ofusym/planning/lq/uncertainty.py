"""What a linear-quadratic model loses by having to estimate its states from linear, noisy readings.

The filter's error is independent of its estimate, so the loss is the mean action gap that the error causes.
"""

import math

import numpy as np

from ofusym.planning.lq.servo import Servo
from ofusym.runtime.system import System

# Of the filter's horizon. What is learned only as 1/t, such as a constant load, is then known to rounding.
_DOUBLINGS = 42
_FLOOR = 1e-10  # the variance given to an exact reading, as a share of what it measures
_CHECKING_STEPS = 32


def has_linear_sensors(system: System) -> bool:
    code = system.equations
    return code.degree("reading", "states") <= 1 and code.degree("reading_noise", "states") == 0


def loss_of(system: System, servo: Servo, theta: np.ndarray, start: np.ndarray) -> tuple[float, float]:
    """The long-run loss, and its error by the filter's own recursion; infinite if it does not settle."""
    states, point = system.states, (start, np.zeros(len(system.actions)), theta)
    slopes, deviations, doubts = (
        system.equations.value(name, *point) for name in ("reading/states", "reading_noise", "start_noise")
    )
    a, q, n = servo.step[0][:, :-1], servo.noise, len(states)
    c = np.vstack([np.eye(n)[: states.hidden.start], slopes])
    r = np.append(np.zeros(states.hidden.start), deviations**2)
    spread = q + np.diag(doubts**2)
    for _ in range(n):
        spread = a @ spread @ a.T + q
    units = np.sqrt(np.where(spread.diagonal() > 0, spread.diagonal(), 1.0))
    is_unknown = ~states.has_start & (np.arange(n) < states.inputs.start)
    first = np.diag(np.where(is_unknown, 1 / _FLOOR**0.5, (doubts / units) ** 2))
    a, q, c = a * units / units[:, None], q / np.outer(units, units), c * units
    r = np.maximum(r, _FLOOR * (c**2).sum(axis=1) + np.finfo(float).tiny)

    def updated(prior: np.ndarray) -> np.ndarray:
        return prior - prior @ c.T @ np.linalg.solve(c @ prior @ c.T + np.diag(r), c @ prior)

    def loss(prior: np.ndarray) -> float:
        variances, axes = np.linalg.eigh(updated(prior))
        errors = units[:, None] * axes * np.sqrt(np.maximum(variances, 0))
        played = np.repeat(servo.feedback[:, -1:], n, axis=1)
        return float(servo.gaps(errors, played).sum() / system.eps)

    try:
        earlier, prior = _doubled(a, c.T @ (c / r[:, None]), q, first)
        found, before = loss(prior), loss(earlier)
        for _ in range(_CHECKING_STEPS):
            prior = a @ updated(prior) @ a.T + q
        return found, abs(found - before) + abs(found - loss(prior)) + 10 * _FLOOR * abs(servo.gain - found)
    except np.linalg.LinAlgError:
        return math.nan, math.inf


def _doubled(a: np.ndarray, g: np.ndarray, h: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariances after the last two horizons. One takes P to H + A P (I + G P)⁻¹ A'."""
    identity, priors = np.eye(len(a)), [first, first]
    for _ in range(_DOUBLINGS):
        prior = h + a @ np.linalg.solve(identity + first @ g, first) @ a.T
        priors = [priors[1], (prior + prior.T) / 2]
        inverse = np.linalg.inv(identity + h @ g)
        a, g, h = a @ inverse @ a, g + a.T @ g @ inverse @ a, h + a @ inverse @ h @ a.T
        if not np.abs(a).max() < 1 / _FLOOR:  # a mode that grows and has no noise
            break
    return priors[0], priors[1]
