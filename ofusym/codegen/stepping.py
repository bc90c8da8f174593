"""Generated code that makes whole steps, where the next states have a closed form."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.source import Output, Program
from ofusym.runtime.step import Sampler


class Stepping:
    def __init__(
        self,
        code: EquationCode,
        moves: Sequence[sp.Expr],
        draws: Sequence[sp.Symbol],
        coefficients: Sequence[sp.Symbol] = (),
        slack: sp.Expr = sp.S.One,
    ) -> None:
        """`moves` are the next states before any wall. `coefficients` get their values with each theta."""
        self._code, self._moves, self._draws, self._slack = code, moves, draws, slack
        self.writer = code.writer_with(coefficients, xi=draws)
        self._routine = cache(lambda is_sequential: self.writer.routine(self.program(is_sequential)))

    def program(self, is_sequential: bool) -> Program:
        code, states, outputs = self._code, self._code.quantities.groups["states"], []
        for row, (state, move) in enumerate(zip(states, self._moves, strict=True), code.rows.next_states):
            move = code.snapped(state, move)
            if state in code.walls:
                wall, low, high = code.walls[state]
                move = code.snapped(state, wall(move, low, high))
            outputs.append(Output(row, move, f"next {self.writer.names[state]}"))
        inputs = code.inputs | {draw: row for row, draw in enumerate(self._draws, code.rows.draws)}
        if is_sequential:
            return Program("run", inputs, outputs, code.feedback, code.carried, self._slack)
        return Program("step", inputs, outputs, code.feedback, slack=self._slack)

    def sampler(self, theta: np.ndarray, is_sequential: bool, coefficients: Any = ()) -> Sampler:
        move, reward = self._routine(is_sequential), self._code.kernel("reward", reads_records=True)
        numbers = np.concatenate([self._code.numbers, coefficients])
        return Sampler(move.address, numbers, reward.address, numbers, theta, move.work + reward.work)
