"""Policy iteration steered from Python, for the cases that `banded` does not cover."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.planning.grid.iteration.krylov import Preconditioner, gmres
from ofusym.planning.grid.iteration.successors import Successors
from ofusym.planning.grid.schemes.diffusion import Differences
from ofusym.planning.grid.schemes.scheme import SOLVED, Generator, Scheme

_MOST_PRODUCTS = 240
_SCAN_EVERY = 5  # steps; a scan costs about as much as the polishing between two
_SHIFT = 0.1  # of the preconditioner, relative to the rate


class Chain:
    """Linear solves under one policy.

    G has the constants as its null space. Adding rate * W[anchor] to every equation moves that
    eigenvalue to `rate`, and the term itself then is the gain.
    """

    def __init__(self, scheme: Scheme, outputs: np.ndarray) -> None:
        self._scheme, self._outputs = scheme, outputs
        self._size, self._leak, self._centre = scheme.grid.size, scheme.leak, scheme.centre
        self.rate = float(scheme.crossing_rates(outputs[:, :: 1 if self._size < 200 else 7]).sum())

    @cached_property
    def _generator(self) -> Generator:
        """Built late, when the previous chain's is gone: its stencils can take a gigabyte."""
        return self._scheme.generator(self._outputs)

    @cached_property
    def _direct(self) -> Differences | Successors | None:
        if self._scheme.grid.is_exact.all():
            return Successors(self._generator, self._size, self._scheme.problem.eps)
        is_line = self._scheme.problem.dimension == 1
        return self._generator if is_line and isinstance(self._generator, Differences) else None

    def _inverse(self, discount: float) -> Preconditioner:
        problem, shift = self._scheme.problem, np.full(self._size, discount + _SHIFT * self.rate)
        drift, variances = self._outputs[: problem.dimension], problem.variances(self._outputs)
        if self._leak is not None:
            shift += self._leak
        return Preconditioner(self._scheme.grid, drift, variances, problem.eps, shift)

    def step(
        self, residual: np.ndarray, anchor: int, damping: float, weights: np.ndarray, rtol: float
    ) -> tuple[np.ndarray, float]:
        """The changes in the bias and the gain. What is left of the residual is small beside `weights`."""
        if self._direct is not None:
            factors = self._direct.factored(damping + 1e-12 * self.rate)
            mass = factors.solve(self._source(anchor), "T")
            gain = float(mass @ residual / mass.sum())
            change = factors.solve(residual - gain)
            return change - change[anchor], gain
        inverse, scaling = self._inverse(damping), -1 / weights

        def operator(values: np.ndarray) -> np.ndarray:
            product = self._generator(values)
            product -= self.rate * values[anchor]
            if damping:
                product -= damping * values
            if self._leak is not None:
                product += self._leak * (values[self._centre] - values)
            product *= scaling
            return product

        change = gmres(operator, lambda v: inverse(v * weights), residual / weights, rtol, _MOST_PRODUCTS)
        return change - change[anchor], float((self.rate + damping) * change[anchor])

    def occupancy(
        self, starts: Any, discount: float, rtol: float, guess: np.ndarray | None = None
    ) -> np.ndarray:
        """The share of discounted time at each node, from some nodes. Undiscounted, the stationary mass."""
        source = self._source(starts)
        if self._direct is not None:
            factors = self._direct.factored(discount + 1e-12 * self.rate)
            mass = factors.solve(factors.solve(source, "T"), "T")
            return mass / mass.sum()
        if guess is None:
            guess = np.zeros(self._size)
        elif not discount:
            source = guess  # Any source of unit mass will do, and a smooth one does best.

        def operator(mass: np.ndarray) -> np.ndarray:
            product = self.rate * mass.sum() * source - self._generator.transposed(mass)
            if self._leak is not None:
                product += self._leak * mass
                product[self._centre] -= self._leak @ mass
            return product + discount * mass if discount else product

        right = (self.rate + discount) * source - operator(guess)
        rtol *= self.rate * math.sqrt(source @ source / max(right @ right, 1e-300))
        inverse = self._inverse(discount)
        mass = guess + gmres(operator, lambda v: inverse(v.copy(), True), right, rtol, 2 * _MOST_PRODUCTS)
        return mass / mass.sum()

    def _source(self, nodes: Any) -> np.ndarray:
        source = np.zeros(self._size)
        source[nodes] = 1
        return source / source.sum()


