"""Reduces any linear-quadratic model to a regular one with the same optimal feedback.

A null motion is one that the reward cannot see: a free position, twin actions pulling against each other,
an action that cancels a load. Adding one to a run changes no reward. So an action that only starts null
motions may be given a cost, and a null motion that does not decay may be damped, at no loss. Modes that
still neither decay nor answer to any action are exogenous. The rest is stabilisable and detectable.
"""

from typing import NamedTuple

import numpy as np

from ofusym.planning.lq.equations import stabilising_solution
from ofusym.planning.lq.scaled import Scaled
from ofusym.planning.lq.subspaces import (
    Precision,
    Spectrum,
    beyond,
    complement,
    invariant,
    kernel,
    reachable,
)


class Reduction(NamedTuple):
    damped: np.ndarray  # [A B], with the unseen modes made to decay
    pinning: np.ndarray  # rows on (x, u), one for each free action; their squares join the cost
    unseen: np.ndarray  # the subspace of the states that was damped
    exogenous: np.ndarray  # W, where w = W'x moves by itself
    precision: Precision  # of `damped`

    @property
    def is_regular(self) -> bool:
        return not (self.pinning.size or self.unseen.size or self.exogenous.size)


def reduce(model: Scaled) -> Reduction:
    drift, eps, rate = model.drift[:, :-1], model.eps, model.units.rate
    n, a, b = len(drift), drift[:, : len(drift)], drift[:, len(drift) :]
    exact = Precision(max(rate, float(np.abs(drift).max())))
    states, actions, free, precision = _null_motions(drift, model.cost[:, :-1], exact.size)
    motion, inputs = states.T @ (a @ states + b @ actions), states.T @ b @ free
    holding = _holding(motion, inputs, eps, precision)
    motion, actions = motion - inputs @ holding, actions - free @ holding

    def is_let_go(modes: Spectrum) -> np.ndarray:
        """A mode that would grow exponentially is held if it can be, since a run would overflow."""
        chosen = modes.trends == 0
        for index in np.flatnonzero(modes.trends > 0):
            out_of_reach = kernel(np.hstack([a - modes.rates[index] * np.eye(n), b]).T, precision.floor)
            chosen[index] = out_of_reach.size > 0
        return chosen

    lasting = invariant(motion, eps, precision, is_let_go)
    unseen, damping = states @ lasting, 1 / (eps + 1 / rate)
    damped = a - (states @ motion @ lasting + damping * unseen) @ unseen.T
    known = precision if unseen.size else exact
    # A staircase on the lasting modes alone is short, and so amplifies little rounding.
    left = invariant(damped.T, eps, known, lambda modes: modes.trends >= 0)
    exogenous = left @ complement(reachable(left.T @ damped @ left, left.T @ b, known))
    pinning = np.hstack([-free.T @ actions @ states.T, free.T])
    return Reduction(np.hstack([damped, b]), pinning, unseen, exogenous, known)


def _null_motions(
    drift: np.ndarray, outputs: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Precision]:
    """V, U and U0, where the motions that keep the outputs at zero are x = V y, u = U y + U0 v.

    A condition on the states alone must hold after the step too, which gives the next stair.
    """
    n, lengths = len(drift), np.linalg.norm(outputs, axis=1)
    on_states = on_actions = np.zeros((drift.shape[1], 0))
    stair, precision = beyond(on_states, (outputs[lengths > 0] / lengths[lengths > 0, None]).T, Precision())
    while stair.size:
        conditions = np.hstack([on_actions, stair])
        without_actions = kernel(conditions[n:], precision.floor)
        found, on_actions = conditions @ without_actions, conditions @ complement(without_actions)
        on_states = np.hstack([on_states, found])
        stair, precision = beyond(np.hstack([on_states, on_actions]), drift.T @ found[:n] / size, precision)
    states = complement(on_states[:n])
    actions = -np.linalg.pinv(on_actions[n:].T) @ on_actions[:n].T @ states
    return states, actions, kernel(on_actions[n:].T, 0.0), precision.of_size(size)


def _holding(motion: np.ndarray, inputs: np.ndarray, eps: float, precision: Precision) -> np.ndarray:
    """A feedback by which the free actions hold the growing null motions that they can reach."""
    left = invariant(motion.T, eps, precision, lambda modes: modes.trends > 0)
    held = left @ reachable(left.T @ motion @ left, left.T @ inputs, precision)
    if not held.size:
        return np.zeros(inputs.shape[::-1])
    drift = held.T @ np.hstack([motion @ held, inputs])
    return stabilising_solution(drift, np.eye(drift.shape[1]), eps, is_quick=True).feedback @ held.T
