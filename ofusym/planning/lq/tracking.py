"""The optimal control of a reduced model: a regular part y, driven by exogenous modes w.

The last of w is a constant. Riccati's equation gives the feedback on y, and two Sylvester equations the
best steady motion (x, u, 1) = Z w. With e the distance of y from it, the cost to come is e'Pe + 2e'Lw.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ofusym.planning.lq.equations import NoOptimum, Stabilising, stabilising_solution, sylvester
from ofusym.planning.lq.reduction import Reduction
from ofusym.planning.lq.scaled import Scaled
from ofusym.planning.lq.subspaces import NEGLIGIBLE, complement, kernel


class Tracking(NamedTuple):
    solution: Stabilising  # for e
    multiplier: np.ndarray  # L
    dynamics: np.ndarray  # of w
    to_e: np.ndarray  # from (x, 1)
    to_w: np.ndarray
    lift: np.ndarray  # to (x, u, 1), from e
    steady: np.ndarray  # Z


def track(model: Scaled, reduction: Reduction, start: np.ndarray, is_quick: bool) -> Tracking:
    exogenous, size, eps = reduction.exogenous, reduction.precision.size, model.eps
    regular = complement(exogenous)
    (n, count), m = regular.shape, len(model.cost) - len(regular) - 1
    # The constant is given the size of what it moves, so that it neither hides w nor is lost beside it.
    constant = float(np.linalg.norm(model.drift[:, -1]) / size + np.linalg.norm(exogenous.T @ start)) or 1.0
    to_w = linalg.block_diag(exogenous.T, constant)
    drift, cost = np.column_stack([reduction.damped, model.drift[:, -1]]), model.cost.copy()
    cost[:-1, :-1] += reduction.pinning.T @ reduction.pinning

    # These give (x, u, 1) from (y, u) and from w.
    own, given = np.zeros((n + m + 1, count + m)), np.zeros((n + m + 1, len(to_w)))
    own[:n, :count], own[n:-1, count:] = regular, np.eye(m)
    given[:n, :-1], given[-1, -1] = exogenous, 1 / constant
    dynamics = to_w[:, :n] @ drift @ given
    moves, coupling = regular.T @ drift @ own, regular.T @ drift @ given
    solution = _regular_solution(moves, own.T @ cost @ own, own.T @ cost[:, -1], eps, size, is_quick)
    p, feedback, stiffness, closed = solution
    lift, b = own @ np.vstack([np.eye(count), -feedback]), moves[:, count:]

    # `cross` is the block of the cost to come that joins y to w.
    pushed, ahead = p @ coupling, np.eye(len(dynamics)) + eps * dynamics
    known = lift.T @ cost @ given + pushed + eps * closed.T @ pushed
    cross = sylvester(closed.T, np.linalg.solve(ahead, dynamics), -np.linalg.solve(ahead.T, known.T).T)
    feedforward = -np.linalg.solve(stiffness, cost[n:-1] @ given + b.T @ (eps * pushed + cross @ ahead))
    rest = sylvester(closed, -dynamics, -coupling - b @ feedforward)
    to_e = np.column_stack([regular.T, np.zeros(count)]) - rest @ to_w
    steady = lift @ rest + given + own[:, count:] @ feedforward
    return Tracking(solution, p @ rest + cross, dynamics, to_e, to_w, lift, steady)


def _regular_solution(
    drift: np.ndarray, cost: np.ndarray, slope: np.ndarray, eps: float, size: float, is_quick: bool
) -> Stabilising:
    """Of a stabilisable part with no lasting null motion. If there is none, the fault is in the cost."""
    n, lengths = len(drift), np.linalg.norm(cost, axis=1, keepdims=True)
    if slope.any():
        flat = kernel(np.vstack([drift / size, cost / np.where(lengths > 0, lengths, 1)]), NEGLIGIBLE)
        if np.linalg.norm(slope @ flat) > NEGLIGIBLE * np.linalg.norm(slope):
            raise NoOptimum("the gain is plus infinity: an ever larger steady state pays more")
    try:
        return stabilising_solution(drift, cost, eps, is_quick)
    except linalg.LinAlgError:
        floor = NEGLIGIBLE * lengths.max()
        if not eps and abs(np.linalg.eigvalsh(cost[n:, n:]).min(initial=np.inf)) <= floor:
            reason = "an ever larger action pays more: the optimum is infinite or is an impulse"
        elif np.linalg.eigvalsh(cost)[0] < -floor:
            reason = "the gain is plus infinity: ever larger actions pay more"
        else:
            raise
        raise NoOptimum(reason) from None
