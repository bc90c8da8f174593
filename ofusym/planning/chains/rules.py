"""Quadrature over the outcomes of a step. Whole ones are listed, and real ones get a rule."""

import itertools
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ofusym.errors import ModelError, Place
from ofusym.runtime import laws
from ofusym.runtime.system import System
from ofusym.runtime.walls import FREE

_REACH = 8  # standard deviations
_MOST_CASES = 2e7  # at once, which take about a gigabyte


class Cases(NamedTuple):
    """Each belongs to one of the points that were asked about, and they are in the order of those."""

    owners: np.ndarray
    chances: np.ndarray
    points: np.ndarray  # the states, the actions and the outcomes


_Parts = tuple[np.ndarray, np.ndarray, np.ndarray]  # of some cases: each part's parent, chance and value


@cache
def normal_rule(level: int, is_rough: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gauss and Hermite's rule, or the trapezoidal one, which still converges steadily across a kink."""
    if is_rough:
        nodes = np.linspace(-_REACH, _REACH, 2 * _REACH * 2**level + 1)
        weights = np.exp(-(nodes**2) / 2)
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(3 + 2 * level)
    return nodes, weights / weights.sum()


def is_rough(system: System) -> bool:
    """Whether the worth of an action may have kinks, in the action or in a real draw."""
    states, quantities = system.states, ("drift", "reward", "pays", "jump")
    has_walls = ((states.walls != FREE) & ~states.is_whole).any()
    kinds = [*itertools.product(quantities, ("states", "actions")), ("rate", "actions"), ("law", "actions")]
    return bool(has_walls) or any(system.equations.has_kinks(*kind) for kind in kinds)


class Rule:
    """A higher `level` is finer. Cases rarer than `floor` are left out."""

    def __init__(self, system: System, level: int, floor: float) -> None:
        self._system, self._level, self._floor = system, level, floor
        self.is_rough, self._tail = is_rough(system), -special.ndtri(floor)
        self._table = lru_cache(maxsize=256)(self._new_table)

    def over_outcomes(self, theta: np.ndarray, points: np.ndarray, has_counts: bool) -> Cases:
        """`points` holds states and actions. Where a law's arguments are bad, the chances are NaN."""
        system, (first, size) = self._system, points.shape
        outcomes, code, split = system.outcomes, system.equations, len(system.states)
        points = np.vstack([points, np.zeros((len(outcomes), size))])
        cases = Cases(np.arange(size), np.ones(size), points)
        for j, law in enumerate(outcomes.laws):
            a, b = code.kernel("law")(cases.points[:split], cases.points[split:], theta)[0][j]
            cases = self._drawn(cases, first + j, law, a, b)
        if has_counts and outcomes.events:
            (rates,) = code.kernel("rate")(points[:split], points[split:], theta)
            for j, rate in zip(outcomes.events, rates, strict=True):
                mean = system.eps * rate[cases.owners]
                cases = self._drawn(cases, first + j, laws.POISSON, mean, np.zeros_like(mean))
        if len(cases.owners) == size:
            return cases
        return cases._replace(chances=cases.chances / np.bincount(cases.owners, cases.chances)[cases.owners])

    def over_noise(self, chances: np.ndarray, draws: int) -> _Parts:
        """Splits cases by some standard normal draws."""
        nodes, weights = normal_rule(self._level, self.is_rough)
        parents, values, parts = np.arange(len(chances)), np.empty((0, len(chances))), chances
        for _ in range(draws):
            kept, parts, node = self._split(parts, weights)
            parents, values = parents[kept], np.vstack([values[:, kept], nodes[node]])
        return parents, parts, values

    def _split(self, chances: np.ndarray, weights: np.ndarray) -> _Parts:
        """By one row of weights, or a row for each case. The values are their positions in it."""
        self._require_few(len(chances) * weights.shape[-1])
        parts = chances[:, None] * weights
        parents, node = np.nonzero(~(parts < self._floor))
        return parents, parts[parents, node], node

    def _drawn(self, cases: Cases, row: int, law: int, a: np.ndarray, b: np.ndarray) -> Cases:
        """Often all the cases have one law, whose values are then found once."""
        if (a == a[0]).all() and (b == b[0]).all():
            _, weights, table = self._table(law, a[0], b[0])
            parents, chances, node = self._split(cases.chances, weights)
            values = table[node]
        else:
            parents, chances, values = self._parts(cases.chances, law, a, b)
        points = cases.points.take(parents, axis=1)
        points[row] = values
        return Cases(cases.owners[parents], chances, points)

    def _new_table(self, law: int, a: float, b: float) -> _Parts:
        return self._parts(np.ones(1), law, np.array([a]), np.array([b]))

    def _parts(self, chances: np.ndarray, law: int, a: np.ndarray, b: np.ndarray) -> _Parts:
        if law == laws.BERNOULLI:
            a = np.where((a >= 0) & (a <= 1), a, np.nan)
            return self._split(chances, np.array([1 - a, a]).T)
        if law in (laws.BINOMIAL, laws.POISSON):
            return self._listed(chances, law, a, b)
        nodes, weights = normal_rule(self._level, self.is_rough or law != laws.NORMAL)
        parents, chances, node = self._split(chances, weights)
        values = laws.quantiles(law, a[parents], b[parents], nodes[node])
        return parents, np.where(np.isnan(values), np.nan, chances), values

    def _listed(self, chances: np.ndarray, law: int, a: np.ndarray, b: np.ndarray) -> _Parts:
        low, high = laws.quantiles(law, a, b, np.array([[-self._tail], [self._tail]]))
        sizes = np.where(np.isnan(low), 1, high - low + 1)
        self._require_few(sizes.sum())
        parents = np.repeat(np.arange(len(a)), sizes.astype(int))
        k = (low + sizes - np.cumsum(sizes))[parents] + np.arange(len(parents))
        a, b = a[parents], b[parents]
        if law == laws.POISSON:
            logs = special.xlogy(k, a) - a
        else:
            logs = special.xlogy(k, b) + special.xlog1py(a - k, -b)
            logs += special.gammaln(a + 1) - special.gammaln(a - k + 1)
        chances = chances[parents] * np.exp(logs - special.gammaln(k + 1))
        is_kept = ~(chances < self._floor)
        return parents[is_kept], chances[is_kept], k[is_kept]

    def _require_few(self, cases: float) -> None:
        if cases > _MOST_CASES:
            cure = "use fewer draws and events in a step, or 'clock events', where they come one at a time"
            raise TooManyCases("a step has too many outcomes to plan over", Place(self._system.file), cure)


class TooManyCases(ModelError):
    pass
