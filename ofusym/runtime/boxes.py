"""The variables of a model, by kind, with their ranges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.lattice import Lattice
from ofusym.runtime.walls import PERIODIC


@dataclass(frozen=True, eq=False)
class Box:
    names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class States(Box):
    walls: np.ndarray  # the codes in `runtime.walls`; FREE when both ends are infinite
    start: np.ndarray
    is_whole: np.ndarray  # declared so
    lattices: tuple[Lattice | None, ...]  # for each state that keeps to evenly spaced values, declared or not

    @cached_property
    def whole(self) -> list[int]:
        return np.flatnonzero(self.is_whole).tolist()

    @property
    def last(self) -> np.ndarray:
        """The upper ends as written. A circle of whole numbers closes at `high`, one further on."""
        return np.asarray(self.high - (self.is_whole & (self.walls == PERIODIC)))

    def holds(self, point: np.ndarray) -> bool:
        if point.shape != self.low.shape or not np.isfinite(point).all():
            return False
        return bool(((self.low <= point) & (point <= self.last) & ~(self.is_whole & (point % 1 > 0))).all())


@dataclass(frozen=True, eq=False)
class Actions(Box):
    choices: tuple[np.ndarray | None, ...]  # increasing; None for an interval
