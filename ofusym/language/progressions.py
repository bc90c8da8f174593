"""The evenly spaced values that an expression can take, and those that a state can reach from its start.

This is abstract interpretation in the domains of congruences and intervals, in exact arithmetic.
A progression may hold too many values, but never too few. None stands for any real number.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import sympy as sp

from ofusym.errors import ModelError
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Walk
from ofusym.language.model import Model, State
from ofusym.language.outcomes import LAWS

End = Fraction | float  # a float only if it is infinite
# Finer values are as good as real, and doubles could not tell them from rounding.
_FINEST = 10**6
_LARGEST = 2**53  # beyond it, doubles skip whole numbers
_PATIENCE = 3  # rounds after which an end that still moves is taken to have no bound


@dataclass(frozen=True)
class Progression:
    """The numbers offset + k*step, for whole k, from `low` to `high`."""

    offset: Fraction
    step: Fraction  # 0 for a single number
    low: End
    high: End

    @property
    def denominator(self) -> int:
        return math.lcm(self.offset.denominator, self.step.denominator)


def _progression(offset: Fraction, step: Fraction, low: End, high: End) -> Progression | None:
    low = low if -_LARGEST <= low <= _LARGEST else -math.inf
    high = high if -_LARGEST <= high <= _LARGEST else math.inf
    found = Progression(offset % step if step else offset, step, low, high)
    return found if found.denominator <= _FINEST and max(abs(found.offset), step) <= _LARGEST else None


def _single(exact: sp.Expr) -> Progression | None:
    if not exact.is_Rational:
        return None
    value = Fraction(exact.p, exact.q)
    return _progression(value, Fraction(0), value, value)


def _gcd(*values: Fraction) -> Fraction:
    common = math.lcm(*(value.denominator for value in values))
    return Fraction(math.gcd(*(int(value * common) for value in values)), common)


def _union(a: Progression | None, b: Progression | None) -> Progression | None:
    if a is None or b is None:
        return None
    step = _gcd(a.step, b.step, a.offset - b.offset)
    return _progression(a.offset, step, min(a.low, b.low), max(a.high, b.high))


def _sum(a: Progression | None, b: Progression | None) -> Progression | None:
    if a is None or b is None:
        return None
    return _progression(a.offset + b.offset, _gcd(a.step, b.step), a.low + b.low, a.high + b.high)


def _product(a: Progression | None, b: Progression | None) -> Progression | None:
    if a is None or b is None:
        return None
    corners = [x * y if x and y else Fraction(0) for x in (a.low, a.high) for y in (b.low, b.high)]
    step = _gcd(a.offset * b.step, b.offset * a.step, a.step * b.step)
    return _progression(a.offset * b.offset, step, min(corners), max(corners))


def _power(base: Progression | None, exponent: int) -> Progression | None:
    if exponent > 0:
        return reduce(_product, [base] * exponent)
    if base is None or base.step or not base.offset:
        return None
    return _power(_single(1 / sp.Rational(base.offset)), -exponent)


class _Values(Walk[Progression | None]):
    def __init__(self, variables: Mapping[sp.Symbol, Progression | None]) -> None:
        self._known = dict(variables)

    def _compute(self, node: sp.Expr) -> Progression | None:
        if isinstance(node, fn.Where):
            return _union(self(node.args[1]), self(node.args[2]))
        if isinstance(node, fn.Sign):
            return Progression(Fraction(0), Fraction(1), Fraction(-1), Fraction(1))
        if not node.args:
            return _single(node)
        if not all(map(self, node.args)):
            return None
        parts = [part for part in map(self, node.args) if part]
        if node.is_Add or node.is_Mul:
            return reduce(_sum if node.is_Add else _product, map(self, node.args))
        if node.is_Pow:
            return _power(parts[0], int(node.exp))
        if isinstance(node, fn.Abs):
            either = _union(parts[0], _product(parts[0], _single(sp.S.NegativeOne)))
            return either and replace(either, low=Fraction(0))
        if isinstance(node, fn.Min | fn.Max):
            pick, either = min if isinstance(node, fn.Min) else max, _union(*parts)
            low, high = pick(part.low for part in parts), pick(part.high for part in parts)
            return either and replace(either, low=low, high=high)
        return None


def _counts(is_one_at_most: bool) -> Progression:
    return Progression(Fraction(0), Fraction(1), Fraction(0), Fraction(1) if is_one_at_most else math.inf)


def _given(model: Model) -> dict[sp.Symbol, Progression | None]:
    known = {symbol: _single(exact) for symbol, exact in model.numbers.items()}
    for action in model.actions:
        known[action.symbol] = reduce(_union, map(_single, action.choices)) if action.choices else None
    for draw in model.randoms:
        law = LAWS[draw.law]
        known[draw.symbol] = _counts(law.high == 1) if law.is_whole else None
    known.update((event.symbol, _counts(model.clock == "events")) for event in model.events)
    return known


def _ends(state: State) -> tuple[End, End] | None:
    ends = state.low, state.high
    if not all(end.is_Rational or end in (sp.oo, -sp.oo) for end in ends):
        return None
    low, high = (Fraction(end.p, end.q) if end.is_Rational else float(end) for end in ends)
    return low, high


def _walled(values: Progression | None, state: State) -> Progression | None:
    if values is None or (ends := _ends(state)) is None:
        return None
    low, high = ends
    if state.wall == "periodic":
        step = _gcd(values.step, Fraction(high - low))
        first = low + (values.offset - low) % step
        return _progression(values.offset, step, first, first + (high - low) - step)
    is_past = values.low < low, values.high > high
    # A mirror can throw a state as far as the other wall.
    is_thrown = state.wall == "mirrored" and any(is_past)
    reached = (low, high) if is_thrown else (min(max(end, low), high) for end in (values.low, values.high))
    for wall, is_met in zip((state.low, state.high), is_past, strict=True):
        if (is_met or is_thrown) and wall.is_Rational:
            values = _union(values, _single(wall))
    return values and Progression(values.offset, values.step, *reached)


def _seed(state: State) -> Progression | None:
    """The start. A whole-number state is also planned for at each number up to its finite ends."""
    if not state.is_whole:
        return _single(state.start)
    known = [Fraction(int(value)) for value in (state.low, state.start, state.last) if value.is_Integer]
    return Progression(Fraction(0), Fraction(1), min(known), max(known))


def _steady_movers(model: Model) -> Iterable[tuple[State, sp.Expr]]:
    """The states whose next value, before any wall, is a formula of the present one."""
    pairs = list(zip(model.states, model.equations, strict=True))
    flowing = [s.symbol for s, equation in pairs if equation.is_differential and model.clock == "fixed"]
    degree = Degree(flowing)
    for state, equation in pairs:
        is_steady = not (equation.noise or (equation.is_differential and degree(equation.drift)))
        is_steady &= not (equation.is_differential and model.clock == "events")
        if is_steady and state.role == "state":
            yield state, equation.mean


def reachable(model: Model) -> list[Progression | None]:
    """For each state, a progression that holds its start and that no step leaves."""
    movers = list(_steady_movers(model))
    if not movers:
        return [None] * len(model.states)
    given, seeds = _given(model), {state.symbol: _seed(state) for state, _ in movers}

    def advanced(present: Mapping[sp.Symbol, Progression | None]) -> dict[sp.Symbol, Progression | None]:
        values = _Values({**given, **present})
        return {s.symbol: _union(seeds[s.symbol], _walled(values(mean), s)) for s, mean in movers}

    found, rounds = seeds, 0
    while (grown := {x: _union(found[x], new) for x, new in advanced(found).items()}) != found:
        rounds += 1
        found = {x: _widened(found[x], new) if rounds > _PATIENCE else new for x, new in grown.items()}
    for _ in range(_PATIENCE):  # brings back the ends that walls, min and max set
        found = advanced(found)
    return [_tightened(found.get(state.symbol)) for state in model.states]


def _widened(old: Progression | None, new: Progression | None) -> Progression | None:
    if old is None or new is None:
        return None
    low, high = (-math.inf if new.low < old.low else new.low), (math.inf if new.high > old.high else new.high)
    return replace(new, low=low, high=high)


def _tightened(values: Progression | None) -> Progression | None:
    """With its ends among its values. A state that never moves has no spacing, and counts as real."""
    if values is None or not values.step:
        return None
    low, high = values.low, values.high
    low += (values.offset - low) % values.step if math.isfinite(low) else 0
    high -= (high - values.offset) % values.step if math.isfinite(high) else 0
    return replace(values, low=low, high=high) if low < high else None


def require_whole(model: Model) -> None:
    """Refuse an equation that could give a whole-number state any other value."""
    numbers = Progression(Fraction(0), Fraction(1), -math.inf, math.inf)
    whole = {state.symbol: numbers for state in model.states if state.is_whole}
    if not whole:
        return
    values = _Values({**_given(model), **whole})
    for state, equation in zip(model.states, model.equations, strict=True):
        if not state.is_whole:
            continue
        if equation.noise:
            cure = f"dW takes any real value; make '{state.name}' real, with a range such as [0, 10] clipped"
            raise ModelError(f"the whole-number state '{state.name}' cannot have noise", equation.place, cure)
        if (after := values(equation.mean)) is None or after.denominator > 1:
            message = f"this could give the whole-number state '{state.name}' a fractional value"
            cure = (
                "add and multiply whole numbers, whole-number states, counts and actions with whole choices; "
                "anything else may stand in the test of a where"
            )
            raise ModelError(message, equation.place, cure)
