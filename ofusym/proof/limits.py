"""`limit` statements. A proof needs a box of all the allowed actions, and a refutation an allowed one."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, product

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Substitution
from ofusym.language.model import Action, Formula, Model, Requirement
from ofusym.proof.arithmetic import signs
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import Enclosure, constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import INF, LIMIT, ZERO, Interval, between, exactly
from ofusym.proof.arithmetic.series import LINEAR, Tail
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.arithmetic.space import Point
from ofusym.proof.system import System
from ofusym.proof.verdicts import Witness

_ROUNDS, _MOVED_ACTIONS, _COMPLETIONS = 2, 4, 256
# A witness holds the nearest floats to its exact values.
_FLOAT_ERROR = fmpq(1, 10**14)


def always_kept(system: System) -> bool:
    """Whether every action in range, or else the policy's, is allowed at every state."""
    slacks = system.slacks
    return slacks.defined.is_proved and all(_is_nonnegative(system, slack) for slack in slacks.expressions)


def _is_nonnegative(system: System, expression: sp.Expr) -> bool:
    return signs.holds(Requirement(expression, "nonnegative"), system.space, system.space.box)


def _edge(slack: sp.Expr, action: sp.Symbol, system: System) -> tuple[int, sp.Expr] | None:
    """For a limit that reads action >= edge, or <= edge: 1 or -1, and the edge."""
    if Degree([action])(slack) != 1:
        return None
    slope = Slopes([action])(slack).get(action, sp.S.Zero)
    sign = system.domain.range(Rewrite(system.model.numbers)(slope)).sign
    return (sign, -Substitution({action: sp.S.Zero})(slack) / slope) if sign else None


def narrowed(model: Model, limited: Collection[sp.Symbol]) -> Model:
    """Without values of the actions that are allowed at no state."""
    for _ in range(_ROUNDS):
        if not (system := System(model)).slacks.defined.is_proved:
            break
        actions = tuple(_narrowed(a, system) if a.symbol in limited else a for a in model.actions)
        model = replace(model, actions=actions)
    return model


def _narrowed(action: Action, system: System) -> Action:
    u, box = action.symbol, system.space.box
    slacks = [slack for slack in system.slacks.expressions if u in symbols(slack)]

    def is_barred(values: Interval) -> bool:
        return any(Enclosure({**box, u: values})(slack).high < 0 for slack in slacks)

    if action.choices:
        choices = tuple(value for value in action.choices if not is_barred(constant_range(value)))
        return replace(action, low=choices[0], high=choices[-1], choices=choices) if choices else action
    low, high = box[u].low, box[u].high
    for sign, edge in filter(None, (_edge(slack, u, system) for slack in slacks)):
        values = system.domain.range(edge)
        low, high = (max(low, values.low), high) if sign > 0 else (low, min(high, values.high))
    sizes = [fmpq(2) ** power for power in range(-10, 40)]
    if high > LIMIT:
        high = next((size for size in sizes if is_barred(Interval(size, INF))), high)
    if low < -LIMIT:
        low = next((-size for size in sizes if is_barred(Interval(-INF, -size))), low)
    if low == high:
        return _pinned(action, to_sympy(low))
    if low < high and max(box[u].low, -LIMIT) < low:
        action = replace(action, low=to_sympy(low))
    if low < high < min(box[u].high, LIMIT):
        action = replace(action, high=to_sympy(high))
    return action


def _pinned(action: Action, value: sp.Expr) -> Action:
    return replace(action, low=value, high=value, choices=(value,))


def with_actions_pinned(system: System, limited: Collection[sp.Symbol]) -> Iterator[System]:
    """At typical values, and with one at a time at either end of its range."""
    space, model = system.space, system.model
    points: list[Point] = space.typical_points(limited)
    modest = {u: space.axes[u].typical()[1] for u in limited}
    for u in space.in_order(limited)[:_MOVED_ACTIONS]:
        points += [modest | {u: value} for value in space.axes[u].typical()[2:]]
    for values in dict.fromkeys(tuple(point[u] for u in limited) for point in points):
        pins = dict(zip(limited, values, strict=True))
        actions = tuple(_pinned(a, pins[a.symbol]) if a.symbol in pins else a for a in model.actions)
        yield System(replace(model, actions=actions))


def allows(system: System, witness: Witness) -> bool:
    """Whether the limits hold all about a witness, for some values of what it leaves open."""
    space, slacks = system.space, system.slacks
    given = [*witness.point.values(), *(witness.other or {}).values(), *(witness.speed or {}).values()]
    if not (slacks.defined.is_proved and all(map(math.isfinite, given))):
        return False
    doubts = [slack for slack in slacks.expressions if not _is_nonnegative(system, slack)]
    path, free = {}, []
    for x in space.in_order(symbols(*doubts)):
        ends = [end[x.name] for end in (witness.point, witness.other) if end and x.name in end]
        path[x] = {0: _around(min(ends)) | _around(max(ends)) if ends else ZERO}
        if witness.speed and witness.power and x.name in witness.speed:
            path[x][witness.power[x.name] * LINEAR] = _around(witness.speed[x.name])
        elif not ends:
            free.append(x)
    for values in islice(product(*(space.axes[x].typical() for x in free)), _COMPLETIONS):
        tail = Tail(path | {x: {0: constant_range(value)} for x, value in zip(free, values, strict=True)})
        if all(tail(slack).sign > 0 for slack in doubts):
            return True
    return False


def _around(value: float) -> Interval:
    return exactly(fmpq(*value.as_integer_ratio())) * between(1 - _FLOAT_ERROR, 1 + _FLOAT_ERROR)


def with_limits_in_policy(model: Model) -> Model | None:
    """The closed loop as it really runs. None unless the limits are idle, or each clips one action."""
    if always_kept(System(model)):
        return replace(model, constraints=())
    assert model.feedback
    free, policy = System(replace(model, feedback=None)), []
    actions = model.actions[: len(model.feedback)]
    chosen = {action.symbol for action in actions}
    if not free.slacks.defined.is_proved:
        return None
    if any(len(symbols(limit.expression) & chosen) > 1 for limit in model.constraints):
        return None
    for action, formula in zip(actions, model.feedback, strict=True):
        own = [limit.expression for limit in model.constraints if action.symbol in symbols(limit.expression)]
        edges = list(filter(None, (_edge(slack, action.symbol, free) for slack in own)))
        if len(edges) < len(own) or (own and action.choices):
            return None
        lows, highs = ([edge for sign, edge in edges if sign == side] for side in (1, -1))
        exact = Rewrite(model.numbers)
        lows += [action.low] if action.low is not -sp.oo else []
        highs += [action.high] if action.high is not sp.oo else []
        if not all(_is_nonnegative(free, exact(high - low)) for low, high in product(lows, highs)):
            return None  # at some state no action may be left
        clipped = formula.expression
        for sign, edge in edges:
            clipped = fn.Max(clipped, edge) if sign > 0 else fn.Min(clipped, edge)
        policy.append(Formula(clipped, formula.requirements, formula.place))
    return replace(model, constraints=(), feedback=tuple(policy))
