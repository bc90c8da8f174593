"""Coordinates for theta in which a filter's likelihood is nearer to a quadratic.

A level of noise becomes a variance, so that the likelihood has a slope at zero. A positive parameter whose
range spans a decade becomes its logarithm, since such parameters mostly act through products.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.runtime.boxes import Box
from ofusym.runtime.jit import inlined
from ofusym.runtime.structs import Struct

SAME, LOGARITHM, SQUARE = range(3)
# Of a parameter's size. Slopes are differences of each prediction, and so are right to about this share.
_NUDGE = 2.0**-20
# Of the range: the size that a parameter at zero is taken to have, and a variance.
_LEAST_SIZE, _LEAST_VARIANCE = 1e-3, 1e-6


class Axis(Struct):
    kind: int
    least: float  # nudge
    share: float
    middle: float  # nudges point towards it, since the model may be undefined past the ends


@inlined
def natural(axis: Any, value: float) -> float:
    if axis.kind == SAME:
        return value
    return math.exp(value) if axis.kind == LOGARITHM else math.sqrt(value)


@inlined
def nudge(axis: Any, value: float) -> float:
    size = axis.least + axis.share * abs(value)
    return (value + (size if value < axis.middle else -size)) - value


@dataclass(frozen=True, eq=False)
class Coordinates:
    kinds: np.ndarray

    @classmethod
    def plain(cls, box: Box) -> "Coordinates":
        return cls(np.full(len(box), SAME))

    @classmethod
    def suiting(cls, box: Box, is_level: np.ndarray) -> "Coordinates":
        is_wide = (box.low > 0) & (box.high >= 10 * box.low)
        return cls(np.where(is_level & (box.low >= 0), SQUARE, np.where(is_wide, LOGARITHM, SAME)))

    def of(self, theta: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.choose(self.kinds, [theta, np.log(theta), theta**2])

    def theta(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.choose(self.kinds, [values, np.exp(values), np.sqrt(values)])

    def axes(self, box: Box) -> list[Axis]:
        found = []
        for kind, low, high in zip(self.kinds.tolist(), self.of(box.low), self.of(box.high), strict=True):
            least = {SAME: _LEAST_SIZE * (high - low), LOGARITHM: 1.0, SQUARE: _LEAST_VARIANCE * high}[kind]
            share = 0.0 if kind == LOGARITHM else min(1.0, (high - low) / max(abs(low), abs(high)))
            found.append(Axis(kind=kind, least=_NUDGE * least, share=_NUDGE * share, middle=(low + high) / 2))
        return found
