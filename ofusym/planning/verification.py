"""The check of a finished plan, by means that share nothing with the solver's chain or its search.

For any W and policy, the mean of h = r + (E W(x') - W(x))/eps along the policy's own runs is its gain.
With the plan's bias for W, h is nearly constant, so a short run measures it far better than the mean of r.
A policy that runs away can fool h, so the mean of r must agree with it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ofusym.planning.bellman import rewards_and_rises
from ofusym.planning.challenger import advantages
from ofusym.planning.stretches import (
    ASTRONOMICAL,
    NOT_FINITE,
    SIGNIFICANT,
    UNSEEN,
    Mean,
    Runs,
    Stretch,
    doubling,
    earns,
    stretches,
)
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

_DEVIATIONS_A_MAD = 1.48  # a Gaussian's standard deviation over its median absolute deviation
_LEAST_PROGRESS = 0.01  # of the rate that the equation gives the bias; a coarse way in may be far off it
_OFTEN = 0.01  # a share of the time outside the box that is more than any box's tails
# The steps of each run in one stretch. A plan in no doubt may pass on the first.
_FIRST_STEPS, _DOUBTED_STEPS, _MOST_STEPS = 2**8, 2**12, 2**15
_MOST_WORK = 2e7  # operations of one run in a stretch, which shortens the stretches of a huge model
_MOST_LOOKS, _FEWEST_LOOKS = 128, 6  # at the runs in a stretch; each state makes W three times dearer to read
_CHALLENGED, _DOUBTED_CHALLENGED = 64, 256  # states at which better actions are looked for


class Claim(Protocol):
    """A plan to be checked. Points are columns."""

    gain: float
    error: float
    scale: float  # that tolerances are relative to

    @property
    def is_doubted(self) -> bool:
        """False only for a smooth problem, in which noise reaches every state directly."""

    @property
    def controller(self) -> Controller: ...

    @property
    def action_scales(self) -> np.ndarray: ...

    def bias(self, states: np.ndarray) -> np.ndarray: ...

    def holds(self, states: np.ndarray) -> np.ndarray:
        """Whether each state is in the region that the gain was found on."""

    def worth(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """r + E W(x')/eps, for states in that region."""

    def stationary(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """States drawn from the stationary distribution that the plan predicts."""


class Observer(NamedTuple):
    """How the runs are made from their starts, and how h is found at the states that they visit."""

    runs: Callable[[np.ndarray, np.random.Generator], Runs]
    h: Callable[[Any, np.ndarray, np.random.Generator], np.ndarray]  # it is given the runs first


def _of_gaussian_steps(claim: Claim, system: System, theta: np.ndarray) -> Observer:
    def h(runs: Ensemble, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.add(*rewards_and_rises(runs, system, claim.bias, states, claim.controller(states), rng))

    return Observer(partial(Ensemble, system, theta, claim.controller), h)


@dataclass(frozen=True)
class Verdict:
    bounds: tuple[float, float]
    earned: float  # by the policy from the start; minus infinity if that is unknown
    fault: str | None
    visited: np.ndarray  # states of the last stretch, one a column
    has_better_actions: bool = False


def is_vague(claim: Claim) -> bool:
    """Whether its error is so large that the mean of r alone tells more."""
    return not claim.error < UNSEEN * claim.scale


@np.errstate(all="ignore")
def verify(
    claim: Claim,
    system: System,
    theta: np.ndarray,
    tol: float,
    slack: float = 0.0,
    observer: Observer | None = None,
) -> Verdict:
    """`slack` is how far the system's gain may be from the claim's, if it only approaches that equation."""
    rng, allowed = np.random.default_rng(0), tol * claim.scale + slack
    observer = observer or _of_gaussian_steps(claim, system, theta)
    trial = _Trial(claim, system, observer, system.states.start[:, None], rng, slack)
    low, high = claim.gain - claim.error, claim.gain + claim.error
    if is_vague(claim):
        # There is hardly a gain to check, but the policy must be ranked among others.
        mean = claim.gain if trial.is_on_its_way else trial.last_finite_mean
        if mean < low - claim.scale:
            return Verdict((mean, high), mean, earns(mean), trial.visited)
        return Verdict((low, high), mean, None, trial.visited)
    if trial.is_on_its_way:
        trial = _Trial(claim, system, observer, claim.stationary(LANES, rng), rng, slack)
    earned, visited = trial.earned, trial.visited
    if not math.isfinite(earned.value + earned.noise):
        return Verdict((-math.inf, high), -math.inf, f"in simulation, {NOT_FINITE}", visited)
    if trial.has_lost_runs or not earned.is_near(claim.gain, claim.error + slack):
        low, high = min(low, earned.value - 2 * earned.noise), max(high, earned.value + 2 * earned.noise)
        if max(claim.gain - low, high - claim.gain) > allowed:
            return Verdict((low, high), earned.value, trial.fault, visited)
    more = Mean(0.0, 0.0) if slack else _forgone(claim, system, visited[:, claim.holds(visited)], rng)
    if more.is_near(0.0, claim.error):
        return Verdict((low, high), earned.value, None, visited)
    fault = f"another search finds actions that earn {more.value:.2g} more" if more.value > allowed else None
    return Verdict((low, max(high, claim.gain + more.value)), earned.value, fault, visited, bool(fault))


def _forgone(claim: Claim, system: System, visited: np.ndarray, rng: np.random.Generator) -> Mean:
    """What better actions would add to the gain, to first order."""
    if not (len(system.actions) and visited.shape[1]):
        return Mean(0.0, 0.0)
    count = _DOUBTED_CHALLENGED if claim.is_doubted else _CHALLENGED
    states = np.ascontiguousarray(visited[:, rng.integers(visited.shape[1], size=count)])
    played = claim.controller(states)
    return Mean.of(advantages(claim.worth, system, claim.action_scales, states, played, rng))


class _Trial:
    """Stretches of doubling length, until the runs agree with the claim or the effort is spent.

    Only the last stretch counts, so the earlier ones take the way in from the start.
    """

    def __init__(
        self,
        claim: Claim,
        system: System,
        observer: Observer,
        starts: np.ndarray,
        rng: np.random.Generator,
        slack: float,
    ) -> None:
        self._claim, self._system, self._slack = claim, system, slack
        self._runs = observer.runs(starts, rng)
        most = min(_MOST_STEPS, _MOST_WORK / (1 + self._runs.work))
        lengths, least = doubling(_FIRST_STEPS, most), _DOUBTED_STEPS if claim.is_doubted else _FIRST_STEPS
        affordable = max(_MOST_LOOKS // 3 ** max(len(system.states) - 1, 0), _FEWEST_LOOKS)
        self.last_finite_mean = -math.inf  # runs can overflow on the way to ever more reward, too
        for stretch in stretches(self._runs, lengths, rng, lambda steps: min(steps // 32, affordable)):
            self._judge(stretch)
            if stretch.is_finite:
                self.last_finite_mean = self._plain.value
            is_last = stretch.steps == lengths[-1] or not stretch.is_finite
            if is_last or (stretch.steps >= least and self._is_settled):
                self._controlled = observer.h(self._runs, self.visited, rng).reshape(-1, LANES)
                if Mean.of(self._controlled).is_near(claim.gain, claim.error + slack):
                    break

    def _judge(self, stretch: Stretch) -> None:
        claim, self.visited, self._rewards = self._claim, stretch.visited, stretch.rewards
        self._is_inside = claim.holds(self.visited).reshape(-1, LANES)
        self._plain = Mean.of(self._rewards)
        room = (0.0 if is_vague(claim) else claim.error) + UNSEEN * claim.scale + self._slack
        # A few runs in a trap would pass for noise in the mean of all, so they are judged by the others.
        is_away = ~self._is_inside.any(0)
        spread = _DEVIATIONS_A_MAD * np.median(np.abs(self._rewards - np.median(self._rewards)))
        self._is_astray = is_away & (np.abs(self._rewards - claim.gain) > room + SIGNIFICANT * spread)
        self._is_settled = self._plain.is_near(claim.gain, room) and not self._is_astray.any()

    @cached_property
    def is_on_its_way(self) -> bool:
        """Whether the runs are far from settled, but their bias heads for zero at a rate that gets there."""
        if self._is_settled:
            return False
        runs = self._is_astray if self._is_astray.any() else slice(None)
        rewards = self._rewards[runs]
        rise = Mean.of(self._controlled[:, runs] - rewards)
        if rise.is_near(0.0, _LEAST_PROGRESS * abs(rewards.mean() - self._claim.gain)):
            return False
        level = float(self._claim.bias(self.visited).reshape(-1, LANES)[:, runs].mean())
        return 0 < -level / rise.value < ASTRONOMICAL * self._system.eps

    @property
    def has_lost_runs(self) -> bool:
        return bool(self._is_astray.any()) and not self.is_on_its_way

    @property
    def earned(self) -> Mean:
        """The mean of h, unless the mean of r contradicts it for no good reason."""
        is_slow = self.is_on_its_way and self._is_inside.mean() > 1 - _OFTEN
        return Mean.of(self._controlled) if self._is_settled or is_slow else self._plain

    @property
    def fault(self) -> str:
        fault = earns(self.earned.value)
        outside = 1 - self._is_inside.mean()
        return f"{fault}, and is outside the box {outside:.0%} of the time" if outside > _OFTEN else fault
