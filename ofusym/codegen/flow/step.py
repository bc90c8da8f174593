"""The kernels of a step that follows the equations."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.flow.samplers import Samplers
from ofusym.codegen.flow.series import Series
from ofusym.codegen.flow.structure import Structure
from ofusym.codegen.source import Output, Program
from ofusym.runtime import walls
from ofusym.runtime.flow import control, exponential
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
        return exponential.propagated(self._duration * slopes * self._moments.is_followed[..., None], spreads)

    @cached_property
    def _samplers(self) -> Samplers:
        return Samplers(self._equations, self._moments, self._states, self._duration)

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        if self.is_uniform:
            return self._samplers.linear(theta, is_sequential)
        return self._samplers.integrating(self._flow, self._series, theta, is_sequential, self._work)

    def texts(self) -> list[str]:
        return [self._writer.text(self._rates)]
