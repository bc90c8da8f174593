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
from ofusym.estimation.online.budgets import DUE, SURPRISED, UNDEFINED, Budgets, absorb
from ofusym.estimation.online.contradiction import contradiction_in, half_squares
from ofusym.estimation.online.screening import Doubted, explanations, predicted_loss, tolerances
from ofusym.estimation.optimise.descent import inverse_root
from ofusym.estimation.optimise.reweighting import find_optimum
from ofusym.estimation.optimise.search import ROUTINE, spread_over
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import doubles

# One step of an equation with no noise counts as fixing a parameter to this share of its range.
_EXACT_RESOLUTION = 0.01
_UNSETTLED_EVENTS, _PREDICTING_DRAWS = 4096, 32
_PLAUSIBLE = 64
_SEARCH, _PREDICTION, _SCREENING = 10, 11, 12  # purposes of random streams


@dataclass(frozen=True, eq=False)
class Watch:
    """When an episode ends: at the first event that passes any of these limits."""

    events: float = math.inf  # in all, not only in this episode
    information: float = math.inf  # on trace(H⁻¹ ΔH); at 1, det H has grown by a factor from 2 to e
    divergence: float = math.inf  # on the Kullback-Leibler divergence of any of `thetas` from the estimate
    thetas: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    head_start: np.ndarray | float = 0.0  # divergence that each of `thetas` already has


