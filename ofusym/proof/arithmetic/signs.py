"""Proofs that an expression keeps a sign, and witnesses that it does not."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.language.model import Demand, Requirement
from ofusym.proof.arithmetic import algebra, exact, paths
from ofusym.proof.arithmetic.algebra import nodes, symbols
from ofusym.proof.arithmetic.bounds import one_period, over_box, refine
from ofusym.proof.arithmetic.evaluation import Box, Enclosure, at_point, constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import Interval
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.arithmetic.space import Point, Space
from ofusym.proof.budget import tick

_ALWAYS_POSITIVE = (fn.Exp, fn.Sigmoid, fn.Softplus, fn.Sech)
_KEEPS_SIGN = (fn.Sqrt, fn.Abs, fn.Tanh, fn.Sinh, fn.Atan, fn.Asin, fn.Sign)


def has_switch(*expressions: sp.Expr) -> bool:
    return any(isinstance(node, fn.Where | fn.Sign | fn.Atan2) for node in nodes(*expressions))


def _meets(values: Interval, demand: Demand) -> bool:
    return (
        values.low >= 0
        if demand == "nonnegative"
        else values.sign > 0 or (demand == "nonzero" and values.sign < 0)
    )


class _Structure:
    """Signs that follow from the form of an expression and from the guards, even at the edge of a range."""

    def __init__(self, box: Box, guards: Sequence[tuple[sp.Expr, bool]]) -> None:
        self._range = Enclosure(box)
        self._facts = [(margin if is_positive else -margin, is_positive) for margin, is_positive in guards]

    def meets(self, node: sp.Expr, demand: Demand) -> bool:
        tick()
        if _meets(self._range(node), demand) or isinstance(node, _ALWAYS_POSITIVE):
            return True
        if demand != "nonzero":
            strict = demand == "positive"
            return self._by_parts(node, demand) or self._by_guard(node, strict) or is_square_sum(node, strict)
        if node.is_Mul or node.is_Pow or isinstance(node, _KEEPS_SIGN):
            return all(self.meets(factor, demand) for factor in (node.args if node.is_Mul else node.args[:1]))
        return any(self.meets(form, "positive") for form in (node, -node)) or self._by_guard(
            fn.Abs(node), True
        )

    def _by_parts(self, node: sp.Expr, demand: Demand) -> bool:
        if node.is_Add:
            weakly = all(self.meets(term, "nonnegative") for term in node.args)
            return weakly and (demand == "nonnegative" or any(self.meets(term, demand) for term in node.args))
        if node.is_Mul or isinstance(node, fn.Min):
            return all(self.meets(part, demand) for part in node.args)
        if isinstance(node, fn.Max):
            return any(self.meets(part, demand) for part in node.args)
        if isinstance(node, fn.Abs) or (node.is_Pow and node.exp % 2 == 0):
            return self.meets(node.args[0], "nonzero") if node.is_Pow else self._is_signed(node.args[0])
        return (node.is_Pow or isinstance(node, (*_KEEPS_SIGN, fn.Power))) and self.meets(
            node.args[0], demand
        )

    def _is_signed(self, node: sp.Expr) -> bool:
        return self.meets(node, "positive") or self.meets(-node, "positive")

    def _by_guard(self, node: sp.Expr, strict: bool) -> bool:
        """Whether the node is at least some positive multiple of a guard's margin."""
        for fact, is_strict in self._facts:
            terms, known = (algebra.if_small(algebra.expand, form, {}) for form in (node, fact))
            for factor in {terms[m] / known[m] for m in known if m in terms and symbols(m)}:
                rest = self._range(algebra.expanded(node - to_sympy(factor) * fact))
                if factor > 0 and (rest.low > 0 or (rest.low == 0 and (is_strict or not strict))):
                    return True
        return False


