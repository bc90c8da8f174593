"""The Riccati and Lyapunov equations, in rates: a step is x' = x + eps*(A x + B u), and eps may be 0.

The cost rate is x'Qx + 2x'Nu + u'Ru. Agents solve thousands of small equations, on which SciPy spends
its time in checks, so they first try the doubling algorithm; SciPy's QZ method takes every other case.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

_UNSTABLE = "the gain is not finite, or depends on the start: no optimal feedback keeps every state bounded"
_UNBOUNDED = "the gain is plus infinity: ever larger actions pay more"
_DOUBLINGS = 40


class Stabilising(NamedTuple):
    curvature: np.ndarray  # P
    feedback: np.ndarray  # K
    stiffness: np.ndarray  # R + eps*B'PB
    closed: np.ndarray  # A - BK


def stabilising_solution(drift: np.ndarray, cost: np.ndarray, eps: float, is_quick: bool) -> Stabilising:
    """From [A B] and [[Q N] [N' R]]. Raises LinAlgError, with the reason, if there is none."""
    n = len(drift)
    a, b, q, cross, r = drift[:, :n], drift[:, n:], cost[:n, :n], cost[:n, n:], cost[n:, n:]
    doubled = _by_doubling(a, b, q, cross, r, eps) if is_quick and eps and b.size else None
    p = _by_schur(a, b, q, cross, r, eps) if doubled is None else doubled
    pushed = b.T.dot(p)
    stiffness, feedback = r + eps * pushed.dot(b), pushed + eps * pushed.dot(a) + cross.T
    if b.size:
        _, feedback, is_indefinite = lapack.dposv(stiffness, feedback)
        if is_indefinite:
            raise linalg.LinAlgError(_UNBOUNDED)
    closed = a - b.dot(feedback)
    if doubled is None:
        # Where there is no solution SciPy can still return a matrix.
        terms = [closed.T @ p, p @ closed, eps * closed.T @ p @ closed, q, feedback.T @ r @ feedback]
        residual = sum(terms) - cross @ feedback - (cross @ feedback).T
        rates = np.linalg.eigvals(closed)
        is_stable = (2 * rates.real + eps * np.abs(rates) ** 2 < 0).all()
        if not (is_stable and np.abs(residual).max() <= 1e-3 * np.abs(terms).max()):
            raise linalg.LinAlgError(_UNSTABLE)
    return Stabilising(p, feedback, stiffness, closed)


def _by_schur(
    a: np.ndarray, b: np.ndarray, q: np.ndarray, cross: np.ndarray, r: np.ndarray, eps: float
) -> np.ndarray:
    if not all(np.isfinite(part).all() for part in (a, b, q, cross, r)):
        raise linalg.LinAlgError("the model's coefficients are not finite")
    if not b.size:
        return stationary_covariance(a.T, q, eps)
    try:
        if eps:
            return linalg.solve_discrete_are(
                np.eye(len(a)) + eps * a, eps * b, eps * q, eps * r, s=eps * cross
            )
        return linalg.solve_continuous_are(a, b, q, r, s=cross)
    except ValueError:
        raise linalg.LinAlgError(_UNSTABLE if np.linalg.eigvalsh(r).min() > 0 else _UNBOUNDED) from None


def _by_doubling(
    a: np.ndarray, b: np.ndarray, q: np.ndarray, cross: np.ndarray, r: np.ndarray, eps: float
) -> np.ndarray | None:
    """Each round doubles the horizon. `step` vanishes only if the closed loop is stable."""
    n, identity = len(a), np.eye(len(a))
    _, solved, is_indefinite = lapack.dposv(r, np.concatenate([cross, b]).T)
    if is_indefinite:
        return None
    step = identity + eps * (a - b.dot(solved[:, :n]))
    reach, value = eps * b.dot(solved[:, n:]), eps * (q - cross.dot(solved[:, :n]))
    for _ in range(_DOUBLINGS):
        _, _, inverse, is_singular = lapack.dgesv(identity + reach.dot(value), identity)
        moved, ahead = inverse.dot(step), step.dot(inverse)
        value, reach = value + step.T.dot(value).dot(moved), reach + ahead.dot(reach).dot(step.T)
        step = step.dot(moved)
        size = np.vdot(step, step)
        if size < 1e-14 and not is_singular:
            return (value + value.T) / 2
        if is_singular or not size < 1e12:
            break
    return None


def stationary_covariance(closed: np.ndarray, spread: np.ndarray, eps: float) -> np.ndarray:
    """X with AX + XA' + eps*AXA' + spread = 0."""
    step, total = np.eye(len(closed)) + eps * closed, eps * spread
    for _ in range(_DOUBLINGS if eps else 0):
        total, step = total + step.dot(total).dot(step.T), step.dot(step)
        if (size := np.vdot(step, step)) < 1e-17:
            return total
        if not size < 1e100:
            break
    if eps or not (np.linalg.eigvals(closed).real < 0).all():
        raise linalg.LinAlgError(_UNSTABLE)
    return linalg.solve_continuous_lyapunov(closed, -spread)
