"""How states move between events: in closed form where each only decays, and otherwise for a `Course`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.quantities import nodes
from ofusym.codegen.source import Output, Program, Writer
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Differentiator, Substitution
from ofusym.runtime.events import course
from ofusym.runtime.events.course import Course

NAN = fn.Sqrt(-1)
_ROUNDING = sp.Rational(1, 10**12)  # a rate may be this far below zero on its way to it
_SHORT = sp.Rational(1, 100)  # of a time constant: below it, a series is more accurate than a difference


class Decay(NamedTuple):
    """dx/dt = inflow - speed*x, where neither changes between events."""

    speed: sp.Expr
    inflow: sp.Expr


class Drift:
    def __init__(self, code: EquationCode, drifts: Mapping[sp.Symbol, sp.Expr]) -> None:
        self._code, self.drifts = code, drifts
        self.degree, self.slopes = Degree(list(drifts)), Differentiator(list(drifts))
        self.present = {x: sp.Symbol(f"{x.name} now") for x in drifts}

    def _decay(self, state: sp.Symbol) -> Decay | None:
        drift = self.drifts[state]
        if self.degree(drift) > 1 or self.slopes(drift).keys() - {state}:
            return None
        decay = Decay(-self.slopes(drift).get(state, sp.S.Zero), Substitution({state: sp.S.Zero})(drift))
        if state not in self._code.walls:
            return decay
        # With no inflow, a state never crosses zero.
        _, *ends = self._code.walls[state]
        is_harmless = all(abs(self._code.values[end]) in (0, math.inf) for end in ends)
        return decay if decay.inflow == 0 and is_harmless else None

    @cached_property
    def decays(self) -> dict[sp.Symbol, Decay] | None:
        """None unless each state has one, and meets no wall on the way."""
        found = {x: decay for x in self.drifts if (decay := self._decay(x))}
        return found if len(found) == len(self.drifts) else None

    def is_solved(self, integrands: Iterable[sp.Expr]) -> bool:
        """Whether the states and the integrals of these have a closed form."""
        return self.decays is not None and all(self.degree(integrand) <= 1 for integrand in integrands)

    def solved(self, time: sp.Symbol) -> tuple[dict[sp.Symbol, sp.Expr], dict[sp.Symbol, sp.Expr]]:
        """Each state after a time, and its integral. Both are smooth in a speed that passes through zero."""
        ends, areas = {}, {}
        for x, (speed, inflow) in (self.decays or {}).items():
            share, once, twice = sp.S.One, time, time**2 / 2
            if speed != 0:
                share, is_long = fn.Exp(-speed * time), fn.Abs(speed * time) - _SHORT
                series = sp.Add(*((-speed * time) ** k / sp.factorial(k + 2) for k in range(5)))
                once = fn.Where(is_long, (1 - share) / speed, time - speed * time**2 * series)
                twice = fn.Where(is_long, (time - once) / speed, time**2 * series)
            ends[x], areas[x] = x * share + inflow * once, x * once + inflow * twice
        return ends, areas

    @cached_property
    def read(self) -> Substitution:
        """Puts in the states as they are during a course. A drift stops at a mirror as at any other wall."""
        return Substitution({x: self._within_walls(x) for x in self.drifts})

    def _within_walls(self, state: sp.Symbol) -> sp.Expr:
        present = self.present[state]
        if state not in self._code.walls or self._decay(state):
            return present
        wall, low, high = self._code.walls[state]
        if wall is fn.WALLS["periodic"]:
            return wall(present, low, high)
        if math.isfinite(self._code.values[low]):
            present = fn.Where(present - low, present, low)
        return fn.Where(high - present, present, high) if math.isfinite(self._code.values[high]) else present

    def equations(self) -> dict[sp.Symbol, sp.Expr]:
        """The rates of the present states, and for each circle of a wave that keeps substeps short."""
        rates = {}
        for state, present in self.present.items():
            rates[present] = rate = self.read(self.drifts[state])
            if self.read(state) == present:
                continue
            wall, low, high = self._code.walls[state]
            if wall is fn.WALLS["periodic"]:
                rates[sp.Symbol(f"{state.name} wave")] = fn.Cos(7 * present / (high - low))
                continue
            if math.isfinite(self._code.values[low]):
                rate = fn.Where(present - low, rate, fn.Max(rate, 0))
            if math.isfinite(self._code.values[high]):
                rate = fn.Where(high - present, rate, fn.Min(rate, 0))
            rates[present] = rate
        return rates


def unless_negative(rate: sp.Expr) -> sp.Expr:
    return fn.Where(rate + _ROUNDING, rate, NAN)


class CoursePrograms:
    """`rates` has an entry for each value of the course. One that `starts` lacks begins at zero."""

    def __init__(
        self,
        inputs: Mapping[sp.Symbol, int],
        first: int,
        rates: Mapping[sp.Symbol, sp.Expr],
        starts: Mapping[sp.Symbol, sp.Expr],
    ) -> None:
        self._first, self._size, self.end_row = first, len(rates), first + 2 * len(rates) + 1
        self.rows = {symbol: row for row, symbol in enumerate(rates, first)}
        self.inputs = {**inputs, **self.rows}
        begun = [Output(row, starts.get(symbol, sp.S.Zero), "start") for symbol, row in self.rows.items()]
        changes = [*rates.values(), _regime(list(rates.values()), list(rates))]
        outputs = [Output(row, rate, "rate") for row, rate in enumerate(changes, first + len(rates))]
        self.programs = Program("begin", inputs, begun), Program("rates", self.inputs, outputs)

    def compiled(
        self, writer: Writer, end: Program, numbers: np.ndarray, duration_row: int, tolerance: float
    ) -> Course:
        begin, rates = (writer.routine(program).address for program in self.programs)
        return Course(
            begin=begin,
            rates=rates,
            end=writer.routine(end).address,
            numbers=numbers,
            first=self._first,
            size=self._size,
            duration_row=duration_row,
            tolerance=tolerance,
            work=np.zeros((1 + course.STAGES, self._size)),
            follow=course.follow.address,
        )


def _regime(rates: Sequence[sp.Expr], values: Sequence[sp.Symbol]) -> sp.Expr:
    """Each switch adds its own weight. They are drawn at random, so that no two sets have one sum."""
    degree, margins = Degree(values), dict[sp.Expr, None]()
    for node in nodes(rates):
        if isinstance(node, fn.Abs | fn.Sign | fn.Min | fn.Max | fn.Where):
            margin = node.args[0] - node.args[1] if isinstance(node, fn.Min | fn.Max) else node.args[0]
            if degree(margin):
                margins[margin] = None
    weights = np.random.default_rng(0).integers(1, 2**40, len(margins)).tolist()
    return sp.Add(*(fn.Where(fn.ZeroIfNan(m), weight, 0) for m, weight in zip(margins, weights, strict=True)))
