"""Estimation along one trajectory, with a confidence set that is valid at all times at once.

The set is {theta: L(theta) <= Lambda + log(1/delta)}, where exp(-Lambda) is the density that was
predicted for the data, each episode's before it began. Then exp(L(theta*) - Lambda) is a martingale
of mean one, and by Ville's inequality theta* leaves the set with probability at most delta.

With Gaussian steps of known variance, an episode's prediction linearises the drift at the last
estimate and averages over N(estimate, H⁻¹). With walls or unknown noise, it averages the model's own
density over draws from that law, or once the estimate has settled, takes it at the estimate.
"""

import copy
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
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.online.belief import Belief, ConfidenceSet, prior, rivals
from ofusym.estimation.online.budgets import DUE, SURPRISED, UNDEFINED, Budgets, absorb
from ofusym.estimation.online.contradiction import contradiction_in, half_squares
from ofusym.estimation.online.screening import (
    Doubted,
    explanations,
    linearised_loss,
    predicted_loss,
    tolerances,
)
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.optimise.reweighting import find_optimum
from ofusym.estimation.optimise.search import ROUTINE, polished, spread_over
from ofusym.estimation.quadratic import Expansion, inverse_root
from ofusym.estimation.shear import SHARP, Shear, shear_for
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import doubles

