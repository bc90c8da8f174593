"""A model as the numerical stages see it: arrays and compiled kernels, with no SymPy and no truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.boxes import Actions, Box, States
from ofusym.runtime.constraints import Constraints
from ofusym.runtime.kernels import Code
from ofusym.runtime.step import Equations, Step

__all__ = ["Actions", "Box", "States", "System"]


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
    equations: Equations
    step: Step
    _find_linear_quadratic_form: Callable[[], Code | None]
    constraints: Constraints | None = None

    @property
    def is_followed(self) -> bool:
        """Whether the step follows the equations as they change, and so differs from Euler's."""
        return self.step is not self.equations

    @cached_property
    def has_additive_noise(self) -> bool:
        return self.equations.degree("noise", "states", "actions") == 0

    @cached_property
    def unused_actions(self) -> np.ndarray:
        """For each action, whether it occurs in no equation and not in the reward."""
        tables = [self.equations.mentions(name, "actions") for name in ("drift", "noise", "reward")]
        return np.concatenate(tables).sum(axis=0) == 0

    @cached_property
    def linear_quadratic_form(self) -> Code | None:
        """The equations as an affine drift, additive noise and a quadratic reward, if they are so."""
        return self._find_linear_quadratic_form()

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """Of that form, with no bound on a state or on an action that is used."""
        is_bounded = np.isfinite([self.actions.low, self.actions.high]).any(axis=0)
        return (
            bool(np.isinf([self.states.low, self.states.high]).all())
            and not (self.states.is_whole.any() or self.constraints)
            and not (is_bounded.any() and (is_bounded & ~self.unused_actions).any())
            and self.linear_quadratic_form is not None
        )
