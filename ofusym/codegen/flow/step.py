"""The kernels and the sampler of a step that follows the equations."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.flow.series import Series
from ofusym.codegen.flow.structure import Structure
from ofusym.codegen.source import Output, Program
from ofusym.codegen.stepping import Stepping
from ofusym.runtime import walls
from ofusym.runtime.flow import control, exponential, sampling
from ofusym.runtime.flow.factor import factor_of
from ofusym.runtime.flow.kernel import Request, fill
from ofusym.runtime.flow.layout import STAGES, Flow
from ofusym.runtime.jit import Routine
from ofusym.runtime.kernels import Block, Kernel
from ofusym.runtime.records import Rows
from ofusym.runtime.step import MOMENTS, Sampler
from ofusym.runtime.system import Box, States

# A guess for pacing: lanes that are stiff or chatter take many substeps, and Ctrl-C must still be heard.
_SUBSTEPS = 20
_DURATION = sp.Symbol("step duration")


class FlowStep(Structure):
    """`runtime.step.Step` describes its services."""

    def __init__(
        self, equations: EquationCode, moments: Moments, states: States, parameters: Box, duration: float
    ) -> None:
        super().__init__(equations, moments)
        self._states, self._parameters, self._duration = states, parameters, duration
        self.rows = Rows.of(len(states), len(equations.inputs) - len(states), len(moments.noisy))
        self._draws = [sp.Symbol(f"draw {moments.states[i].name}") for i in moments.noisy]
        self._writer = equations.writer_with(m=moments.symbols, h=[_DURATION])
        self._kernel = cache(self._new_kernel)

    @cached_property
    def _rates(self) -> Program:
        symbols, (rates, slopes), first = self._moments.symbols, self._moments.rates, self.rows.draws
        named = [
            (rate, f"rate of {self._writer.names[symbol]}")
            for symbol, rate in zip(symbols, rates, strict=True)
        ]
        named += [(slope, f"J{list(entry)}") for entry, slope in slopes.items()]
        outputs = [Output(row, *pair) for row, pair in enumerate(named, first + len(symbols))]
        return Program(
            "rates",
            self._equations.inputs | {symbol: row for row, symbol in enumerate(symbols, first)},
            outputs,
        )

    @cached_property
    def _rate_routine(self) -> Routine:
        return self._writer.routine(self._rates)

    @cached_property
    def _series(self) -> Series | None:
        return Series.of(self._moments)

    @cached_property
    def _series_address(self) -> int:
        if self._series is None:
            return 0
        moments, slack = self._series.after(_DURATION)
        remarks = [*(self._writer.names[symbol] for symbol in self._moments.symbols), "slack"]
        outputs = [
            Output(row, *pair)
            for row, pair in enumerate(zip([*moments, slack], remarks, strict=True), self.rows.draws)
        ]
        inputs = self._equations.inputs | {_DURATION: self.rows.duration}
        return self._writer.routine(Program("series", inputs, outputs)).address

    @cached_property
    def _flow(self) -> Flow:
        moments, n, slopes = self._moments, len(self._states), self._moments.rates.slopes
        is_coefficient = np.any(self._in_coefficients("parameters"), axis=(0, 1))
        return Flow(
            rates=self._rate_routine.address,
            follow=(exponential.follow_linear if moments.is_linear else control.follow).address,
            propagate=exponential.propagate.address,
            stiff_substep=0 if moments.is_linear else exponential.stiff_substep.address,
            numbers=self._equations.numbers,
            states=n,
            moments=len(moments.symbols),
            parameters=len(self._parameters),
            next_row=self.rows.next_states,
            duration_row=self.rows.duration,
            moment_row=self.rows.draws,
            tile_rows=self._rates.outputs[-1].row + 1,
            places=moments.places,
            pairs=self.entries("covariance"),
            slopes=len(slopes),
            slope_places=np.array([i * n + k for i, k in slopes], dtype=np.int64),
            products=len(moments.products),
            factors=moments.products,
            depths=moments.depths,
            plain_parameters=int(np.count_nonzero(~is_coefficient)),
            nudging_order=is_coefficient.argsort(),
            is_uniform=self.is_uniform,
            has_jumps=moments.has_jumps or walls.PERIODIC in self._states.walls,
        )

    @property
    def _work(self) -> int:
        work = self._flow.tile_rows + self._flow.products + self._rate_routine.work
        return work * (len(self._states) if self._moments.is_linear else _SUBSTEPS * STAGES)

    def kernel(self, *quantities: str, reads_records: bool = False) -> Kernel:
        """The only derivatives of the step are those of its drift and covariance in the parameters."""
        if all(quantity.startswith("reward") for quantity in quantities):
            return self._equations.kernel(*quantities, reads_records=reads_records)
        return self._kernel(quantities, reads_records)

    def _new_kernel(self, quantities: tuple[str, ...], reads_records: bool) -> Kernel:
        n, size = len(self._states), len(self._moments.symbols)
        has_slopes = any(quantity.endswith("/parameters") for quantity in quantities)
        sets = 1 + len(self._parameters) if has_slopes else 1
        inputs = self.rows.draws if reads_records else self.rows.next_states
        shapes = {"drift": (n,), "covariance": (n, n), "noise": (n, len(self._moments.noisy)), "reward": ()}
        places = {"drift": np.arange(n), "covariance": np.arange(n, size), "reward": np.array([-1])}
        places["noise"] = places["covariance"] + sets * size
        blocks, sources = {}, list[int]()
        for quantity in quantities:
            base, _, group = quantity.partition("/")
            shape, own = shapes[base], places[base]
            if group:
                entries, nudged = np.nonzero(self.mentions(base, group))
                shape, own = (*shape, len(self._parameters)), own[entries] + size * (1 + nudged)
            blocks[quantity] = Block(inputs + len(sources), shape, self.entries(quantity))
            sources += own.tolist()
        request = Request(
            flow=self._flow,
            low=self._parameters.low,
            high=self._parameters.high,
            duration=0.0 if reads_records else self._duration,
            series=self._series_address,
            has_slopes=has_slopes,
            has_factor="noise" in quantities,
            outputs=len(sources),
            sources=np.array(sources, dtype=np.int64),
            first_output=inputs,
            reward=self.kernel("reward", reads_records=True).address if "reward" in quantities else 0,
        )
        return Kernel(fill, blocks, inputs, inputs + len(sources), request.as_doubles(), sets * self._work)

    def moments(self, has_slopes: bool) -> Kernel:
        return self.kernel(*(MOMENTS if has_slopes else MOMENTS[:2]), reads_records=True)

    def value(self, quantity: str, state: Any, action: Any, theta: Any) -> np.ndarray:
        (values,) = self.kernel(quantity)(np.reshape(state, (-1, 1)), np.reshape(action, (-1, 1)), theta)
        return values[..., 0]

    def averaged(self, slopes: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_followed = np.outer(self._moments.is_moving, self._moments.is_moving)[..., None]
        return exponential.propagated(self._duration * slopes * is_followed, spreads)

    @cached_property
    def _linear(self) -> Stepping:
        """x + means @ f + factor @ xi, as quick as Euler's step once the two matrices are known."""
        states = self._equations.quantities.groups["states"]
        drifts = self._equations.quantities["drift"].entries
        terms = [(i, drifts[k,]) for i, k in np.argwhere(np.isfinite(self._moments.distances)).tolist()]
        terms += [(i, self._draws[draw]) for i, draw in self.entries("noise").tolist()]
        coefficients, moves = sp.symbols(f"#step:{len(terms)}"), [[state] for state in states]
        for coefficient, (i, term) in zip(coefficients, terms, strict=True):
            moves[i].append(coefficient * term)
        return Stepping(self._equations, [sp.Add(*parts) for parts in moves], self._draws, coefficients)

    def _coefficients(self, theta: np.ndarray) -> np.ndarray:
        origin = self._states.start, np.zeros(self.rows.next_states - self.rows.actions), theta
        slopes, noise = (self._equations.value(name, *origin) for name in ("drift/states", "noise"))
        means, covariance = self.averaged(slopes[..., None], (noise @ noise.T)[..., None])
        factor = factor_of(self._moments.places, self.entries("covariance"), covariance[..., 0])
        means = means[np.isfinite(self._moments.distances), 0]
        return np.concatenate([self._duration * means, np.sqrt(self._duration) * factor])

    @cached_property
    def _quick(self) -> Stepping | None:
        if self._series is None:
            return None
        moves, slack = self._series.next_states(self._equations.eps, self._draws)
        return Stepping(self._equations, moves, self._draws, slack=slack)

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        if self.is_uniform:
            return self._linear.sampler(theta, is_sequential, self._coefficients(theta))
        equations, states = self._equations, self._states
        feedback = Program("feedback", equations.inputs, [], equations.feedback)
        request = sampling.Sampling(
            flow=self._flow,
            duration=self._duration,
            quick=self._quick.sampler(theta, is_sequential).move if self._quick else 0,
            feedback=self._writer.routine(feedback).address if equations.feedback and not self._quick else 0,
            draws=self.rows.draws + np.searchsorted(self._moments.noisy, np.arange(len(states))),
            walls=states.walls,
            ends=np.column_stack([states.low, states.high]),
            denominators=np.array([float(own.denominator if own else 0) for own in states.lattices]),
        )
        move = sampling.run if is_sequential else sampling.step
        reward = self.kernel("reward", reads_records=True)
        return Sampler(
            move.address, request.as_doubles(), reward.address, equations.numbers, theta, self._work
        )

    def texts(self) -> list[str]:
        return [self._writer.text(self._rates)]
