"""Linear-quadratic models of any size, for both equations.

With z = (x, u), the drift is F z + f0 and the reward r0 + g.z + z'Hz/2. The best steady state z*
maximises the reward subject to zero drift, and its multiplier is the slope of the bias there.
Around it u = u* - K(x - x*) and W = slope.(x - x*) - (x - x*)'P(x - x*), where P is the stabilising
solution of the Riccati equation. The gain is r(z*) - tr(P SS').
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.planning import laws
from ofusym.planning.algebraic import stabilising_solution, stationary_covariance
from ofusym.planning.saved import read
from ofusym.planning.shaping import Shape
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles

_GROUPS = "states", "actions"
# Of a range: central differences over it keep some nine digits.
_NUDGE = 1e-6


class Coefficients:
    """F, f0, H, g, r0 and S as one vector, with its Jacobian in theta."""

    def __init__(self, system: System, equation: str) -> None:
        self._system, code = system, system.equations
        self._is_followed, draws = (
            system.is_followed and equation == "jump",
            code.entries("noise")[:, 1].max(initial=-1) + 1,
        )
        n, m = len(system.states), len(system.actions)
        self._origin = np.zeros(n), np.zeros(m)
        sizes = np.cumsum([n * (n + m), n, (n + m) ** 2, n + m, 1, n * draws]).tolist()
        self._slices, self._size = [slice(*pair) for pair in zip([0, *sizes], sizes, strict=False)], sizes[-1]
        self._shapes = (n, n + m), (n,), (n + m, n + m), (n + m,), (), (n, draws)
        drift, offset, hessian, slope, level, noise = self.split(np.arange(self._size))
        parts = dict(zip(_GROUPS, (slice(n), slice(n, None)), strict=True))
        places = {"drift": offset, "reward": level, "noise": noise}
        for group, part in parts.items():
            places |= {f"drift/{group}": drift[:, part], f"reward/{group}": slope[part]}
            places |= {f"reward/{group}/{other}": hessian[part, columns] for other, columns in parts.items()}
        self._places = {name: place for name, place in places.items() if len(code.entries(name))}

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._slices, self._shapes, strict=True)
        return [vector[part].reshape(shape + vector.shape[1:]) for part, shape in pairs]

    def of_step(self, vector: np.ndarray) -> list[np.ndarray]:
        """The parts for a `Regulator`: the step's own, with the covariance in place of S."""
        if self._is_followed:
            return [part[..., 0] for part in self._followed(vector[:, None])]
        *parts, noise = self.split(vector)
        return [*parts, noise @ noise.T]

    def _followed(self, vectors: np.ndarray) -> list[np.ndarray]:
        drift, offset, *reward, noise = self.split(vectors)
        means, covariance = self._system.step.averaged(
            drift[:, : len(drift)], np.einsum("ijk,ljk->ilk", noise, noise)
        )
        return [
            np.einsum("ijk,jlk->ilk", means, drift),
            np.einsum("ijk,jk->ik", means, offset),
            *reward,
            covariance,
        ]

    def interpreted(self, theta: np.ndarray) -> np.ndarray:
        vector, code = np.zeros(self._size), self._system.equations
        for name, place in self._places.items():
            entries = tuple(code.entries(name).T)
            vector[place[entries]] = code.value(name, *self._origin, theta)[entries]
        return vector

    @cached_property
    def _jacobian_index(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The quantities that depend on theta, and where their derivatives' entries belong."""
        code = self._system.equations
        names = [name for name in self._places if code.degree(name, "parameters") > 0]
        entries = [code.entries(f"{name}/parameters") for name in names]
        rows = [
            np.broadcast_to(self._places[name][tuple(e.T[:-1])], len(e))
            for name, e in zip(names, entries, strict=True)
        ]
        none = np.zeros(0, dtype=int)
        return names, np.concatenate([none, *rows]), np.concatenate([none, *(e[:, -1] for e in entries)])

    @cached_property
    def _centre(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """A theta, the vector there, and the Jacobian's entries if they are constant."""
        code, box, names = self._system.equations, self._system.parameters, self._jacobian_index[0]
        theta = (box.low + box.high) / 2
        if any(code.degree(name, "parameters") > 1 for name in names):
            return theta, self.interpreted(theta), None
        slopes = [f"{name}/parameters" for name in names]
        entries = [code.value(name, *self._origin, theta)[tuple(code.entries(name).T)] for name in slopes]
        return theta, self.interpreted(theta), np.concatenate([np.zeros(0), *entries])

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vector and the Jacobian's entries. Coefficients that are affine in theta compile nothing."""
        (names, rows, columns), (centre, vector, slopes) = self._jacobian_index, self._centre
        if slopes is not None:
            return vector + np.bincount(rows, slopes * (theta - centre)[columns], self._size), slopes
        kernel, vector = (
            self._system.equations.kernel(*names, *(f"{name}/parameters" for name in names)),
            vector.copy(),
        )
        packed = kernel.packed(self._origin[0][:, None], self._origin[1][:, None], theta)[:, 0]
        places = np.concatenate(
            [self._places[name][tuple(kernel.blocks[name].entries.T)].ravel() for name in names]
        )
        vector[places] = packed[: len(places)]
        return vector, packed[len(places) :]

    def pull_back(self, vector: np.ndarray, slopes: np.ndarray, gradients: list[np.ndarray]) -> np.ndarray:
        """The gradient in theta, from those in the parts of the step."""
        (_, rows, columns), count = self._jacobian_index, len(self._system.parameters)
        if not self._is_followed:
            parts = [*gradients[:-1], 2 * gradients[-1] @ self.split(vector)[-1]]
            gradient = np.concatenate([part.ravel() for part in parts])
            return np.bincount(columns, slopes * gradient[rows], count).astype(float)
        steps, moves = (
            _NUDGE * (self._system.parameters.high - self._system.parameters.low),
            np.zeros((self._size, count)),
        )
        moves[rows, columns] = slopes * steps[columns]
        parts = self._followed(vector[:, None] + np.hstack([moves, -moves]))
        sums: Any = sum(
            gradient.ravel() @ part.reshape(gradient.size, -1)
            for gradient, part in zip(gradients, parts, strict=True)
        )
        return (sums[:count] - sums[count:]) / (2 * steps)


class Regulator:
    """The optimal policy for one set of coefficients. Raises LinAlgError, saying why, if there is none."""

    def __init__(self, parts: list[np.ndarray], eps: float, is_quick: bool) -> None:
        drift, offset, hessian, slope, level, self._spread = parts
        n, self.eps = len(drift), eps
        self.curvature, self.feedback, self._stiffness, self._closed = stabilising_solution(
            drift, -0.5 * hessian, eps, is_quick
        )
        size = len(hessian)
        equations = np.zeros((size + n, size + n))
        equations[:size, :size], equations[size:, :size], equations[:size, size:] = hessian, drift, drift.T
        steady = np.linalg.solve(equations, -np.concatenate([slope, offset]))
        self.steady, self.mode, self._slope = steady[:size], steady[:n], steady[size:]
        self.shape = Shape(self.mode, self._slope, self.curvature)
        reward = float(level + (slope + hessian @ self.steady / 2) @ self.steady)
        self.gain = reward - float(np.vdot(self.curvature, self._spread))

    @cached_property
    def covariance(self) -> np.ndarray:
        return stationary_covariance(self._closed, self._spread, self.eps)

    @cached_property
    def _bias_slopes(self) -> np.ndarray:
        """The derivative in x of the gradient of the bias at x + eps*f."""
        return -2 * (self.curvature + self.eps * self.curvature @ self._closed)

    @property
    def gradients(self) -> list[np.ndarray]:
        """The gain's derivatives in each part."""
        lift, steady = np.concatenate([np.eye(len(self.mode)), -self.feedback]), self.steady
        mixed = self.covariance @ lift.T
        drift = self._slope[:, None] * steady + self._bias_slopes @ mixed
        hessian = (lift @ mixed + steady[:, None] * steady) / 2
        return [drift, self._slope, hessian, steady, np.ones(()), -self.curvature]

    @property
    def variance(self) -> float:
        slopes, shock = self._bias_slopes, self.curvature @ self._spread
        second_moment = np.outer(self._slope, self._slope) + slopes @ self.covariance @ slopes.T
        return float(np.vdot(second_moment, self._spread) + 2 * self.eps * np.vdot(shock, shock.T))

    @cached_property
    def controller(self) -> Controller:
        n, m = len(self.mode), len(self.feedback)
        rows = np.column_stack([self.steady[n:], -self.feedback])
        return Controller(laws.affine, np.concatenate([[n, m], self.mode, rows.ravel()]), m)

    def bias(self, states: np.ndarray) -> np.ndarray:
        """With a stationary mean of zero."""
        return self.shape(states) + np.vdot(self.curvature, self.covariance)

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        departure = (
            actions - self.steady[len(self.mode) :, None] + self.feedback @ (states - self.mode[:, None])
        )
        return self.eps * np.einsum("ap,ap->p", departure, self._stiffness @ departure)

    def density(self, states: np.ndarray) -> np.ndarray:
        from scipy.stats import multivariate_normal

        return np.atleast_1d(
            multivariate_normal(self.mode, self.covariance, allow_singular=True).pdf(states.T)
        )

    @property
    def box(self) -> np.ndarray:
        """Four standard deviations about the steady state."""
        deviations = np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        return self.mode[:, None] + np.outer(np.where(deviations > 0, 4 * deviations, 1.0), [-1, 1])

    def error(self, hessian: np.ndarray, drift: np.ndarray) -> float:
        """The stationary mean of the equation's residual, and a margin for rounding."""
        lift = np.concatenate([np.eye(len(self.mode)), -self.feedback])
        closed, curvature = drift @ lift, self.curvature
        residual = (
            closed.T @ curvature
            + curvature @ closed
            + self.eps * closed.T @ curvature @ closed
            - lift.T @ hessian @ lift / 2
        )
        size = abs(self.gain) + float(
            np.abs(curvature * self._spread).sum()
            + np.abs(self.steady) @ np.abs(hessian) @ np.abs(self.steady)
        )
        return float(np.vdot(np.abs(residual), np.abs(self.covariance))) + 1e-13 * size


@dataclass(frozen=True, eq=False)
class RiccatiSolution:
    theta: np.ndarray
    gain: float
    _regulator: Regulator
    _coefficients: Coefficients
    _vector: np.ndarray
    _slopes: np.ndarray

    @cached_property
    def gradient(self) -> np.ndarray:
        return self._coefficients.pull_back(self._vector, self._slopes, self._regulator.gradients)

    @cached_property
    def variance(self) -> float:
        return self._regulator.variance

    @property
    def controller(self) -> Controller:
        return self._regulator.controller

    def arrays(self) -> dict[str, np.ndarray]:
        return {"theta": self.theta}


class RiccatiPlanner:
    def __init__(self, system: System, equation: str) -> None:
        self._coefficients, self._parameters = Coefficients(system, equation), len(system.parameters)
        self._eps = system.eps if equation == "jump" else 0.0

    def solve(self, theta: np.ndarray, near: object = None) -> RiccatiSolution | None:
        theta = doubles(theta).copy()
        vector, slopes = self._coefficients(theta)
        try:
            regulator = Regulator(self._coefficients.of_step(vector), self._eps, is_quick=True)
            _ = regulator.covariance  # Rounding can leave the loop unstable, and only this shows it.
        except np.linalg.LinAlgError:
            return None
        return (
            RiccatiSolution(theta, regulator.gain, regulator, self._coefficients, vector, slopes)
            if math.isfinite(regulator.gain)
            else None
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> RiccatiSolution:
        solution = self.solve(read(arrays, "theta", (self._parameters,)))
        if solution is None:
            raise ValueError("the saved plan's parameters admit no plan")
        return solution
