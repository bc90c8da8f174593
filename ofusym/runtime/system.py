"""A model as the numerical stages see it: arrays and compiled kernels, with no SymPy and no truth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.kernels import Code
from ofusym.runtime.lattice import Lattice
from ofusym.runtime.step import Step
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


@dataclass(frozen=True, eq=False)
class System:
    file: str
    states: States
    actions: Actions
    parameters: Box
    draws: int  # in a step
    eps: float
    is_poisson: bool
    is_map: bool  # some equation, as `next` gives, holds only for a step of eps
    equations: Code  # as they are written
    step: Step

    @property
    def is_followed(self) -> bool:
        """Whether the step follows the equations as they change, and so differs from Euler's."""
        return self.step is not self.equations

    @cached_property
    def has_additive_noise(self) -> bool:
        return self.equations.degree("noise", "states", "actions") == 0

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """Affine drift, quadratic reward and additive noise, with no bound on any state or action."""
        ends = np.concatenate([self.states.low, self.states.high, self.actions.low, self.actions.high])
        return (
            bool(np.isinf(ends).all())
            and not self.states.is_whole.any()
            and self.has_additive_noise
            and self.equations.degree("drift", "states", "actions") <= 1
            and self.equations.degree("reward", "states", "actions") <= 2
        )
