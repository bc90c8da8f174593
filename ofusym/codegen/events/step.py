"""The step under `clock events`, which is exact.

Where every rate is a level plus terms that decay, each of these waits for its own first event, which has a
closed form (Dassios and Zhao, 2013), and the earliest ends the step. Otherwise the hazard is integrated
until it reaches an exponential draw. Either way, the event is picked by the rates at that moment.
"""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property, reduce

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.events.drift import CoursePrograms, Drift, unless_negative
from ofusym.codegen.source import Output, Program, Writer
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Substitution
from ofusym.language.effects import effects
from ofusym.runtime.events.course import Course
from ofusym.runtime.events.waits import EXPONENTIALS, LIMIT, PAID, PICK, Waits
from ofusym.runtime.records import Rows

_LIMIT, _PICK, _WAIT, _HAZARD, _EARNED = (
    sp.Symbol(f"step {name}") for name in ("limit", "pick", "wait", "hazard", "earned")
)
_TOLERANCE = 1e-9  # far below what any number of simulated events could show
_LEAST = sp.Rational(1, 10**300)  # a slack must be positive, and a rate may be zero


class _Values(dict[sp.Symbol, sp.Expr]):
    """Intermediate values. SymPy would regroup a sum, and partial sums of rates must round alike."""

    def named(self, name: str, expression: sp.Expr) -> sp.Expr:
        if not expression.args:
            return expression
        self[symbol := sp.Symbol(f"{name} {len(self)}")] = expression
        return symbol


