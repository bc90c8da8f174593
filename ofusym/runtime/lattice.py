"""The evenly spaced values to which a state keeps."""

from typing import Any, NamedTuple

import numpy as np


class Lattice(NamedTuple):
    """(offset + k*step)/denominator, for whole k from `first` to `last`, which may be infinite.

    All five are whole, so that each value is the very double that a simulation holds.
    """

    denominator: int
    offset: float
    step: float
    first: float
    last: float

    @property
    def spacing(self) -> float:
        return self.step / self.denominator

    def value(self, index: Any) -> np.ndarray:
        return np.asarray((self.offset + index * self.step) / self.denominator)

    def position(self, value: Any) -> np.ndarray:
        """The index, which is fractional between values."""
        return np.asarray((value * self.denominator - self.offset) / self.step)

    def nearest(self, value: Any) -> np.ndarray:
        return self.value(np.rint(self.position(value)).clip(self.first, self.last))
