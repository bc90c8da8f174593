"""The arguments of each outcome's law, from a record and from the hidden states that earlier ones left.

A hidden state must follow from the outcomes with no noise. Its filter is then an exact recursion, which
carries its slopes in the parameters with it.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.events.drift import NAN, CoursePrograms, Drift, unless_negative
from ofusym.codegen.quantities import AT_ZERO, nodes
from ofusym.codegen.recorder import operations
from ofusym.codegen.source import Output, Program
from ofusym.errors import ModelError
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Differentiator, Substitution
from ofusym.language.effects import effects
from ofusym.language.model import State
from ofusym.runtime import laws
from ofusym.runtime.events.course import Course
from ofusym.runtime.records import Rows
from ofusym.runtime.terms import EXACT, MOVING, Term, TermKernel, Terms

_DURATION, _BEGINS = sp.Symbol("step duration"), sp.Symbol("run begins")
_TOLERANCE = 1e-6  # of a course; it would take 1e12 events to show
_COURSE_WORK = 100  # evaluations of the equations in a wait, as a guess for pacing


class _Written(NamedTuple):
    name: str
    kind: int
    value: int
    arguments: tuple[sp.Expr, sp.Expr]


def terms_of(model: Model, rows: Rows) -> Terms:
    """The model's outcomes are among its actions, and `rows` are those of its records."""
    _require_exact_filter(model)
    return _TermCode(model, rows).terms()


def _require_exact_filter(model: Model) -> None:
    what = "a model with events or draws can be fitted, learned, or planned behind hidden states only"
    for sensor in model.sensors:
        cure = "for a reading that no state needs, write: random y ~ normal(x, 0.1)"
        raise ModelError(f"{what} if it has no sensor", sensor.place, cure)
    for state in model.with_role("hidden"):
        if state.prior is None or state.prior.deviation.expression != 0:
            cure = f"write: hidden {state.name.partition('[')[0]} = 0, or make its start a parameter"
            raise ModelError(f"{what} if each hidden state has an exact start", state.place, cure)
        for equation in (own for own in model.equations if own.noise):
            raise ModelError(f"{what} if it has no dW beside its hidden states", equation.place)
    parameters = {parameter.symbol for parameter in (*model.parameters, *model.with_role("hidden"))}
    for draw in model.randoms:
        if draw.law == "binomial" and parameters & draw.arguments[0].expression.free_symbols:
            raise ModelError(f"{what} if the n of a binomial law is known", draw.place)
        if draw.law == "uniform" and any(
            len(parameters & end.expression.free_symbols) > 1 for end in draw.arguments
        ):
            raise ModelError(f"{what} if each end of a uniform law has one parameter at most", draw.place)


