"""What the data say about theta at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss
from ofusym.estimation.optimise.descent import Minimum, descend, newton_step
from ofusym.estimation.optimise.lines import Walk, along
from ofusym.estimation.optimise.search import spread_over
from ofusym.estimation.quadratic import ROUNDING, Expansion

_TOLERANCE = 1e-3
_RIVALS, _NEARER_RIVALS = 3, 10


def prior(likelihood: Likelihood) -> Loss:
    """P(theta): a Gaussian with the mean and variance of the uniform law on the box."""
    low, high = likelihood.low, likelihood.high
    # Plain least squares has no scale to weigh a prior against, so there it only breaks ties.
    strength = 1e-9 if likelihood.is_unweighted else 12.0
    return Loss(likelihood, (low + high) / 2, Expansion(0.0, 0 * low, np.diag(strength / (high - low) ** 2)))


def rivals(likelihood: Likelihood, basins: Sequence[Minimum], rng: np.random.Generator) -> np.ndarray:
    """Points that the data can just tell from the first basin, and the other basins."""
    best, size = basins[0], likelihood.parameters
    steps = rng.standard_normal((_RIVALS, size))
    if likelihood.is_kinked:  # no curvature tells how near a jump is, so close in from both sides
        closer = np.geomspace(0.3, 1e-7, _NEARER_RIVALS)[:, None] * rng.choice([-1, 1], size)
        steps = np.vstack([steps, closer, -closer])
    points = np.vstack([best.theta + steps @ best.spread, *(basin.theta for basin in basins[1:])])
    return np.clip(points, likelihood.low, likelihood.high)


@dataclass(frozen=True, eq=False)
class ConfidenceSet:
    """{theta in the box: loss(theta) <= limit}. Searches use `quick`, and verify on `loss`."""

    loss: Loss
    quick: Loss
    limit: float
    basins: tuple[Minimum, ...]  # of loss + P; the first is the estimate
    leaning: Expansion | None = None  # that searches add to P, about the centre of the box

    def contains(self, theta: np.ndarray) -> bool:
        return self.loss.value(np.clip(theta, self.low, self.high)) <= self.limit

    @property
    def low(self) -> np.ndarray:
        return self.loss.likelihood.low

    @property
    def high(self) -> np.ndarray:
        return self.loss.likelihood.high

    @cached_property
    def prior(self) -> Loss:
        plain = prior(self.loss.likelihood)
        return plain.plus(self.leaning, plain.centre) if self.leaning else plain

    @cached_property
    def penalty(self) -> Loss:
        """The quick loss plus P."""
        return self.quick.plus(self.prior.quadratic, self.prior.centre)

    @cached_property
    def slack(self) -> float:
        """How far the loss may rise from the estimate."""
        return self.limit - self.quick.value(self.basins[0].theta)

    def members(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Up to `count` scattered points of the set: from all over the box, and about each basin."""
        size, is_curved = len(self.low), self.quick.sample is not None
        radius = np.sqrt(1.8 * min(max(self.slack, 0.0), 1e6))
        if not size:
            return np.empty((0, 0))
        rims = []
        for reach in (1.0, 0.5):
            directions = rng.standard_normal((count, size))
            directions[1::2] = -directions[: count - 1 : 2]
            directions *= reach * radius / np.linalg.norm(directions, axis=1, keepdims=True)
            rims += [basin.theta + directions @ basin.spread for basin in self.basins]
        anywhere = spread_over(self.low, self.high, 4 * count, rng)
        pools = [anywhere, np.clip(np.concatenate(rims), self.low, self.high)]
        if is_curved and size > 1:
            pools.insert(0, self._valley_points(count, radius, rng))
        found = [pool[self.quick.values(pool) <= self.limit] for pool in pools]
        share = -(-count // len(pools))
        return np.concatenate([pool[:share] for pool in found] + [pool[share:] for pool in found])[:count]

    def _valley_points(self, count: int, radius: float, rng: np.random.Generator) -> np.ndarray:
        """A curved valley is too thin to hit by chance: move one parameter, and let the others settle."""
        basin, turns = self.basins[0], np.arange(count)
        held = rng.permutation(len(self.low))[turns // 2 % len(self.low)]
        steps = (-1.0) ** turns * radius * rng.uniform(0.3, 1.5, count)
        points = np.tile(basin.theta, (count, 1))
        points[turns, held] += steps * np.linalg.norm(basin.spread, axis=0)[held]
        is_free = np.arange(len(self.low)) != held[:, None]
        for _ in range(2):
            points = self.penalty.stepped(np.clip(points, self.low, self.high), is_free)
        return points

    def pushed(self, start: np.ndarray, push: np.ndarray) -> np.ndarray | None:
        """The local maximum of push·theta - loss - P in the set; None if `start`'s basin is outside it.

        Where the set binds, that is the maximum for a weaker push, which is found by secant steps.
        """
        at = self.penalty(start)
        if not at.loss < np.inf:
            return None
        if self.limit == np.inf:
            return self._tilted(start, at, push)
        floor = min(self.limit - self.slack, self.quick.value(start))
        if not (room := self.limit - floor) > 0:
            return None
        walk, strength, best = Walk(most_growth=1e3), 1.0, None
        for attempt in range(12):
            theta = self._tilted(start, at, strength * push)
            rise = (self.quick.value(theta) - floor) / room
            if rise <= 1:
                best = theta
                if strength == 1 or rise > 0.97:
                    break
                start, at = best, self.penalty(best)
            # The loss rises with the square of the push, until the box stops it.
            strength = walk.after(strength, np.sqrt(max(rise, 0.0)), aim=np.sqrt(0.985))
            if not attempt:
                reach = np.sum((Minimum(start, at, False).spread @ push) ** 2)
                strength = min(strength, np.sqrt(1.97 * room / max(reach, 1e-300)))
        return best

    def _tilted(self, start: np.ndarray, at: Expansion, push: np.ndarray) -> np.ndarray:
        at = at._replace(gradient=at.gradient - push)
        if self.quick.sample is None:
            return np.clip(start + newton_step(at, self.low - start, self.high - start), self.low, self.high)
        tilted = self.penalty.plus(Expansion.zero(len(push))._replace(gradient=-push), start)
        return descend(tilted, start, self.low, self.high, 10 * _TOLERANCE, 12, at).theta

    def intervals(self, rng: np.random.Generator, is_rough: bool = False) -> np.ndarray:
        """The least and greatest value of each parameter in the set, one row each.

        For a quadratic loss, they are those of an ellipsoid that holds the set. Otherwise they are
        searched for, or if `is_rough`, taken from such ellipsoids and from a few members.
        """
        estimate, size = self.basins[0].theta, len(self.low)
        if not self.slack > 0:
            return np.column_stack([estimate, estimate])
        points = [estimate]
        if is_rough or self.quick.sample is None:
            points += [] if self.quick.sample is None else list(self.members(8, rng))
            for basin in self.basins:
                points += self._ellipsoid_corners(basin)
        else:
            points += list(self.members(64, rng))
            if self.loss.likelihood.shear:  # a search may stall in so thin a valley
                points += self._ellipsoid_corners(self.basins[0])
            for j, sign in product(range(size), (-1, 1)):
                push = sign * 1e9 * np.eye(size)[j] / (self.high - self.low)
                starts = estimate, max(points, key=lambda point: point @ push)
                points += [end for start in starts if (end := self.pushed(start, push)) is not None]
                points.append(self._last_inside(max(points, key=lambda point: point @ push), j, sign))
        return np.clip([np.min(points, 0), np.max(points, 0)], self.low, self.high).T

    def _ellipsoid_corners(self, basin: Minimum) -> list[np.ndarray]:
        # A sliver of P, at most 0.1 anywhere in the box, keeps the ellipsoid bounded.
        share = 1 / (15 * max(1, len(self.low)))
        at = basin.at.plus(self.prior(basin.theta).times(share - 1))
        at = at._replace(matrix=at.matrix + ROUNDING * np.diag(basin.at.matrix.diagonal()))
        spread = Minimum(basin.theta, at, False).spread
        step = -(spread @ at.gradient) @ spread
        room = self.limit + 0.1 - at.moved(step).loss
        reach = np.sqrt(2 * max(room, 0.0) * (spread**2).sum(axis=0))
        return [basin.theta + step - reach, basin.theta + step + reach] if room > 0 else []

    def _last_inside(self, member: np.ndarray, j: int, sign: int) -> np.ndarray:
        """Move one parameter to the edge of the set. This needs no derivative, so it also crosses jumps."""
        end = self.high[j] if sign > 0 else self.low[j]
        points = along(member, j, member[j] + (end - member[j]) * 0.8 ** np.arange(80))
        inside = np.flatnonzero(self.quick.values(points) <= self.limit)
        return points[max(0, inside[0] - 1)] if len(inside) else member


@dataclass(frozen=True, eq=False)
class Belief:
    events: int
    likelihood_set: ConfidenceSet  # {L <= Lambda + log(1/delta)}
    predictive_loss: float  # Lambda
    part_weights: np.ndarray
    misfit: float  # the mean square of the scores, which is 1 if the model is right
    contradiction: str | None  # why no theta in range explains the data
    time: float | None = None  # that the events took, under `clock events`

    @property
    def estimate(self) -> np.ndarray:
        """The minimum of L + P."""
        return self.likelihood_set.basins[0].theta

    @property
    def information(self) -> np.ndarray:
        """H, the curvature of L + P at the estimate."""
        return self.likelihood_set.basins[0].at.information

    @property
    def shrinkage(self) -> float:
        """The posterior's spread over the prior's, as a geometric mean over directions."""
        region = self.likelihood_set
        log_ratio = region.basins[0].log_volume + 0.5 * np.log(region.prior.quadratic.matrix.diagonal()).sum()
        return float(np.exp(log_ratio / max(1, len(region.low))))

    def posterior_sample(self, rng: np.random.Generator) -> np.ndarray:
        """A draw from exp(-L - P) on the box, by resampling Gaussian draws about the basins and the prior."""
        region, count = self.likelihood_set, 64
        parts = [*region.basins]
        if region.quick.sample is not None:
            parts.append(Minimum(region.prior.centre, region.prior.quadratic, True))
        draws = [p.theta + rng.standard_normal((count, len(p.theta))) @ p.spread for p in parts]
        points = np.concatenate(draws)
        inside = points[((region.low <= points) & (points <= region.high)).all(axis=1)]
        if not len(inside):
            return np.clip(points[0], region.low, region.high)
        inside = inside[region.quick.values(inside) <= max(region.limit, region.limit - region.slack + 20)]
        if not len(inside):  # a set far narrower than its curvature suggests, as at a threshold
            return self.estimate
        densities = [part.log_density(inside) for part in parts]
        log_weights = -region.penalty.values(inside) - np.logaddexp.reduce(densities)
        return inside[np.argmax(log_weights + rng.gumbel(size=len(inside)))]
