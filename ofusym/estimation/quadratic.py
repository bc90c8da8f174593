"""A function of theta, to second order at a point."""

from typing import NamedTuple

import numpy as np

from ofusym.estimation.shear import Shear

# The share of a matrix's diagonal that its rounding may amount to.
ROUNDING = 1e-13


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """A triangular R with R'R = matrix⁻¹, safe from rounding in a nearly singular matrix."""
    scale = np.sqrt(matrix.diagonal())
    unit = matrix / np.outer(scale, scale) + 10 * ROUNDING * np.eye(len(scale))
    return np.linalg.inv(np.linalg.cholesky(unit)) / scale


class Expansion(NamedTuple):
    """`matrix` is the curvature, in the coordinates of the shear if there is one."""

    loss: float
    gradient: np.ndarray
    matrix: np.ndarray
    shear: Shear | None = None

    @classmethod
    def zero(cls, size: int) -> "Expansion":
        return cls(0.0, np.zeros(size), np.zeros((size, size)))

    @property
    def information(self) -> np.ndarray:
        """The curvature in theta. Rounding may hide its weak directions, which the methods here keep."""
        return self.shear.forward.T @ self.matrix @ self.shear.forward if self.shear else self.matrix

    def root(self, least: float = 0.0) -> np.ndarray:
        """R with R'R = information. What is within the matrix's rounding becomes `least`."""
        scale = np.sqrt(self.matrix.diagonal())
        units = np.where(scale > 0, scale, 1.0)
        values, vectors = np.linalg.eigh(self.matrix / np.outer(units, units))
        values[values < ROUNDING * len(values)] = least
        root = (vectors * np.sqrt(values)).T * scale
        return root @ self.shear.forward if self.shear else root

    def rise(self, steps: np.ndarray) -> np.ndarray:
        """Along each row of `steps`, by the curvature alone."""
        steps = steps @ self.shear.forward.T if self.shear else steps
        return (0.5 * steps @ self.matrix * steps).sum(axis=-1)

    def sheared(self, shear: Shear | None) -> "Expansion":
        """The same function. One that has a shear keeps it."""
        if self.shear or not shear:
            return self
        return self._replace(matrix=shear.backward.T @ self.matrix @ shear.backward, shear=shear)

    def times(self, factor: float) -> "Expansion":
        return Expansion(factor * self.loss, factor * self.gradient, factor * self.matrix, self.shear)

    def plus(self, other: "Expansion") -> "Expansion":
        if self.shear is not other.shear:
            self, other = self.sheared(other.shear), other.sheared(self.shear)
            assert self.shear is other.shear
        return Expansion(
            self.loss + other.loss, self.gradient + other.gradient, self.matrix + other.matrix, self.shear
        )

    def of(self, free: np.ndarray) -> "Expansion":
        """As a function of some parameters, with the others held."""
        if self.shear:
            return self._replace(gradient=self.gradient[free], shear=Shear(self.shear.forward[:, free]))
        return Expansion(self.loss, self.gradient[free], self.matrix[np.ix_(free, free)])

    def moved(self, step: np.ndarray) -> "Expansion":
        """The same quadratic, about another point."""
        if self.shear:
            change = self.matrix @ (self.shear.forward @ step) @ self.shear.forward
            loss = self.loss + step @ self.gradient + float(self.rise(step))
        else:
            change = self.matrix @ step
            loss = self.loss + step @ (self.gradient + 0.5 * change)
        return Expansion(loss, self.gradient + change, self.matrix, self.shear)
