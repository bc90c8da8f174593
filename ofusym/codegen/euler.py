"""Euler's step, whose drift and noise are those of the equations at its start."""

from functools import cache

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.quantities import nodes
from ofusym.codegen.source import Output, Program
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.model import Equation
from ofusym.runtime.kernels import Kernel
from ofusym.runtime.step import Sampler

MOMENTS = ("drift", "covariance", "drift/parameters", "covariance/parameters")


class EulerStep(EquationCode):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        states, actions, _ = self.quantities.groups.values()
        self._feedback = {u: rule.expression for u, rule in zip(actions, model.feedback or (), strict=False)}
        self._moves = {
            state: _move(equation, state, model.eps, self.draws)
            for state, equation in zip(states, model.equations, strict=True)
        }
        self._mover = cache(lambda is_sequential: self.writer.routine(self.stepping(is_sequential)))

    def moments(self, has_slopes: bool) -> Kernel:
        """Slopes cost less here than compiling a second kernel would."""
        return self.kernel(*MOMENTS, reads_records=True)

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        move, reward = self._mover(is_sequential), self.kernel("reward", reads_records=True).routine
        return Sampler(move.address, reward.address, theta, self.numbers, move.work + reward.work)

    def stepping(self, is_sequential: bool) -> Program:
        outputs = []
        for row, (state, move) in enumerate(self._moves.items(), self.rows.next_states):
            if state in self.walls:
                wall, low, high = self.walls[state]
                move = wall(move, low, high)
            outputs.append(Output(row, move, f"next {self.writer.names[state]}"))
        inputs = self.inputs | {draw: row for row, draw in enumerate(self.draws, self.rows.draws)}
        if is_sequential:
            return Program("run", inputs, outputs, self._feedback, list(self._moves))
        return Program("step", inputs, outputs, self._feedback)


def _move(equation: Equation, state: sp.Symbol, eps: sp.Symbol, draws: list[sp.Symbol]) -> sp.Expr:
    """The next state, before any wall."""
    noise = [fn.Sqrt(eps) * scale * draws[j] for j, scale in equation.noise.items()]
    terms = sp.Add.make_args(equation.drift)
    slow = [term for term in terms if any(isinstance(node, fn.Elementary) for node in nodes([term]))]
    if not slow or equation.mean != state + eps * equation.drift:
        return sp.Add(equation.mean, *noise)
    # The next step waits for these terms, so they join the sum last.
    return sp.Add(state, eps * (equation.drift - sp.Add(*slow)), *(eps * term for term in slow), *noise)
