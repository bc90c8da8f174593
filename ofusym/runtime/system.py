"""A model as the numerical stages see it: arrays and compiled kernels, with no SymPy and no truth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.boxes import Actions, Box, States
from ofusym.runtime.constraints import Constraints
from ofusym.runtime.kernels import Code
from ofusym.runtime.step import Step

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
    equations: Code  # as they are written
    step: Step
    constraints: Constraints | None = None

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
            and self.constraints is None
            and self.has_additive_noise
            and self.equations.degree("drift", "states", "actions") <= 1
            and self.equations.degree("reward", "states", "actions") <= 2
        )
