"""The matrices of a linear-quadratic model, as functions of theta."""

from functools import cached_property
from typing import Any

import numpy as np

from ofusym.runtime.system import System

_GROUPS = "states", "actions"
# Of a range: central differences over it keep some nine digits.
_NUDGE = 1e-6


class Coefficients:
    """F, f0, H, g, r0 and S as one vector, with its Jacobian in theta."""

    def __init__(self, system: System, equation: str) -> None:
        code = system.linear_quadratic_form
        if code is None:
            raise ValueError("the model is not linear-quadratic")
        self._system, self._code = system, code
        self.eps = system.eps if equation == "jump" else 0.0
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
        vector, code = np.zeros(self._size), self._code
        for name, place in self._places.items():
            entries = tuple(code.entries(name).T)
            vector[place[entries]] = code.value(name, *self._origin, theta)[entries]
        return vector

    @cached_property
    def _jacobian_index(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The quantities that depend on theta, and where their derivatives' entries belong."""
        code = self._code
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
        code, box, names = self._code, self._system.parameters, self._jacobian_index[0]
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
            self._code.kernel(*names, *(f"{name}/parameters" for name in names)),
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
