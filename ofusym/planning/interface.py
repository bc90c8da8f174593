"""What every planner offers: one careful optimum for `solve`, and many quick solutions for agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ofusym.planning.effort import Effort
from ofusym.runtime.tiles import Controller

EQUATIONS = "jump", "diffusion"

Pinned = Mapping[int, tuple[float, float]]  # the box that the user fixed, by axis


@dataclass(frozen=True)
class Request:
    tol: float  # relative to the larger of the gain's size and the reward's standard deviation
    pinned: Pinned = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    most_nodes: float = np.inf  # of a grid
    wants_bounds: bool = True  # if not, work that only sharpens the high end is left out


class Optimum(Protocol):
    """The optimal policy and what follows from it. Points are columns."""

    @property
    def controller(self) -> Controller: ...

    def bias(self, states: np.ndarray) -> np.ndarray: ...

    def density(self, states: np.ndarray) -> np.ndarray: ...

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray: ...


def declared(optimum: Optimum) -> Controller:
    """Its policy on all the states, for the inputs' declared values. That may need fewer plans."""
    return getattr(optimum, "declared", None) or optimum.controller


class Outcome(NamedTuple):
    gain: float
    error: float
    reason: str | None  # why it did not converge
    box: np.ndarray
    nodes: tuple[int, ...] | None = None
    optimum: Optimum | None = None  # None if there is no policy
    bounds: tuple[float, float] | None = None  # if a check gave them
    repair: str | None = None
    warnings: tuple[str, ...] = ()
    method: str | None = None  # if it may differ from the planner's
    visited: np.ndarray | None = None  # states that the policy's runs met, where there is no density


class Outline(NamedTuple):
    """As much of a plan as is needed to compare it with others. It costs far less than a controller."""

    controller: Controller  # it need only be right where the plan spends its time
    # For states and actions as columns: what each action loses against the best one, in unit time.
    loss_rates: Callable[[np.ndarray, np.ndarray], np.ndarray]
    start: np.ndarray | None = None  # if it holds only at these values of the inputs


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

    @property
    def outline(self) -> Outline: ...

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `Planner.restore` needs."""


class Planner(Protocol):
    method: str

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        """The checked optimum and its error, or the best that was found and why it falls short."""

    def solve(self, theta: np.ndarray, near: Any = None, is_optional: bool = False) -> Solution | None:
        """A pure function of theta and of `near`, any earlier solution. None if there is no usable plan.

        A search over theta can do without some: if `is_optional`, None may mean that none was near at hand.
        """

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Solution:
        """The solution that gave these arrays. Raises ValueError if they do not fit the model."""
