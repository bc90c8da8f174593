"""Finds a norm that a family shrinks: proposed in floats, rounded to short decimals, then certified."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
from flint import fmpq

from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.intervals import decimal_below, from_float, to_float
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.budget import TooLarge, optional
from ofusym.proof.matrices.certificates import Certificate, certify, has_few_corners
from ofusym.proof.matrices.descent import Uncertain, descend
from ofusym.proof.matrices.family import Family, sampled
from ofusym.proof.matrices.hulls import spread_out, uncertain
from ofusym.proof.matrices.norms import Norm, Polyhedral, Quadratic, euclidean

_SEARCHED = 30  # the most states for which a full quadratic norm is sought


def find_norm(
    family: Family, step: fmpq, walled: Collection[int] = (), smooth: bool = False, polish: bool = True
) -> Certificate | None:
    """The norm ignores the signs of the `walled` coordinates; with `smooth` it is quadratic."""
    if not family.is_bounded:
        return None
    if family.size == 1:
        return certify(family, euclidean(1), step, polish)
    best = None
    try:
        for norm in _quadratic_norms(_relaxations(family), family.size, to_float(step), walled):
            if best := certify(family, norm, step, polish):
                break
    except (TooLarge, np.linalg.LinAlgError):
        pass  # the weighted norms below need far less
    if best or smooth:
        return best
    for norm in _weighted_norms(family, to_float(step)):
        if best is None:
            best = certify(family, norm, step, polish)
            continue
        with optional():
            best = max(best, certify(family, norm, step, polish) or best, key=lambda found: found.rate)
    return best


def proposed_norms(members: np.ndarray, step: float, walled: Collection[int]) -> Iterator[Norm]:
    """Quadratic norms that I + step·A seems to shrink, for each A of a stack."""
    return _quadratic_norms([_stack(members)], members.shape[1], step, walled)


def _stack(matrices: np.ndarray) -> Uncertain:
    none = np.empty((matrices.shape[1], 0))
    return Uncertain(np.unique(matrices, axis=0), none, none)


def _relaxations(family: Family) -> Iterator[Uncertain]:
    if has_few_corners(family):
        yield _stack(family.float_corners(family.ranges))
    else:
        yield uncertain(*spread_out(family, family.ranges))
    if family.size <= 12 and (family.shared or not has_few_corners(family)):
        # The corners may be out of reach, and the spread too cautious: try actual members.
        sampler = Sampler(family.domain.space, list(family.matrix.values()))
        yield _stack(sampled(family.matrix, family.size, sampler, sampler.draw(2400 // family.size)))


def _quadratic_norms(
    relaxations: Iterable[Uncertain], size: int, step: float, walled: Collection[int]
) -> Iterator[Norm]:
    mixes = np.array([i not in walled for i in range(size)])
    free = np.triu(np.outer(mixes, mixes)) | np.eye(size, dtype=bool)
    for relaxed in relaxations:
        if (ceiling := relaxed.slowest(step)) <= 0:
            continue
        plain_rate = (1 - relaxed.gain(relaxed.balanced(), step)) / step
        if plain_rate > 0.9 * ceiling or size > _SEARCHED:
            yield euclidean(size)
            continue
        factor, multipliers = descend(relaxed, _first_factor(relaxed, free, step), free, step)

        def rate(candidate: np.ndarray) -> float:
            return (1 - relaxed.in_basis(candidate).gain(multipliers, step)) / step  # noqa: B023

        if (best := rate(factor)) <= 0:
            continue
        if plain_rate > 0.9 * best:
            yield euclidean(size)
        scale = np.linalg.norm(factor, axis=0).min()
        for digits in (2, 3, 5, 9):
            norm = _rounded(factor.T @ factor / scale**2, digits)
            if exact.is_definite(norm.matrix) and rate(norm.factor * scale) > 0.97 * best:
                yield norm
                break


def _first_factor(relaxed: Uncertain, free: np.ndarray, step: float) -> np.ndarray:
    """From the Lyapunov equation of the average member, slowed so that the norm keeps most of its rate."""
    from scipy.linalg import solve_continuous_lyapunov

    size, average = len(free), relaxed.centres.mean(axis=0)
    # Cayley's transform turns the equation for the steps into one for a flow.
    flow = np.linalg.solve(np.eye(size) + step * average / 2, average)
    if (edge := np.linalg.eigvals(flow).real.max()) >= 0:
        return np.eye(size)
    metric = solve_continuous_lyapunov((flow - edge / 2 * np.eye(size)).T, -np.eye(size))
    return np.linalg.cholesky(np.where(free | free.T, metric / metric.diagonal().min(), 0)).T


def _rounded(metric: np.ndarray, digits: int) -> Quadratic:
    """Each entry to so many digits of the diagonal entries beside it."""
    sizes = np.sqrt(np.outer(metric.diagonal(), metric.diagonal()))
    entries = {}
    for i, j in zip(*np.triu_indices(len(metric)), strict=True):
        unit = fmpq(10) ** int(np.floor(np.log10(sizes[i, j]) + 1e-9) + 1 - digits)
        entries[int(i), int(j)] = entries[int(j), int(i)] = round(metric[i, j] / to_float(unit)) * unit
    return Quadratic(entries, len(metric))


def _weighted_norms(family: Family, step: float) -> Iterator[Norm]:
    """With B >= |I + hA| entry by entry, (r - B)⁻¹·1 is positive for r above the spectral radius of B."""
    size = family.size
    bound = np.eye(size)
    for (i, j), values in family.entry_ranges(family.ranges).items():
        bound[i, j] = max(abs((i == j) + step * to_float(end)) for end in (values.low, values.high))
    if (radius := abs(np.linalg.eigvals(bound)).max()) >= 1:
        return
    for is_sum in (True, False):
        shifted = (radius + 0.1 * (1 - radius)) * np.eye(size) - (bound.T if is_sum else bound)
        weights = np.linalg.solve(shifted, np.ones(size)) ** (1 if is_sum else -1)
        if (weights > 0).all() and np.isfinite(weights / weights.min()).all():
            short = (decimal_below(from_float(weight / weights.min() * (1 + 1e-9)), 4) for weight in weights)
            yield Polyhedral({(i, i): weight for i, weight in enumerate(short)}, size, is_sum)