# One step of an equation with no noise counts as fixing a parameter to this share of its range.
_EXACT_RESOLUTION = 0.01
_UNSETTLED_EVENTS, _PREDICTING_DRAWS = 4096, 32
_PLAUSIBLE, _NOISE_LEVELS = 64, 8
# A record with a greater loss at the estimate would drown the others in the episode's sums.
_FAR = 1e7
# The chance, in all, that is predicted for such records where the model's own density is used otherwise.
_FAR_CHANCE = 1e-6
_SEARCH, _PREDICTION, _SCREENING, _FORGETTING = 10, 11, 12, 14  # purposes of random streams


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
    information: np.ndarray  # in the likelihood's coordinates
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
        self.episode = Episode(
            0, 1.0, 0.0, start.quadratic.sheared(likelihood.shear).matrix, start.centre[None]
        )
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
        if not self.events and first < size and self._shear(records, first):
            last_event = 1
        while first < size and not self.is_due:
            if self.doubted.is_sequel(records, first):
                first += 1
                continue
            if self._history.room <= 0:
                self._forget()
            last = size
            if size > first + 1:
                last = first + int(
                    min(size - first, last_event - self.events, likelihood.stride, self._history.room)
                )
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
        return Estimator(copy.copy(self.likelihood), self.delta, self._seed)  # each has its own coordinates

    def _forget(self) -> None:
        """The basins are those that the last re-plan found, on at least half of the records as a rule."""
        likelihood, rng = self.likelihood, self.rng(_FORGETTING)
        if self.episode.first_event < _UNSETTLED_EVENTS and not likelihood.is_gaussian:
            self._settle(self.events)  # its prediction needs the records
        loss = self._penalised(self._history.loss(self._budgets.prices[0, :, COUNT], self.episode.basins[0]))
        basins = polished(loss, self.episode.basins, rng)
        self._history.forget(basins[0].theta, rivals(likelihood, basins, rng), rng)
        self.episode = self.episode._replace(basins=np.array([basin.theta for basin in basins]))

    def best_for(self, records: Records) -> np.ndarray:
        """The fit to these records alone that is nearest the estimate."""
        sample, weights = Sample(records.table, (records.size,)), self._budgets.prices[0, :, COUNT]
        loss = self._penalised(Loss.over(self.likelihood, sample, weights))
        return ROUTINE.descend(loss, self.episode.basins[0]).theta

    def _penalised(self, loss: Loss) -> Loss:
        penalty = prior(self.likelihood)
        return loss.plus(penalty.quadratic, penalty.centre)

    def _shear(self, records: Records, first: int) -> bool:
        """The first record shows the level of the states, and so which slopes will repeat others."""
        likelihood, record = self.likelihood, records.take(slice(first, first + 1)).table
        widths = likelihood.high - likelihood.low

        def information(theta: np.ndarray) -> np.ndarray:
            return likelihood.expansion(likelihood.sums(record, theta[None])[0, 0]).information

        if (information(self._budgets.thetas[0]).diagonal() * widths**2).max(initial=0.0) <= SHARP:
            return False
        theta, known = self._explanation(record), self._known()
        if theta is None or not likelihood.shear_as(shear_for(information(theta), widths)):
            return False
        # The budgets were priced in the old coordinates, so the episode ends here.
        self.episode = self.episode._replace(
            information=known.sheared(likelihood.shear).matrix, last_event=1.0
        )
        return True

    def _known(self) -> Expansion:
        """The curvature when the episode began."""
        return Expansion(0.0, 0 * self.likelihood.low, self.episode.information, self.likelihood.shear)

    def _explanation(self, record: np.ndarray) -> np.ndarray | None:
        known = self._known(), self._budgets.prices[0, :, COUNT], self._budgets.allowed
        theta = next(explanations(self.likelihood, record, self.episode.basins, *known), None)
        if theta is None:
            theta = next(explanations(self.likelihood, record, self._plausible_thetas(), *known), None)
        return theta

    def _judge(self, record: Records, is_defined: bool) -> None:
        """A step that only the estimate cannot explain refutes it, and so ends the episode."""
        budgets, table = self._budgets, record.table
        if (theta := self._explanation(table)) is None:
            self.doubted.add(record, budgets.thetas[0])
            return
        if not is_defined:
            plausible = np.vstack([self.episode.basins, self._plausible])
            self._add_as_episode(table, theta, predicted_loss(self.likelihood, table, plausible))
        elif (loss := self._far_loss(record)) is not None:
            self._add_as_episode(table, theta, loss)
        else:
            lenient = budgets._replace(allowed=np.full_like(budgets.allowed, np.inf))
            self._absorb(self.likelihood.address, table, 0, 1, lenient, *self._accounts[1:])
            self._history.add(table)
        self.episode = self.episode._replace(basins=np.vstack([theta, self.episode.basins]))
        self.events, self.is_due = self.events + 1, True

    def _plausible_thetas(self) -> np.ndarray:
        if not len(self._plausible):
            region = self.belief().likelihood_set
            members = region.members(_PLAUSIBLE, self.rng(_SCREENING))
            best, rng = region.basins[0], self.rng(_SCREENING)
            near = np.vstack([self._noisier(best.theta, rng), rivals(self.likelihood, region.basins, rng)])
            near = near[region.quick.values(near) <= region.limit]
            self._plausible = np.vstack([*(basin.theta for basin in region.basins), *members, *near])
        return self._plausible

    def _noisier(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With other levels of noise. The first few steps are fitted with none at all."""
        likelihood = self.likelihood
        anywhere = spread_over(likelihood.low, likelihood.high, _NOISE_LEVELS, rng)
        return np.where(likelihood.is_in_noise, anywhere, theta)[
            : None if likelihood.is_in_noise.any() else 0
        ]

    def _far_loss(self, record: Records) -> float | None:
        """The predictive loss of a record that is far from the estimate's prediction; None for any other."""
        likelihood, theta, box = self.likelihood, self._budgets.thetas[0], self.likelihood.system.states
        is_on_wall = ((box.low >= record.next_states.T) | (box.high <= record.next_states.T)).any()
        if is_on_wall or not likelihood.sums(record.table, theta[None], slopes=False)[0, 0, LOSS] > _FAR:
            return None
        known = self._known().plus(likelihood.expansion(self._budgets.sums[0]))
        # Over all steps, these chances sum to _FAR_CHANCE.
        chance = 1.0 if likelihood.is_gaussian else _FAR_CHANCE / (self.events + 1) / (self.events + 2)
        return linearised_loss(likelihood, record.table, Minimum(theta, known, False)) - math.log(chance)

    def _add_as_episode(self, record: np.ndarray, theta: np.ndarray, own_loss: float) -> None:
        """The estimate is of no use for this record, so it is an episode to itself."""
        self._settle(self.events + 1, own_loss)
        self._history.add_apart(record, theta)
        self._history.begin(theta, self._budgets.sums)

    def _settle(self, first_event: int, more_loss: float = 0.0) -> None:
        """Close the account of what was predicted so far, and go on with the same budgets."""
        loss = self.episode.predictive_loss + self._episode_predictive_loss() + more_loss
        self._open(self._budgets._replace(sums=np.zeros_like(self._budgets.sums)))
        self.episode = self.episode._replace(first_event=first_event, predictive_loss=loss)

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
        if basins[0].at.shear is not self.likelihood.shear:
            self.likelihood.shear_as(basins[0].at.shear)
        # Each budget is a trace against the new information; so is a divergence, if the loss is quadratic.
        shear, steps = (
            self.likelihood.shear,
            (thetas[1:] - thetas[0])[: None if self.likelihood.is_quadratic else 0],
        )
        steps, information = steps @ shear.forward.T if shear else steps, basins[0].at.sheared(shear).matrix
        spread = inverse_root(information) if shear else basins[0].spread
        matrices = [spread.T @ spread, *(0.5 * np.outer(step, step) for step in steps)]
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
        self.episode = Episode(self.events, float(last_event), belief.predictive_loss, information, centres)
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
        found = found.sheared_afresh(penalty) if self.likelihood.shear else found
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
        at, theta = likelihood.expansion(self._budgets.sums[0]), self._budgets.thetas[0]
        before, first, loss = Minimum(theta, self._known(), True), episode.first_event, at.loss
        if likelihood.is_gaussian:
            after = Minimum(theta, before.at.plus(at), True)
            return (
                loss - 0.5 * np.sum((after.spread @ at.gradient) ** 2) + before.log_volume - after.log_volume
            )
        if first >= _UNSETTLED_EVENTS or likelihood.has_memory:
            return loss
        rng, low, high = self.rng(_PREDICTION, first), likelihood.low, likelihood.high
        draws = theta + rng.standard_normal((_PREDICTING_DRAWS, len(low))) @ before.spread
        # A few draws from all over the box cap what a badly wrong early estimate can cost.
        anywhere = spread_over(low, high, _PREDICTING_DRAWS // 8, rng)
        draws = np.concatenate([np.clip(draws, low, high), anywhere, self._noisier(theta, rng)])
        losses = self._history.latest_losses(draws)
        losses = np.append(np.nan_to_num(losses, nan=np.inf), [loss] * (_PREDICTING_DRAWS // 8))
        return math.log(len(losses)) - np.logaddexp.reduce(-losses)

    def arrays(self) -> dict[str, np.ndarray]:
        fields = {
            "events": self.events,
            "is_due": self.is_due,
            **self.doubted.arrays(),
            "plausible": self._plausible,
            **({"shear": self.likelihood.shear.forward} if self.likelihood.shear else {}),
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
        if "shear" in arrays:
            self.likelihood.shear_as(Shear(stored_array(arrays, "shear", (size, size))))
        self.events, self.is_due = int(events), bool(is_due)
        self.doubted.restore(arrays)
        self._plausible = stored_array(arrays, "plausible", (None, size))
        self.episode = Episode(int(first), float(np.ceil(last)), predictive_loss, information, basins)
        self._history.restore(arrays, thetas[0], budgets.sums)
        self._open(budgets)
