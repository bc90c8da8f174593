"""The statements that introduce names: the variables, const, let and clock."""

import graphlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.language import limits, outcomes, ranges
from ofusym.language.calculus import Substitution, value_of
from ofusym.language.expressions import Expressions
from ofusym.language.laws import normal, prior
from ofusym.language.model import Action, Clock, Draw, Event, Parameter, Sensor, State
from ofusym.language.naming import by_name, names_in, override_statements
from ofusym.language.scope import EPS, STATES, Scope, Shape, array_of, entry_name
from ofusym.language.syntax import Node, Statement
from ofusym.language.terms import Term

DECLARING = (
    "state",
    "hidden",
    "input",
    "sensor",
    "action",
    "param",
    "const",
    "let",
    "random",
    "event",
    "clock",
)
_CLOCK_FORMS = "write fixed(0.05), euler(0.05), poisson(mean=0.05), poisson(rate=20) or events"


class Declarations:
    """Fills a scope, each name after those it needs, whatever the order in the file."""

    def __init__(self, scope: Scope, statements: Sequence[Statement], overrides: Mapping[str, str]) -> None:
        self._scope = scope
        self._statements = by_name(statements)
        self._overrides = override_statements(overrides, self._statements)
        self._variables: dict[str, list[Any]] = defaultdict(list)
        self.clock: Clock = "fixed"
        self.has_clock = "eps" in self._statements or "eps" in self._overrides
        if "eps" not in self._statements:
            self._statements["eps"] = Statement("", 1, ("clock fixed(1)",))
        for name in self._in_order_of_need():
            statement = self._statements[name]
            getattr(self, f"_{statement.tree.data}")(name, Expressions(scope, statement), statement.tree)
        self.states: tuple[State, ...] = self._collect(limits.VARIABLES, "state", "hidden", "input")
        self.sensors: tuple[Sensor, ...] = self._collect(limits.VARIABLES, "sensor")
        self.randoms: tuple[Draw, ...] = self._collect(limits.VARIABLES, "random")
        self.events: tuple[Event, ...] = self._collect(limits.VARIABLES, "event")
        if self.clock == "events" and not self.events:
            cure = "declare one, as in: event arrive(rate=2)"
            raise ModelError("'clock events' needs an event", self._statements["eps"].place(), cure)
        self.actions: tuple[Action, ...] = self._collect(limits.VARIABLES, "action")
        self.parameters: tuple[Parameter, ...] = self._collect(limits.ARRAY_ENTRIES, "param")

    def _in_order_of_need(self) -> list[str]:
        needs = {}
        for name, statement in self._statements.items():
            parts = statement, *(override for _, override in self._overrides.get(name, []))
            used = (other for part in parts for other in names_in(part.tree))
            needs[name] = [other for other in used if other in self._statements]
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            message = f"'{cycle[0]}' is defined in terms of itself: {' -> '.join(cycle[:8])}"
            raise ModelError(message, self._statements[cycle[0]].place()) from None

    def _collect(self, limit: int, *kinds: str) -> tuple[Any, ...]:
        names = [name for kind in kinds for name, own in self._statements.items() if own.tree.data == kind]
        variables = tuple(variable for name in names for variable in self._variables[name])
        if len(variables) > limit:
            raise ModelError(f"more {kinds[0]}s than the limit of {limit}", variables[limit].place)
        return variables

    def _values(self, name: str, reader: Expressions, node: Node, shape: Shape | None) -> np.ndarray:
        """The values after `=`, or those from --set; None where there are none."""
        values = np.full(shape or (), None) if node is None else reader.constant(node, shape).copy()
        for indices, override in self._overrides.get(name, []):
            setter = Expressions(self._scope, override)
            part = values if indices is None else setter.select(values, indices)
            part[...] = setter.constant(override.tree.children[0].children[1], part.shape)
        return values

    def _shape(self, reader: Expressions, node: Node, kind: str = "") -> Shape:
        shape = tuple(reader.whole_number(size) for size in node.children) if node else ()
        if any(size < 1 for size in shape):
            raise reader.error(node, "a size must be at least 1")
        if kind and math.prod(shape) > limits.VARIABLES:
            raise reader.error(node, f"more {kind}s than the limit of {limits.VARIABLES}")
        reader.check_size(shape, node)
        self._scope.spend(math.prod(shape), reader.place(node))
        return shape

    def _entries(
        self, name: str, reader: Expressions, shape: Shape, kind: str, interval: Node
    ) -> Iterator[tuple[Shape, tuple[str, sp.Symbol, sp.Expr, sp.Expr, Place]]]:
        """For each entry: its index, and the fields that every `Variable` has."""
        low, high = np.full(shape, -sp.oo), np.full(shape, sp.oo)
        if interval is not None:
            low, high = (reader.constant(end, shape) for end in interval.children)
        place = reader.place(self._statements[name].tree.children[0])
        for index, symbol in np.ndenumerate(self._scope.variable(name, shape, kind)):
            if not value_of(low[index]) < value_of(high[index]):
                cure = "write the lower end first; use 'const' for a single value"
                raise reader.error(interval, f"the range of '{symbol.name}' is empty", cure)
            yield index, (symbol.name, symbol, low[index], high[index], place)

    def _state(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, interval, wall_word, start = tree.children
        shape = self._shape(reader, size, "state")
        is_whole, wall = ranges.wall_of(reader, name, interval, wall_word)
        if is_whole and interval.data == "choices":
            cure = f"write: state {name} in {{0..2}}, for the whole numbers from 0 to 2"
            raise reader.error(interval, "a state cannot list its values", cure)
        starts = self._values(name, reader, start, shape)
        for index, fields in self._entries(name, reader, shape, "state", interval):
            state = State(*fields, wall, sp.S.Zero if starts[index] is None else starts[index], is_whole)
            ranges.require_usable(state, reader, interval)
            self._variables[name].append(ranges.in_whole_numbers(state) if is_whole else state)

    def _hidden(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, interval, wall_word, start = tree.children
        shape = self._shape(reader, size, "state")
        is_whole, wall = ranges.wall_of(reader, name, interval, wall_word)
        if is_whole:
            cure = f"give it a range, as in: hidden {name} in [0, 10] clipped"
            raise reader.error(interval, "a hidden state cannot be a whole number", cure)
        given = self._values(name, reader, None, shape)
        priors = np.full(shape, None) if start is None else prior(reader, start, shape, given)
        for index, fields in self._entries(name, reader, shape, "hidden state", interval):
            state = ranges.started(
                State(*fields, wall, sp.S.Zero, role="hidden", prior=priors[index]), given[index]
            )
            if state.prior:
                mean = state.prior.mean.expression
                typical = self._scope.exact(self._typical()(mean), state.place)
                if not self._scope.extent(mean).is_constant:
                    typical = sorted([state.low, typical, state.high], key=value_of)[1]
                state = replace(state, start=typical)
            ranges.require_usable(state, reader, interval)
            self._variables[name].append(replace(state, has_start=state.prior is not None))

    def _typical(self) -> Substitution:
        """Puts in a usual value for each variable that a start may use."""
        variables = [variable for group in self._variables.values() for variable in group]
        middles = {v.symbol: (v.low + v.high) / 2 for v in variables if isinstance(v, Parameter)}
        return Substitution(middles | {v.symbol: v.start for v in variables if isinstance(v, State)})

    def _input(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, interval, word, value = tree.children
        shape = self._shape(reader, size, "input")
        if word and word.lower() != "interpolated":
            cure = did_you_mean(word, ["interpolated"]) or "write 'interpolated' or nothing"
            raise reader.error(word, f"unknown kind of input '{word[:60]}'", cure)
        if interval is not None and interval.data != "interval":
            raise reader.error(interval, "an input takes a range", f"write: input {name} in [0, 1]")
        values = self._values(name, reader, value, shape)
        for index, fields in self._entries(name, reader, shape, "input", interval):
            state = State(*fields, "clipped", sp.S.Zero, role="input", is_interpolated=bool(word))
            state = ranges.started(state, values[index])
            ranges.require_inside(state, state.start, "value")
            self._variables[name].append(state)

    def _sensor(self, name: str, reader: Expressions, tree: Node) -> None:
        token, size, law = tree.children
        shape = self._shape(reader, size, "sensor")
        laws: Any = normal(reader, law, shape, (*STATES, "parameter"), "a sensor")
        for index, symbol in np.ndenumerate(self._scope.variable(name, shape, "sensor")):
            self._variables[name].append(Sensor(symbol.name, symbol, laws[index], reader.place(token)))

    def _random(self, name: str, reader: Expressions, tree: Node) -> None:
        shape = self._shape(reader, tree.children[1], "draw")
        self._variables[name] += outcomes.draws(reader, name, shape, tree)

    def _event(self, name: str, reader: Expressions, tree: Node) -> None:
        shape = self._shape(reader, tree.children[1], "event")
        self._variables[name] += outcomes.events(reader, name, shape, tree)

    def _action(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, domain = tree.children
        shape = self._shape(reader, size, "action")
        finite = domain is not None and domain.data != "interval"
        entries = self._entries(name, reader, shape, "action", None if finite else domain)
        if not finite:
            self._variables[name] = [Action(*fields, None) for _, fields in entries]
            return
        choices = ranges.choices_of(reader, domain)
        for _, (label, symbol, _, _, place) in entries:
            self._variables[name].append(Action(label, symbol, choices[0], choices[-1], place, choices))

    def _param(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, interval, truth = tree.children
        shape = self._shape(reader, size)
        truths = self._values(name, reader, truth, shape)
        for index, fields in self._entries(name, reader, shape, "parameter", interval):
            parameter = Parameter(*fields, truths[index])
            if not ranges.is_bounded(parameter):
                cure = f"write: param {name} in [0, 10] = 1; use 'const' for a known value"
                raise ModelError(f"parameter '{name}' needs a finite range", parameter.place, cure)
            if parameter.truth is not None:
                ranges.require_inside(parameter, parameter.truth, "true value")
            self._variables[name].append(parameter)

    def _const(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, node = tree.children
        values = self._values(name, reader, node, self._shape(reader, size) if size else None)

        def entry(index: Shape) -> Term:
            if index and values[index] == 0:
                return Term(sp.S.Zero)
            return self._scope.number(values[index], sp.Symbol(entry_name(name, index)))

        self._scope.values[name] = array_of(values.shape, entry)

    def _let(self, name: str, reader: Expressions, tree: Node) -> None:
        _, size, node = tree.children
        shape = self._shape(reader, size) if size else None

        def build(noise: Shape) -> np.ndarray:
            if shape is None:
                return reader.build(node, noise)
            return reader.fit(reader.build(node, shape), shape, node)

        if any(used.startswith("dW") or used in self._scope.noisy_lets for used in names_in(node)):
            self._scope.noisy_lets[name] = cache(build)
        else:
            self._scope.values[name] = build(())

    def _clock(self, name: str, reader: Expressions, tree: Node) -> None:
        word, argument = tree.children
        if argument is None:
            if word.lower() != "events":
                raise reader.error(word, "unknown clock", _CLOCK_FORMS)
            if name in self._overrides:
                raise ModelError("'clock events' has no eps to set", self._overrides[name][-1][1].place())
            self.clock = "events"
            self._scope.number(sp.S.One, EPS)  # it has no name, so no formula can use it
            return
        *labels, node = argument.children
        kind, label = word.lower(), labels[0].lower() if labels else None
        if kind == "poisson" and label is None:
            raise reader.error(node, "is this the mean gap or the rate of events?", _CLOCK_FORMS)
        if (kind, label) not in (("fixed", None), ("euler", None), ("poisson", "mean"), ("poisson", "rate")):
            raise reader.error(word, "unknown clock", _CLOCK_FORMS)
        given = self._values(name, reader, node, ()).item()
        if not 1e-300 < value_of(given) < 1e300:
            if name in self._overrides:
                raise ModelError("eps must be positive and finite", self._overrides[name][-1][1].place())
            raise reader.error(node, f"the clock's {label or 'step'} must be positive and finite")
        step = 1 / given if label == "rate" and name not in self._overrides else given
        self.clock = kind
        self._scope.values[name] = np.array(self._scope.number(step, EPS))
