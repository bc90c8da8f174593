"""The diffusive Hamiltonian's maximum in closed form, when it is a sum of one parabola for each action.

With drift f0 + B u and reward r0 + g.u - sum c u^2/2, the best action is (g + B'p)/c, clipped, for the
slope p of the bias. The scheme's slope is D1 W, plus sign(f)*U W where |f| exceeds the noise; at that
threshold the maximum can sit on the kink, with a share of the second term.
"""

import math

import numpy as np

from ofusym.planning.grid.schemes.scheme import Scheme
from ofusym.runtime.jit import compiled


@compiled
def _vertices(
    fields: np.ndarray,
    push: np.ndarray,
    slope: np.ndarray,
    cost: np.ndarray,
    drift: np.ndarray,
    variances: np.ndarray,
    limits: np.ndarray,
    extra: np.ndarray,
    actions: np.ndarray,
) -> None:
    """All in cells. `extra` holds zeros, and receives the shares of the second term."""
    d, m, n = push.shape
    for is_final in range(2):
        for a in range(m):
            for i in range(n):
                actions[a, i] = slope[a, i]
            for k in range(d):
                for i in range(n):
                    actions[a, i] += push[k, a, i] * (fields[3 * k, i] + extra[k, i])
            low, high = (limits[a, 0], limits[a, 1]) if is_final else (-math.inf, math.inf)
            for i in range(n):
                actions[a, i] = min(max(actions[a, i] / cost[a, i], low), high)
        for k in range(0 if is_final else d):
            for i in range(n):
                f, mobility, upwind = drift[k, i], 1e-300, fields[3 * k + 2, i]
                for a in range(m):
                    f += push[k, a, i] * actions[a, i]
                    mobility += push[k, a, i] * push[k, a, i] / cost[a, i]
                excess = math.fabs(f) - variances[k, i]
                if excess > 0.0 or excess + 0.5 * mobility * upwind > 0.0:
                    share = upwind if upwind > 0.0 else max(upwind, -excess / mobility)
                    extra[k, i] = share if f > 0.0 else -share


class Parabolas:
    def __init__(self, scheme: Scheme, theta: np.ndarray) -> None:
        problem, nodes, step = scheme.problem, scheme.grid.nodes, scheme.grid.step[:, None]
        self.theta, self._limits = theta, scheme.menu.limits
        zeros = np.zeros((len(self._limits), nodes.shape[1]))
        kernel = problem.system.equations.kernel("drift/actions", "reward/actions", "reward/actions/actions")
        (push, slope, bend), rows = kernel(nodes, zeros, theta), problem.kernel.packed(nodes, zeros, theta)
        cost = np.ascontiguousarray(-bend.diagonal().T)
        drift, variances = rows[: len(step)] / step, problem.variances(rows) / step**2
        self._terms = push / step[:, None], slope, cost, drift, variances
        self.are_concave = bool((cost > 0).all())

    def maximise(self, fields: np.ndarray, actions: np.ndarray) -> None:
        _vertices(fields, *self._terms, self._limits, np.zeros_like(self._terms[-1]), actions)
