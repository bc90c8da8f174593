"""Every rate is defined and never negative, and every law's arguments suit it."""

from collections.abc import Iterator
from itertools import product

import sympy as sp

from ofusym.language import functions as fn
from ofusym.language.model import Requirement
from ofusym.proof import verdicts
from ofusym.proof.arithmetic import signs
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import constant_range
from ofusym.proof.arithmetic.space import Axis, Space
from ofusym.proof.jumps.process import Process
from ofusym.proof.relaxation import within_whole_numbers
from ofusym.proof.verdicts import Verdict, first_failure, proved, refuted, undecided

_FIRST_VALUES, _MOST_SPLIT = 3, 3  # x*(x - 1)*(x - 2) is negative only between its first whole values


def rates(process: Process) -> Verdict:
    def each() -> Iterator[Verdict]:
        yield within_whole_numbers(process.arguments.defined, process.model)
        for claim, need in _demands(process):
            yield _decide(process, claim, need)
        for draw in process.written.randoms:
            if draw.law == "binomial" and not _is_whole(process, process.exact(draw.arguments[0].expression)):
                yield undecided(f"could not show that the trials of {draw.name} are a whole number")

    model = process.written
    parts = ["no rate is negative"] * bool(model.events) + ["every law has valid arguments"] * bool(
        model.randoms
    )
    return without_outcomes(process, first_failure(each()) or proved(", and ".join(parts)))


def without_outcomes(process: Process, verdict: Verdict) -> Verdict:
    """An outcome ranges over more values here than its law may give."""
    if verdict.witness and (names := [x.name for x in process.outcomes if x.name in verdict.witness.point]):
        return undecided(f"it fails if {min(names)} may take any value: {verdict.reason}")
    return verdict


def _demands(process: Process) -> Iterator[tuple[str, Requirement]]:
    for event, effect in zip(process.written.events, process.effects, strict=True):
        rate, guards = effect.rate, []
        while isinstance(rate, fn.Where) and rate.args[2] == 0:
            guards.append((rate.args[0], True))
            rate = rate.args[1]
        yield f"the rate of {event.name} is negative", Requirement(rate, "nonnegative", tuple(guards))
    for draw in process.written.randoms:
        first, last = (process.exact(draw.arguments[k].expression) for k in (0, -1))
        if draw.law == "uniform":
            yield f"the ends of {draw.name} are out of order", Requirement(last - first, "nonnegative")
            continue
        yield f"the last argument of {draw.name} is negative", Requirement(last, "nonnegative")
        if draw.law in ("bernoulli", "binomial"):
            yield f"the probability of {draw.name} is over 1", Requirement(1 - last, "nonnegative")
        if draw.law == "binomial":
            yield f"the number of trials of {draw.name} is negative", Requirement(first, "nonnegative")
        if draw.law == "gamma":
            yield f"the shape of {draw.name} is not positive", Requirement(first, "positive")


def _decide(process: Process, claim: str, need: Requirement) -> Verdict:
    space, used = process.space, symbols(need.expression, *(margin for margin, _ in need.guards))
    whole = [state for state in process.model.states if state.is_whole and state.symbol in used]
    if signs.holds(need, space, space.box):
        return proved("")
    split = [state.symbol for state in whole if state.low.is_Integer][:_MOST_SPLIT]
    if split and all(_holds_on(need, face) for face in faces(space, split, _FIRST_VALUES)):
        return proved("")
    values = {state.symbol: _some_values(state.low, state.last) for state in whole}
    sparse = Space({**space.axes, **{x: Axis(own[0], own[-1], own) for x, own in values.items()}})
    if points := signs.violation(need, sparse):
        return refuted(f"{claim} {{}}", verdicts.located(points))
    return undecided(f"could not rule out that {claim}")


def faces(space: Space, whole: list[sp.Symbol], count: int) -> Iterator[Space]:
    """Each of these states is at one of its first values, or beyond them."""
    options = []
    for x in whole:
        low, high = space.axes[x].low, space.axes[x].high
        firsts = [Axis(low + k, low + k, [low + k]) for k in range(count) if low + k <= high]
        options.append(firsts + [Axis(low + count, high)] * bool(low + count <= high))
    for axes in product(*options):
        yield Space({**space.axes, **dict(zip(whole, axes, strict=True))})


def on_face(face: Space) -> Rewrite:
    return Rewrite({x: axis.low for x, axis in face.axes.items() if axis.low == axis.high}, face.box)


def _holds_on(need: Requirement, face: Space) -> bool:
    there = on_face(face)
    guards = tuple((there(margin), side) for margin, side in need.guards)
    if any(constant_range(margin).high <= 0 for margin, _ in guards if not symbols(margin)):
        return True
    return signs.holds(Requirement(there(need.expression), need.demand, guards), face, face.box)


def _some_values(low: sp.Expr, high: sp.Expr) -> list[sp.Expr]:
    anchors = [end for end in (low, high, sp.S.Zero) if end.is_Integer]
    steps = [0, *(sign * 2**k for k in range(40) for sign in (-1, 1))]
    return sorted({anchor + step for anchor in anchors for step in steps if low <= anchor + step <= high})


def _is_whole(process: Process, node: sp.Expr) -> bool:
    if node.is_Symbol:
        model = process.written
        choices = process.space.axes[node].choices
        is_counted = any(
            d.symbol == node and d.law in ("bernoulli", "binomial", "poisson") for d in model.randoms
        )
        is_declared = any(state.symbol == node and state.is_whole for state in model.states)
        return is_counted or is_declared or bool(choices and all(value.is_Integer for value in choices))
    if node.is_Add or node.is_Mul or isinstance(node, fn.Min | fn.Max | fn.Abs | fn.Where):
        return all(_is_whole(process, part) for part in node.args[isinstance(node, fn.Where) :])
    return bool(node.is_Integer)
