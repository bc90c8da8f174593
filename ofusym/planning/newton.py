"""Policy iteration steered from Python, for the cases that `line` does not cover."""

import math
from typing import Any

import numpy as np

from ofusym.planning.diffusion import Differences
from ofusym.planning.howard import crossing_rate
from ofusym.planning.krylov import Neighbours, gmres
from ofusym.planning.line import DAMPING, DEFECT, EASING, FLOOR, GAIN, RESIDUAL, SCALE, SLACK, TOLERANCE
from ofusym.planning.scheme import SOLVED, Scheme

_MOST_PRODUCTS = 360


class Chain:
    """Linear solves under one policy.

    G has the constants as its null space. Adding rate * W[anchor] to every equation moves that
    eigenvalue to `rate`, and the term itself then is the gain.
    """

    def __init__(self, scheme: Scheme, outputs: np.ndarray, anchor: int) -> None:
        problem = scheme.problem
        self._generator, self._anchor, self._size = scheme.generator(outputs), anchor, scheme.grid.size
        self.rate, self._is_direct = crossing_rate(scheme, outputs), problem.dimension == 1
        if not self._is_direct:
            drift, variances = outputs[: problem.dimension], problem.variances(outputs)
            self._neighbours = Neighbours(scheme.grid, drift, variances, problem.eps)

    def step(
        self, residual: np.ndarray, damping: float, weights: np.ndarray, rtol: float
    ) -> tuple[np.ndarray, float]:
        """The changes in the bias and the gain. What is left of the residual is small beside `weights`."""
        anchor, rate = self._anchor, self.rate
        if isinstance(self._generator, Differences) and self._is_direct:
            factors = self._generator.factored(damping + 1e-12 * rate)
            mass = factors.solve(self._source(anchor), "T")
            gain = float(mass @ residual / mass.sum())
            change = factors.solve(residual - gain)
            return change - change[anchor], gain
        inverse = self._neighbours.inverse(damping + 0.1 * rate, False)

        def operator(values: np.ndarray) -> np.ndarray:
            product = rate * values[anchor] - self._generator(values)
            return (product + damping * values if damping else product) / weights

        change = gmres(operator, lambda v: inverse(v * weights), residual / weights, rtol, _MOST_PRODUCTS)
        return change - change[anchor], float((rate + damping) * change[anchor])

    def occupancy(
        self, starts: Any, discount: float, rtol: float, guess: np.ndarray | None = None
    ) -> np.ndarray:
        """The share of discounted time at each node, from some nodes; with no discount, the stationary mass."""
        source = self._source(starts)
        if isinstance(self._generator, Differences) and self._is_direct:
            mass = self._generator.factored(discount + 1e-12 * self.rate).solve(source, "T")
            return mass / mass.sum()

        def operator(mass: np.ndarray) -> np.ndarray:
            return discount * mass - self._generator.transposed(mass) + self.rate * mass.sum() * source

        guess = np.zeros(self._size) if guess is None else guess
        right = (self.rate + discount) * source - operator(guess)
        rtol *= self.rate / max(math.sqrt(right @ right), 1e-300)
        mass = guess + gmres(
            operator,
            self._neighbours.inverse(discount + 0.1 * self.rate, True),
            right,
            rtol,
            2 * _MOST_PRODUCTS,
        )
        return mass / mass.sum()

    def _source(self, nodes: Any) -> np.ndarray:
        source = np.zeros(self._size)
        source[nodes] = 1
        return source / source.sum()


def iterate_anywhere(
    scheme: Scheme,
    theta: np.ndarray,
    state: np.ndarray,
    bias: np.ndarray,
    actions: np.ndarray,
    iterations: int,
    mass: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Updates `state`, `bias` and `actions` as `line.iterate` does. Returns the reward and the mass."""
    scale, damping, easing, tolerance, slack = state[[SCALE, DAMPING, EASING, TOLERANCE, SLACK]].tolist()
    gain, least, stalls = math.nan, math.inf, 0
    for remaining in range(iterations, -1, -1):
        outputs = scheme.improve(theta, bias, actions, slack)
        reward, values, anchor = outputs[-2], outputs[-1], int(bias.argmax())
        if not np.isfinite(values).all():
            state[[GAIN, RESIDUAL]] = math.nan
            return reward, np.full(len(bias), math.nan)
        gain = float(values[anchor]) if math.isnan(gain) else gain
        weights = np.abs(reward - gain)
        weights += max(scale, abs(gain), 1e-3 * weights.sum() / len(weights), state[FLOOR])
        residual = float((np.abs(values - gain) / weights).max())
        chain = Chain(scheme, outputs, anchor)
        stalls = 0 if residual < 0.7 * least or damping > 1e-3 * chain.rate else stalls + 1
        least = min(least, residual) if slack >= 0 else least
        if (residual <= tolerance and slack >= 0) or not remaining or stalls > (3 if least < 1e-3 else 9):
            break
        rtol = min(max(0.1 * residual, 0.3 * tolerance / max(residual, tolerance)), 0.03)
        change, rise = chain.step(values - gain, damping, weights, rtol)
        bias += change
        gain += rise
        damping = max(damping * easing, 1e-7 * chain.rate)
        slack = 1e-2 * max(tolerance, 1e-2 * min(residual, 1) ** 2) * max(scale, abs(gain))
    if residual < SOLVED:
        mass = chain.occupancy(anchor, 0.0, 1e-6, mass)
    else:
        mass = chain.occupancy(scheme.start, 1e-3 * chain.rate, 1e-6)
    bias -= mass @ bias
    state[GAIN] = gain = mass @ values
    state[SCALE] = max(abs(gain), math.sqrt(max(mass @ (reward - gain) ** 2, 0)), state[FLOOR])
    state[RESIDUAL], state[DEFECT] = residual + (gain - gain), np.abs(mass) @ np.abs(values - gain)
    return reward, mass
