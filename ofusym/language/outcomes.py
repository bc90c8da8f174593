"""The `random` and `event` statements. The draws and the counts of a step are its outcomes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sympy as sp

from ofusym.errors import ModelError, did_you_mean
from ofusym.language.calculus import Degree, value_of
from ofusym.language.expressions import Expressions
from ofusym.language.laws import formulas
from ofusym.language.model import Draw, Event, Model
from ofusym.language.scope import STATES, Shape, array_of
from ofusym.language.syntax import Node
from ofusym.results import counted

_OF_A_RATE = (*STATES, "action", "parameter")
_EVENT_FORM = "the form is: event sale(rate=2*price, pays=price), where pays may be left out"


class Law(NamedTuple):
    arguments: tuple[str, ...]
    low: sp.Expr  # the ends of its values, whatever the arguments
    high: sp.Expr
    is_whole: bool = False


LAWS = {
    "normal": Law(("mean", "sd"), -sp.oo, sp.oo),
    "lognormal": Law(("mu", "sigma"), sp.S.Zero, sp.oo),
    "uniform": Law(("low", "high"), -sp.oo, sp.oo),
    "exponential": Law(("mean",), sp.S.Zero, sp.oo),
    "gamma": Law(("shape", "scale"), sp.S.Zero, sp.oo),
    "bernoulli": Law(("p",), sp.S.Zero, sp.S.One, is_whole=True),
    "binomial": Law(("n", "p"), sp.S.Zero, sp.oo, is_whole=True),
    "poisson": Law(("mean",), sp.S.Zero, sp.oo, is_whole=True),
}


def draws(reader: Expressions, name: str, shape: Shape, tree: Node) -> Iterator[Draw]:
    token, _, node = tree.children
    word, *given = node.children
    if (law := word.lower()) not in LAWS:
        cure = did_you_mean(law, LAWS) or f"the laws are: {', '.join(LAWS)}"
        raise reader.error(word, f"unknown law '{word[:60]}'", cure)
    if len(given) != len(wanted := LAWS[law].arguments):
        message = f"{law} takes {counted(len(wanted), 'argument')}, not {len(given)}"
        raise reader.error(node, message, f"write {law}({', '.join(wanted)})")
    arguments = [formulas(reader, part, shape, (*_OF_A_RATE, "draw"), "a law") for part in given]
    symbols, place = reader.scope.variable(name, shape, "draw"), reader.place(token)

    def entry(index: Shape) -> Draw:
        return Draw(symbols[index].name, symbols[index], law, tuple(part[index] for part in arguments), place)

    yield from array_of(shape, entry).flat


def events(reader: Expressions, name: str, shape: Shape, tree: Node) -> Iterator[Event]:
    token, _, *arguments = tree.children
    nodes: dict[str, Node] = {}
    for argument in arguments:
        *labels, node = argument.children
        label = labels[0].lower() if labels else "rate"
        if label not in ("rate", "pays") or label in nodes:
            raise reader.error(argument, "an event takes a rate, and then what it pays", _EVENT_FORM)
        nodes[label] = node
    if "rate" not in nodes:
        raise reader.error(token, f"the event '{name}' has no rate", _EVENT_FORM)
    rates = formulas(reader, nodes["rate"], shape, _OF_A_RATE, "a rate")
    for rate in rates.flat:
        is_constant = reader.scope.extent(rate.expression).is_constant
        if is_constant and value_of(reader.scope.exact(rate.expression, rate.place)) < 0:
            raise ModelError("a rate cannot be negative", rate.place)
    pays: Any = array_of(shape, lambda _: None)
    if "pays" in nodes:
        pays = formulas(reader, nodes["pays"], shape, (*_OF_A_RATE, "draw"), "a payment")
    symbols, place = reader.scope.variable(name, shape, "event"), reader.place(token)
    yield from array_of(shape, lambda k: Event(symbols[k].name, symbols[k], rates[k], pays[k], place)).flat


def require_meaningful(model: Model) -> None:
    """Refuse what the model's clock gives no meaning to."""
    for position, draw in enumerate(model.randoms):
        used = set().union(*(argument.expression.free_symbols for argument in draw.arguments))
        for later in (other for other in model.randoms[position:] if other.symbol in used):
            message = f"'{draw.name}' uses '{later.name}', which is drawn after it"
            raise ModelError(message, draw.place, "put the two lines the other way round")
    if model.clock == "events":
        _require_event_driven(model)
    elif model.clock == "fixed":
        pairs = list(zip(model.states, model.equations, strict=True))
        degree = Degree([state.symbol for state, equation in pairs if equation.is_differential])
        for state, equation in pairs:
            if equation.is_differential and degree(equation.jump):
                message = f"the jump of '{state.name}' depends on a state that moves during the step"
                cure = "use 'clock euler(h)', which reads the state at the start of a step, or 'clock events'"
                raise ModelError(message, equation.place, cure)


def _require_event_driven(model: Model) -> None:
    stepping = "use a stepping clock, such as 'clock fixed(0.05)'"
    for sensor in model.sensors:
        raise ModelError("a sensor is not read under 'clock events'", sensor.place, stepping)
    counts = Degree([event.symbol for event in model.events])
    if model.reward and counts(model.reward.expression):
        cure = "the reward is earned in unit time; for a lump, write event sale(rate=..., pays=...)"
        raise ModelError("under 'clock events', the reward cannot use an event", model.reward.place, cure)
    for state, equation in zip(model.states, model.equations, strict=True):
        if state.is_interpolated:
            raise ModelError("an input is not interpolated under 'clock events'", state.place, stepping)
        if equation.noise:
            raise ModelError("there is no dW under 'clock events'", equation.place, stepping)
        if counts(equation.drift):
            cure = "an event is a lump, with no dt: d(x) = -x*dt + 0.5*hit"
            raise ModelError("an event multiplies dt here", equation.place, cure)
        if state.is_whole and equation.drift != 0:
            message = f"under 'clock events', the whole-number state '{state.name}' cannot drift"
            raise ModelError(message, equation.place, "let an event move it, or make it real")
