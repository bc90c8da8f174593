"""The ranges, walls and choices of variables, and the values that must lie within them."""

import math
from dataclasses import replace
from typing import Any, get_args

import sympy as sp

from ofusym.errors import ModelError, did_you_mean
from ofusym.language import limits
from ofusym.language.calculus import value_of
from ofusym.language.expressions import Expressions
from ofusym.language.model import Parameter, State, Wall
from ofusym.language.syntax import Node


def wall_of(reader: Expressions, name: str, interval: Node, word: Node) -> tuple[bool, Wall]:
    """Whether a state is a whole number, and its kind of wall."""
    is_whole = interval is not None and interval.data != "interval"
    wall: Any = (word or ("clipped" if is_whole else "mirrored")).lower()
    if wall not in get_args(Wall):
        cure = did_you_mean(wall, get_args(Wall)) or "write 'clipped', 'periodic' or nothing"
        raise reader.error(word, f"unknown kind of wall '{wall[:60]}'", cure)
    if word and not interval:
        raise reader.error(word, f"a {wall} state needs a range", f"write: state {name} in [0, 1] {wall} = 0")
    return is_whole, wall


def started(state: State, value: sp.Expr | None) -> State:
    """With no value, the stand-in is 0, or if the range excludes that, its middle or its one end."""
    if value is not None:
        return replace(state, start=value)
    ends = [end for end in (state.low, state.high) if math.isfinite(value_of(end))]
    holds_zero = value_of(state.low) <= 0 <= value_of(state.high)
    return replace(state, start=sp.S.Zero if holds_zero else sp.Add(*ends) / len(ends), has_start=False)


def require_usable(state: State, reader: Expressions, interval: Node) -> None:
    if state.wall == "periodic" and not is_bounded(state):
        name = state.name.partition("[")[0]
        raise reader.error(interval, f"the periodic state '{name}' needs a finite range")
    require_inside(state, state.start, "start value")


def choices_of(reader: Expressions, domain: Node) -> tuple[sp.Expr, ...]:
    too_many = reader.error(domain, f"an action has a limit of {limits.CHOICES} choices")
    if domain.data == "span":
        first, last = (reader.whole_number(end) for end in domain.children)
        if last < first:
            raise reader.error(domain, "this set is empty", "write the lower end first")
        if last - first >= limits.CHOICES:
            raise too_many
        reader.scope.spend(last - first, reader.place(domain))
        return tuple(map(sp.Integer, range(first, last + 1)))
    if len(domain.children) > limits.CHOICES:
        raise too_many
    by_value = {value_of(choice): choice for choice in map(reader.scalar, domain.children)}
    if not all(map(math.isfinite, by_value)):
        raise reader.error(domain, "the choices of an action must be finite")
    return tuple(by_value[value] for value in sorted(by_value))


def in_whole_numbers(state: State) -> State:
    exact = []
    for what, given in (("lower end", state.low), ("upper end", state.high), ("start value", state.start)):
        value = value_of(given)
        if math.isfinite(value) and not (value.is_integer() and abs(value) <= limits.WHOLE_NUMBER):
            message = f"the {what} of '{state.name}', {value:g}, must be a whole number"
            raise ModelError(f"{message} of at most {limits.WHOLE_NUMBER:g} in size", state.place)
        exact.append(sp.Integer(int(value)) if math.isfinite(value) else given)
    low, high, start = exact
    return replace(state, low=low, high=high + 1 if state.wall == "periodic" else high, start=start)


def is_bounded(variable: State | Parameter) -> bool:
    return math.isfinite(value_of(variable.high) - value_of(variable.low))


def require_inside(variable: State | Parameter, exact: sp.Expr, what: str) -> None:
    low, value, high = map(value_of, (variable.low, exact, variable.high))
    if not (low <= value <= high and math.isfinite(value)):
        message = f"the {what} of '{variable.name}', {value:g}, is outside its range [{low:g}, {high:g}]"
        raise ModelError(message, variable.place, "change the value, or widen the range")
