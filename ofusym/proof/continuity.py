"""Whether an expression is continuous in the states, across its switches and periodic seams.

A proof: on the zero set of each switch's margin, the expression is the same whichever side the
switch takes, and whatever the other switches do there. A refutation: along a short segment the
values lie in separate intervals, and the two ends are in different ones.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

import sympy as sp

from ofusym.language import functions as fn
from ofusym.proof import verdicts
from ofusym.proof.arithmetic import algebra, signs
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, symbols
from ofusym.proof.arithmetic.evaluation import Box, Enclosure, at_point
from ofusym.proof.arithmetic.intervals import Interval, hull
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.arithmetic.space import Point, Space
from ofusym.proof.verdicts import Verdict, proved, refuted, undecided


class _Singular(Exception):
    """A branch has no value on the switching surface, so its limit there is unknown."""


class _Side(Rewrite):
    """Puts every switch with a given margin on one side."""

    def __init__(self, margin: sp.Expr, side: int, at: Point | None = None, box: Box | None = None) -> None:
        super().__init__(at or {}, box)
        self._margin, self._side = margin, side

    def rebuild(self, node: sp.Expr) -> sp.Expr:
        factor = isinstance(node, fn.Where | fn.Sign | fn.Atan2) and algebra.ratio(node.args[0], self._margin)
        if not factor:
            return self.other(node)
        side = self._side if factor > 0 else -self._side
        if isinstance(node, fn.Atan2):
            y, x = map(self, node.args)
            return fn.Where(-x, (-1 if side < 0 else 1) * sp.pi + fn.Atan(y / x), fn.Atan2(y, x))
        return sp.Integer(side) if isinstance(node, fn.Sign) else self(node.args[1 if side > 0 else 2])

    def other(self, node: sp.Expr) -> sp.Expr:
        return super().rebuild(node)


class _Limit(_Side):
    """The limit from one side of a surface. Any other switch that may flip there becomes an unknown."""

    def __init__(
        self, margin: sp.Expr, side: int, at: Point, box: Box, unknowns: Mapping[sp.Expr, sp.Symbol]
    ) -> None:
        super().__init__(margin, side, at, box)
        self._unknowns = unknowns

    def other(self, node: sp.Expr) -> sp.Expr:
        if isinstance(node, fn.Where | fn.Sign) and not self._range(self(node.args[0])).sign:
            return node.func(self._unknowns[node.args[0]], *map(self, node.args[1:]))
        if isinstance(node, fn.Log) or (
            (node.is_Pow or isinstance(node, fn.Power)) and self._may_invert(node)
        ):
            needed = self(node.args[0])
        else:
            needed = fn.Cos(self(node.args[0])) if isinstance(node, fn.Tan) else sp.S.One
        if not self._range(needed).sign:
            raise _Singular
        return super().other(node)

    def _may_invert(self, power: sp.Expr) -> bool:
        return bool(self._range(self(power.args[1])).low <= 0)


def _margins(
    expression: sp.Expr, states: Collection[sp.Symbol], space: Space
) -> Iterator[tuple[sp.Expr, bool]]:
    """The margin of each switch that the states can flip, and whether it is the cut of an atan2."""
    values = Enclosure(space.box)
    for node in nodes(expression):
        if isinstance(node, fn.Where | fn.Sign) and not symbols(node.args[0]).isdisjoint(states):
            yield node.args[0], False
        elif isinstance(node, fn.Atan2) and not symbols(node).isdisjoint(states):
            y, x = map(values, node.args)
            if not y.sign and x.low <= 0:
                yield node.args[0], True


def _agrees_across(expression: sp.Expr, margin: sp.Expr, space: Space) -> bool:
    if signs.has_switch(margin):
        return False
    solved = ((x, algebra.zeros(margin, x, space.box)) for x in space.in_order(symbols(margin)))
    x, roots = next(((x, roots) for x, roots in solved if roots is not None), (None, None))
    if roots is None:
        return False
    values = Enclosure(space.box)
    sides = [side for side, end in ((1, values(margin).high), (-1, values(margin).low)) if side * end > 0]
    unknowns: defaultdict[sp.Expr, sp.Symbol] = defaultdict(sp.Dummy)
    try:
        for root in (root for root in roots if not (values(root) - space.box[x]).sign):
            on, *limits = (
                _Limit(margin, side, {x: root}, space.box, unknowns)(expression) for side in (0, *sides)
            )
            if any(algebra.if_small(algebra.expand, limit - on, True) for limit in limits):
                return False
    except _Singular:
        return False
    return True


def _gap(expression: sp.Expr, margin: sp.Expr, a: Point, b: Point) -> Interval | None:
    """The change from a to b, if the expression cannot make it continuously."""
    along = Enclosure(signs.spanned(a, b))
    pieces = [along(_Side(margin, side)(expression)) for side in (-1, 0, 1)]
    start, end = at_point(a)(expression), at_point(b)(expression)
    reachable = start
    for _ in pieces:
        reachable = hull([reachable, *(piece for piece in pieces if not (piece - reachable).sign)])
    return end - start if (end - reachable).sign else None


def across_switches(name: str, expression: sp.Expr, states: Collection[sp.Symbol], space: Space) -> Verdict:
    margins = dict.fromkeys(_margins(expression, states, space))
    doubtful = (
        margin for margin, is_cut in margins if is_cut or not _agrees_across(expression, margin, space)
    )
    verdict = proved("continuous")
    for margin in islice(doubtful, 8):
        for a, b in Sampler(space, [expression]).crossings(margin, states):
            if (gap := _gap(expression, margin, a, b)) is not None:
                size = verdicts.at_least(abs(gap).low, 2)
                return refuted(f"{name} jumps by {size:g} or more {{}}", verdicts.between(a, b))
        verdict = undecided(f"could not show that {name} is continuous across a where, sign or atan2")
    return verdict


def seam_ends(
    expression: sp.Expr, x: sp.Symbol, space: Space
) -> tuple[sp.Expr, Iterator[tuple[Point, Point]]]:
    """The change from one end of a periodic range to the other, and some pairs of points to try it at."""
    axis, sampler = space.axes[x], Sampler(space, [expression], [x])
    change = Rewrite({x: axis.high}, space.box)(expression) - Rewrite({x: axis.low}, space.box)(expression)
    points = [*space.typical_points(sampler.variables), *(sampler.exact(row, 2) for row in sampler.draw(8))]
    pairs = ((point | {x: axis.low}, point | {x: axis.high}) for point in points)
    return algebra.if_small(algebra.expanded, change, change), pairs


def across_seam(name: str, expression: sp.Expr, x: sp.Symbol, space: Space) -> Verdict:
    change, pairs = seam_ends(expression, x, space)
    if change == 0:
        return proved("continuous")
    for a, b in pairs:
        if at_point(a)(change).sign:
            return refuted(f"{name} jumps at the periodic seam, {{}}", verdicts.between(a, b))
    return undecided(f"could not show that {name} is the same at both ends of {x.name}")
