"""Estimation along one trajectory, with a confidence set that is valid at all times at once.

The set is {theta: L(theta) <= Lambda + log(1/delta)}, where exp(-Lambda) is the density that was
predicted for the data, each episode's before it began. Then exp(L(theta*) - Lambda) is a martingale
of mean one, and by Ville's inequality theta* leaves the set with probability at most delta.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.estimation.history import History
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import GRADIENT, LOSS
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.online import prediction
from ofusym.estimation.online.belief import Belief, ConfidenceSet, prior, rivals
from ofusym.estimation.online.budgets import DUE, SURPRISED, UNDEFINED, Budgets, Watch, absorb
from ofusym.estimation.online.contradiction import contradiction_in, half_squares
from ofusym.estimation.online.plateaus import centred
from ofusym.estimation.online.screening import Doubted
from ofusym.estimation.optimise.descent import Minimum
from ofusym.estimation.optimise.reweighting import find_optimum
from ofusym.estimation.optimise.search import ROUTINE, polished
from ofusym.estimation.quadratic import Expansion
from ofusym.estimation.shear import Shear
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.records import Records

# One step of an equation with no noise counts as fixing a parameter to this share of its range.
_EXACT_RESOLUTION = 0.01
# After so many, the estimate alone predicts nearly as well as an average over draws.
_UNSETTLED_EVENTS = 4096
_PLAUSIBLE = 64
# A slope can fall as well as rise, so it is looked at only when the episode's length is a power of this.
_LOOKS = 3
_SEARCH, _PREDICTION, _SCREENING, _FORGETTING = 10, 11, 12, 14  # purposes of random streams


class Episode(NamedTuple):
    first_event: int
    last_event: float  # the latest at which it may end
    predictive_loss: float  # of all before it
    information: np.ndarray  # in the likelihood's coordinates
    basins: np.ndarray
    surprise: float = math.inf  # as in its watch


class Estimator(ABC):
    """Its random searches depend only on `seed` and on the number of events seen."""

    def __init__(self, likelihood: Likelihood, delta: float, seed: tuple[int, ...], history: History) -> None:
        self.likelihood, self.delta, self._seed, self._history = likelihood, delta, seed, history
        self.events, self.is_due = 0, True
        self.unscored = 0  # of the events, those that have no term in the loss
        self.doubted, self._is_wary = Doubted(likelihood), True
        self._plausible = np.empty((0, likelihood.parameters))  # found when an episode first needs them
        start = prior(likelihood)
        self.episode = Episode(
            0, 1.0, 0.0, start.quadratic.sheared(likelihood.shear).matrix, start.centre[None]
        )
        self._open(Budgets.unlimited(likelihood, start.centre))
        self._next_look = math.inf

    @abstractmethod
    def successor(self) -> "Estimator":
        """One that has learned nothing, for the records that follow."""

    @abstractmethod
    def residuals(self, records: Records, is_refitted: bool) -> tuple[Records, list[Residuals]]:
        """Of the latest steps that were learned from: at the estimate, or else at their own best fit."""

    @abstractmethod
    def _take_warily(self, record: Records) -> None:
        """Take in a copy of one record. It is called for as long as `_is_wary` is set."""

    @abstractmethod
    def _judge(self, record: Records, is_defined: bool) -> None:
        """Learn from a copy of a record that surprised the estimate, or else set it aside."""

    def end_run(self) -> None:  # noqa: B027
        """The next record will not follow from the last."""

    def filtered(self, theta: np.ndarray) -> np.ndarray | None:
        """The moments of the filter after the last record, if there is a filter and its run goes on."""
        return None

    def rng(self, purpose: int, events: int | None = None) -> np.random.Generator:
        key = (*self._seed[1:], purpose, self.events if events is None else events)
        return np.random.default_rng(np.random.SeedSequence(self._seed[0], spawn_key=key))

    def observe(self, records: Records, first: int = 0) -> int:
        """Take in records from `first` on, until the episode ends. Returns where it stopped."""
        size = records.table.shape[1]
        while first < size and not self.is_due:
            if self._history.room <= 0:
                self._forget()
            if self._is_wary:
                self._take_warily(_copied(records, first))
                first += 1
            elif size == first + 1:
                first = self._take(records, first, size)
            else:
                steps = min(self.episode.last_event, self._next_look) - self.events
                most = min(size - first, steps, self.likelihood.stride, self._history.room)
                first = self._take(records, first, first + int(most))
            if self.events >= self._next_look:
                self.is_due = self.is_due or self._is_surprised()
                self._set_next_look()
        return first

    def _set_next_look(self) -> None:
        length = _LOOKS if self.episode.surprise < math.inf else math.inf
        while self.episode.first_event + length <= self.events:
            length *= _LOOKS
        self._next_look = self.episode.first_event + length

    def _is_surprised(self) -> bool:
        """The slope's variance is the new information, plus what the estimate's own error makes of that."""
        budgets, size, shear = self._budgets, self.likelihood.parameters, self.likelihood.shear
        slope = budgets.part_weights @ budgets.sums[:, GRADIENT : GRADIENT + size]
        slope = slope @ shear.backward if shear else slope
        square, gained = slope @ np.linalg.solve(self.episode.information, slope), budgets.spent[0]
        return bool(square > self.episode.surprise * gained * (1 + gained))

    def _take(self, records: Records, first: int, last: int) -> int:
        table = records.table
        end, outcome = self._absorb(self.likelihood.address, table, first, last, *self._accounts)
        self._history.add(table if end - first == table.shape[1] else table[:, first:end])
        self.events += end - first
        self.is_due = outcome == DUE or self.events >= self.episode.last_event
        if outcome in (UNDEFINED, SURPRISED):
            with np.errstate(all="ignore"):  # a false reading may overflow anything
                self._judge(_copied(records, end), outcome == SURPRISED)
            return end + 1
        return end

    def study(self, records: Records) -> None:
        """Take in all the records, fitting again as often as an agent would."""
        position = 0
        while position < records.size:
            if self.is_due:
                self.begin(self.belief(), Watch(events=2 * self.events, information=1.0))
            position = self.observe(records, position)

    def _forget(self) -> None:
        """The basins are those that the last re-plan found, on at least half of the records as a rule."""
        likelihood, rng = self.likelihood, self.rng(_FORGETTING)
        if self.episode.first_event < _UNSETTLED_EVENTS and not likelihood.is_gaussian:
            self._settle(self.events)  # its prediction needs the records
        loss = self._penalised(Loss.over(likelihood, self._history.forgettable(), self._budgets.part_weights))
        basins = polished(loss, self.episode.basins, rng)
        self._history.forget(basins[0].theta, self._rivals(basins, rng), rng)
        self.episode = self.episode._replace(basins=np.array([basin.theta for basin in basins]))

    def _rivals(self, basins: list[Minimum], rng: np.random.Generator) -> np.ndarray:
        return rivals(self.likelihood, basins, rng)

    def _best_for(self, sample: Sample) -> np.ndarray:
        """The fit to these records alone that is nearest the estimate."""
        loss = self._penalised(Loss.over(self.likelihood, sample, self._budgets.part_weights))
        return ROUTINE.descend(loss, self.episode.basins[0]).theta

    def _penalised(self, loss: Loss) -> Loss:
        penalty = prior(self.likelihood)
        return loss.plus(penalty.quadratic, penalty.centre)

    def _known(self) -> Expansion:
        """The curvature when the episode began."""
        return Expansion(0.0, 0 * self.likelihood.low, self.episode.information, self.likelihood.shear)

    def _learn_from(self, record: np.ndarray, theta: np.ndarray, own_loss: float | None = None) -> None:
        """A record that `theta` explains and the estimate does not, which ends the episode.

        Given its predictive loss, it is an episode to itself.
        """
        if own_loss is None:
            lenient = self._budgets._replace(allowed=np.full_like(self._budgets.allowed, np.inf))
            self._absorb(self.likelihood.address, record, 0, 1, lenient, *self._accounts[1:])
            self._history.add(record)
        else:
            self._settle(self.events + 1, own_loss)
            self._history.add_apart(record, theta)
            self._history.begin(theta, self._budgets.sums)
        self.episode = self.episode._replace(basins=np.vstack([theta, self.episode.basins]))
        self.events, self.is_due = self.events + 1, True

    def _plausible_thetas(self) -> np.ndarray:
        if not len(self._plausible):
            region = self.belief().likelihood_set
            members = region.members(_PLAUSIBLE, self.rng(_SCREENING))
            basins, rng = region.basins, self.rng(_SCREENING)
            noisier = prediction.noisier(self.likelihood, basins[0].theta, rng)
            near = np.vstack([noisier, rivals(self.likelihood, basins, rng)])
            near = near[region.quick.values(near) <= region.limit]
            self._plausible = np.vstack([*(basin.theta for basin in region.basins), *members, *near])
        return self._plausible

    def _settle(self, first_event: int, more_loss: float = 0.0) -> None:
        """Close the account of what was predicted so far, and go on with the same budgets."""
        loss = self.episode.predictive_loss + self._episode_predictive_loss() + more_loss
        self._open(self._budgets._replace(sums=np.zeros_like(self._budgets.sums)))
        self.episode = self.episode._replace(first_event=first_event, predictive_loss=loss)
        self._set_next_look()

    def episode_expansion(self) -> Expansion:
        """The loss of this episode's records, at the estimate that it began with."""
        return self.likelihood.expansion(self._budgets.part_weights @ self._budgets.sums)

    @cached_property
    def _absorb(self) -> Callable[..., tuple[int, int]]:
        return for_types_of(absorb, 0, np.empty((0, 0)), 0, 0, *self._accounts)

    def begin(self, belief: Belief, watch: Watch) -> None:
        """Start an episode from the current belief."""
        basins = belief.likelihood_set.basins
        if basins[0].at.shear is not self.likelihood.shear:
            self.likelihood.shear_as(basins[0].at.shear)
        information, centres = basins[0].at.sheared(self.likelihood.shear).matrix, [b.theta for b in basins]
        last_event = float(max(np.ceil(watch.events), self.events + 1))
        self.episode = Episode(
            self.events, last_event, belief.predictive_loss, information, np.array(centres), watch.surprise
        )
        self._set_next_look()
        self._open(Budgets.of(self.likelihood, belief, watch))
        self._plausible = self._plausible[:0]
        self._history.begin(belief.estimate, self._budgets.sums)
        self.is_due = False

    def allow_divergence(self, limit: float) -> None:
        """Raise the episode's limit on divergence, and let it go on if that was all that ended it."""
        budgets = self._budgets
        budgets.limits[1:] = limit
        self.is_due = self.events >= self.episode.last_event or not (budgets.spent <= budgets.limits).all()

    def _open(self, budgets: Budgets) -> None:
        self._budgets, thetas = budgets, budgets.thetas
        self._carry = carry = self._history.carry(np.concatenate([thetas[:1], thetas]))
        fresh = np.empty((1, *budgets.sums.shape))
        divergences = np.empty((len(thetas) - len(budgets.prices), self.likelihood.parts, GRADIENT))
        self._accounts = budgets, carry, carry.copy(), np.empty(len(thetas)), fresh, divergences

    def belief(self) -> Belief:
        """Fit everything seen so far. This changes nothing, so it may be asked for at any time."""
        known, penalty = list(self.episode.basins), prior(self.likelihood)
        found = find_optimum(self._history, known, _EXACT_RESOLUTION, ROUTINE, self.rng(_SEARCH), penalty)
        found = centred(found.sheared_afresh(penalty) if self.likelihood.shear else found, penalty)
        predictive_loss = self.episode.predictive_loss + self._episode_predictive_loss()
        # The exact parts vanish at the truth, or else are at their least near the estimate.
        limit = predictive_loss + math.log(1 / self.delta) + found.weights[1:] @ found.exact_sums[:, LOSS]
        theta = found.best.theta
        quick = found.loss.approximated(theta, found.best.at.plus(penalty(theta).times(-1)))
        region = ConfidenceSet(found.loss, quick, limit, found.basins)
        squares, terms = half_squares(region), self._terms(theta)
        contradiction = contradiction_in(
            region, squares, terms, math.log(1 / self.delta) + 2 * math.log(2 + self.events)
        )
        return Belief(
            self.events, region, predictive_loss, found.weights, 2 * squares / max(1, terms), contradiction
        )

    def _terms(self, theta: np.ndarray) -> float:
        """How many the loss has."""
        return self.events * len(self.likelihood.steps.states)

    def _episode_predictive_loss(self) -> float:
        at, first = self.likelihood.expansion(self._budgets.sums[0]), self.episode.first_event
        before = Minimum(self._budgets.thetas[0], self._known(), True)
        if self.likelihood.is_gaussian:
            return prediction.by_tangent(before, at)
        if first >= _UNSETTLED_EVENTS:
            return at.loss
        return prediction.by_draws(before, at, self._history, self.rng(_PREDICTION, first))

    def arrays(self) -> dict[str, np.ndarray]:
        fields = {
            "events": self.events,
            "is_due": self.is_due,
            "is_wary": self._is_wary,
            **self.doubted.arrays(),
            "plausible": self._plausible,
            **({"shear": self.likelihood.shear.forward} if self.likelihood.shear else {}),
            **self.episode._asdict(),
            **self._budgets._asdict(),
        }
        return {name: np.asarray(value) for name, value in fields.items()} | self._history.arrays()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The reverse of `arrays`. Compiled code trusts these shapes, so a wrong one raises ValueError."""
        size = self.likelihood.parameters
        defaults = {"plausible": np.empty((0, size)), "is_wary": np.array(True), **self.doubted.arrays()}
        arrays = {"surprise": np.array(math.inf), **defaults, **arrays}
        events, is_due, first, last, predictive_loss, surprise = (
            stored_array(arrays, name, ()).item()
            for name in ("events", "is_due", "first_event", "last_event", "predictive_loss", "surprise")
        )
        budgets = Budgets.restored(arrays, self.likelihood)
        basins = stored_array(arrays, "basins", (None, size))
        if not (0 <= first <= events <= last - 1 + is_due and len(budgets.thetas) and len(basins)):
            raise ValueError("its episodes are out of order")
        information = stored_array(arrays, "information", (size, size))
        if "shear" in arrays:
            self.likelihood.shear_as(Shear(stored_array(arrays, "shear", (size, size))))
        self.events, self.is_due = int(events), bool(is_due)
        self.doubted.restore(arrays)
        self._plausible = stored_array(arrays, "plausible", (None, size))
        self.episode = Episode(
            int(first), float(np.ceil(last)), predictive_loss, information, basins, surprise
        )
        self._set_next_look()
        self._history.restore(arrays, budgets.thetas[0], budgets.sums)
        self._open(budgets)
        self._is_wary = bool(stored_array(arrays, "is_wary", ()))


def _copied(records: Records, column: int) -> Records:
    return Records(records.table[:, column : column + 1].copy(), records.rows)
