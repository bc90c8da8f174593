"""Inequalities that hold far enough out, and rays along which they do not.

With weights w, every distant state is xⱼ = sⱼ·t^wⱼ for some large t and some s on a face of the unit
cube. Each face is split into cells until the leading coefficients settle the sign on all of them.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic import algebra, paths
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.bounds import Cell, centre, refine
from ofusym.proof.arithmetic.evaluation import Box, to_sympy
from ofusym.proof.arithmetic.intervals import LIMIT, ZERO, exactly, to_float
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.arithmetic.series import LINEAR, Series, Tail, Terms
from ofusym.proof.arithmetic.space import Axis, Space
from ofusym.proof.matrices.shapes import anchor, directions
from ofusym.proof.regularity import Domain

Weights = Mapping[sp.Symbol, int]
_STATES = 5  # the faces need exponentially many cells
_EFFORT, _NARROW = 300, fmpq(1, 500)
_DISTANCE = 1e9


def _weightings(domain: Domain, *expressions: sp.Expr) -> list[Weights]:
    """Weights that balance the highest pure powers in each expression, and last equal ones."""
    found: list[Weights] = [dict.fromkeys(domain.unbounded, 1)]
    for expression in expressions:
        degrees = dict.fromkeys(domain.unbounded, 0)
        for monomial in algebra.if_small(algebra.expand, expression, {}):
            exponents = {x: k for x, k in algebra.powers(monomial).items() if x in degrees}
            degrees |= {x: max(degrees[x], k) for x, k in exponents.items() if len(exponents) == 1}
        common = math.lcm(*degrees.values())
        if 0 < common <= 24 and (weights := {x: common // k for x, k in degrees.items()}) not in found:
            found.append(weights)
    return found[::-1]


def _compass(space: Space, moving: Weights) -> Space:
    """The same space, with directions in place of the moving variables."""
    ends = {x: directions(space.axes[x]) for x in moving}
    return Space({**space.axes, **{x: Axis(to_sympy(d.low), to_sympy(d.high)) for x, d in ends.items()}})


def _cone(space: Space, weights: Weights, cell: Box) -> Tail:
    path: dict[sp.Symbol, Terms] = {x: {0: values} for x, values in cell.items()}
    return Tail(path | {x: {w * LINEAR: cell[x], 0: anchor(space.axes[x])} for x, w in weights.items()})


def _margin(series: Series, order: int) -> fmpq:
    """If this m is positive, the series is eventually below -m'·scale(order), for any m' < m."""
    if any(coefficient.high > LIMIT for coefficient in series.terms.values()):
        return -LIMIT
    for k, coefficient in series.terms.items():
        if k == order or (k > order and coefficient.high > 0):
            return -coefficient.high
        if k > order and coefficient.high < 0:
            return LIMIT
    return fmpq(0)


def _least_over_faces(
    domain: Domain, weights: Weights, used: frozenset[sp.Symbol], value: Callable[[Tail], fmpq]
) -> fmpq:
    space, compass = domain.space, _compass(domain.space, weights)
    box = compass.part(used.union(weights))

    def judge(cell: Box) -> tuple[float, fmpq]:
        found = value(_cone(space, weights, cell))
        return -to_float(min(found, fmpq(10**6))), found

    def settled(cell: Cell[fmpq]) -> bool:
        """Also when a single direction fails, since no splitting can then help."""
        if any(0 < cell.box[x].high - cell.box[x].low < _NARROW for x in weights):
            return True
        middle = centre(cell.box)
        on_axes = {x: ZERO for x in weights if not cell.box[x].sign}
        return bool(
            cell.finding > 0 or any(judge(probe)[1] <= 0 for probe in (middle, {**middle, **on_axes}))
        )

    def cells(face: Box) -> list[Cell[fmpq]]:
        whole = judge(face)[0]
        matter = [
            x
            for x in face
            if x in weights or not math.isclose(judge({**face, **centre({x: face[x]})})[0], whole)
        ]
        return refine(judge, face, matter if abs(whole) < 1e6 else list(face), compass, settled, _EFFORT)

    least = LIMIT
    for x in weights:
        for side in space.axes[x].open_sides:
            least = min(least, *(cell.finding for cell in cells({**box, x: exactly(side)})))
            if least <= 0:
                return least
    return least


def tends_to_infinity(lyapunov: sp.Expr, domain: Domain) -> bool:
    if len(domain.unbounded) > _STATES:
        return False
    falling = -algebra.if_small(algebra.expanded, lyapunov, lyapunov)
    return any(
        _least_over_faces(domain, weights, symbols(lyapunov), lambda tail: _margin(tail(falling), 1)) > 0
        for weights in _weightings(domain, lyapunov)
    )


def decay_rate(change: sp.Expr, lyapunov: sp.Expr, domain: Domain) -> fmpq | None:
    """Some c > 0 such that change <= -c'·lyapunov far out, for all c' < c. V must be positive there."""
    if len(domain.unbounded) > _STATES or fails_to_decay(change, lyapunov, domain):
        return None
    change = algebra.if_small(algebra.expanded, change, change)
    rates = (
        _decay_rate(change, lyapunov, domain, weights) for weights in _weightings(domain, change, lyapunov)
    )
    return next((found for found in rates if found > 0), None)


def _decay_rate(change: sp.Expr, lyapunov: sp.Expr, domain: Domain, weights: Weights) -> fmpq:
    everywhere = _cone(domain.space, weights, _compass(domain.space, weights).box)
    order = everywhere(lyapunov).order
    leading = sp.Add(*(term for term in sp.Add.make_args(change) if not everywhere(term).is_below(order)))

    def rate(tail: Tail) -> fmpq:
        size = tail(lyapunov)
        is_sized = size.order <= order and 0 < size.lead.high < LIMIT
        return _margin(tail(leading), order) / size.lead.high if is_sized else -LIMIT

    return _least_over_faces(domain, weights, symbols(leading, lyapunov), rate)


def _rays(
    domain: Domain, expressions: list[sp.Expr], score: Callable[..., np.ndarray], floor: float
) -> Iterator[Path]:
    """Rays on which some state leaves for infinity: the best that score above a floor, then the axes."""
    space, used = domain.space, symbols(*expressions).union(domain.unbounded)
    unlimited = [x for x in space.in_order(used) if space.axes[x].open_sides and x not in domain.unbounded]
    for weights in _weightings(domain, *expressions[:1]):
        moving = {**weights, **dict.fromkeys(unlimited, 2 * max(weights.values()))}
        sampler = Sampler(_compass(space, moving), [], used)
        stretch = np.array(
            [_DISTANCE ** (moving.get(x, 0) / max(weights.values())) for x in sampler.variables]
        )
        leaving = [x in weights for x in sampler.variables]

        def far(rows: np.ndarray) -> np.ndarray:
            scores = score(*sampler.values(expressions, rows * stretch).T)  # noqa: B023
            return np.where(abs(rows[:, leaving]).max(axis=1) > 0.3, scores, np.nan)  # noqa: B023

        rows, found = sampler.climb(far, rounds=4 + 2 * min(len(used), 12))
        best = rows[found > floor]
        # The best may sit on a corner of V, where nothing can be verified.
        beside = best + 0.02 * sampler.random.normal(size=best.shape) * leaving
        for point in chain(sampler.rounded(best), (sampler.exact(row, 3) for row in beside[:4])):
            base = point | {x: space.axes[x].typical()[1] for x in moving}
            if any(point[x] != 0 for x in weights):
                yield Path(base, {x: (point[x], power) for x, power in moving.items() if point[x] != 0})
    axes = paths.rays(space, space.in_order(used))
    yield from islice((path for path in axes if not set(path.moves).isdisjoint(domain.unbounded)), 12)


def stays_bounded(lyapunov: sp.Expr, domain: Domain) -> Path | None:
    """A ray along which V is bounded above."""
    rays = _rays(domain, [lyapunov], lambda values: -np.arcsinh(values), -np.inf)
    return next((ray for ray in rays if ray.tail()(lyapunov).span.high < LIMIT), None)


def fails_to_decay(change: sp.Expr, lyapunov: sp.Expr, domain: Domain) -> Path | None:
    """A ray along which V tends to infinity, and change/V has no negative limit point."""
    for ray in _rays(domain, [lyapunov, change], lambda size, rise: np.arcsinh(rise / size), -0.01):
        tail = ray.tail(both_sides=True)
        size, rise = tail(lyapunov), tail(change)
        negligible = (c.low >= 0 or (k < size.order and c.low > -LIMIT) for k, c in rise.terms.items())
        if size.diverges and size.sign > 0 and (rise.span.low >= 0 or all(negligible)):
            return ray
    return None
