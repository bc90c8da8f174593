"""Euler's step, whose drift and noise are those of the equations at its start."""

import copy
from functools import cached_property

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.quantities import nodes
from ofusym.codegen.stepping import Stepping
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.model import Equation
from ofusym.runtime.kernels import Kernel
from ofusym.runtime.step import MOMENTS, Sampler


class EulerStep(EquationCode):
    """`runtime.step.Step` describes its services."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._draws = [sp.Symbol(name) for name in model.draws]
        self._pairs = list(zip((state.symbol for state in model.states), model.equations, strict=True))
        moves = [_move(equation, state, model.eps, self._draws) for state, equation in self._pairs]
        self._stepping = Stepping(self, moves, self._draws)
        self._coefficients: tuple[float, ...] = ()

    def shortened(self, length: float) -> "EulerStep":
        other = copy.copy(self)
        other._stepping, other._coefficients = self._of_any_length, (length,)
        return other

    @cached_property
    def _of_any_length(self) -> Stepping:
        length = sp.Symbol("step length")
        moves = [
            sp.Add(state, length * equation.drift, *_noise(equation, length, self._draws))
            for state, equation in self._pairs
        ]
        # Both kinds of wall reflect in the limit, which a mirror nears as the step and clipping as its root.
        for k, (state, _) in enumerate(self._pairs):
            if state in self.walls and self.walls[state][0] is fn.WALLS["clipped"]:
                moves[k] = fn.WALLS["mirrored"](moves[k], *self.walls[state][1:])
        return Stepping(self, moves, self._draws, [length])

    def moments(self, has_slopes: bool) -> Kernel:
        """Slopes cost less here than compiling a second kernel would."""
        return self.kernel(*MOMENTS, reads_records=True)

    def averaged(self, slopes: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.broadcast_to(np.eye(len(slopes))[..., None], slopes.shape), spreads

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        return self._stepping.sampler(theta, is_sequential, self._coefficients)

    def texts(self) -> list[str]:
        return [self._stepping.writer.text(self._stepping.program(is_run)) for is_run in (False, True)]


def _noise(equation: Equation, length: sp.Symbol, draws: list[sp.Symbol]) -> list[sp.Expr]:
    return [fn.Sqrt(length) * scale * draws[j] for j, scale in equation.noise.items()]


def _move(equation: Equation, state: sp.Symbol, eps: sp.Symbol, draws: list[sp.Symbol]) -> sp.Expr:
    """The next state, before any wall."""
    noise = _noise(equation, eps, draws)
    terms = sp.Add.make_args(equation.drift)
    slow = [term for term in terms if any(isinstance(node, fn.Elementary) for node in nodes([term]))]
    if not slow or equation.mean != state + eps * equation.drift:
        return sp.Add(equation.mean, *noise)
    # The next step waits for these terms, so they join the sum last.
    return sp.Add(state, eps * (equation.drift - sp.Add(*slow)), *(eps * term for term in slow), *noise)
