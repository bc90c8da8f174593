"""Estimation along one trajectory, with a confidence set that is valid at all times at once.

The set is {theta: L(theta) <= Lambda + log(1/delta)}, where exp(-Lambda) is the density that was
predicted for the data, each episode's before it began. Then exp(L(theta*) - Lambda) is a martingale
of mean one, and by Ville's inequality theta* leaves the set with probability at most delta.

With Gaussian steps of known variance, an episode's prediction linearises the drift at the last
estimate and averages over N(estimate, H⁻¹). With walls or unknown noise, it averages the model's own
density over draws from that law, or once the estimate has settled, takes it at the estimate.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.history import history_for
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, GRADIENT, LOSS
from ofusym.estimation.online.belief import Belief, ConfidenceSet, prior
from ofusym.estimation.online.budgets import DUE, UNDEFINED, Budgets, absorb
from ofusym.estimation.optimise.descent import Minimum, inverse_root
from ofusym.estimation.optimise.reweighting import find_optimum
from ofusym.estimation.optimise.search import ROUTINE, spread_over
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import doubles

# One step of an equation with no noise counts as fixing a parameter to this share of its range.
_EXACT_RESOLUTION = 0.01
_UNSETTLED_EVENTS, _PREDICTING_DRAWS = 4096, 32
_SEARCH, _PREDICTION = 10, 11  # purposes of random streams


@dataclass(frozen=True, eq=False)
class Watch:
    """When an episode ends: at the first event that passes any of these limits."""

    events: float = math.inf  # in all, not only in this episode
    information: float = math.inf  # on trace(H⁻¹ ΔH); at 1, det H has grown by a factor from 2 to e
    divergence: float = math.inf  # on the Kullback-Leibler divergence of any of `thetas` from the estimate
    thetas: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    head_start: np.ndarray | float = 0.0  # divergence that each of `thetas` already has


class _Episode(NamedTuple):
    first_event: int
    last_event: float  # the latest at which it may end
    predictive_loss: float  # of all before it
    information: np.ndarray
    basins: np.ndarray


class Estimator:
    """Its random searches depend only on `seed` and on the number of events seen."""

    def __init__(self, likelihood: Likelihood, delta: float, seed: tuple[int, ...]) -> None:
        self.likelihood, self.delta, self._seed = likelihood, delta, seed
        self.events, self.is_due = 0, True
        self._history = history_for(likelihood)
        start, sums = prior(likelihood), np.zeros((likelihood.parts, likelihood.width))
        self._episode = _Episode(0, 1.0, 0.0, start.quadratic.information, start.centre[None])
        self._open(Budgets(start.centre[None], 0 * sums[None], np.full(1, np.inf), np.zeros(1), sums))

    def rng(self, purpose: int, events: int | None = None) -> np.random.Generator:
        key = (*self._seed[1:], purpose, self.events if events is None else events)
        return np.random.default_rng(np.random.SeedSequence(self._seed[0], spawn_key=key))

    def observe(self, records: Records, first: int = 0) -> int:
        """Take in records from `first` on, until the episode ends. Returns where it stopped.

        One at which the model is undefined is left out.
        """
        table, likelihood, last_event = records.table, self.likelihood, self._episode.last_event
        size = table.shape[1]
        while first < size and not self.is_due:
            last = size
            if size > first + 1:
                last = first + int(min(size - first, last_event - self.events, likelihood.stride))
            end, outcome = self._absorb(likelihood.address, table, first, last, *self._accounts)
            self._history.add(table if end - first == size else table[:, first:end])
            self.events += end - first
            self.is_due = outcome == DUE or self.events >= last_event
            first = end + (outcome == UNDEFINED)
        return first

    @cached_property
    def _absorb(self) -> Callable[..., tuple[int, int]]:
        return for_types_of(absorb, 0, np.empty((0, 0)), 0, 0, *self._accounts)

    def begin(self, belief: Belief, watch: Watch) -> None:
        """Start an episode from the current belief."""
        size, basins = self.likelihood.parameters, belief.likelihood_set.basins
        thetas = doubles(np.vstack([belief.estimate, *watch.thetas]))
        # Each budget is a trace against the new information; so is a divergence, if the loss is quadratic.
        steps = thetas[1:] - thetas[0] if self.likelihood.is_quadratic else []
        matrices = [basins[0].spread.T @ basins[0].spread, *(0.5 * np.outer(step, step) for step in steps)]
        prices = np.zeros((len(matrices), self.likelihood.parts, self.likelihood.width))
        prices[:, :, COUNT] = belief.part_weights
        for price, matrix in zip(prices, matrices, strict=True):
            # The sums hold only the lower triangle, so entries off the diagonal count twice.
            doubled = 2 * matrix - np.diag(matrix.diagonal())
            price[:, GRADIENT + size :] = belief.part_weights[:, None] * doubled.ravel()
        limits = np.array([watch.information, *[watch.divergence] * len(watch.thetas)])
        spent = np.zeros(len(thetas))
        spent[1:] = watch.head_start
        last_event, centres = max(np.ceil(watch.events), self.events + 1), np.array([b.theta for b in basins])
        self._episode = _Episode(
            self.events, float(last_event), belief.predictive_loss, belief.information, centres
        )
        self._open(Budgets(thetas, prices, limits, spent, np.zeros_like(prices[0])))
        self._history.begin(thetas[0], self._budgets.sums)
        self.is_due = False

    def allow_divergence(self, limit: float) -> None:
        """Raise the episode's limit on divergence, and let it go on if that was all that ended it."""
        budgets = self._budgets
        budgets.limits[1:] = limit
        self.is_due = self.events >= self._episode.last_event or not (budgets.spent <= budgets.limits).all()

    def _open(self, budgets: Budgets) -> None:
        self._budgets, thetas = budgets, budgets.thetas
        carry = self._history.carry(np.concatenate([thetas[:1], thetas]))
        fresh = np.empty((1, *budgets.sums.shape))
        divergences = np.empty((len(thetas) - len(budgets.prices), self.likelihood.parts, GRADIENT))
        self._accounts = budgets, carry, carry.copy(), np.empty(len(thetas)), fresh, divergences

    def belief(self) -> Belief:
        """Fit everything seen so far. This changes nothing, so it may be asked for at any time."""
        known, penalty = list(self._episode.basins), prior(self.likelihood)
        found = find_optimum(self._history, known, _EXACT_RESOLUTION, ROUTINE, self.rng(_SEARCH), penalty)
        predictive_loss = self._episode.predictive_loss + self._episode_predictive_loss()
        # The exact parts vanish at the truth, or else are at their least near the estimate.
        limit = predictive_loss + math.log(1 / self.delta) + found.weights[1:] @ found.exact_sums[:, LOSS]
        theta = found.best.theta
        quick = found.loss.approximated(theta, found.best.at.plus(penalty(theta).times(-1)))
        region = ConfidenceSet(found.loss, quick, limit, found.basins)
        return Belief(
            self.events, region, predictive_loss, found.weights, self._contradiction(region, found.best)
        )

    def _episode_predictive_loss(self) -> float:
        likelihood, episode = self.likelihood, self._episode
        loss, gradient, gained = likelihood.expansion(self._budgets.sums[0])
        before, first = inverse_root(episode.information), episode.first_event
        if likelihood.is_gaussian:
            after = inverse_root(episode.information + gained)
            return (
                loss
                - 0.5 * np.sum((after @ gradient) ** 2)
                + np.log(before.diagonal() / after.diagonal()).sum()
            )
        if first >= _UNSETTLED_EVENTS or likelihood.has_memory:
            return loss
        rng, low, high = self.rng(_PREDICTION, first), likelihood.low, likelihood.high
        draws = self._budgets.thetas[0] + rng.standard_normal((_PREDICTING_DRAWS, len(low))) @ before
        # A few draws from all over the box cap what a badly wrong early estimate can cost.
        draws = np.concatenate(
            [np.clip(draws, low, high), spread_over(low, high, _PREDICTING_DRAWS // 8, rng)]
        )
        losses = self._history.latest_losses(draws)
        losses = np.append(np.nan_to_num(losses, nan=np.inf), [loss] * (_PREDICTING_DRAWS // 8))
        return math.log(len(losses)) - np.logaddexp.reduce(-losses)

    def _contradiction(self, region: ConfidenceSet, best: Minimum) -> str | None:
        likelihood = self.likelihood
        if likelihood.is_unweighted or not likelihood.parameters:
            return None
        surprise = math.log(1 / self.delta) + 2 * math.log(2 + self.events)
        terms = self.events * len(likelihood.steps.states)
        # Twice the loss is chi-squared with at most this many terms; the margin forgives a rough noise level.
        if _half_squares(region) > 1.5 * terms + 2 * surprise:
            return "the steps stray from the model much further than its noise allows"
        at_top = (best.theta >= likelihood.high) & (best.at.gradient < 0)
        # Less noise than the range allows does no harm.
        at_bottom = (best.theta <= likelihood.low) & (best.at.gradient > 0) & ~likelihood.is_in_noise
        outward = best.at.gradient * (at_top | at_bottom)
        if 0.5 * np.sum((best.spread @ outward) ** 2) > surprise + likelihood.parameters or region.slack < 0:
            names = [
                name for name, push in zip(likelihood.system.parameters.names, outward, strict=True) if push
            ]
            return f"the data point beyond the range of {', '.join(names[:6]) or 'the parameters'}"
        return None

    def arrays(self) -> dict[str, np.ndarray]:
        fields = {
            "events": self.events,
            "is_due": self.is_due,
            **self._episode._asdict(),
            **self._budgets._asdict(),
        }
        return {name: np.asarray(value) for name, value in fields.items()} | self._history.arrays()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The reverse of `arrays`. Compiled code trusts these shapes, so a wrong one raises ValueError."""
        size, sums = self.likelihood.parameters, self._budgets.sums.shape
        events, is_due, first, last, predictive_loss = (
            stored_array(arrays, name, ()).item()
            for name in ("events", "is_due", "first_event", "last_event", "predictive_loss")
        )
        thetas, basins = (stored_array(arrays, name, (None, size)) for name in ("thetas", "basins"))
        if not (0 <= first <= events <= last - 1 + is_due and len(thetas) and len(basins)):
            raise ValueError("its episodes are out of order")
        budgets = Budgets(
            thetas,
            stored_array(arrays, "prices", (len(thetas) if self.likelihood.is_quadratic else 1, *sums)),
            stored_array(arrays, "limits", (len(thetas),)),
            stored_array(arrays, "spent", (len(thetas),)),
            stored_array(arrays, "sums", sums),
        )
        information = stored_array(arrays, "information", (size, size))
        self.events, self.is_due = int(events), bool(is_due)
        self._episode = _Episode(int(first), float(np.ceil(last)), predictive_loss, information, basins)
        self._history.restore(arrays, thetas[0], budgets.sums)
        self._open(budgets)


def _half_squares(region: ConfidenceSet) -> float:
    """Of the residuals over their deviations, at the estimate; 0 if the noise is unknown or meets a wall."""
    likelihood, sample = region.loss.likelihood, region.quick.sample
    if likelihood.is_gaussian:
        return region.limit - region.slack
    if sample is None or likelihood.steps.has_walls or likelihood.is_in_noise.any():
        return 0.0
    table = doubles(sample.table[:, : sample.size])
    errors, variances = likelihood.steps.residuals(table, region.basins[0].theta, likelihood.stride)
    squares = np.divide(errors**2, variances, out=np.zeros_like(errors), where=variances > 0).sum(axis=0)
    return 0.5 * float(squares @ sample.weights if len(sample.weights) else squares.sum())
