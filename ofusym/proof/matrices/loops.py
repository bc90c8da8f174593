"""Proofs that δ' = A(t)·δ + B(t)·δ(0) shrinks δ over a step h, for every A and B of two families.

Let J = A + B, let C be the centre of the A's, and let Γ = ∫ exp(Ct) dt. The movement e = δ - δ(0) obeys
e' = C·e + J·δ(0) + (A - C)·e, so

    δ(h) = (I + Γ·J̄)·δ(0) + ∫ (exp(C(h - t)) - Γ/h)·J(t) dt·δ(0) + ∫ exp(C(h - t))·(A - C)·e dt,

where J̄, the average of J, lies in the hull of its family. The first term is bounded as Euler's step is.
The second is small with the part of J that moves within a step, and the third with A - C. Both vanish
for a known linear plant, under any policy. Splitting the box of the parameters shrinks the third.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat

from ofusym.proof.arithmetic import exact, intervals
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.bounds import Cell, centre, over_box, refine
from ofusym.proof.arithmetic.evaluation import Box, Enclosure, constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import ONE, ZERO, Interval, decimal_below, exactly, to_float
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.budget import TooLarge
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices.certificates import Certificate, confirmed, corner_work, has_few_corners
from ofusym.proof.matrices.family import Family, Matrix, Product, sampled, weight_of
from ofusym.proof.matrices.hulls import Corners, Hull, Spread, Sums, lines_of
from ofusym.proof.matrices.norms import Norm, Polyhedral, Quadratic, euclidean
from ofusym.proof.matrices.search import find_norm, proposed_norms
from ofusym.proof.matrices.spectra import Bounds
from ofusym.proof.matrices.transitions import excursion, float_responses, response
from ofusym.proof.regularity import Domain

_EFFORT, _WORK = 1500, 20_000_000  # cells, and cells times `corner_work`
_WANTED = ((15, 0.9), (60, 0.5))  # until so many splits, the share of the best rate that is worth one more


class Loop:
    """Only the `moving` states change within a step."""

    def __init__(
        self,
        live: Matrix,
        held: Matrix,
        size: int,
        domain: Domain,
        moving: Collection[sp.Symbol],
        step: Interval,
    ) -> None:
        self.live, self.held, self.size, self.domain = live, held, size, domain
        self.moving, self.step = moving, step
        self.closed: Matrix = {p: live.get(p, 0) + held.get(p, 0) for p in sorted({*live, *held})}
        self.entries = [*live.values(), *held.values()]

    def float_changes(self, sampler: Sampler, rows: np.ndarray) -> np.ndarray:
        """The step's matrix less I, if A and B stay as they are at each row."""
        live, closed = (sampled(matrix, self.size, sampler, rows) for matrix in (self.live, self.closed))
        return float_responses(live, closed, to_float(self.step.high))

    def changes(self, values: Enclosure) -> Bounds:
        """Encloses the step's matrix less I, if the variables stay within a box."""
        live, closed = ({p: values(entry) for p, entry in m.items()} for m in (self.live, self.closed))
        return response(live, closed, self.size, self.step)

    @lazy
    def families(self) -> tuple[Family, Family]:
        """Those of A and of J."""
        return Family(self.live, self.size, self.domain), Family(self.closed, self.size, self.domain)

    def integral(self, matrix: fmpq_mat) -> tuple[fmpq_mat, Bounds]:
        """Γ for this C, and its error."""
        bounds = response(_bounds(matrix), {(i, i): ONE for i in range(self.size)}, self.size, self.step)
        if not all(values.is_finite for values in bounds.values()):
            raise TooLarge
        middle = exact.dense({position: values.middle for position, values in bounds.items()}, self.size)
        return middle, {position: values - exactly(values.middle) for position, values in bounds.items()}

    @lazy
    def members(self) -> np.ndarray:
        sampler = Sampler(self.domain.space, self.entries)
        return self.float_changes(sampler, sampler.draw(max(8, min(300, 2400 // self.size))))


def _bounds(matrix: fmpq_mat) -> Bounds:
    return {position: exactly(value) for position, value in exact.sparse(matrix).items()}


class Sizes:
    """Bounds in a norm on the members of a family, term by term."""

    def __init__(self, family: Family, norm: Norm, rows: Collection[int] | None = None) -> None:
        self._norm = norm
        self._terms = {
            product: exact.dense(
                {p: c for p, c in entries.items() if rows is None or p[0] in rows}, family.size
            )
            for product, entries in family.terms.items()
        }
        self._sizes = {product: norm.induced(term) for product, term in self._terms.items() if product}

    def spread(self, ranges: Sequence[Interval], products: Collection[Product] | None = None) -> fmpq:
        """How far these terms can take a member from the centre."""
        weights = (
            (weight_of(p, ranges), size)
            for p, size in self._sizes.items()
            if products is None or p in products
        )
        return sum(((weight.high - weight.middle) * size for weight, size in weights), fmpq(0))

    def centre(self, ranges: Sequence[Interval]) -> fmpq_mat:
        return _centre(self._terms, ranges)

    def largest(self, ranges: Sequence[Interval]) -> fmpq:
        return self._norm.induced(self.centre(ranges)) + self.spread(ranges)


def _centre(terms: dict[Product, fmpq_mat], ranges: Sequence[Interval]) -> fmpq_mat:
    return sum((term * weight_of(p, ranges).middle for p, term in terms.items() if p), terms[()])


@dataclass(frozen=True)
class _Widened:
    hull: Hull
    error: fmpq

    def gain(self, step: float) -> float:
        return self.hull.gain(step) + to_float(self.error)

    def confirms(self, step: fmpq, gain: fmpq) -> bool:
        return self.hull.confirms(step, gain - self.error)


class _Bound:
    """The three terms, in one norm, over any part of the box of the parameters."""

    def __init__(self, loop: Loop, norm: Norm) -> None:
        self._loop, self._norm, self._step = loop, norm, loop.step.high
        axes = range(loop.size)
        live, closed = loop.families
        self._live, self._closed = Sizes(live, norm), Sizes(closed, norm)
        # The third term sees only the part of e in the coordinates that A involves.
        self._driving = Sizes(closed, norm, {index for position in loop.live for index in position})
        moves = [not symbols(generator).isdisjoint(loop.moving) for generator in closed.generators]
        self._moving = {product for product in closed.terms if any(moves[g] for g in product)}
        self._lengths = [constant_range(norm.of([sp.Integer(i == j) for j in axes])) for i in axes]
        # The most that each coordinate of a vector of norm one can be.
        projections = (norm.induced(exact.dense({(i, i): fmpq(1)}, loop.size)) for i in axes)
        self._reaches = [size / length.low for size, length in zip(projections, self._lengths, strict=True)]

    def __call__(self, cell: Box) -> _Widened:
        live, closed = (_ranges(family, cell) for family in self._loop.families)
        middle = self._live.centre(live)
        integral, rounding = self._loop.integral(middle)
        error = self._size(rounding) * self._closed.largest(closed) + self._remainder(middle, live, closed)
        first_term = self._loop.families[1].premultiplied(integral / self._step)
        return _Widened(self._hull(first_term, closed), intervals.decimal_above(error, 6))

    def _size(self, matrix: Bounds) -> fmpq:
        return sum(
            (self._lengths[i].high * v.size * self._reaches[j] for (i, j), v in matrix.items()), fmpq(0)
        )

    def _hull(self, family: Family, ranges: Sequence[Interval]) -> Hull:
        if isinstance(self._norm, Polyhedral):
            return Sums(lines_of(family, self._norm), ranges)
        assert isinstance(self._norm, Quadratic)
        if has_few_corners(family):
            return Corners(family, ranges, self._norm)
        return Spread(family, ranges, self._norm, to_float(self._step))

    def _remainder(self, middle: fmpq_mat, live: Sequence[Interval], closed: Sequence[Interval]) -> fmpq:
        h, norm, speed = self._step, self._norm, self._norm.induced(middle)
        spread, movement = self._live.spread(live), self._closed.spread(closed, self._moving)
        # (‖I + tC‖ - 1)/t bounds the logarithmic norm, for any t > 0.
        instant = decimal_below(1 / (1000 * (speed + 1 / h)), 1)
        growth = (norm.induced(exact.identity(norm.size) + middle * instant) - 1) / instant
        peak, memory = _growth_over(growth, h)
        worst_peak, worst_memory = _growth_over(growth + spread, h)
        second = movement * min(speed * peak * h**2 / 3, 2 * memory)
        third = spread * self._driving.largest(closed) * min(worst_peak * h**2 / 2, memory * worst_memory)
        if third and norm.size <= exact.SMALL:
            third = min(third, self._size(self._third_term(middle, live, closed)))
        return second + third

    def _third_term(self, middle: fmpq_mat, live: Sequence[Interval], closed: Sequence[Interval]) -> Bounds:
        """Entry by entry, which can tell a fast state from a slow one."""
        size, step, families = self._loop.size, self._loop.step, self._loop.families
        slopes, centres = families[0].entry_ranges(live), _bounds(middle)
        moved = excursion(slopes, families[1].entry_ranges(closed), size, step)
        forcing: dict[tuple[int, int], Interval] = {}
        for (i, k), values in slopes.items():
            for j in range(size):
                forcing[i, j] = forcing.get((i, j), ZERO) + (values - centres.get((i, k), ZERO)) * moved[k, j]
        return response(centres, forcing, size, step)


def _growth_over(rate: fmpq, time: fmpq) -> tuple[fmpq, fmpq]:
    """Bounds on the largest value of exp(rate·t) within a time, and on its integral."""
    if rate < 0:
        return fmpq(1), min(time, -1 / rate)
    peak = intervals.exp(exactly(rate * time)).high
    return peak, peak * time


def _ranges(family: Family, cell: Box) -> list[Interval]:
    box = {**family.box, **cell}
    return [
        values if symbols(generator).isdisjoint(cell) else values & over_box(generator, box)
        for generator, values in zip(family.generators, family.ranges, strict=True)
    ]


def certify_loop(loop: Loop, norm: Norm) -> Certificate | None:
    """The certificate is of a gain of 1 - step·rate, at the loop's own step only."""
    live, closed = loop.families
    if not (live.is_bounded and closed.is_bounded):
        return None
    step, space = loop.step.high, loop.domain.space
    attained = (1 - norm.gains(np.eye(loop.size) + loop.members).max()) / to_float(step)
    if not attained > 0:
        return None
    tied = symbols(*live.generators).union(closed.shared).difference(loop.domain.states)
    bound, splits = _Bound(loop, norm), 0

    def judge(cell: Box) -> tuple[float, Hull]:
        hull = bound(cell)
        return (hull.gain(to_float(step)) - 1) / to_float(step), hull

    def settled(cell: Cell[Hull]) -> bool:
        nonlocal attained, splits
        splits += 1
        wanted = next((share for limit, share in _WANTED if splits < limit), 0.01)
        if -cell.badness < wanted * attained:
            attained = min(attained, -judge(centre(cell.box))[0])
        return attained <= 0 or -cell.badness >= wanted * attained

    effort = min(_EFFORT, _WORK // corner_work(closed))
    cells = refine(judge, space.part(tied), space.in_order(tied), space, settled, effort)
    return confirmed(norm, step, [cell.finding for cell in cells])


def find_loop_norm(loop: Loop, walled: Collection[int]) -> Certificate | None:
    if not all(family.is_bounded for family in loop.families):
        return None
    return next(filter(None, (certify_loop(loop, norm) for norm in _norms(loop, walled))), None)


def _norms(loop: Loop, walled: Collection[int]) -> Iterator[Norm]:
    if loop.size == 1:
        yield euclidean(1)
        return
    step, (live, _) = loop.step.high, loop.families
    if abs(np.linalg.eigvals(np.eye(loop.size) + loop.members)).max() >= 1:
        return
    with suppress(np.linalg.LinAlgError):
        yield from proposed_norms(loop.members / to_float(step), to_float(step), walled)
    # Samples can miss corners, and weighted norms may do where no quadratic one does.
    terms = {product: exact.dense(entries, loop.size) for product, entries in live.terms.items()}
    first_term: dict[tuple[int, int], sp.Expr] = {}
    for (i, k), weight in exact.sparse(loop.integral(_centre(terms, live.ranges))[0] / step).items():
        for j in (j for j in range(loop.size) if (k, j) in loop.closed):
            first_term[i, j] = (
                first_term.get((i, j), 0) + to_sympy(decimal_below(weight, 8)) * loop.closed[k, j]
            )
    if found := find_norm(Family(first_term, loop.size, loop.domain), step, walled, polish=False):
        yield found.norm


def dominated_gain(decay: fmpq, push: fmpq, step: Interval) -> fmpq:
    """A bound on w(step)/w(0), if w' <= -decay·w + push·w(0) and decay > push >= 0."""
    share = exactly(push / decay)
    return (share + (ONE - share) * intervals.exp(-exactly(decay) * step)).high


def exponential_rate(gain: fmpq, step: fmpq) -> fmpq:
    """Some c such that gain <= exp(-c·step)."""
    return (-intervals.log(intervals.maximum(exactly(gain), exactly(fmpq(1, 10**30)))) / exactly(step)).low


def rate_of(certificate: Certificate) -> fmpq:
    step, rate = certificate.step, certificate.rate
    return max(rate, exponential_rate(1 - step * rate, step))
