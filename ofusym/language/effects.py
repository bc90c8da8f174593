"""What each event does under `clock events`, and the step of a model once its outcomes are known."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import sympy as sp

from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Evaluator, Substitution, value_of
from ofusym.language.model import Action, Equation, Event, Formula, Model, State
from ofusym.language.outcomes import LAWS


class Effect(NamedTuple):
    """Of one event, in the state just before it. On a stepping clock, the equations hold the changes."""

    rate: sp.Expr  # zero where the event would take a whole-number state out of its range
    changes: Mapping[int, sp.Expr]  # by the state's index, before any wall
    pays: sp.Expr


def effects(model: Model) -> list[Effect]:
    """If a draw decides whether an event fits the ranges, one that does not still ends the step, in vain."""
    if model.clock != "events" or not model.events:
        return [Effect(event.rate.expression, {}, _payment(event)) for event in model.events]
    numbers = Evaluator({symbol: value_of(exact) for symbol, exact in model.numbers.items()})
    variables: tuple[Any, ...] = (*model.states, *model.actions, *model.parameters, *model.randoms)
    varies, is_drawn = (Degree([own.symbol for own in group]) for group in (variables, model.randoms))
    found = []
    for event in model.events:
        alone = Substitution({other.symbol: sp.Integer(other is event) for other in model.events})
        jumps = (alone(equation.jump) for equation in model.equations)
        changes = {i: jump for i, jump in enumerate(jumps) if jump != 0}
        rate, pays = event.rate.expression, _payment(event)
        drawn = []
        for i, change in changes.items():
            size = math.nan if varies(change) else numbers(change)
            margins = list(_margins(model.states[i], change, size, event))
            if is_drawn(change):
                drawn += margins
            else:
                rate = _only_within(margins, rate)
        changes = {i: _only_within(drawn, change) for i, change in changes.items()}
        found.append(Effect(rate, changes, _only_within(drawn, pays)))
    return found


def _payment(event: Event) -> sp.Expr:
    return event.pays.expression if event.pays else sp.S.Zero


def _only_within(margins: list[sp.Expr], value: sp.Expr) -> sp.Expr:
    return reduce(lambda inner, margin: fn.Where(margin, inner, 0), margins, value)


def _margins(state: State, change: sp.Expr, size: float, event: Event) -> Iterator[sp.Expr]:
    """What is positive if the state stays in its range. `size` is the change if that is constant, or NaN."""
    if not state.is_whole or state.wall == "periodic":
        return
    # A rate that is proportional to a number of things stops by itself when there are none.
    stops_itself = size == -1 and state.low == 0 and state.symbol in sp.Mul.make_args(event.rate.expression)
    if state.low.is_Integer and not size >= 0 and not stops_itself:
        yield state.symbol + change - state.low + sp.S.Half
    if state.high.is_Integer and not size <= 0:
        yield state.high - state.symbol - change + sp.S.Half


def conditioned(model: Model) -> Model:
    """With the draws and the counts as further actions, and no policy or limit.

    On a stepping clock, its steps are the model's once the outcomes are known: jumps are spread over the
    step, and so are payments. Under `clock events`, its drift and reward are those between events.
    """
    most = sp.S.One if model.clock == "events" else sp.oo
    outcomes = [
        *(Action(d.name, d.symbol, LAWS[d.law].low, LAWS[d.law].high, d.place, None) for d in model.randoms),
        *(Action(e.name, e.symbol, sp.S.Zero, most, e.place, None) for e in model.events),
    ]
    given = model.derived(actions=(*model.actions, *outcomes), constraints=(), feedback=None)
    if model.clock == "events":
        return given
    equations = tuple(
        replace(equation, drift=equation.drift + equation.jump / model.eps, jump=sp.S.Zero)
        for equation in model.equations
    )
    reward: Formula | None = model.reward
    if reward:
        lumps = sp.Add(*(event.symbol * _payment(event) for event in model.events))
        reward = replace(reward, expression=reward.expression + lumps / model.eps)
    return replace(given, equations=equations, reward=reward)


def shortened(model: Model, length: float) -> Model:
    """With Euler's steps of this length, in which each event has the rate and the effect that it had."""
    step, found, counts = sp.Symbol("short step"), effects(model), [event.symbol for event in model.events]
    quiet, equations, events, reward = Substitution(dict.fromkeys(counts, sp.S.Zero)), [], [], model.reward
    for i, (state, equation) in enumerate(zip(model.states, model.equations, strict=True)):
        drift = quiet(equation.drift)
        jump = equation.jump + model.eps * (equation.drift - drift)
        if model.clock == "events":
            jump = sp.Add(*(n * effect.changes.get(i, 0) for n, effect in zip(counts, found, strict=True)))
        equations.append(replace(equation, drift=drift, jump=jump, mean=state.symbol + step * drift + jump))
    for event, effect in zip(model.events, found, strict=True):
        rate, pays = (replace(event.rate, expression=part) for part in (effect.rate, effect.pays))
        events.append(replace(event, rate=rate, pays=pays))
    if reward:  # what it pays for a count is a lump too
        steady = quiet(reward.expression)
        reward = replace(reward, expression=steady + model.eps / step * (reward.expression - steady))
    numbers = {**model.numbers, step: sp.Rational(length)}
    return model.derived(
        clock="euler",
        eps=step,
        numbers=numbers,
        equations=tuple(equations),
        events=tuple(events),
        reward=reward,
    )


def standing(model: Model) -> Model:
    """With nothing that moves or pays: all that its policy and its limits need."""
    still = tuple(Equation(False, sp.S.Zero, s.symbol, {}, (), (), s.place) for s in model.states)
    return model.derived(equations=still, reward=None, randoms=(), events=())
