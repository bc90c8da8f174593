"""Drawing from the law of a step that follows the equations, by generated code wherever that can."""

from functools import cache, cached_property

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.flow import short
from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.flow.series import Series
from ofusym.codegen.source import Program
from ofusym.codegen.stepping import Stepping
from ofusym.runtime.flow import sampling
from ofusym.runtime.flow.exponential import propagated
from ofusym.runtime.flow.factor import factor_of
from ofusym.runtime.flow.layout import Flow
from ofusym.runtime.step import Sampler
from ofusym.runtime.system import States


class Samplers:
    def __init__(self, equations: EquationCode, moments: Moments, states: States, duration: float) -> None:
        self._equations, self._moments, self._states, self._duration = equations, moments, states, duration
        self._draws = [sp.Symbol(f"draw {moments.states[i].name}") for i in moments.noisy]
        self._first_try = cache(self._new_first_try)

    def _at_start(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """J and S."""
        point = self._states.start, np.zeros(len(self._equations.quantities.groups["actions"])), theta
        slopes, noise = (self._equations.value(name, *point) for name in ("drift/states", "noise"))
        return np.where(self._moments.is_followed, slopes, 0.0), noise

    @cached_property
    def _linear(self) -> Stepping:
        moments, drifts = self._moments, self._equations.quantities["drift"].entries
        terms = [(i, drifts[k,]) for i, k in np.argwhere(np.isfinite(moments.distances)).tolist()]
        terms += [(i, self._draws[moments.noisy.index(k)]) for i, k in moments.pairs]
        coefficients, moves = sp.symbols(f"#step:{len(terms)}"), [[state] for state in moments.states]
        for coefficient, (i, term) in zip(coefficients, terms, strict=True):
            moves[i].append(coefficient * term)
        return Stepping(self._equations, [sp.Add(*parts) for parts in moves], self._draws, coefficients)

    def linear(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        """x + means @ f + factor @ xi, as quick as Euler's step once the two matrices are known."""
        (slopes, noise), moments, time = self._at_start(theta), self._moments, self._duration
        means, covariance = propagated(time * slopes[..., None], time * (noise @ noise.T)[..., None])
        factor = factor_of(
            moments.places, np.array(moments.pairs, np.int64).reshape(-1, 2), covariance[..., 0]
        )
        coefficients = np.concatenate([time * means[np.isfinite(moments.distances), 0], factor])
        return self._linear.sampler(theta, is_sequential, coefficients)

    def _new_first_try(self, series: Series | None, is_short: bool) -> Stepping | None:
        if is_short:
            moves, slack = short.short_step(self._moments, self._equations.eps, self._draws)
        elif series:
            moves, slack = series.next_states(self._equations.eps, self._draws)
        else:
            return None
        return Stepping(self._equations, moves, self._draws, slack=slack)

    def integrating(
        self, flow: Flow, series: Series | None, theta: np.ndarray, is_sequential: bool, work: int
    ) -> Sampler:
        """Each step is first tried in closed form, if there is one. The start only chooses which."""
        equations, moments, states = self._equations, self._moments, self._states
        is_short = (
            not moments.is_linear
            and short.suits(moments)
            and short.is_short(*self._at_start(theta), self._duration)
        )
        first_try = self._first_try(series, is_short)
        feedback = Program("feedback", equations.inputs, [], equations.feedback)
        data = sampling.Sampling(
            flow=flow,
            duration=self._duration,
            carried=len(equations.carried),
            quick=first_try.sampler(theta, is_sequential).move if first_try else 0,
            feedback=equations.writer.routine(feedback).address
            if equations.feedback and not first_try
            else 0,
            draws=equations.rows.draws + np.searchsorted(moments.noisy, np.arange(len(states))),
            walls=states.walls,
            ends=np.column_stack([states.low, states.high]),
            denominators=np.array([float(own.denominator if own else 0) for own in states.lattices]),
        )
        move = sampling.run if is_sequential else sampling.step
        reward = equations.kernel("reward", reads_records=True)
        return Sampler(move.address, data.as_doubles(), reward.address, equations.numbers, theta, work)