class EventCode:
    """`runtime.events.waits.EventStep` describes its services. The model's outcomes are among its actions."""

    def __init__(self, model: Model) -> None:
        self._model, self._code, self._effects = model, EquationCode(model), effects(model)
        self.flowing = [i for i, equation in enumerate(model.equations) if equation.is_differential]
        self._drift = Drift(
            self._code, {model.states[i].symbol: model.equations[i].drift for i in self.flowing}
        )
        self._reward = model.reward.expression if model.reward else sp.S.Zero
        self._rates = [effect.rate for effect in self._effects]
        decays = self._drift.decays or {}
        exciting = {x for rate in self._rates for x in self._drift.slopes(rate)}
        self._speeds = list(dict.fromkeys(decay.speed for x, decay in decays.items() if x in exciting))
        self.has_closed_form = self._drift.is_solved([*self._rates, self._reward]) and 0 not in self._speeds
        self._exponentials = [
            sp.Symbol(f"exponential {k}") for k in range(1 + len(self._speeds) * self.has_closed_form)
        ]
        outcomes, noise = len(model.outcomes), EXPONENTIALS + len(self._exponentials)
        self.rows = rows = Rows.of(len(model.states), len(model.actions) - outcomes, noise, outcomes=outcomes)
        self._inputs = self._code.inputs | {_LIMIT: rows.draws + LIMIT, _PICK: rows.draws + PICK}
        self._inputs |= {draw: row for row, draw in enumerate(self._exponentials, rows.draws + EXPONENTIALS)}
        hazard = sp.Add(*(unless_negative(self._drift.read(rate)) for rate in self._rates))
        self._course = CoursePrograms(
            self._inputs,
            rows.end + len(model.randoms),
            {_HAZARD: hazard, _EARNED: self._drift.read(self._reward), **self._drift.equations()},
            {_HAZARD: -self._exponentials[0], **{now: x for x, now in self._drift.present.items()}},
        )
        self.tile_rows = self._course.end_row
        self._quick = cache(self._new_quick)

    def _writer(self, values: Iterable[sp.Symbol]) -> Writer:
        own = [symbol for symbol in values if symbol not in self._code.inputs]
        noise = [_LIMIT, _PICK, *self._exponentials]
        return self._code.writer_with(xi=noise, v=[_WAIT, *self._course.rows, *own])

    def _program(self, is_sequential: bool) -> Program:
        """The model's own policy, if it has one, is worked out here too."""
        policy, values, slack = self._code.policy, _Values(self._code.policy), sp.S.Zero
        if self.has_closed_form:
            outputs, slack = self._closed_form(values)
        else:
            outputs = [Output(row, sp.S.Zero, "left to the course") for row in self._moved_rows]
        outputs += [Output(self._inputs[action], action, "action") for action in policy]
        inputs = {symbol: row for symbol, row in self._inputs.items() if symbol not in policy}
        if is_sequential:
            return Program("run", inputs, outputs, carried=self._code.carried, slack=slack, values=values)
        return Program("step", inputs, outputs, slack=slack, values=values)

    @property
    def _moved_rows(self) -> range:
        return range(self.rows.next_states, self.rows.duration + 1)

    def _closed_form(self, values: _Values) -> tuple[list[Output], sp.Expr]:
        decays, slopes = self._drift.decays or {}, self._drift.slopes
        rests = {x: decay.inflow / decay.speed for x, decay in decays.items() if decay.speed != 0}
        at_rest = Substitution(rests)
        levels = [at_rest(rate) for rate in self._rates]
        excesses = {
            speed: [
                sp.Add(
                    *(slope * (x - rests[x]) for x, slope in slopes(rate).items() if decays[x].speed == speed)
                )
                for rate in self._rates
            ]
            for speed in self._speeds
        }
        # The sizes are taken, since a negative zero would make a wait of minus infinity.
        level = self._partial_sums(values, levels)[-1]
        background = values.named("wait", fn.Min(self._exponentials[0] / fn.Abs(level), _LIMIT))
        left = {
            speed: values.named("left", fn.Max(1 - speed * draw / fn.Abs(sp.Add(*parts)), 0))
            for (speed, parts), draw in zip(excesses.items(), self._exponentials[1:], strict=True)
        }
        wait = values.named("wait", reduce(fn.Min, [-fn.Log(q) / a for a, q in left.items()], background))
        speeds = list(dict.fromkeys(decays[x].speed for x in rests))
        shares = {speed: fn.Exp(-speed * wait) for speed in speeds}
        if len(left) == 1:  # the same, but the next step need not wait for a logarithm and an exponential
            shares |= {speed: fn.Max(share, fn.Exp(-speed * background)) for speed, share in left.items()}
        ends, earned = {}, Substitution(dict.fromkeys(decays, sp.S.Zero))(self._reward) * wait
        for x, (speed, inflow) in decays.items():
            if x in rests:
                ends[x] = values.named("moved", rests[x] + (x - rests[x]) * shares[speed])
                area = rests[x] * wait + (x - rests[x]) * (1 - shares[speed]) / speed
            else:
                ends[x], area = x + inflow * wait, (x + inflow * wait / 2) * wait
            earned += slopes(self._reward).get(x, 0) * area
        parts = [*levels, *(part for group in excesses.values() for part in group)]
        slack = reduce(fn.Min, speeds, reduce(fn.Min, [part for part in parts if part != 0] or [0]) + _LEAST)
        return self._ending(values, ends, wait, earned), slack

    @staticmethod
    def _partial_sums(values: _Values, rates: list[sp.Expr]) -> list[sp.Expr]:
        sums = [sp.S.Zero]
        for rate in rates:
            sums.append(values.named("rates", sums[-1] + values.named("rate", rate)))
        return sums[1:]

    def _ending(
        self, values: _Values, ends: Mapping[sp.Symbol, sp.Expr], wait: sp.Expr, earned: sp.Expr
    ) -> list[Output]:
        """The event and what it does, given the states at the end of the wait."""
        model, code, then = self._model, self._code, Substitution(ends)
        sums = self._partial_sums(values, [then(rate) for rate in self._rates])
        reached = [
            fn.Where(1 - _PICK if total is sums[-1] else total - _PICK * sums[-1], 1, 0) for total in sums
        ]
        counts = [values.named("count", b - a) for a, b in zip([0, *reached], reached, strict=False)]
        varies = Degree(code.inputs)

        def lumps(amounts: Iterable[sp.Expr]) -> sp.Expr:
            """An amount may be undefined unless its event happens."""
            pairs = zip(counts, amounts, strict=True)
            return sp.Add(*(fn.Where(n, then(lump), 0) if varies(lump) else n * lump for n, lump in pairs))

        moved = []
        for i, state in enumerate(model.states):
            changes = [effect.changes.get(i, sp.S.Zero) for effect in self._effects]
            x, is_counted = state.symbol, all(change.is_Integer for change in changes)
            move = then(x) + lumps(changes)
            if not (state.is_whole and is_counted):
                move = code.snapped(x, move)
            if x in code.walls and (not state.is_whole or state.wall == "periodic"):
                wall, low, high = code.walls[x]
                move = code.snapped(x, wall(move, low, high))
            moved.append(move)
        outputs = [Output(row, move, "next") for row, move in zip(self._moved_rows, moved, strict=False)]
        outputs.append(Output(self.rows.duration, wait, "duration"))
        outputs += [
            Output(code.inputs[e.symbol], n, "count") for e, n in zip(model.events, counts, strict=True)
        ]
        paid = earned + lumps(effect.pays for effect in self._effects)
        return [*outputs, Output(self.rows.draws + PAID, paid, "paid")]

    def _new_quick(self, is_sequential: bool) -> int:
        program = self._program(is_sequential)
        return self._writer(program.values).routine(program).address

    @cached_property
    def _end(self) -> Program:
        values, ends = _Values(), {x: self._drift.read(x) for x in self._drift.drifts}
        outputs = self._ending(values, ends, _WAIT, _EARNED)
        return Program("end", self._course.inputs | {_WAIT: self.rows.duration}, outputs, values=values)

    @cached_property
    def _compiled_course(self) -> Course:
        writer = self._writer(self._end.values)
        return self._course.compiled(writer, self._end, self._code.numbers, self.rows.duration, _TOLERANCE)

    def waits(self, theta: np.ndarray, is_sequential: bool, has_course: bool) -> Waits:
        rows, course = self.rows, self._compiled_course.with_own_work() if has_course else Course.blank()
        return Waits(
            quick=self._quick(is_sequential),
            theta=theta,
            numbers=self._code.numbers,
            course=course,
            carried=len(self._code.carried),
            states=rows.actions,
            next_states=rows.next_states,
            duration=rows.duration,
            draws=rows.draws,
            end=rows.end,
            normals=len(self._model.randoms),
        )

    def last_point(self, column: np.ndarray) -> np.ndarray:
        states = column[: self.rows.actions].copy()
        states[self.flowing] = [column[self._course.rows[now]] for now in self._drift.present.values()]
        return states

    def texts(self) -> list[str]:
        programs = [self._program(True), *self._course.programs, self._end]
        return [self._writer(program.values).text(program) for program in programs]
