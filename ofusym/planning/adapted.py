"""Plans and planners that differ from others only in their controllers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.interface import Optimum, Outline, Planner, Solution
from ofusym.runtime.tiles import Controller


@dataclass(frozen=True, eq=False)
class Adapted:
    """It is a `Solution`. All but its controller and its outline is that of `inner`."""

    inner: Solution
    _make_controller: Callable[[Solution], Controller]
    _make_outline: Callable[[Solution], Outline]

    @property
    def theta(self) -> np.ndarray:
        return self.inner.theta

    @property
    def gain(self) -> float:
        return self.inner.gain

    @property
    def gradient(self) -> np.ndarray:
        return self.inner.gradient

    @property
    def variance(self) -> float:
        return self.inner.variance

    @cached_property
    def controller(self) -> Controller:
        return self._make_controller(self.inner)

    @cached_property
    def outline(self) -> Outline:
        return self._make_outline(self.inner)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.inner.arrays()


def is_scheduled(planner: Planner) -> bool:
    """Whether its controllers are right only for the inputs that it was told to cover."""
    return isinstance(planner, Adapter) and planner.is_scheduled


class Adapter:
    """The agents' half of a `Planner` that builds on another one."""

    def __init__(self, inner: Planner) -> None:
        self.inner, self.method = inner, inner.method
        self.is_scheduled = is_scheduled(inner)

    def solve(
        self, theta: np.ndarray, near: Adapted | None = None, is_optional: bool = False
    ) -> Adapted | None:
        solution = self.inner.solve(theta, near and near.inner, is_optional)
        return None if solution is None else Adapted(solution, self._controller, self._outline)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Adapted:
        return Adapted(self.inner.restore(arrays), self._controller, self._outline)

    def _controller(self, solution: Solution) -> Controller:
        raise NotImplementedError

    def _outline(self, solution: Solution) -> Outline:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Replaced:
    """It is an `Optimum`, with other controllers than those of `plan`."""

    plan: Optimum
    _make_controller: Callable[[], Controller]
    _make_declared: Callable[[], Controller]

    @cached_property
    def controller(self) -> Controller:
        return self._make_controller()

    @cached_property
    def declared(self) -> Controller:
        return self._make_declared()

    @property
    def shortfalls(self) -> list[str]:
        return getattr(self.plan, "shortfalls", [])

    def bias(self, states: np.ndarray) -> np.ndarray:
        return self.plan.bias(states)

    def density(self, states: np.ndarray) -> np.ndarray:
        return self.plan.density(states)

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.plan.gaps(states, actions)
