"""Proofs that ‖I + hA‖ <= 1 - h·rate for every A of a family.

The norm is convex in h and is 1 at h = 0, so the same rate then holds at every shorter step, and
in the limit h -> 0, where it bounds the logarithmic norm.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flint import fmpq

from ofusym.proof.arithmetic.bounds import Cell, centre, refine
from ofusym.proof.arithmetic.evaluation import Box
from ofusym.proof.arithmetic.intervals import Interval, decimal_below, from_float, to_float
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.budget import TooLarge, optional
from ofusym.proof.matrices.family import Family, sampled
from ofusym.proof.matrices.hulls import Corners, Hull, Spread, Sums, lines_of
from ofusym.proof.matrices.norms import Norm, Polyhedral, Quadratic

_QUICK, _SLOW = 300_000, 60_000_000  # limits on `corner_work`
_SHARED, _POLISHED = 6, 200
_KEPT = 0.985  # the share of the best rate that is worth splitting for


@dataclass(frozen=True)
class Certificate:
    norm: Norm
    step: fmpq
    rate: fmpq
    hulls: Sequence[Hull]


def corner_work(family: Family) -> int:
    return 2 ** len(family.generators) * max(family.size, 10) ** 3


def has_few_corners(family: Family) -> bool:
    return corner_work(family) <= _QUICK


def tiny_step(family: Family) -> fmpq:
    """A step short enough to stand for continuous time."""
    return decimal_below(from_float(1e-6 / min(max(family.magnitude, 1e-100), 1e100)), 1)


def certify(family: Family, norm: Norm, step: fmpq, polish: bool = True) -> Certificate | None:
    """`polish` asks for the best rate, not just for a positive one."""
    if not family.is_bounded:
        return None
    if not family.magnitude * to_float(step) < 1e50:
        raise TooLarge
    if isinstance(norm, Polyhedral):
        lines = lines_of(family, norm)
        effort = 100_000 // (10 + sum(map(len, lines)) * 2 ** min(len(family.generators), 4))
        return _by_splitting(family, norm, step, lambda ranges: Sums(lines, ranges), effort, polish)
    assert isinstance(norm, Quadratic)

    def by_corners() -> Certificate | None:
        effort = min(4000, 40_000_000 // corner_work(family))
        return _by_splitting(family, norm, step, lambda ranges: Corners(family, ranges, norm), effort, polish)

    if has_few_corners(family):
        return by_corners()
    found = confirmed(norm, step, [Spread(family, family.ranges, norm, to_float(step))])
    if corner_work(family) > _SLOW or (found and not polish):
        return found
    if found is None:
        return by_corners()
    with optional():
        if _rate(Corners(family, family.ranges, norm), step) * _KEPT > to_float(found.rate):
            # The one cheap hull stays, for the questions that follow.
            better = by_corners() or found
            return Certificate(norm, step, max(better.rate, found.rate), found.hulls)
    return found


def _rate(hull: Hull, step: fmpq) -> float:
    return (1 - hull.gain(to_float(step))) / to_float(step)


def _sampled_rate(family: Family, norm: Norm, step: float) -> float:
    """The worst rate found among real members, which no proof can beat."""
    sampler = Sampler(family.domain.space, list(family.matrix.values()))

    def gains(rows: np.ndarray) -> np.ndarray:
        return norm.gains(np.eye(family.size) + step * sampled(family.matrix, family.size, sampler, rows))

    return (
        float(1 - sampler.climb(gains, count=max(8, min(200, 50_000 // family.size**2)), rounds=5)[1][0])
        / step
    )


def _by_splitting(
    family: Family,
    norm: Norm,
    step: fmpq,
    build: Callable[[Sequence[Interval]], Hull],
    effort: int,
    polish: bool,
) -> Certificate | None:
    """Splits the shared variables until the worst cell is close to a real member."""
    if not 0 < len(family.shared) <= _SHARED:
        return confirmed(norm, step, [build(family.ranges)])
    attained, splits = _sampled_rate(family, norm, to_float(step)), 0

    negligible = max(1e-8 * family.magnitude, 1e-13 / to_float(step))

    def judge(box: Box) -> tuple[float, Hull]:
        hull = build(family.ranges_over(box))
        return -_rate(hull, step), hull

    def settled(cell: Cell[Hull]) -> bool:
        nonlocal attained, splits
        splits += 1
        attained = min(attained, -judge({**cell.box, **centre({x: cell.box[x] for x in family.shared})})[0])
        wanted = (
            _KEPT if polish and splits < _POLISHED else 0.5 if polish and splits < 3 * _POLISHED else 0.01
        )
        return attained <= negligible or -cell.badness >= wanted * attained

    cells = refine(judge, family.box, family.shared, family.domain.space, settled, effort)
    return confirmed(norm, step, [cell.finding for cell in cells])


def confirmed(norm: Norm, step: fmpq, hulls: Sequence[Hull]) -> Certificate | None:
    estimate = min(_rate(hull, step) for hull in hulls)
    if not estimate * to_float(step) > 1e-15:
        return None
    for margin in (1 + 1e-9, 1 - 1e-6, 0.99, 0.5):
        rate = decimal_below(from_float(estimate * margin), 4)
        if all(hull.confirms(step, 1 - step * rate) for hull in hulls):
            return Certificate(norm, step, rate, hulls)
    return None


def largest_step(certificate: Certificate) -> fmpq:
    """The longest step, to three digits, at which the same norm is proved to contract."""

    def contracts(step: float) -> bool:
        return all(hull.gain(step) < 1 for hull in certificate.hulls)

    low = to_float(certificate.step)
    high = 2.1 / to_float(certificate.rate)
    while high > 1.0002 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if contracts(middle) else (low, middle)
    for estimate in (high, low, 0.98 * low):
        step = decimal_below(from_float(estimate), 3)
        if step > certificate.step and all(h.confirms(step, 1 - fmpq(1, 10**12)) for h in certificate.hulls):
            return step
    return decimal_below(certificate.step, 3)
