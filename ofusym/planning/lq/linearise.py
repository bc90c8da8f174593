"""A linear-quadratic model around the best steady state near a point: a first box and bias for a grid.

Differences are taken over the spread that the previous round predicts, so that kinks are smoothed
over, and the cost of a bounded action is raised until the feedback mostly keeps within the bounds.
"""

from typing import TYPE_CHECKING

import numpy as np

from ofusym.planning.lq.regulator import Regulator

if TYPE_CHECKING:
    from ofusym.planning.grid.problem import Problem

_ROUNDS = 24


def regulator_near(
    problem: "Problem", theta: np.ndarray, point: np.ndarray, width: np.ndarray
) -> Regulator | None:
    """None if the model has no stabilisable steady state that it resembles."""
    limits, d = problem.system.actions, problem.dimension
    span = limits.high - limits.low
    centre = np.concatenate(
        [point, np.where(np.isfinite(span), (limits.low + limits.high) / 2, problem.idle)]
    )
    steps = np.concatenate([width / 6, np.where(np.isfinite(span), span / 8, 0.1)])
    penalty = np.zeros(len(centre))
    for _ in range(_ROUNDS):
        drift, offset, hessian, slope, level, noise = _expansion(problem, theta, centre, steps)
        hessian -= np.diag(penalty)
        slope, offset = slope - hessian @ centre, offset - drift @ centre
        try:
            regulator = Regulator([drift, offset, hessian, slope, level, noise], problem.eps)
            covariance = regulator.covariance
        except np.linalg.LinAlgError:
            if penalty.any() or not np.isfinite(hessian).all():
                return None
            penalty[d:] = np.abs(hessian * np.outer(steps, steps)).max() / steps[d:] ** 2
            continue
        lift = np.concatenate([np.eye(d), regulator.feedback])
        spread = np.sqrt(np.einsum("ij,jk,ik->i", lift, covariance, lift))
        is_saturated = np.flatnonzero(2 * spread[d:] > span) + d
        penalty[is_saturated] = 4 * (penalty + np.abs(hessian.diagonal()))[is_saturated]
        move = regulator.steady - centre
        if (
            not (spread[:d] > 0).all()
            or (regulator.steady[d:].clip(limits.low, limits.high) != regulator.steady[d:]).any()
        ):
            return None
        if not len(is_saturated) and (np.abs(move) <= 0.3 * spread).all() and (steps < 3 * spread)[:d].all():
            return regulator
        centre, steps = regulator.steady, np.where(spread > 0, np.minimum(spread, 4 * steps), steps)
    return None


def _expansion(
    problem: "Problem", theta: np.ndarray, centre: np.ndarray, steps: np.ndarray
) -> list[np.ndarray]:
    """The drift's Jacobian and value, the reward's Hessian, gradient and value, and the covariance."""
    d, size, axes = problem.dimension, len(centre), np.diag(steps)
    signs = np.array([1.0, -1.0])
    offsets = (
        signs[:, None, None, None, None] * axes[:, :, None] + signs[:, None, None, None] * axes[:, None, :]
    )
    points = centre[:, None] + np.moveaxis(offsets / 2, 2, 0).reshape(size, -1)
    rows = problem.kernel.packed(points[:d], points[d:], theta).reshape(-1, 2, 2, size, size)
    slopes = (rows[:, 0, 0] - rows[:, 1, 1]).diagonal(0, 1, 2) / (2 * steps)
    hessian = np.einsum("a,b,abij->ij", signs, signs, rows[-1]) / np.outer(steps, steps)
    values, noise = rows[:, 0, 1, 0, 0], np.zeros(problem.kernel.blocks["noise"].shape)
    noise[problem.form.noise_axis, problem.form.noise_draw] = values[d:-1]
    return [slopes[:d], values[:d], hessian, slopes[-1], values[-1], noise @ noise.T]