def is_square_sum(node: sp.Expr, strict: bool) -> bool:
    """Whether this is a quadratic that is never negative, or with `strict` always positive."""
    if not node.is_Add:
        return False
    index = {sp.S.One: 0} | {x: i + 1 for i, x in enumerate(symbols(node))}
    entries: dict[tuple[int, int], fmpq] = {}
    terms = algebra.if_small(algebra.expand, node, {})
    for monomial, coefficient in terms.items():
        exponents = algebra.powers(monomial)
        if any(x not in index or k < 0 for x, k in exponents.items()) or sum(exponents.values()) > 2:
            return False
        i, j = [*(index[x] for x, k in exponents.items() for _ in range(k)), 0, 0][:2]
        entries[i, j] = entries[j, i] = coefficient / (1 if i == j else 2)
    if not strict and not any(0 in position for position in entries):
        entries[0, 0] = fmpq(1)  # a form with no constant or linear part is judged alone
    matrix = exact.dense(entries, len(index))
    return bool(terms) and (exact.is_definite(matrix) if strict else exact.is_semidefinite(matrix))


def _parts(requirement: Requirement) -> list[sp.Expr]:
    return [requirement.expression, *(margin for margin, _ in requirement.guards)]


def _guards_hold(requirement: Requirement, values: Enclosure, wanted: bool) -> Iterator[bool]:
    """For each guard, whether it is sure to hold (or, if not `wanted`, sure to fail)."""
    for margin, is_positive in requirement.guards:
        yield values(margin).low > 0 if is_positive == wanted else values(margin).high <= 0


def holds(requirement: Requirement, space: Space, box: Box) -> bool:
    expression, demand, parts = requirement.expression, requirement.demand, _parts(requirement)
    box = {x: box[x] for x in space.in_order(symbols(*parts))}
    if _Structure(box, requirement.guards).meets(expression, demand):
        return True

    def judge(part: Box) -> tuple[float, bool]:
        is_idle = any(_guards_hold(requirement, Enclosure(part), wanted=False))
        is_met = is_idle or _meets(over_box(expression, part), demand)
        is_met = is_met or _Structure(part, requirement.guards).meets(expression, demand)
        return float(not is_met), is_met

    return refine(judge, one_period(parts, box), list(box), space, lambda cell: cell.finding, 200)[0].finding


def violation(requirement: Requirement, space: Space) -> tuple[Point, ...] | None:
    """A point where the requirement fails, or two between which it must."""
    expression, parts = requirement.expression, _parts(requirement)
    sampler = Sampler(space, parts)

    def fails(point: Point) -> bool:
        values = at_point(point)
        value = values(algebra.Rewrite(point)(expression))
        wrong_side = requirement.demand != "nonzero" and value.high < 0
        at_zero = requirement.demand != "nonnegative" and value.is_zero
        return (wrong_side or at_zero) and all(_guards_hold(requirement, values, wanted=True))

    def score(rows: np.ndarray) -> np.ndarray:
        value, *margins = sampler.values(parts, rows).T
        binds = np.all(
            [(m > 0) == side for m, (_, side) in zip(margins, requirement.guards, strict=True)], axis=0
        )
        return np.where(binds, -np.tanh(abs(value) if requirement.demand == "nonzero" else value), np.nan)

    def lowest() -> Iterator[Point]:
        yield from sampler.rounded(sampler.climb(score)[0]) if sampler.variables else ()

    special = (point for point, _ in islice(paths.special_points(parts, space), 60))
    for point in chain(space.typical_points(sampler.variables), special, lowest()):
        if fails(point):
            return (point,)
    return None if has_switch(expression) else _sign_change(requirement, sampler, space)


def _sign_change(requirement: Requirement, sampler: Sampler, space: Space) -> tuple[Point, Point] | None:
    expression = requirement.expression
    for a, b in sampler.crossings(expression, set(sampler.variables) - space.discrete(sampler.variables)):
        changes = at_point(a)(expression).sign * at_point(b)(expression).sign < 0
        if changes and all(_guards_hold(requirement, Enclosure(spanned(a, b)), wanted=True)):
            return a, b
    return None


def spanned(a: Point, b: Point) -> Box:
    return {x: constant_range(a[x]) | constant_range(b[x]) for x in a}
