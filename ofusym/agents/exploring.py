"""The rule of `ofu`: play the theta whose information is best worth its cost, over the time that remains."""

import math
import os
from typing import NamedTuple

import numpy as np

from ofusym.agents import pricing
from ofusym.agents.cold_start import hopeful, is_cold
from ofusym.agents.optimism import most_optimistic
from ofusym.agents.rehearsal import Rehearsal, Run
from ofusym.agents.situation import Choice, Situation
from ofusym.agents.strategy import SURPRISE
from ofusym.estimation.online import Watch
from ofusym.estimation.online.profiles import Profile, between_basins, profile
from ofusym.planning.interface import Outline, Solution

_STEPS, _POINTS = 1024, 96  # of a rehearsal, and those of them at which actions are priced
# The time to come is taken as at most so many times the time so far. An experiment that only a longer future
# would repay loses little by waiting, and what is learned meanwhile may make it needless.
_FORESIGHT = float(os.environ.get("AHEAD", 30))
_SHARE = float(os.environ.get("SHARE", 0.7))
_INFO = float(os.environ.get("INFO", 0.35))
_SLOW = float(
    os.environ.get("SLOW", 0.3)
)  # a direction is learned slowly if the time so far would add less than this to its precision
_MOST_DIRECTIONS, _MOST_PRICED = 16, 2
_TELLING = float(os.environ.get("TELL", 2.0))  # times as much information: less is never worth a worse policy
_SIGNIFICANT = 0.03  # of what the estimate would lose in this episode: rehearsals cannot tell less
_STEP = float(os.environ.get("STEP", 0.6))
_USUAL_REPLANS = 8  # for each parameter and each doubling of the events


class _Option(NamedTuple):
    saving: float
    theta: np.ndarray
    steps: float  # after which it will have told enough to think again


def informed(situation: Situation) -> Choice:
    plan = situation.plan(situation.estimate)
    if is_cold(situation):
        return Choice(hopeful(situation), watch=briskly(situation))
    if plan is None:
        return Choice(most_optimistic(situation), watch=briskly(situation))
    best = _Appraiser(situation, plan).best()
    return Choice(best.theta, watch=briskly(situation, best.steps))


def briskly(situation: Situation, steps: float = math.inf) -> Watch:
    """Re-plan after so many steps, on a surprise, or on a little more information or events."""
    size, events = len(situation.estimate), situation.events
    # If experiments keep telling less than was foreseen, growing patience still keeps re-plans few.
    excess = situation.replans - _USUAL_REPLANS * (1 + size) * math.log2(2 + events)
    length = min(max(4, 0.6 * events), steps * 1.2 ** min(max(0.0, excess), 1000))
    return Watch(events=events + length, information=_INFO * max(1.0, size**0.75 / 1.3), surprise=SURPRISE)


class _Appraiser:
    def __init__(self, situation: Situation, plan: Solution) -> None:
        self._situation, self._belief, self._plan = situation, situation.belief, plan
        self._ahead = min(_FORESIGHT * situation.elapsed, _SHARE * situation.horizon)
        self._rehearsal = Rehearsal(
            situation.system, plan.theta, self._outline(plan), int(situation.rng.integers(2**63)), _STEPS
        )
        self._runs = {plan: self._rehearsal.own}

    def best(self) -> _Option:
        options = [_Option(0.0, self._plan.theta, math.inf)]
        if own := self._rehearsal.own:
            profiles = [profile(self._belief, unit) for unit in self._directions(own)]
            profiles.append(between_basins(self._belief))
            stakes = np.array([self._stake(each, own) for each in profiles])
            chosen = np.argsort(-stakes, kind="stable")[:_MOST_PRICED]
            options += [self._priced(profiles[k]) for k in chosen if stakes[k] > 0]
        return max(options, key=lambda option: (option.saving, -option.steps))

    def _directions(self, own: Run) -> np.ndarray:
        """Those that the estimate's policy teaches most slowly, one a row."""
        rates, units = np.linalg.eigh(own.information(self._belief))
        slow = np.count_nonzero(rates * self._situation.elapsed < _SLOW)
        return units.T[: np.clip(slow, 1, _MOST_DIRECTIONS)]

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
        stake, points = 0.0, own.sample(_POINTS)
        if len(line.thetas) == 1:
            return stake
        for side in (line.thetas[: line.centre], line.thetas[: line.centre : -1]):
            if end := next(filter(None, map(self._tried, side)), None):
                plan, run = end
                rates = [
                    1 / self._ahead + each.evidence(self._belief, plan.theta[None])[0] for each in (own, run)
                ]
                if not 1 / _TELLING < rates[1] / rates[0] < _TELLING:
                    loss = plan.outline.loss_rates(points.states, points.actions).mean()
                    stake += max(0.0, loss) / rates[0]
        return stake

    def _priced(self, line: Profile) -> _Option:
        # Each plan starts from the nearest that is known, so they are made from the centre outwards.
        order = sorted(range(len(line.thetas)), key=lambda k: abs(k - line.centre))
        tried = {k: found for k in order if (found := self._tried(line.thetas[k]))}
        kept = sorted(tried)
        (plans, runs), own = zip(*map(tried.get, kept), strict=True), kept.index(line.centre)
        weights = line.weights[kept] / line.weights[kept].sum()
        places = pricing.normal_scores(weights)
        samples = [run.sample(_POINTS) for run in runs]
        states, actions = np.hstack([s.states for s in samples]), np.hstack([s.actions for s in samples])
        losses = np.array([plan.outline.loss_rates(states, actions) for plan in plans])
        losses = np.nan_to_num(losses.reshape(len(plans), len(runs), _POINTS).mean(axis=2).T, nan=np.inf)
        losses = np.minimum(losses - losses.min(axis=0), 1e150)
        evidence = np.array([run.evidence(self._belief, line.thetas[kept]) for run in runs])
        # What a policy would see under each theta, in deviations from what it would under the estimate.
        signals = np.sign(np.arange(len(kept)) - own) * np.sqrt(2 * np.minimum(evidence, 1e100))
        information = (
            (signals - (signals @ weights)[:, None]) ** 2 @ weights / max(weights @ places**2, 1e-12)
        )
        to_come = pricing.losses_to_come(places, weights, losses, information * self._ahead)
        at_once = losses[own] @ weights / (1 + information[own] * self._ahead / (pricing.GROWTH - 1))
        best = int(to_come.argmin()) if to_come[own] - to_come.min() > _SIGNIFICANT * at_once else own
        steps = _STEP * runs[best].pace / max(information[best], 1e-100)
        if os.environ.get("DBG"):
            print(
                "  ",
                self._situation.events,
                line.thetas[kept].round(6).tolist(),
                weights.round(4),
                information.round(4),
                (losses @ weights).round(5),
                to_come.round(5),
                best,
                sep="\n     ",
            )
        return _Option(to_come[own] - to_come[best], plans[best].theta, steps)
