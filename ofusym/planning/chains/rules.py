"""Quadrature over the outcomes of a step. Whole ones are listed, and real ones get a rule."""

import itertools
from functools import cache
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

    def over_outcomes(self, theta: np.ndarray, points: np.ndarray, has_counts: bool) -> Cases:
        """`points` holds states and actions. Where a law's arguments are bad, the chances are NaN."""
        system, (first, size) = self._system, points.shape
        outcomes, code, split = system.outcomes, system.equations, len(system.states)
        points = np.vstack([points, np.zeros((len(outcomes), size))])
        cases = Cases(np.arange(size), np.ones(size), points)
        for j, law in enumerate(outcomes.laws):
            a, b = code.kernel("law")(cases.points[:split], cases.points[split:], theta)[0][j]
            cases = (self._listed if outcomes.is_whole[j] else self._integrated)(cases, first + j, law, a, b)
        if has_counts and outcomes.events:
            (rates,) = code.kernel("rate")(points[:split], points[split:], theta)
            for j, rate in zip(outcomes.events, rates, strict=True):
                mean = system.eps * rate[cases.owners]
                cases = self._listed(cases, first + j, laws.POISSON, mean, np.zeros_like(mean))
        if len(cases.owners) == size:
            return cases
        return cases._replace(chances=cases.chances / np.bincount(cases.owners, cases.chances)[cases.owners])

    def over_noise(self, chances: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Splits cases by some standard normal draws. Gives each part's parent, chance and draws."""
        nodes, weights = normal_rule(self._level, self.is_rough)
        parents, values, parts = np.arange(len(chances)), np.empty((0, len(chances))), chances
        for _ in range(draws):
            kept, node, parts = self._split(parts, weights)
            parents, values = parents[kept], np.vstack([values[:, kept], nodes[node]])
        return parents, parts, values

    def _split(self, chances: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._require_few(len(chances) * len(weights))
        parts = np.outer(chances, weights)
        parents, node = np.nonzero(~(parts < self._floor))
        return parents, node, parts[parents, node]

    def _integrated(self, cases: Cases, row: int, law: int, a: np.ndarray, b: np.ndarray) -> Cases:
        nodes, weights = normal_rule(self._level, self.is_rough or law != laws.NORMAL)
        parents, node, chances = self._split(cases.chances, weights)
        return _children(
            cases, parents, chances, row, laws.quantiles(law, a[parents], b[parents], nodes[node])
        )

    def _listed(self, cases: Cases, row: int, law: int, a: np.ndarray, b: np.ndarray) -> Cases:
        if law == laws.BERNOULLI:
            law, a, b = laws.BINOMIAL, np.ones_like(a), a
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
        chances = cases.chances[parents] * np.exp(logs - special.gammaln(k + 1))
        is_kept = ~(chances < self._floor)
        return _children(cases, parents[is_kept], chances[is_kept], row, k[is_kept])

    def _require_few(self, cases: float) -> None:
        if cases > _MOST_CASES:
            cure = "use fewer draws and events in a step, or 'clock events', where they come one at a time"
            raise TooManyCases("a step has too many outcomes to plan over", Place(self._system.file), cure)


class TooManyCases(ModelError):
    pass


def _children(cases: Cases, parents: np.ndarray, chances: np.ndarray, row: int, values: np.ndarray) -> Cases:
    points = cases.points.take(parents, axis=1)
    points[row] = values
    return Cases(cases.owners[parents], np.where(np.isnan(values), np.nan, chances), points)