class _Stalls:
    """Notices when the residual has stopped falling."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._least, self.stalls = scheme, math.inf, 0
        self._actions: np.ndarray | float = 0.0

    def has_stalled(self, residual: float, actions: np.ndarray, is_damped: bool) -> bool:
        is_moving = False
        if self._scheme.is_monotone or self._scheme.grid.is_exact.all():
            # There a change of policy is progress, whatever the residual does.
            is_moving = bool(
                (np.abs(actions - self._actions) > 1e-2 * self._scheme.menu.scales[:, None]).any()
            )
            self._actions = actions.copy()
        self.stalls = 0 if residual < 0.7 * self._least or is_damped or is_moving else self.stalls + 1
        self._least = min(self._least, residual)
        return self.stalls > (2 if self._least < SOLVED else 5)


def _leniency(mass: np.ndarray | None, tolerance: float) -> np.ndarray | float:
    """Where the state hardly ever is, a residual matters only if it is large."""
    if mass is None:
        return 1.0
    return np.where(np.abs(mass) > 1e-4 * mass.max(), 1.0, min(max(SOLVED / tolerance, 1), 100))


def iterate_anywhere(
    scheme: Scheme,
    theta: np.ndarray,
    state: Any,
    bias: np.ndarray,
    actions: np.ndarray,
    iterations: int,
    mass: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Updates `state`, `bias` and `actions` as `banded.iterate` does. Returns the reward and the mass."""
    scale, damping, tolerance, slack = state["scale"], state["damping"], state["tolerance"], state["slack"]
    gain, progress, leniency = math.nan, _Stalls(scheme), _leniency(mass, tolerance)
    # From a good guess, most steps need only polish. Every few steps scan, and so does the last.
    local, residual = None if mass is None else scheme.local, math.inf
    for remaining in range(iterations, -1, -1):
        is_due = remaining % _SCAN_EVERY == 0 and remaining < iterations
        searcher = scheme if local is None or is_due or residual <= tolerance else local
        outputs = searcher.improve(theta, bias, actions, slack)
        if scheme.problem.has_tolls:
            outputs[-2:] -= scheme.tolls
        reward, values = outputs[-2:]
        anchor = int(bias.argmax()) if scheme.shape is None else scheme.centre
        if scheme.leak is not None:
            values += scheme.leak * (bias[scheme.centre] - bias)
        if not math.isfinite(values.sum()):
            state["gain"] = state["residual"] = math.nan
            return reward, np.full(len(bias), math.nan)
        if math.isnan(gain):
            gain = float(values[anchor] if mass is None else mass @ values)
        weights = np.abs(reward - gain)
        weights = leniency * (weights + max(scale, abs(gain), 1e-3 * weights.mean(), state["floor"]))
        residual, chain = float((np.abs(values - gain) / weights).max()), Chain(scheme, outputs)
        is_damped = damping > 1e-3 * chain.rate
        may_stop = slack >= 0 and searcher is scheme
        if not remaining or (
            may_stop and (residual <= tolerance or progress.has_stalled(residual, actions, is_damped))
        ):
            break
        rtol = min(max(0.1 * residual, 0.3 * tolerance / max(residual, tolerance)), 0.03)
        change, rise = chain.step(values - gain, anchor, damping, weights, rtol)
        bias += change
        gain += rise
        damping = max(damping * state["easing"], 1e-7 * chain.rate) if damping or progress.stalls else 0.0
        slack = 1e-2 * max(tolerance, 1e-2 * min(residual, 1) ** 2) * max(scale, abs(gain))
    state["shortfall"] = ((gain - values) / weights).max()
    if scheme.grid.is_exact.all() or (scheme.is_monotone and residual > tolerance):
        earned = chain.occupancy(anchor, 0.0, 1e-6) @ values
        residual = min(max(float(((values - earned) / weights).max()), 0.0), residual)
    if residual < SOLVED:
        mass = chain.occupancy(anchor, 0.0, 1e-6 if scheme.is_monotone else min(tolerance / 10, 1e-3), mass)
    else:
        mass = chain.occupancy(scheme.start, 1e-3 * chain.rate, 1e-6)
    bias -= mass @ bias
    state["gain"] = gain = mass @ values
    state["scale"] = max(abs(gain), math.sqrt(max(mass @ (reward - gain) ** 2, 0)), state["floor"])
    state["residual"], state["defect"] = residual + (gain - gain), np.abs(mass) @ np.abs(values - gain)
    return reward, mass
