"""Riccati, Lyapunov and Sylvester equations, in rates: a step is x' = x + eps*(A x + B u); eps may be 0.

The cost rate is x'Qx + 2x'Nu + u'Ru. Agents solve thousands of small equations, on which SciPy spends
its time in checks, so the doubling algorithm comes first; SciPy's QZ method takes every other case.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from ofusym.planning.lq.subspaces import growth

_NO_SOLUTION = "the equation has no stabilising solution"
_DOUBLINGS = 40
# Relative residuals: one that ends the search, and one beyond which a matrix is no solution at all.
_ACCURATE, _ROUGH = 1e-12, 1e-3


class NoOptimum(linalg.LinAlgError):
    """Its message is a reason for the user."""


class _Blocks(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    q: np.ndarray
    cross: np.ndarray
    r: np.ndarray


class Stabilising(NamedTuple):
    curvature: np.ndarray  # P
    feedback: np.ndarray  # K
    stiffness: np.ndarray  # R + eps*B'PB
    closed: np.ndarray  # A - BK


def stabilising_solution(drift: np.ndarray, cost: np.ndarray, eps: float, is_quick: bool) -> Stabilising:
    """From [A B] and [[Q N] [N' R]]. Raises LinAlgError if there is none.

    If `is_quick`, a doubling that converges is trusted.
    """
    n = len(drift)
    blocks = _Blocks(drift[:, :n], drift[:, n:], cost[:n, :n], cost[:n, n:], cost[n:, n:])
    if not n:
        return _with_feedback(blocks, blocks.q, eps)
    best, least = None, _ROUGH
    for method in _by_doubling, _by_schur, _by_balanced_schur:
        # Where there is no solution SciPy may raise an error, or may still return a matrix.
        try:
            solution = _with_feedback(blocks, method(*blocks, eps), eps)
            residual = 0.0 if is_quick and method is _by_doubling else _residual(blocks, solution, eps)
        except ValueError:
            continue
        if residual < least:
            best, least = solution, residual
        if least <= _ACCURATE:
            break
    if best is None:
        raise linalg.LinAlgError(_NO_SOLUTION)
    return best


def _with_feedback(blocks: _Blocks, p: np.ndarray, eps: float) -> Stabilising:
    a, b, _, cross, r = blocks
    pushed = b.T.dot(p)
    stiffness, feedback = r + eps * pushed.dot(b), pushed + eps * pushed.dot(a) + cross.T
    if b.size:
        _, feedback, is_indefinite = lapack.dposv(stiffness, feedback)
        if is_indefinite:
            raise linalg.LinAlgError(_NO_SOLUTION)
    elif r.size:
        np.linalg.cholesky(r)
    return Stabilising(p, feedback, stiffness, a - b.dot(feedback))


def _residual(blocks: _Blocks, solution: Stabilising, eps: float) -> float:
    """Relative to the equation's terms; infinite if the loop is not stable."""
    (_, _, q, cross, r), (p, feedback, _, closed) = blocks, solution
    if not (growth(np.linalg.eigvals(closed), eps) < 0).all():
        return math.inf
    terms = [closed.T @ p, p @ closed, eps * closed.T @ p @ closed, q, feedback.T @ r @ feedback]
    residual = np.abs(sum(terms) - cross @ feedback - (cross @ feedback).T).max()
    # P may be zero but for rounding, and every term with it.
    return float(residual and residual / (np.abs(terms).max() + _ACCURATE * np.abs(r).max(initial=0)))


def _by_schur(
    a: np.ndarray,
    b: np.ndarray,
    q: np.ndarray,
    cross: np.ndarray,
    r: np.ndarray,
    eps: float,
    is_balanced: bool = False,
) -> np.ndarray:
    if not b.size:
        return stationary_covariance(a.T, q, eps)
    if eps:
        step = np.eye(len(a)) + eps * a
        return linalg.solve_discrete_are(step, eps * b, eps * q, eps * r, s=eps * cross, balanced=is_balanced)
    return linalg.solve_continuous_are(a, b, q, r, s=cross, balanced=is_balanced)


# Balancing rescues wild units, but magnifies entries that are only rounding error.
_by_balanced_schur = partial(_by_schur, is_balanced=True)


def _by_doubling(
    a: np.ndarray, b: np.ndarray, q: np.ndarray, cross: np.ndarray, r: np.ndarray, eps: float
) -> np.ndarray:
    """Each round doubles the horizon. `step` vanishes only if the closed loop is stable."""
    if not (eps and b.size):
        raise linalg.LinAlgError(_NO_SOLUTION)
    n, identity = len(a), np.eye(len(a))
    _, solved, is_indefinite = lapack.dposv(r, np.concatenate([cross, b]).T)
    if is_indefinite:
        raise linalg.LinAlgError(_NO_SOLUTION)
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
    raise linalg.LinAlgError(_NO_SOLUTION)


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
        raise linalg.LinAlgError(_NO_SOLUTION)
    return sylvester(closed, closed.T, -spread)


def sylvester(left: np.ndarray, right: np.ndarray, known: np.ndarray) -> np.ndarray:
    """X with left X + X right = known."""
    if not known.size:
        return known
    if len(right) == 1:
        return np.linalg.solve(left + right * np.eye(len(left)), known)
    return linalg.solve_sylvester(left, right, known)


def transition(
    dynamics: np.ndarray, spread: np.ndarray, eps: float, time: float
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that moves the mean through about this time, and the covariance that the noise adds.

    The time is rounded down to a power of two of steps, and is one step at least.
    """
    step = eps or time / 2**_DOUBLINGS
    change, total, identity = step * dynamics, step * spread, np.eye(len(dynamics))
    while 0 < 2 * step <= time:
        total = total + (identity + change) @ total @ (identity + change).T
        change, step = 2 * change + change @ change, 2 * step
    return identity + change, total
