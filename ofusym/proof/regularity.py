"""Whether some formulas are defined, continuous, Lipschitz in the states, and bounded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.language.calculus import Gradient
from ofusym.language.model import Requirement
from ofusym.proof import continuity, verdicts
from ofusym.proof.arithmetic import algebra, intervals, paths, signs
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.bounds import Ranges, runaway_signs
from ofusym.proof.arithmetic.evaluation import Enclosure
from ofusym.proof.arithmetic.intervals import INF, Interval, between
from ofusym.proof.arithmetic.series import FAR
from ofusym.proof.arithmetic.slopes import FirstSlopes
from ofusym.proof.arithmetic.space import Point, Space
from ofusym.proof.budget import tick
from ofusym.proof.lazy import lazy
from ofusym.proof.verdicts import Verdict, first_failure, proved, refuted, undecided

_CAUSES = {
    "nonzero": "a division by zero",
    "positive": "the log of a number that is not positive",
    "nonnegative": "a root, power, asin or acos outside its domain",
}


class Domain:
    """The variables of a model, and what is known of expressions over all of them."""

    def __init__(self, space: Space, states: Sequence[sp.Symbol], periodic: Sequence[sp.Symbol]) -> None:
        self.space, self.states, self.periodic = space, states, periodic
        self.unbounded = [x for x in states if space.axes[x].open_sides]
        self.slopes = FirstSlopes(states)
        self._plain, self._ranges = Enclosure(space.box), Ranges(space)
        self._known: dict[sp.Expr, Interval] = {}

    def range(self, expression: sp.Expr) -> Interval:
        tick()
        if expression not in self._known:
            self._known[expression] = self._enclose(expression)
        return self._known[expression]

    def _enclose(self, expression: sp.Expr) -> Interval:
        rough = self._plain(expression)
        if not rough.is_finite and any(runaway_signs(expression, self.space.box)):
            return rough
        if (found := self._ranges(expression)).is_finite:
            return found
        return found & self._ranges(algebra.if_small(algebra.expanded, expression, expression))

    def supremum(self, expression: sp.Expr) -> fmpq:
        """An upper bound, sought even when there is no lower one."""
        return (self.range(expression) & self._ranges(expression)).high

    def tamed(self, expression: sp.Expr) -> sp.Expr:
        """The same function, with products such as x/(1 + |x|) clipped to their range so that it shows."""
        plain, clipped = self._plain, {}
        for node in algebra.nodes(expression):
            if (
                node.is_Mul
                and algebra.repeated(node)
                and not plain(node).is_finite
                and self.range(node).is_finite
            ):
                limit = sp.Integer(int(2 * self.range(node).size.ceil()) + 1)
                clipped[node] = fn.Min(fn.Max(node, -limit), limit)
        return algebra.Rewrite(clipped)(expression)

    def bounded(
        self, name: str, expression: sp.Expr, is_slope: bool = False, at: Point | None = None
    ) -> Verdict:
        """`at` holds values that are already in the expression, for the witness."""
        if self.range(expression).is_finite:
            return proved("bounded")
        if path := paths.blow_up(expression, self.space, is_slope):
            return refuted(
                f"{name} is unbounded {{}}", verdicts.along(replace(path, base=path.base | (at or {})))
            )
        return undecided(f"could not bound {name}")

    def length(self, expressions: Sequence[sp.Expr]) -> Interval:
        """Encloses the root of the sum of squares."""
        sizes = [abs(self.range(expression)) for expression in expressions]
        return intervals.sqrt(intervals.total(size**2 for size in sizes)) & (
            intervals.UNIT * intervals.total(sizes)
        )


class Formulas:
    """Named expressions, with all that their text needs in order to be defined."""

    def __init__(
        self, domain: Domain, named: Mapping[str, sp.Expr], requirements: Sequence[tuple[str, Requirement]]
    ) -> None:
        self._domain, self._requirements = domain, requirements
        self.named, self.expressions = named, list(named.values())

    @lazy
    def symbols(self) -> set[sp.Symbol]:
        needs = [need for _, need in self._requirements]
        guards = [margin for need in needs for margin, _ in need.guards]
        return set(symbols(*self.expressions, *(need.expression for need in needs), *guards))

    @lazy
    def _doubts(self) -> list[tuple[str, Requirement]]:
        space = self._domain.space
        return [(name, need) for name, need in self._requirements if not signs.holds(need, space, space.box)]

    @lazy
    def defined(self) -> Verdict:
        return first_failure(self._undefined(*doubt) for doubt in self._doubts) or proved("defined")

    def _undefined(self, name: str, requirement: Requirement) -> Verdict:
        cause = _CAUSES[requirement.demand]
        if (points := signs.violation(requirement, self._domain.space)) is None:
            return undecided(f"could not rule out {cause} in {name}")
        return refuted(f"{name} is undefined {{}} ({cause})", verdicts.located(points))

    @lazy
    def is_defined_far_out(self) -> bool:
        space = self._domain.space
        tails = {1: between(FAR, INF), -1: between(-INF, -FAR)}
        boxes = [{**space.box, x: tails[s]} for x in self._domain.unbounded for s in space.axes[x].open_sides]
        return all(signs.holds(need, space, box) for _, need in self._doubts for box in boxes)

    @lazy
    def continuous(self) -> Verdict:
        """Defined, and continuous in the states inside their ranges."""
        return first_failure(self._continuity()) or proved("continuous")

    def _continuity(self) -> Iterator[Verdict]:
        yield self.defined
        states = set(self._domain.states)
        for name, expression in self.named.items():
            yield continuity.across_switches(name, expression, states, self._domain.space)

    @lazy
    def gradients(self) -> list[Gradient]:
        return [self._domain.slopes(expression) for expression in self.expressions]

    @lazy
    def gentle(self) -> Verdict:
        """Every slope is bounded where it exists."""
        slopes = (
            self._domain.bounded(f"the slope of {name} in {x.name}", gradient[x], is_slope=True)
            for name, gradient in zip(self.named, self.gradients, strict=True)
            for x in self._domain.space.in_order(gradient)
        )
        return first_failure(slopes) or proved("bounded slopes")

    def regularity(self) -> Iterator[Verdict]:
        """Together, these make the formulas Lipschitz within the ranges."""
        yield self.continuous
        yield self.gentle

    def seams(self) -> Iterator[Verdict]:
        for name, expression in self.named.items():
            for x in self._domain.periodic:
                if x in symbols(expression):
                    yield continuity.across_seam(name, expression, x, self._domain.space)

    def lipschitz_constant(self) -> Interval:
        return self._domain.length([slope for gradient in self.gradients for slope in gradient.values()])

    def bounds(self) -> Iterator[Verdict]:
        yield self.defined
        for name, expression in self.named.items():
            yield self._domain.bounded(name, expression)
