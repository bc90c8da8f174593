"""What agents see of planning."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ofusym import options
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

EQUATIONS = "jump", "diffusion"


class Solution(Protocol):
    """The optimal plan at one theta. Immutable; all but the gain is worked out when first read."""

    @property
    def theta(self) -> np.ndarray: ...

    @property
    def gain(self) -> float: ...

    @property
    def gradient(self) -> np.ndarray:
        """Of the gain in theta."""

    @property
    def variance(self) -> float:
        """The stationary mean of Var[W(x')|x]/eps."""

    @property
    def controller(self) -> Controller: ...

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `Planner.restore` needs."""


class Planner(Protocol):
    def solve(self, theta: np.ndarray, near: Any = None) -> Solution | None:
        """A pure function of theta and of `near`, any earlier solution. None if there is no usable plan."""

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Solution:
        """The solution that gave these arrays. Raises ValueError if they do not fit the model."""


def planner_for(system: System, equation: str = "jump") -> Planner:
    options.one_of("equation", equation, EQUATIONS)
    if system.is_linear_quadratic:
        from ofusym.planning.lq.planner import RiccatiPlanner

        return RiccatiPlanner(system, equation)
    from ofusym.planning.warm import GridPlanner

    return GridPlanner(system, equation)
