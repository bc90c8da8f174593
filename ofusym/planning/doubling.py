"""The Riccati and Lyapunov equations, in rates: the step is x' = x + eps*(A x + B u), and eps may be 0."""

import numpy as np


def stabilising_solution(
    drift: np.ndarray, hessian: np.ndarray, eps: float, is_quick: bool
) -> tuple[np.ndarray, ...]:
    """P, K, R + eps*B'PB and A - BK."""
    from scipy import linalg

    n = len(drift)
    a, b, cost = drift[:, :n], drift[:, n:], -hessian / 2
    q, cross, r = cost[:n, :n], cost[:n, n:], cost[n:, n:]
    if not (np.isfinite(drift).all() and np.isfinite(hessian).all()):
        raise np.linalg.LinAlgError("the model is not finite")
    try:
        if not b.size:
            p = stationary_covariance(a.T, q, eps)
        elif eps:
            p = linalg.solve_discrete_are(np.eye(n) + eps * a, eps * b, eps * q, eps * r, s=eps * cross)
        else:
            p = linalg.solve_continuous_are(a, b, q, r, s=cross)
    except ValueError:
        raise np.linalg.LinAlgError(_UNSTABLE) from None
    stiffness = r + eps * b.T @ p @ b
    if b.size and not np.linalg.eigvalsh(stiffness).min() > 0:
        raise np.linalg.LinAlgError("the gain is plus infinity: larger actions always pay more")
    feedback = np.linalg.solve(stiffness, b.T @ (p + eps * p @ a) + cross.T)
    rates = np.linalg.eigvals(closed := a - b @ feedback)
    if not (2 * rates.real + eps * np.abs(rates) ** 2 < 0).all():
        raise np.linalg.LinAlgError(_UNSTABLE)
    return p, feedback, stiffness, closed


_UNSTABLE = "the gain is not finite, or depends on the start: no optimal feedback keeps every state bounded"


def stationary_covariance(closed: np.ndarray, spread: np.ndarray, eps: float) -> np.ndarray:
    from scipy import linalg

    if eps:
        return linalg.solve_discrete_lyapunov(np.eye(len(closed)) + eps * closed, eps * spread)
    return linalg.solve_continuous_lyapunov(closed, -spread)
