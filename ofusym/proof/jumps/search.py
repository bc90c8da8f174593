"""Floating-point guesses, from the changes at distant states. Each is then verified or dropped."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import Floats
from ofusym.proof.arithmetic.space import Axis, Point, Space, approximate
from ofusym.proof.budget import tick

_SAMPLES, _DISTANCE = 2048, 1e6
_SWEEPS = 3

Sample = dict[sp.Symbol, np.ndarray]


def _values(axis: Axis) -> list[sp.Expr]:
    """Its ends come first, since the worst case is usually at one."""
    usual = axis.typical()
    ends = [usual[1] + 1000 * sp.sign(end) if end.is_infinite else end for end in (axis.low, axis.high)]
    return list(dict.fromkeys([*ends, *usual]))


def distant(space: Space, unbounded: Sequence[sp.Symbol], count: int = _SAMPLES) -> Sample:
    """Points where some unbounded states are far out, and the other variables mostly at their ends."""
    rng, sample = np.random.default_rng(0), {}
    for x, axis in space.axes.items():
        options = np.array([approximate(value) for value in _values(axis)])
        chances = np.where(np.arange(len(options)) < 2, 6.0, 1.0)
        sample[x] = rng.choice(options, count, p=chances / chances.sum())
    leaders = rng.integers(len(unbounded), size=count)
    for k, x in enumerate(unbounded):
        shares = np.where(leaders == k, 1.0, rng.random(count) * (rng.random(count) < 0.4))
        origin = next(
            (approximate(end) for end in (space.axes[x].low, space.axes[x].high) if end.is_finite), 0.0
        )
        sample[x] = origin + np.rint(_DISTANCE * shares) * rng.choice(space.axes[x].open_sides, count)
    return sample


def table(expressions: Sequence[sp.Expr], sample: Sample) -> np.ndarray:
    """A row for each point."""
    values, count = Floats(sample), len(next(iter(sample.values())))
    return np.nan_to_num(np.column_stack([np.broadcast_to(values(own), count) for own in expressions]))


def widest_margin(rows: np.ndarray, is_signed: Sequence[bool]) -> tuple[float, np.ndarray]:
    """Weights that make the least of `rows @ weights` largest. Those with no sign sum to one."""
    tick()
    if rows.shape[1] == 1:
        return float(rows.min()), np.ones(1)
    from scipy.optimize import linprog

    rows = np.unique(rows, axis=0)
    size = np.abs(rows).max() or 1.0
    found = linprog(
        np.append(np.zeros(len(is_signed)), -1.0),
        A_ub=np.column_stack([-rows / size, np.ones(len(rows))]),
        b_ub=np.zeros(len(rows)),
        A_eq=[[*np.logical_not(is_signed), 0.0]],
        b_eq=[1.0],
        bounds=[*((-2, 2) if own else (0, 1) for own in is_signed), (None, None)],
    )
    return (found.x[-1] * size, found.x[:-1]) if found.success else (-np.inf, np.ones(len(is_signed)))


def rounded(weights: np.ndarray) -> Iterator[list[sp.Expr]]:
    """Short ones first, with the largest as one."""
    weights = weights / np.abs(weights).max()
    options = (tuple(sp.Rational(f"{w:.{digits}f}") for w in weights) for digits in (2, 4, 7))
    yield from map(list, dict.fromkeys(options))


def worst_case(
    changes: Sequence[sp.Expr], space: Space, free: Sequence[sp.Symbol], sample: Sample
) -> tuple[Point, np.ndarray]:
    """Values of the `free` variables, and weights, under which a sum of the functions seems to rise most."""
    point = {x: space.axes[x].typical()[0] for x in free if x in symbols(*changes)}

    def score(values: Point) -> tuple[tuple[float, float], np.ndarray]:
        pinned = {x: np.full_like(sample[x], approximate(value)) for x, value in values.items()}
        rows = table(changes, sample | pinned)
        margin, weights = widest_margin(rows, [False] * len(changes))
        # The mean breaks ties, as when one variable matters only once another has moved.
        return (float(f"{margin:.6g}"), float(rows.mean())), weights

    best, weights = score(point)
    for _ in range(_SWEEPS):
        before = best
        for x in point:
            for value in _values(space.axes[x])[:3]:
                if value != point[x] and (tried := score(point | {x: value}))[0] > best:
                    point, (best, weights) = point | {x: value}, tried
        if best == before or best[0] > 0:
            break
    return point, weights
