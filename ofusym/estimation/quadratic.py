"""A function of theta, to second order at a point."""

from typing import NamedTuple

import numpy as np


class Expansion(NamedTuple):
    """A function to second order at a point."""

    loss: float
    gradient: np.ndarray
    information: np.ndarray

    @classmethod
    def zero(cls, size: int) -> "Expansion":
        return cls(0.0, np.zeros(size), np.zeros((size, size)))

    def times(self, factor: float) -> "Expansion":
        return Expansion(factor * self.loss, factor * self.gradient, factor * self.information)

    def plus(self, other: "Expansion") -> "Expansion":
        return Expansion(
            self.loss + other.loss, self.gradient + other.gradient, self.information + other.information
        )

    def of(self, free: np.ndarray) -> "Expansion":
        """As a function of some parameters, with the others held."""
        return Expansion(self.loss, self.gradient[free], self.information[np.ix_(free, free)])

    def moved(self, step: np.ndarray) -> "Expansion":
        """The same quadratic, about another point."""
        change = self.information @ step
        return Expansion(
            self.loss + step @ (self.gradient + 0.5 * change), self.gradient + change, self.information
        )
