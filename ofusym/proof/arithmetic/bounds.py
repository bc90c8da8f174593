"""Tight enclosures over boxes that may be unbounded, by branch and bound."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, Generic, NamedTuple, TypeVar

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import algebra, intervals
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, repeated, symbols
from ofusym.proof.arithmetic.evaluation import Box, Enclosure
from ofusym.proof.arithmetic.intervals import LIMIT, Interval, between, exactly, to_float
from ofusym.proof.arithmetic.series import LINEAR, Tail, Terms
from ofusym.proof.arithmetic.space import Space

T = TypeVar("T")
_LAG = 2  # how many more times one variable may be split than another
_TRIED = 6
_TOLERANCE = 0.005
_DEPTH = 6  # levels of an expression that are worth tightening
_EFFORT, _NODES = 300, 40  # enclosures spent on one bound, and the size past which there are fewer


class Cell(NamedTuple, Generic[T]):
    badness: float  # only steers the splitting
    box: Box
    finding: T


def refine(
    judge: Callable[[Box], tuple[float, T]],
    box: Box,
    variables: Sequence[sp.Symbol],
    space: Space,
    settled: Callable[[Cell[T]], bool],
    effort: int,
) -> list[Cell[T]]:
    """Cells that cover the box, worst first. The worst is split until it is settled or effort runs out."""

    def cell(part: Box) -> Cell[T]:
        nonlocal effort
        effort -= 1
        badness, finding = judge(part)
        return Cell(badness, part, finding)

    def cost(option: tuple[sp.Symbol, list[Cell[T]]]) -> float:
        return sum(min(child.badness, 1e300) for child in option[1]) / len(option[1])

    serial = itertools.count()
    heap = [(0.0, 0, cell(box), Counter[sp.Symbol]())]
    while effort > 0 and not settled(heap[0][2]):
        _, _, worst, depths = heap[0]
        splits = {
            x: parts
            for x in sorted(variables, key=depths.__getitem__)
            if (parts := space.split(worst.box, x))
        }
        if not splits:
            break
        deepest = depths[next(iter(splits))] + _LAG
        tried = [x for x in splits if depths[x] <= deepest][:_TRIED]
        variable, children = min(((x, [cell(part) for part in splits[x]]) for x in tried), key=cost)
        heapq.heappop(heap)
        for child in children:
            heapq.heappush(heap, (-child.badness, next(serial), child, depths + Counter([variable])))
    return [entry[2] for entry in sorted(heap)]


def over_box(expression: sp.Expr, box: Box) -> Interval:
    """One enclosure, without splitting. On a tail it follows the growth of each term."""
    result = Enclosure(box)(expression)
    used = [x for x in box if x in symbols(expression)]
    tails = [x for x in used if not box[x].is_finite and abs(box[x]).low >= 3]
    if not tails or not repeated(expression):
        return result
    fixed: dict[sp.Symbol, Terms] = {x: {0: box[x]} for x in used}

    def led_by(leader: sp.Symbol, others: dict[sp.Symbol, Terms]) -> Interval:
        path = others | {leader: {LINEAR: exactly(box[leader].sign)}}
        return Tail(path, start=abs(box[leader]).low)(expression).span

    for x in tails[:3]:
        result &= led_by(x, fixed)
    if not result.is_finite and len(tails) > 1:
        smaller = fixed | {x: {LINEAR: between(0, 1) * exactly(box[x].sign)} for x in tails}
        result &= intervals.hull(led_by(x, smaller) for x in tails)
    return result


def centre(box: Box) -> dict[sp.Symbol, Interval]:
    return {symbol: exactly(part.middle) for symbol, part in box.items()}


def one_period(expressions: Sequence[sp.Expr], box: Box) -> Box:
    """The box, cut to one period along each unbounded variable that occurs only in sines and cosines."""
    waves = [node for node in nodes(*expressions) if isinstance(node, fn.Sin | fn.Cos)]
    hidden = Rewrite({wave: sp.Dummy() for wave in waves})
    cut = dict(box)
    for x in symbols(*waves) - symbols(*map(hidden, expressions)):
        angles = [wave.args[0] for wave in waves if x in symbols(wave)]
        if not box[x].is_finite and all(algebra.solve_for(x, angle) is not None for angle in angles):
            turns = math.lcm(*(int(algebra.expand(angle)[x].q) for angle in angles))
            cut[x] = between(0, turns * fmpq(32, 5))
    return cut


def runaway_signs(expression: sp.Expr, box: Box) -> Iterator[int]:
    """The signs of some infinite limits along the axes, which spare a hopeless search for a bound."""
    box = {x: part for x, part in box.items() if x in symbols(expression)}
    tied = repeated(expression)
    open_ends = [
        (x, side) for x in box if x in tied for side in (1, -1) if (box[x] * exactly(side)).high > LIMIT
    ]
    for share in (fmpq(7, 10), fmpq(3, 10)):
        nearby = (
            (x, part if part.is_finite else part & (exactly(part.middle) + between(-3, 3)))
            for x, part in box.items()
        )
        base: dict[sp.Symbol, Terms] = {x: {0: exactly(p.low + share * (p.high - p.low))} for x, p in nearby}
        for x, side in open_ends[:4]:
            if (series := Tail(base | {x: {LINEAR: exactly(side)}})(expression)).diverges:
                yield series.sign


class Ranges:
    """Encloses expressions over a whole space, to within about half a percent where it can."""

    def __init__(self, space: Space) -> None:
        self._space, self._plain = space, Enclosure(space.box)
        self._depth = 0
        self._solved: dict[tuple[Any, ...], Interval] = {}
        self._known: dict[sp.Expr, Interval] = {}

    def __call__(self, expression: sp.Expr) -> Interval:
        if expression not in self._known:
            if self._depth >= _DEPTH:
                return self._plain(expression)
            self._depth += 1
            try:
                self._known[expression] = self._plain(expression) & self._tighten(expression)
            finally:
                self._depth -= 1
        return self._known[expression]

    def _tighten(self, node: sp.Expr) -> Interval:
        discrete = self._space.discrete(symbols(node))
        if node.is_Symbol or not (repeated(node) or discrete):
            return self._plain(node)
        if discrete == symbols(node):
            return self._branch(node)
        if node.is_Add or node.is_Mul:
            groups = algebra.connected(node.args)
            combine = add if node.is_Add else mul
            if len(groups) > 1:
                return reduce(combine, (self(node.func(*group)) for group in groups))
            if (inner := self._through_subexpression(node)) is not None:
                return inner
            rough = reduce(combine, map(self, node.args))
            return rough if rough.is_finite and len(repeated(node)) > 2 else rough & self._branch(node)
        if node.is_Pow and (node.exp > 0 or self(node.base).sign):
            return self(node.base) ** int(node.exp)
        if len(node.args) == 1:
            return self._plain.apply(type(node), self(node.args[0]))
        return self._branch(node)

    def _through_subexpression(self, node: sp.Expr) -> Interval | None:
        """If the variables of some argument occur only through it, make that argument the variable."""
        inner = (part.args[0] for part in nodes(node) if part.is_Pow or isinstance(part, fn.Elementary))
        for argument in itertools.islice((a for a in inner if a.args and symbols(a) & repeated(node)), 6):
            new, used = sp.Dummy(), symbols(argument)
            changes = {argument: new, -argument: -new}
            x = self._space.in_order(used)[0]
            if (value := algebra.solve_for(x, argument - new)) is not None:
                changes[x] = value
            changed = Rewrite(changes)(node)
            if (
                not symbols(changed) & used
                and (found := self._branch(changed, {new: self(argument)})).is_finite
            ):
                return found
        return None

    def _branch(self, node: sp.Expr, extra: Box | None = None) -> Interval:
        """Terms of a sum that occur nowhere else become one variable. Then like problems are solved once."""
        box, lumps = {**self._space.part(symbols(node) & self._space.box.keys()), **(extra or {})}, {}
        tied = repeated(node) | self._space.discrete(box)
        for part in (part for part in nodes(node) if part.is_Add):
            loose = [term for term in part.args if symbols(term) and symbols(term).isdisjoint(tied)]
            if len(loose) > 1:
                box[lump := sp.Dummy()] = Enclosure(box)(sp.Add(*loose))
                lumps[part] = part - sp.Add(*loose) + lump
        node = Rewrite(lumps)(node)
        kept = [x for x in box if x in symbols(node)]
        names = {x: x if self._space.discrete([x]) else sp.Symbol(f"#v{i}") for i, x in enumerate(kept)}
        node, box = Rewrite(names)(node), {names[x]: box[x] for x in kept}
        if (key := (node, *((part.low, part.high) for part in box.values()))) not in self._solved:
            cut = one_period([node], box)
            variables = [x for x in box if x in repeated(node) or self._space.discrete([x])]
            self._solved[key] = Interval(
                -self._supremum(-node, cut, variables), self._supremum(node, cut, variables)
            )
        return self._solved[key]

    def _supremum(self, node: sp.Expr, box: Box, variables: Sequence[sp.Symbol]) -> fmpq:
        if 1 in runaway_signs(node, box):
            return intervals.INF
        reached, size, hopeless = -math.inf, 0.0, 0
        effort = int(_EFFORT * min(1, _NODES / sum(1 for _ in nodes(node))) ** 2)

        def judge(part: Box) -> tuple[float, fmpq]:
            high = over_box(node, part).high
            return to_float(high), high

        def settled(cell: Cell[fmpq]) -> bool:
            nonlocal reached, size, hopeless
            middle = centre({x: cell.box[x] for x in variables})
            middle |= {x: exactly(cell.box[x].low) for x in self._space.discrete(variables)}
            sample = Enclosure({**cell.box, **middle})(node)
            reached = max(reached, to_float(sample.high if sample.is_finite else sample.low))
            size = max(size, abs(reached))
            hopeless += cell.badness == math.inf
            return hopeless > 60 or cell.badness <= reached + _TOLERANCE * size < math.inf

        return max(cell.finding for cell in refine(judge, box, variables, self._space, settled, effort))
