"""The statements that use names: equations, the reward, the Lyapunov function and policies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.language import limits, terms
from ofusym.language.calculus import Degree, Differentiator, Substitution
from ofusym.language.expressions import Expressions, name_of
from ofusym.language.model import Action, Clock, Equation, Formula, State
from ofusym.language.scope import DT, EPS, STATES, Scope
from ofusym.language.syntax import Node, Statement
from ofusym.language.terms import Term

_FORM = "the form is: d(x) = drift*dt + noise*dW"


def equations(
    scope: Scope, statements: Sequence[Statement], states: Sequence[State], clock: Clock | None
) -> tuple[Equation, ...]:
    assigned: dict[sp.Symbol, tuple[Term, Statement]] = {}
    for statement in statements:
        keyword, target, node = statement.tree.children
        if keyword.type == "D" and not clock:
            cure = "add 'clock fixed(0.05)' or 'clock poisson(mean=0.05)'"
            raise ModelError("an equation with d(...) needs a clock", statement.place(), cure)
        for symbol, term in _assignments(Expressions(scope, statement), target, node, "state"):
            if symbol in assigned:
                message = f"'{symbol.name}' already has an equation on line {assigned[symbol][1].first_line}"
                raise ModelError(message, statement.place(target))
            if scope.declared["sensor"]:
                kinds = (*STATES, "action", "parameter", "dt", "noise", "draw", "event")
                scope.allow(term.expression, kinds, "an equation", statement.place(node))
            assigned[symbol] = term, statement
    for state in states:
        if state.symbol not in assigned and state.role != "input":
            cure = f"add 'd({state.name}) = ...' or 'next({state.name}) = ...'"
            raise ModelError(f"state '{state.name}' has no equation", state.place, cure)
    splitter = _Splitter(scope, clock == "events")
    split = {symbol: splitter.split(symbol, *pair) for symbol, pair in assigned.items()}
    for state in states:
        if state.role == "input":
            split[state.symbol] = Equation(False, sp.S.Zero, state.symbol, {}, (), (), state.place)
    # A whole number cannot pass through the values between, so it is held during a step, as with `next`.
    return tuple(
        replace(split[state.symbol], is_differential=False) if state.is_whole else split[state.symbol]
        for state in states
    )


class _Splitter:
    """Separates the drift of each equation from its noise and its jump."""

    def __init__(self, scope: Scope, is_event_driven: bool) -> None:
        self._scope, self._is_event_driven = scope, is_event_driven
        # Under `clock events`, a jump needs an event to happen at.
        kinds = ("event",) if is_event_driven else ("event", "draw")
        self._outcomes = Degree([symbol for symbol, kind in scope.kinds.items() if kind in kinds])
        draws = list(scope.draws.values())
        self._index = {draw: position for position, draw in enumerate(draws)}
        self._noise_degree, self._degree = Degree(draws), Degree([DT, *draws])
        self._slopes, self._noise_slopes = Differentiator([DT, *draws]), Differentiator(draws)
        self._at_rest = Substitution(dict.fromkeys([DT, *draws], sp.S.Zero))
        self._quiet = Substitution(dict.fromkeys(draws, sp.S.Zero))
        self._stepped = Substitution({DT: EPS})
        self._bare_lines: dict[str, int] = {}

    def split(self, state: sp.Symbol, term: Term, statement: Statement) -> Equation:
        keyword, _, node = statement.tree.children
        whole, place = term.expression, statement.place(node)
        if self._noise_degree(whole) > 1:
            raise ModelError("the equation is not affine in its dW terms", place, _FORM)
        jump = sp.S.Zero
        if keyword.type == "NEXT" and self._is_event_driven:
            if DT in whole.free_symbols:
                raise ModelError("under 'clock events', next(...) cannot use dt", place, _FORM)
            mean = self._quiet(whole)
            drift, jump = sp.S.Zero, mean - state
        elif keyword.type == "NEXT":
            whole = self._stepped(whole)
            mean = self._quiet(whole)
            drift = (mean - state) / EPS
        else:
            if self._degree(whole) > 1:
                raise ModelError("each term must hold one dt or one dW, as a plain factor", place, _FORM)
            lumps = sp.Add.make_args(self._at_rest(whole))
            jump = sp.Add(*(lump for lump in lumps if self._outcomes(lump)))
            rest = sp.Add(*(lump for lump in lumps if not self._outcomes(lump)))
            if not self._scope.extent(rest).is_constant or self._scope.exact(rest, place) != 0:
                raise self._bare_term(place)
            drift = self._slopes(whole).get(DT, sp.S.Zero)
            mean = state + EPS * drift + jump
        noise = self._noise_slopes(whole)
        for draw in noise:
            self._claim(draw.name, statement)
        row = dict(sorted((self._index[draw], scale) for draw, scale in noise.items()))
        requirements = term.requirements, term.noise_requirements
        only_jumps = drift == 0 and not row and (jump != 0 or self._is_event_driven)
        is_differential = keyword.type == "D" and not only_jumps
        return Equation(is_differential, drift, mean, row, *requirements, statement.place(), jump)

    def _bare_term(self, place: Place) -> ModelError:
        if not (self._scope.declared["event"] or self._scope.declared["draw"]):
            return ModelError("a term here has neither dt nor dW", place, _FORM)
        lacks = "neither dt nor an event" if self._is_event_driven else "no dt, dW, event or draw"
        cure = "write a drift with dt, as in d(x) = -x*dt + 0.5*hit, or the whole step as next(x) = ..."
        return ModelError(f"a term here has {lacks}", place, cure)

    def _claim(self, draw: str, statement: Statement) -> None:
        if draw.partition("[")[0] != "dW":
            return
        if (line := self._bare_lines.setdefault(draw, statement.first_line)) != statement.first_line:
            uses = list(statement.tree.scan_values(lambda token: token == "dW"))
            cure = "write dW1 and dW2 for independent noises, or dW1 in both for a shared one"
            message = f"bare dW is already used on line {line}: is this the same noise or another?"
            raise ModelError(message, statement.place(uses[0] if uses else None), cure)


def _assignments(
    reader: Expressions, target: Node, node: Node, kind: str
) -> Iterator[tuple[sp.Symbol, Term]]:
    """Pair each entry of `x` or `x[0]` with its entry of the right-hand side."""
    scope, (token, indices) = reader.scope, target.children
    known = scope.declared[kind] + (scope.declared["hidden state"] if kind == "state" else [])
    if (name := name_of(token)) not in known:
        cure = did_you_mean(name, known) or f"the model's {kind}s are: {', '.join(known) or 'none'}"
        if name in scope.declared["input"]:
            cure = "an input is given from outside the model"
        raise reader.error(token, f"'{name[:60]}' is not one of the {kind}s", cure)
    entries = scope.values[name] if indices is None else reader.select(scope.values[name], indices)
    values = reader.fit(reader.build(node, entries.shape), entries.shape, node)
    for entry, term in zip(entries.flat, values.flat, strict=True):
        _require_finite(term, reader.place(node))
        yield entry.expression, term


def _require_finite(term: Term, place: Place) -> None:
    if term.expression in (sp.oo, -sp.oo):
        raise ModelError("this is never finite", place)


def formula(
    scope: Scope, statements: Sequence[Statement], what: str, kinds: tuple[str, ...]
) -> Formula | None:
    """The one reward or Lyapunov function, if there is any."""
    if not statements:
        return None
    statement = statements[0]
    if len(statements) > 1:
        raise ModelError(f"{what} is already given on line {statement.first_line}", statements[1].place())
    *keyword, node = statement.tree.children
    reader = Expressions(scope, statement)
    term = reader.fit(reader.build(node), (), node).item()
    _require_finite(term, reader.place(node))
    scope.allow(term.expression, kinds, what, reader.place(node))
    sign = -1 if keyword and keyword[0].type == "COST" else 1
    return Formula(sign * term.expression, term.requirements, statement.place())


def feedback(scope: Scope, policy: str, actions: Sequence[Action]) -> tuple[Formula, ...]:
    """A formula for each action, held inside its range or moved to its nearest choice."""
    statement = Statement("--policy", 1, (policy.strip().replace("\n", ";"),), start="policy")
    reader = Expressions(scope, statement)
    assigned: dict[sp.Symbol, tuple[Term, Node]] = {}
    for assignment in statement.tree.children:
        target, node = assignment.children
        for symbol, term in _assignments(reader, target, node, "action"):
            if symbol in assigned:
                raise reader.error(target, f"'{symbol.name}' is set twice")
            scope.allow(
                term.expression, ("state", "input", "sensor", "parameter"), "a policy", reader.place(node)
            )
            assigned[symbol] = term, node
    formulas = []
    for action in actions:
        if action.symbol not in assigned:
            cure = "separate assignments with ';', as in \"u = -x; v = 0\""
            raise ModelError(f"the policy does not set '{action.name}'", statement.place(), cure)
        term, node = assigned[action.symbol]
        if action.choices:
            if len(action.choices) > limits.POLICY_CHOICES:
                message = f"a formula can set an action of at most {limits.POLICY_CHOICES} choices"
                raise ModelError(message, action.place, f"give '{action.name}' a range: in [low, high]")
            scope.spend(len(action.choices), reader.place(node))
            term = terms.nearest(term, [scope.number(choice) for choice in action.choices])
        else:
            parts = term, scope.number(action.low), scope.number(action.high)
            term = reader.clip(node, *map(np.array, parts)).item()
        formulas.append(Formula(term.expression, term.requirements, reader.place(node)))
    return tuple(formulas)