class _TermCode:
    def __init__(self, model: Model, rows: Rows) -> None:
        self._model, self._rows, self._code = model, rows, EquationCode(model)
        self._hidden, self._effects = model.with_role("hidden"), effects(model)
        self._parameters = [parameter.symbol for parameter in model.parameters]
        self._equations = dict(zip((state.symbol for state in model.states), model.equations, strict=True))
        is_followed = model.clock in ("fixed", "events")
        self._flowing = {
            x for x, equation in self._equations.items() if equation.is_differential and is_followed
        }
        self._unseen = self._flowing | {state.symbol for state in self._hidden}
        # On a stepping clock, with nothing hidden, the equations have their own Gaussian channel.
        has_equations = model.clock == "events" or self._hidden
        seen = model.with_role("state") if has_equations else ()
        self._exact = [state for state in seen if self._moved_by(self._formulas(state.symbol))]
        rates = [effect.rate for effect in self._effects] if model.clock == "events" else []
        predicted = [state.symbol for state in (*self._hidden, *self._exact)]
        used = self._closure([*rates, *predicted, *(part for x in predicted for part in self._formulas(x))])
        self._drift = Drift(
            self._code, {x: own.drift for x, own in self._equations.items() if x in used & self._flowing}
        )
        self._moving = {k: rate for k, rate in enumerate(rates) if self._drift.degree(rate)}
        self._gradient = Differentiator(self._parameters, AT_ZERO)
        self._carry()
        self._follow()

    def _formulas(self, state: sp.Symbol) -> list[sp.Expr]:
        starts = [own.prior.mean.expression for own in self._hidden if own.prior and own.symbol == state]
        return [self._equations[state].drift, self._equations[state].jump, *starts]

    def _closure(self, expressions: Iterable[sp.Expr]) -> set[sp.Expr]:
        """All that these use, through any states whose values a record does not hold."""
        found: set[sp.Expr] = set()
        while new := {node for node in nodes(expressions) if node.is_Symbol} - found:
            found |= new
            expressions = [part for x in new & self._unseen for part in self._formulas(x)]
        return found

    def _moved_by(self, expressions: Iterable[sp.Expr]) -> list[sp.Symbol]:
        used = self._closure(expressions)
        return [parameter for parameter in self._parameters if parameter in used]

    def _has_parameters(self, expression: sp.Expr) -> bool:
        return not expression.free_symbols.isdisjoint(self._parameters)

    def _with_slopes(self, value: sp.Symbol, source: sp.Expr) -> dict[sp.Symbol, tuple[sp.Symbol, sp.Symbol]]:
        """A symbol for each slope of a value, which moves with the parameters that `source` does."""
        slopes = {p: sp.Symbol(f"{value.name} by {p.name}") for p in self._moved_by([source])}
        self._gradient.assume(value, dict(slopes))
        return {slope: (value, p) for p, slope in slopes.items()}

    def _carry(self) -> None:
        """The inputs, and the hidden states at the start of a step."""
        model, rows = self._model, self._rows
        self._carried = {state.symbol: sp.Symbol(f"{state.name} carried") for state in self._hidden}
        self._carried_slopes: dict[sp.Symbol, tuple[sp.Symbol, sp.Symbol]] = {}
        for x, carried in self._carried.items():
            self._carried_slopes |= self._with_slopes(carried, x)
        starts = {own.symbol: own.prior.mean.expression for own in self._hidden if own.prior}
        self._now = Substitution({x: fn.Where(_BEGINS, starts[x], own) for x, own in self._carried.items()})
        visible = [state for state in model.states if state.role != "hidden"]
        self._next = {state.symbol: sp.Symbol(f"{state.name} next") for state in visible}
        self._record = [
            *(own.symbol for own in (*visible, *model.actions)),
            *self._next.values(),
            _DURATION,
            _BEGINS,
        ]
        held = [*self._carried.values(), *self._carried_slopes]
        self._inputs = {symbol: row for row, symbol in enumerate([*held, *self._record[: rows.draws]])}
        self._first_record_row = len(held)

    def _follow(self) -> None:
        """The states at the end of the wait, and the integrals of the rates that move."""
        drift, self._course_values = self._drift, dict[sp.Symbol, sp.Expr]()
        self._course_slopes: dict[sp.Symbol, tuple[sp.Symbol, sp.Symbol]] = {}
        if drift.is_solved(self._moving.values()):
            ends, areas = drift.solved(_DURATION)
            at_zero = Substitution(dict.fromkeys(ends, sp.S.Zero))
            self._integrals = {
                k: sp.Add(
                    at_zero(rate) * _DURATION, *(slope * areas[x] for x, slope in drift.slopes(rate).items())
                )
                for k, rate in self._moving.items()
            }
            self._then = Substitution(ends)
            return
        self._integrals = {k: sp.Symbol(f"hazard {k}") for k in self._moving}
        self._then, self._course_values = drift.read, drift.equations()
        for k, rate in self._moving.items():
            self._course_values[self._integrals[k]] = unless_negative(drift.read(rate))
            self._course_slopes |= self._with_slopes(self._integrals[k], rate)
        for x, present in drift.present.items():
            self._course_slopes |= self._with_slopes(present, x)

    def _predicted(self, state: State) -> sp.Expr:
        x, then, equation = state.symbol, self._then, self._equations[state.symbol]
        if self._model.clock == "events":
            index, counts = self._model.states.index(state), (event.symbol for event in self._model.events)
            changes = (then(effect.changes.get(index, sp.S.Zero)) for effect in self._effects)
            value = sp.Add(
                then(x), *(fn.Where(n, change, 0) for n, change in zip(counts, changes, strict=True))
            )
        else:
            value = then(x) if x in self._flowing else equation.mean
        if x not in self._code.walls:
            return value
        wall, low, high = self._code.walls[x]
        if state.wall == "periodic":  # a seen state is compared with the nearest image of its prediction
            centre = self._next.get(x, (low + high) / 2)
            return wall(value, centre - (high - low) / 2, centre + (high - low) / 2)
        for end, sign in ((low, 1), (high, -1)):  # written out, since a wall's slope is taken to be 1
            if np.isfinite(self._code.values[end]):
                value = fn.Where(
                    sign * (end - value), end if state.wall == "clipped" else 2 * end - value, value
                )
        return value

    def _written(self) -> list[_Written]:
        model, row, found = self._model, self._record.index, []
        for draw in model.randoms:
            *firsts, second = (argument.expression for argument in draw.arguments)
            if any(
                self._gradient(self._now(part)) or self._has_parameters(part) for part in (*firsts, second)
            ):
                arguments = firsts[0] if firsts else sp.S.One, second
                found.append(_Written(draw.name, laws.NAMES.index(draw.law), row(draw.symbol), arguments))
        for k, (event, effect) in enumerate(zip(model.events, self._effects, strict=True)):
            kind, arguments = laws.POISSON, (_DURATION, effect.rate)
            if k in self._moving:  # a decay is monotone, so the rate is checked at both ends
                last = fn.Where(unless_negative(effect.rate) + 1, self._then(effect.rate), NAN)
                kind, arguments = MOVING, (self._integrals[k], last)
            found.append(_Written(event.name, kind, row(event.symbol), arguments))
        for state in self._exact:
            found.append(
                _Written(
                    state.name, EXACT, row(self._next[state.symbol]), (sp.S.Zero, self._predicted(state))
                )
            )
        return found

    def terms(self) -> Terms:
        nexts = {self._carried[state.symbol]: self._now(self._predicted(state)) for state in self._hidden}
        carried = [*nexts.values(), *(self._slope(nexts[x], p) for x, p in self._carried_slopes.values())]
        next_carried = len(self._inputs)
        outputs = [Output(row, value, "carried") for row, value in enumerate(carried, next_carried)]
        values, members = outputs[: len(nexts)], []
        for name, kind, value, written in self._written():
            arguments, first = [self._now(argument) for argument in written], next_carried + len(outputs)
            outputs += [Output(first + k, argument, "argument") for k, argument in enumerate(arguments)]
            values += outputs[-2:]
            gradients = [self._gradient(argument) for argument in arguments]
            used = [j for j, p in enumerate(self._parameters) if any(p in gradient for gradient in gradients)]
            slopes = np.full((len(used), 2), -1)
            for position, side in np.ndindex(slopes.shape):
                if (slope := gradients[side].get(self._parameters[used[position]])) is not None:
                    slopes[position, side] = row = next_carried + len(outputs)
                    outputs.append(Output(row, fn.ZeroIfNan(slope), "slope"))
            members.append(Term(name, kind, value, first, np.array(used, np.int64), slopes))
        end = next_carried + len(outputs)
        everything = [*(output.expression for output in outputs), *self._course_values.values()]
        functions = sum(isinstance(node, fn.Elementary) for node in nodes(carried))
        needed = {*nodes(everything), *(self._record[member.value] for member in members)}
        has_one_kernel = not (
            self._hidden or self._drift.drifts
        )  # slopes then cost less than compiling would

        hidden = list(self._carried.values())
        places = [(hidden.index(x), self._parameters.index(p)) for x, p in self._carried_slopes.values()]

        @cache
        def kernel(has_slopes: bool) -> TermKernel:
            if has_one_kernel and not has_slopes:
                return kernel(True)
            return self._kernel(outputs if has_slopes else values, end, has_slopes)

        return Terms(
            members=tuple(members),
            first_record_row=self._first_record_row,
            next_carried=next_carried,
            tile_rows=end + max(2 * (len(self._course_values) + len(self._course_slopes)) + 1, functions),
            numbers=self._code.numbers,
            work=operations(everything, 10**6) * (_COURSE_WORK if self._course_values else 1),
            kernel=kernel,
            needed_draws=tuple(draw.name for draw in self._model.randoms if draw.symbol in needed),
            carried_slopes=np.array(places, int).reshape(-1, 2),
        )

    def _slope(self, expression: sp.Expr, parameter: sp.Symbol) -> sp.Expr:
        return self._gradient(expression).get(parameter, sp.S.Zero)

    def _kernel(self, outputs: list[Output], first: int, has_slopes: bool) -> TermKernel:
        carried = [*self._carried.values(), *(self._carried_slopes if has_slopes else ())]
        own = [symbol for symbol in self._inputs if symbol not in self._code.inputs]
        if not self._course_values:
            programs = _in_stages(self._inputs, outputs, carried, first)
            writer = self._code.writer_with(
                v=[*own, *(x for x in programs[-1].inputs if x not in self._inputs)]
            )
            return TermKernel(
                [writer.routine(program).address for program in programs], Course.blank(), len(carried)
            )
        writer = self._code.writer_with(v=[*own, *self._course_values, *self._course_slopes])
        rates = {value: self._now(rate) for value, rate in self._course_values.items()}
        starts = {present: self._now(x) for x, present in self._drift.present.items()}
        for slope, (value, parameter) in self._course_slopes.items() if has_slopes else ():
            rates[slope] = self._slope(rates[value], parameter)
            starts[slope] = self._slope(starts.get(value, sp.S.Zero), parameter)
        course = CoursePrograms(self._inputs, first, rates, starts)
        # A course that fails leaves a duration of NaN.
        checked = [own._replace(expression=fn.Where(_DURATION + 1, own.expression, NAN)) for own in outputs]
        end = Program("end", course.inputs, checked)
        return TermKernel(
            [],
            course.compiled(writer, end, self._code.numbers, self._inputs[_DURATION], _TOLERANCE),
            len(carried),
        )


def _in_stages(
    inputs: dict[sp.Symbol, int], outputs: list[Output], carried: list[sp.Symbol], first: int
) -> list[Program]:
    """Only the recursion goes lane by lane. What it waits for is vectorised, as is the rest."""
    if not carried:
        return [Program("terms", inputs, outputs)]
    is_carried, recursion = Degree(carried), nodes(output.expression for output in outputs[: len(carried)])
    functions = [node for node in recursion if isinstance(node, fn.Elementary) and not is_carried(node)]
    ahead = {node: sp.Symbol(f"ahead {k}") for k, node in enumerate(functions)}
    read, rows = (
        Substitution(ahead),
        inputs | {symbol: row for row, symbol in enumerate(ahead.values(), first)},
    )
    outputs = [output._replace(expression=read(output.expression)) for output in outputs]
    return [
        Program("ahead", inputs, [Output(rows[symbol], node, "ahead") for node, symbol in ahead.items()]),
        Program("recursion", rows, outputs[: len(carried)], carried=carried),
        Program("terms", rows, outputs[len(carried) :]),
    ]
