"""The rule of `ofu`: play the theta whose information is best worth its cost, over the time that remains."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ofusym.agents import pricing
from ofusym.agents.cold_start import hopeful, is_cold, probing
from ofusym.agents.optimism import most_optimistic
from ofusym.agents.rehearsal import Rehearsal, Run
from ofusym.agents.situation import NUMERICAL_FAILURES, Choice, Situation
from ofusym.agents.strategy import SURPRISE
from ofusym.estimation.online import Watch
from ofusym.estimation.online.profiles import Profile, between_basins, profile
from ofusym.planning.interface import Outline, Solution
from ofusym.simulation.streams import usual_step

_STEPS, _POINTS = 1024, 96  # of a rehearsal, and those of them at which actions are priced
# The time to come is taken as at most so many times the time so far, with a horizon and with none. What only
# a longer future would repay loses little by waiting, and may become needless meanwhile.
_FORESIGHT, _BLIND_FORESIGHT = 100, 10
# Times the horizon. Exploring a little too much costs next to nothing on average, and cuts the worst runs.
_MARGIN = 1.3
_SLOW = 0.3  # a direction is learned slowly if the time so far would add less than this to its precision
_MOST_DIRECTIONS, _MOST_PRICED = 16, 2  # a direction takes two plans to look at, and nine to price
_TELLING = 2.0  # times as much information: less is hardly ever worth a worse policy
_SIGNIFICANT = 0.03  # of the estimate's own loss rate: rehearsals cannot tell less
_OFF = 1.3  # deviations, at which a loss is sampled: a policy that switches mostly does so beyond one
# What an episode may add to the precision, and to the events. Doubling them would lose a fifth more.
_INFORMATION, _GROWTH = 0.35, 0.6
_COLD_GROWTH = 0.25  # of the events, while a wrong policy could do harm quickly
_USUAL_REPLANS = 8  # for each parameter and each doubling of the events
_VAST = 1e100  # in place of infinity, so that sums and products stay finite


class _Option(NamedTuple):
    advantage: float  # over the estimate's policy, in unit time and with its information counted
    plan: Solution
    steps: float  # after which it will have told enough to think again


def informed(situation: Situation) -> Choice:
    plan = situation.plan(situation.estimate)
    with suppress(*NUMERICAL_FAILURES):
        if is_cold(situation):
            theta = hopeful(situation)
            noise = probing(situation, chosen) if (chosen := situation.plan(theta)) else 0.0
            return Choice(theta, noise, briskly(situation, _COLD_GROWTH * situation.events))
        if plan is not None:
            best = _Appraiser(situation, plan).best()
            return Choice(best.plan.theta, watch=briskly(situation, best.steps))
    return Choice(most_optimistic(situation), watch=briskly(situation))


def briskly(situation: Situation, steps: float = math.inf) -> Watch:
    """Re-plan after so many steps, on a surprise, or on a little more information or events."""
    size, events = len(situation.estimate), situation.events
    # If experiments keep telling less than was foreseen, growing patience still keeps re-plans few.
    excess = situation.replans - _USUAL_REPLANS * (1 + size) * math.log2(2 + events)
    length = min(max(4, _GROWTH * events), steps * 1.2 ** min(max(0.0, excess), 1000))
    # It is summed over the parameters, so with many it may be more, or every step would be an episode.
    information = _INFORMATION * max(1.0, size**0.75 / 1.3)
    return Watch(events=events + length, information=information, surprise=SURPRISE)


class _Appraiser:
    def __init__(self, situation: Situation, plan: Solution) -> None:
        self._situation, self._belief, self._plan = situation, situation.belief, plan
        elapsed, horizon = situation.elapsed or usual_step(situation.system), situation.horizon
        foresight = _FORESIGHT if horizon < math.inf else _BLIND_FORESIGHT
        self._ahead, seed = min(foresight * elapsed, _MARGIN * horizon), int(situation.rng.integers(2**63))
        self._rehearsal = Rehearsal(situation.system, plan.theta, self._outline(plan), seed, _STEPS)
        self._runs = {plan: self._rehearsal.own}

    def best(self) -> _Option:
        usual = _Option(0.0, self._plan, math.inf)
        if not (own := self._rehearsal.own):
            return usual
        rates, units = np.linalg.eigh(own.information(self._belief))
        slow = np.clip(np.count_nonzero(rates * self._situation.elapsed < _SLOW), 1, _MOST_DIRECTIONS)
        lines = [*(profile(self._belief, unit) for unit in units.T[:slow]), between_basins(self._belief)]
        stakes = np.array([self._stake(line, own) for line in lines])
        options = [self._priced(lines[k]) for k in np.argsort(-stakes)[:_MOST_PRICED] if stakes[k] > 0]
        best = max([usual, *options], key=lambda option: option.advantage)
        if best is not usual and best.advantage > self._neglect(own, best.plan, rates[slow:], units.T[slow:]):
            return best
        return usual._replace(steps=min((o.steps for o in options if o.plan is self._plan), default=math.inf))

    def _neglect(self, own: Run, trial: Solution, rates: np.ndarray, units: np.ndarray) -> float:
        """The worth of what the estimate's policy teaches at these rates, and a trial would not.

        Information that comes quickly is worth the loss rate that is due to its lack.
        """
        run, region, worth = self._runs[trial], self._belief.likelihood_set, 0.0
        assert run
        missed = 1 - (units @ run.information(self._belief) * units).sum(axis=1) / rates
        for share, step in zip(missed, _OFF * units @ region.basins[0].spread, strict=True):
            for theta in np.clip(self._plan.theta + np.array([step, -step]), region.low, region.high):
                if share > 1 - 1 / _TELLING and (plan := self._situation.plan(theta, is_optional=True)):
                    worth += share * own.loss_rate(plan.outline, _POINTS) / (2 * _OFF**2)
        return worth

    def _outline(self, plan: Solution) -> Outline:
        """At a threshold the last digits of an action matter, and only the real controller has them."""
        is_kinked = self._belief.likelihood_set.loss.likelihood.is_kinked
        return plan.outline._replace(controller=plan.controller) if is_kinked else plan.outline

    def _tried(self, theta: np.ndarray) -> tuple[Solution, Run] | None:
        if (plan := self._situation.plan(theta, is_optional=True)) is None:
            return None
        if plan not in self._runs:
            self._runs[plan] = self._rehearsal.of(self._outline(plan).controller)
        return (plan, run) if (run := self._runs[plan]) else None

    def _stake(self, line: Profile, own: Run) -> float:
        """What the estimate's policy would lose before it found out that an end of the line is true.

        It is 0 if the policies at the ends teach about as much as it does, for then it is the best.
        """
        stake = 0.0
        for side in (line.thetas[: line.centre], line.thetas[: line.centre : -1]):
            if end := next(filter(None, map(self._tried, side)), None):
                plan, run = end
                usual, other = (each.evidence(self._belief, plan.theta[None])[0] for each in (own, run))
                usual, other = usual + 1 / self._ahead, other + 1 / self._ahead
                if not usual / _TELLING < other < usual * _TELLING:
                    stake += max(0.0, own.loss_rate(plan.outline, _POINTS)) / usual
        return stake

    def _priced(self, line: Profile) -> _Option:
        # Each plan starts from the nearest that is known, so they are made from the centre outwards.
        order = sorted(range(len(line.thetas)), key=lambda k: abs(k - line.centre))
        tried = {k: found for k in order if (found := self._tried(line.thetas[k]))}
        kept = sorted(tried)
        (plans, runs), own = zip(*map(tried.get, kept), strict=True), kept.index(line.centre)
        weights = line.weights[kept] / line.weights[kept].sum()
        places = pricing.normal_scores(weights)
        losses = _loss_rates(plans, runs)
        evidence = np.array([run.evidence(self._belief, line.thetas[kept]) for run in runs])
        # What a policy would see under each theta, in deviations from what it would under the estimate.
        signals = np.sign(np.arange(len(kept)) - own) * np.sqrt(2 * np.minimum(evidence, _VAST))
        spreads = (signals - (signals @ weights)[:, None]) ** 2 @ weights
        information = spreads / max(weights @ places**2, 1 / _VAST)
        to_come = pricing.losses_to_come(places, weights, losses, information * self._ahead)
        # Over one level, the estimate's policy would play for a share 1/(1 + odds) of the time to come.
        odds = information[own] * self._ahead / (pricing.GROWTH - 1)
        advantage = (1 + odds) * (to_come[own] - to_come.min())
        best = int(to_come.argmin()) if advantage > _SIGNIFICANT * losses[own] @ weights else own
        steps = _GROWTH * runs[best].pace / max(information[best], 1 / _VAST)
        return _Option(0.0 if best == own else advantage, plans[best], steps)


def _loss_rates(plans: Sequence[Solution], runs: Sequence[Run]) -> np.ndarray:
    """A row for each run, and a column for each plan's theta: what it loses there against the best run."""
    samples = [run.sample(_POINTS) for run in runs]
    states, actions = np.hstack([s.states for s in samples]), np.hstack([s.actions for s in samples])
    losses = np.array([plan.outline.loss_rates(states, actions) for plan in plans])
    losses = np.fmin(losses.reshape(len(plans), len(runs), _POINTS).mean(axis=2).T, _VAST)
    return losses - losses.min(axis=0)