class Episode(NamedTuple):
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
        self.doubted = Doubted(likelihood)
        self._plausible = np.empty((0, likelihood.parameters))  # found when an episode first needs them
        self._history = history_for(likelihood)
        start, sums = prior(likelihood), np.zeros((likelihood.parts, likelihood.width))
        self.episode = Episode(0, 1.0, 0.0, start.quadratic.information, start.centre[None])
        self._open(
            Budgets(
                start.centre[None],
                0 * sums[None],
                np.full(1, np.inf),
                np.zeros(1),
                sums,
                np.full(likelihood.parts, np.inf),
            )
        )

    def rng(self, purpose: int, events: int | None = None) -> np.random.Generator:
        key = (*self._seed[1:], purpose, self.events if events is None else events)
        return np.random.default_rng(np.random.SeedSequence(self._seed[0], spawn_key=key))

    def observe(self, records: Records, first: int = 0) -> int:
        """Take in records from `first` on, until the episode ends. Returns where it stopped.

        One that no plausible theta explains is set aside. So is the next, which starts from the same reading.
        """
        table, likelihood, last_event = records.table, self.likelihood, self.episode.last_event
        size = table.shape[1]
        while first < size and not self.is_due:
            if self.doubted.is_sequel(records, first):
                first += 1
                continue
            last = size
            if size > first + 1:
                last = first + int(min(size - first, last_event - self.events, likelihood.stride))
            end, outcome = self._absorb(likelihood.address, table, first, last, *self._accounts)
            self._history.add(table if end - first == size else table[:, first:end])
            self.events += end - first
            self.is_due = outcome == DUE or self.events >= last_event
            first = end
            if outcome in (UNDEFINED, SURPRISED):
                self._judge(records.take(slice(end, end + 1)), outcome == SURPRISED)
                first += 1
        return first

    def study(self, records: Records) -> None:
        """Take in all the records, fitting again as often as an agent would."""
        position = 0
        while position < records.size:
            if self.is_due:
                self.begin(self.belief(), Watch(events=2 * self.events, information=1.0))
            position = self.observe(records, position)

    def successor(self) -> "Estimator":
        """One that has seen nothing."""
        return Estimator(self.likelihood, self.delta, self._seed)

    def _judge(self, record: Records, is_defined: bool) -> None:
        """A step that only the estimate cannot explain refutes it, and so ends the episode."""
        budgets, table = self._budgets, record.table
        known = self.episode.information, budgets.prices[0, :, COUNT], budgets.allowed
        theta = next(explanations(self.likelihood, table, self.episode.basins, *known), None)
        if theta is None:
            theta = next(explanations(self.likelihood, table, self._plausible_thetas(), *known), None)
        if theta is None:
            self.doubted.add(record, budgets.thetas[0])
            return
        if is_defined:
            lenient = budgets._replace(allowed=np.full_like(budgets.allowed, np.inf))
            self._absorb(self.likelihood.address, table, 0, 1, lenient, *self._accounts[1:])
            self._history.add(table)
        else:
            self._add_as_episode(table, theta)
        self.episode = self.episode._replace(basins=np.vstack([theta, self.episode.basins]))
        self.events, self.is_due = self.events + 1, True

    def _plausible_thetas(self) -> np.ndarray:
        if not len(self._plausible):
            region = self.belief().likelihood_set
            members = region.members(_PLAUSIBLE, self.rng(_SCREENING))
            self._plausible = np.vstack([*(basin.theta for basin in region.basins), *members])
        return self._plausible

    def _add_as_episode(self, record: np.ndarray, theta: np.ndarray) -> None:
        """The estimate predicted nothing for this record, so it is an episode to itself."""
        loss = self.episode.predictive_loss + self._episode_predictive_loss()
        loss += predicted_loss(self.likelihood, record, np.vstack([self.episode.basins, self._plausible]))
        self._open(self._budgets._replace(sums=np.zeros_like(self._budgets.sums)))
        self._history.add(record)
        self._history.begin(theta, self._budgets.sums)
        self.episode = self.episode._replace(first_event=self.events + 1, predictive_loss=loss)

    def episode_expansion(self) -> Expansion:
        """The loss of this episode's records, at the estimate that it began with."""
        return self.likelihood.expansion(self._budgets.prices[0, :, COUNT] @ self._budgets.sums)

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
        self.episode = Episode(
            self.events, float(last_event), belief.predictive_loss, belief.information, centres
        )
        allowed = tolerances(self.likelihood, belief.part_weights, belief.misfit)
        self._open(Budgets(thetas, prices, limits, spent, np.zeros_like(prices[0]), allowed))
        self._plausible = self._plausible[:0]
        self._history.begin(thetas[0], self._budgets.sums)
        self.is_due = False

    def allow_divergence(self, limit: float) -> None:
        """Raise the episode's limit on divergence, and let it go on if that was all that ended it."""
        budgets = self._budgets
        budgets.limits[1:] = limit
        self.is_due = self.events >= self.episode.last_event or not (budgets.spent <= budgets.limits).all()

    def _open(self, budgets: Budgets) -> None:
        self._budgets, thetas = budgets, budgets.thetas
        carry = self._history.carry(np.concatenate([thetas[:1], thetas]))
        fresh = np.empty((1, *budgets.sums.shape))
        divergences = np.empty((len(thetas) - len(budgets.prices), self.likelihood.parts, GRADIENT))
        self._accounts = budgets, carry, carry.copy(), np.empty(len(thetas)), fresh, divergences

    def belief(self) -> Belief:
        """Fit everything seen so far. This changes nothing, so it may be asked for at any time."""
        known, penalty = list(self.episode.basins), prior(self.likelihood)
        found = find_optimum(self._history, known, _EXACT_RESOLUTION, ROUTINE, self.rng(_SEARCH), penalty)
        predictive_loss = self.episode.predictive_loss + self._episode_predictive_loss()
        # The exact parts vanish at the truth, or else are at their least near the estimate.
        limit = predictive_loss + math.log(1 / self.delta) + found.weights[1:] @ found.exact_sums[:, LOSS]
        theta = found.best.theta
        quick = found.loss.approximated(theta, found.best.at.plus(penalty(theta).times(-1)))
        region = ConfidenceSet(found.loss, quick, limit, found.basins)
        squares, terms = half_squares(region), self.events * len(self.likelihood.steps.states)
        contradiction = contradiction_in(
            region, squares, terms, math.log(1 / self.delta) + 2 * math.log(2 + self.events)
        )
        return Belief(
            self.events, region, predictive_loss, found.weights, 2 * squares / max(1, terms), contradiction
        )

    def _episode_predictive_loss(self) -> float:
        likelihood, episode = self.likelihood, self.episode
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

    def arrays(self) -> dict[str, np.ndarray]:
        fields = {
            "events": self.events,
            "is_due": self.is_due,
            **self.doubted.arrays(),
            "plausible": self._plausible,
            **self.episode._asdict(),
            **self._budgets._asdict(),
        }
        return {name: np.asarray(value) for name, value in fields.items()} | self._history.arrays()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The reverse of `arrays`. Compiled code trusts these shapes, so a wrong one raises ValueError."""
        size, sums = self.likelihood.parameters, self._budgets.sums.shape
        defaults = {"plausible": np.empty((0, size)), **self.doubted.arrays()}
        defaults["allowed"] = tolerances(self.likelihood, np.eye(sums[0])[0], 1.0)
        arrays = {**defaults, **arrays}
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
            stored_array(arrays, "allowed", sums[:1]),
        )
        information = stored_array(arrays, "information", (size, size))
        self.events, self.is_due = int(events), bool(is_due)
        self.doubted.restore(arrays)
        self._plausible = stored_array(arrays, "plausible", (None, size))
        self.episode = Episode(int(first), float(np.ceil(last)), predictive_loss, information, basins)
        self._history.restore(arrays, thetas[0], budgets.sums)
        self._open(budgets)
