"""A model with outcomes, in exact numbers, on the ranges that its states are proved never to leave."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import sympy as sp
from flint import fmpq

from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.effects import Effect, conditioned, effects
from ofusym.language.model import Formula, Requirement
from ofusym.proof.arithmetic import algebra, signs
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, symbols
from ofusym.proof.arithmetic.evaluation import constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import LIMIT
from ofusym.proof.arithmetic.space import Space
from ofusym.proof.lazy import lazy
from ofusym.proof.regularity import Formulas
from ofusym.proof.system import System

# Without these a drift that is defined is locally Lipschitz, so it cannot cross an edge that it only touches.
_STEEP = fn.Sqrt, fn.Power, fn.Where, fn.Sign, fn.Asin, fn.Acos, fn.Atan2

End = tuple[int, int]  # a state's index, and -1 for its low end or 1 for its high one


def is_nonnegative(expression: sp.Expr, space: Space) -> bool:
    """First term by term in the variables that range over a positive half-line, which no cells can cover."""
    growing = {x for x, values in space.box.items() if values.low >= 0 and not values.is_finite}
    factors = defaultdict(list)
    for monomial, coefficient in algebra.if_small(algebra.expand, expression, {expression: fmpq(1)}).items():
        power = sp.Mul(*(x**k for x, k in algebra.powers(monomial).items() if x in growing and k > 0))
        factors[power].append(to_sympy(coefficient) * monomial / power)

    def holds(form: sp.Expr) -> bool:
        return signs.holds(Requirement(form, "nonnegative"), space, space.box)

    return all(holds(sp.Add(*terms)) for terms in factors.values()) or holds(expression)


class Process(System):
    """The outcomes are its last free actions. `written` has no inputs, and its policy keeps to its limits."""

    def __init__(self, written: Model, ends: dict[End, sp.Expr] | None = None) -> None:
        self.written, self.ends, self.is_event_driven = written, ends or {}, written.clock == "events"
        given = conditioned(written)
        states = tuple(
            replace(s, low=self.ends.get((i, -1), s.low), high=self.ends.get((i, 1), s.high))
            for i, s in enumerate(written.states)
        )
        given = given.derived(states=states, feedback=written.feedback)
        for j, draw in enumerate(written.randoms, len(written.actions)):
            if draw.law == "uniform":
                system, actions = System(given), list(given.actions)
                low, high = (system.domain.range(system.exact(end.expression)) for end in draw.arguments)
                if low.low > -LIMIT and low.low < high.high < LIMIT:
                    actions[j] = replace(actions[j], low=to_sympy(low.low), high=to_sympy(high.high))
                given = given.derived(actions=tuple(actions))
        super().__init__(given)
        self.outcomes = frozenset(outcome.symbol for outcome in written.outcomes)
        self.flowing = [x for x, e in zip(self.states, written.equations, strict=True) if e.is_differential]

    @lazy
    def unsteered(self) -> "Process":
        return Process(self.written.derived(feedback=None), self.ends) if self.written.feedback else self

    @lazy
    def effects(self) -> list[Effect]:
        return [
            Effect(self.exact(e.rate), {i: self.exact(c) for i, c in e.changes.items()}, e.pays)
            for e in effects(self.written)
        ]

    @lazy
    def arguments(self) -> Formulas:
        """The rates, and the arguments of the laws."""
        named: dict[str, Formula] = {f"the rate of {event.name}": event.rate for event in self.written.events}
        for draw in self.written.randoms:
            named |= {f"argument {k} of {draw.name}": own for k, own in enumerate(draw.arguments, 1)}
        return self._formulas({name: (own.expression, own.requirements) for name, own in named.items()})

    def keeps(self, end: End) -> bool:
        """Whether a state stays within a finite end with no help from a wall, while the others are in range.

        There must be no policy: a held action need not be the one that it would choose at the edge.
        """
        (i, side), state = end, self.model.states[end[0]]
        x, edge, equation = state.symbol, state.low if side < 0 else state.high, self.written.equations[i]
        if self.noise_rows[x] or state.wall == "periodic":
            return False
        if self.is_event_driven and state.is_whole and (i, side) not in self.ends:
            return True
        return all(is_nonnegative(-side * move, self.space) for move in self._moves(i, edge)) and not (
            self._flows(equation.is_differential) and self._has_steep_drift
        )

    def _flows(self, is_differential: bool) -> bool:
        return is_differential and self.written.clock in ("events", "fixed")

    @lazy
    def _has_steep_drift(self) -> bool:
        steep = (node for node in nodes(*self._open_velocity.values()) if isinstance(node, _STEEP))
        return any(not symbols(node).isdisjoint(self.flowing) for node in steep)

    @lazy
    def _open_velocity(self) -> dict[sp.Symbol, sp.Expr]:
        """Without what holds only within the ranges."""
        numbers = Rewrite(self.model.numbers)
        return {x: numbers(e.drift) for x, e in zip(self.states, self.model.equations, strict=True)}

    def _moves(self, i: int, edge: sp.Expr) -> Iterator[sp.Expr]:
        """The drift at the edge, and where each jump or step lands, measured from it."""
        x, equation = self.states[i], self.written.equations[i]
        if self._flows(equation.is_differential):
            yield Rewrite({x: edge})(self._open_velocity[x])
        elif not self.is_event_driven:
            yield self.exact(equation.mean) - edge
        yield from (x + effect.changes[i] - edge for effect in self.effects if i in effect.changes)


def confined(written: Model) -> dict[End, sp.Expr]:
    """Open ends that can be closed at zero, as for what decays and jumps up. They hold for any actions."""
    free = written.derived(feedback=None)
    for side in (-1, 1):
        ends = {
            (i, side): sp.S.Zero
            for i, state in enumerate(written.states)
            if (state.low if side < 0 else state.high) is side * sp.oo
            and state.prior is None
            and state.has_start
            and constant_range(-side * state.start).low >= 0
            and (state.high if side < 0 else state.low) != 0
        }
        # Each is assumed in proving the others, so they are dropped until all that are left hold.
        while ends:
            process = Process(free, ends)
            if len(kept := {end: edge for end, edge in ends.items() if process.keeps(end)}) == len(ends):
                return ends
            ends = kept
    return {}
