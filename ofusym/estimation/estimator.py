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
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
from numba import typeof

from ofusym.estimation.belief import Belief, ConfidenceSet, prior
from ofusym.estimation.descent import Minimum, inverse_root
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.search import ROUTINE, minima, spread_over
from ofusym.estimation.sums import COUNT, DUE, GRADIENT, LOSS, UNDEFINED, absorb
from ofusym.runtime.tiles import doubles
from ofusym.runtime.transitions import Transitions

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


@dataclass
class _Episode:
    """All of an estimator's state but its history, as arrays of doubles so that it can be saved."""

    ends: np.ndarray  # of all earlier episodes, and last, the latest event at which this one may end
    predictive_loss: np.ndarray
    information: np.ndarray
    basins: np.ndarray
    earlier_sums: np.ndarray
    thetas: np.ndarray  # the estimate, then those watched
    prices: np.ndarray
    limits: np.ndarray
    spent: np.ndarray
    sums: np.ndarray


class Estimator:
    """Its random searches depend only on `seed` and on the number of events seen."""

    def __init__(self, likelihood: Likelihood, delta: float, seed: tuple[int, ...]) -> None:
        self.likelihood, self.delta, self._seed = likelihood, delta, seed
        self.events, self.is_due = 0, True
        system, start = likelihood.system, prior(likelihood)
        self._history = np.empty((2 * len(system.states) + len(system.actions) + 1, 0))
        sums = np.zeros((likelihood.channels, likelihood.width))
        episode = _Episode(
            ends=np.array([0.0, 1.0]),
            predictive_loss=np.zeros(1),
            information=start.quadratic.information,
            basins=start.centre[None],
            earlier_sums=sums,
            thetas=start.centre[None],
            prices=np.zeros((1, *sums.shape)),
            limits=np.full(1, np.inf),
            spent=np.zeros(2),
            sums=sums.copy(),
        )
        self._open(episode)

    def rng(self, purpose: int, events: int | None = None) -> np.random.Generator:
        key = (*self._seed[1:], purpose, self.events if events is None else events)
        return np.random.default_rng(np.random.SeedSequence(self._seed[0], spawn_key=key))

    def observe(self, transitions: Transitions, first: int = 0) -> int:
        """Take in transitions from `first` on, until the episode ends. Returns where it stopped.

        One at which the model is undefined is left out.
        """
        table, likelihood = transitions.table, self.likelihood
        size = table.shape[1]
        while first < size and not self.is_due:
            last = size
            if size > first + 1:
                last = first + int(min(size - first, self._last_event - self.events, likelihood.stride))
            end, outcome = self._absorb(*likelihood.arguments, table, first, last, *self._accounts)
            if not likelihood.is_quadratic:
                self._remember(table if end - first == size else table[:, first:end])
            self.events += end - first
            self.is_due = outcome == DUE or self.events >= self._last_event
            first = end + (outcome == UNDEFINED)
        return first

    @cached_property
    def _absorb(self) -> Callable[..., tuple[int, int]]:
        """Bound once: finding the types of so many arguments would be most of the cost of one step."""
        return absorb.compile(
            tuple(map(typeof, (*self.likelihood.arguments, self._history, 0, 0, *self._accounts)))
        )

    def _remember(self, columns: np.ndarray) -> None:
        end = self.events + columns.shape[1]
        if end > self._history.shape[1]:
            # Room that is never written to takes no memory, so growing fourfold only saves copies.
            kept, self._history = self._history[:, : self.events], np.empty((len(columns), 4 * end))
            self._history[:, : self.events] = kept
        self._history[:, self.events : end] = columns

    def begin(self, belief: Belief, watch: Watch) -> None:
        """Start an episode from the current belief."""
        size, basins = self.likelihood.parameters, belief.likelihood_set.basins
        thetas = doubles(np.vstack([belief.estimate, *watch.thetas]))
        # Each budget is a trace against the new information; so is a divergence, if the loss is quadratic.
        steps = thetas[1:] - thetas[0] if self.likelihood.is_quadratic else []
        matrices = [basins[0].spread.T @ basins[0].spread, *(0.5 * np.outer(step, step) for step in steps)]
        prices = np.zeros((len(matrices), self.likelihood.channels, self.likelihood.width))
        prices[:, :, COUNT] = belief.channel_weights
        for price, matrix in zip(prices, matrices, strict=True):
            # The sums hold only the lower triangle, so entries off the diagonal count twice.
            doubled = 2 * matrix - np.diag(matrix.diagonal())
            price[:, GRADIENT + size :] = belief.channel_weights[:, None] * doubled.ravel()
        spent = np.zeros(2 * len(thetas))
        spent[1 : len(thetas)] = watch.head_start
        episode = _Episode(
            ends=np.array(
                [*self._episode.ends[:-1], self.events, max(np.ceil(watch.events), self.events + 1)]
            ),
            predictive_loss=np.array([belief.predictive_loss]),
            information=belief.information,
            basins=np.array([basin.theta for basin in basins]),
            earlier_sums=belief.sums,
            thetas=thetas,
            prices=prices,
            limits=np.array([watch.information, *[watch.divergence] * len(watch.thetas)]),
            spent=spent,
            sums=np.zeros_like(prices[0]),
        )
        self._open(episode)
        self.is_due = False

    def allow_divergence(self, limit: float) -> None:
        """Raise the episode's limit on divergence, and let it go on if that was all that ended it."""
        episode = self._episode
        episode.limits[1:] = limit
        is_within = (episode.spent[: len(episode.limits)] <= episode.limits).all()
        self.is_due = self.events >= self._last_event or not is_within

    def _open(self, episode: _Episode) -> None:
        self._episode, self._last_event = episode, float(episode.ends[-1])
        fresh = np.empty((1, *episode.sums.shape))
        divergences = np.empty(
            (len(episode.thetas) - len(episode.prices), self.likelihood.channels, GRADIENT)
        )
        self._accounts = (
            episode.thetas,
            episode.prices,
            episode.limits,
            episode.spent,
            episode.sums,
            fresh,
            divergences,
        )

    def belief(self) -> Belief:
        """Fit everything seen so far. This changes nothing, so it may be asked for at any time."""
        likelihood, episode = self.likelihood, self._episode
        known, rng, penalty = list(episode.basins), self.rng(_SEARCH), prior(likelihood)
        has_channels = likelihood.channels > 1
        sums = self._sums_at(known[0]) if has_channels else episode.earlier_sums
        weights = likelihood.channel_weights(sums, _EXACT_RESOLUTION)
        for retries in (2, 1, 0):
            loss = self._loss(weights)
            basins = minima(loss.plus(penalty.quadratic, penalty.centre), known, rng, ROUTINE)
            known = [basin.theta for basin in basins]
            if likelihood.is_quadratic or weights[1:].any():
                sums = self._sums_at(known[0])
            # The weight of an exact equation depends on its residuals, and so on the fit.
            refined = likelihood.channel_weights(sums, _EXACT_RESOLUTION)
            if not retries or (refined <= 2 * weights).all():
                break
            weights = refined
        predictive_loss = episode.predictive_loss.item() + self._episode_predictive_loss()
        # The exact channels vanish at the truth, or else are at their least near the estimate.
        limit = predictive_loss + math.log(1 / self.delta) + weights[1:] @ sums[1:, LOSS]
        at = basins[0].at.plus(penalty(known[0]).times(-1))
        region = ConfidenceSet(loss, loss.approximated(known[0], at), limit, tuple(basins))
        return Belief(
            self.events, region, predictive_loss, weights, sums, self._contradiction(region, basins[0])
        )

    def _sample(self) -> Sample:
        return Sample(self._history, (*self._episode.ends[:-1].astype(int).tolist(), self.events))

    def _sums_at(self, theta: np.ndarray) -> np.ndarray:
        episode = self._episode
        if self.likelihood.is_quadratic:
            return self.likelihood.moved(episode.earlier_sums + episode.sums, theta - episode.thetas[0])
        return self.likelihood.sums(self._history, theta[None], range(self.events))[0]

    def _loss(self, weights: np.ndarray) -> Loss:
        if not self.likelihood.is_quadratic:
            return Loss.over(self.likelihood, self._sample(), weights)
        sums = weights @ (self._episode.earlier_sums + self._episode.sums)
        return Loss(self.likelihood, self._episode.thetas[0], self.likelihood.expansion(sums))

    def _episode_predictive_loss(self) -> float:
        likelihood, episode = self.likelihood, self._episode
        loss, gradient, gained = likelihood.expansion(episode.sums[0])
        before, first = inverse_root(episode.information), int(episode.ends[-2])
        if likelihood.is_gaussian:
            after = inverse_root(episode.information + gained)
            return (
                loss
                - 0.5 * np.sum((after @ gradient) ** 2)
                + np.log(before.diagonal() / after.diagonal()).sum()
            )
        if first >= _UNSETTLED_EVENTS:
            return loss
        rng, low, high = self.rng(_PREDICTION, first), likelihood.low, likelihood.high
        draws = episode.thetas[0] + rng.standard_normal((_PREDICTING_DRAWS, len(low))) @ before
        # A few draws from all over the box cap what a badly wrong early estimate can cost.
        draws = np.concatenate(
            [np.clip(draws, low, high), spread_over(low, high, _PREDICTING_DRAWS // 8, rng)]
        )
        losses = likelihood.sums(self._history, draws, range(first, self.events), slopes=False)[:, 0, LOSS]
        losses = np.append(np.nan_to_num(losses, nan=np.inf), [loss] * (_PREDICTING_DRAWS // 8))
        return math.log(len(losses)) - np.logaddexp.reduce(-losses)

    def _contradiction(self, region: ConfidenceSet, best: Minimum) -> str | None:
        likelihood = self.likelihood
        if likelihood.is_unweighted or not likelihood.parameters:
            return None
        surprise = math.log(1 / self.delta) + 2 * math.log(2 + self.events)
        terms = self.events * len(likelihood.arguments[0].equations)
        # Twice the loss is chi-squared with at most this many terms; the margin forgives a rough noise level.
        if likelihood.is_gaussian and region.limit - region.slack > 1.5 * terms + 2 * surprise:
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
        kept = self.events * (not self.likelihood.is_quadratic)
        counts = np.array([self.events, self.is_due], dtype=float)
        return {**vars(self._episode), "history": self._history[:, :kept], "counts": counts}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The reverse of `arrays`. Compiled code trusts these shapes, so a wrong one raises ValueError."""
        events, is_due = map(int, arrays["counts"])
        episode = _Episode(
            **{f.name: np.array(arrays[f.name], dtype=float, order="C") for f in fields(_Episode)}
        )
        size, sums, watched = self.likelihood.parameters, self._episode.sums.shape, len(episode.thetas)
        shapes = {
            **dict.fromkeys(("earlier_sums", "sums"), sums),
            "prices": (watched if self.likelihood.is_quadratic else 1, *sums),
            "ends": (max(2, episode.ends.size),),
            "predictive_loss": (1,),
            "information": (size, size),
            "basins": (max(1, len(episode.basins)), size),
            "thetas": (max(1, watched), size),
            "limits": (watched,),
            "spent": (2 * watched,),
            "history": (len(self._history), events * (not self.likelihood.is_quadratic)),
        }
        for name, shape in shapes.items():
            if arrays[name].shape != shape:
                raise ValueError(f"'{name}' has the wrong shape")
        if (
            not (np.diff([0, *episode.ends[:-1], events]) >= 0).all()
            or not episode.ends[-1] >= events + 1 - is_due
        ):
            raise ValueError("its episodes are out of order")
        episode.ends[:] = np.ceil(episode.ends)
        self.events, self.is_due = events, bool(is_due)
        self._history = np.array(arrays["history"], dtype=float, order="C")
        self._open(episode)
