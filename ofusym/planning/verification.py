"""The check of a finished plan, by means that share nothing with the solver's chain or its search.

For any W and policy, the mean of h = r + (E W(x') - W(x))/eps along the policy's own runs is its gain.
With the plan's bias for W, h is nearly constant, so a short run measures it far better than the mean of r.
A policy that runs away can fool h, so the mean of r must agree with it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ofusym.planning.challenger import advantages
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

_SIGNIFICANT = 5.0  # standard errors; with 64 runs, chance gives as many once in 200,000 checks
_UNSEEN = 0.02  # of the scale: what events too rare for the runs to meet may add to the mean of r
_ASTRONOMICAL = 1e9  # steps
# The steps of each run in one stretch. A plan in no doubt may pass on the first.
_FIRST_STEPS, _DOUBTED_STEPS, _MOST_STEPS = 2**8, 2**12, 2**15
_MOST_WORK = 2e7  # operations of one run in a stretch, which shortens the stretches of a huge model
_MOST_LOOKS = (128, 48, 12, 6)  # at the runs in a stretch, by number of states: W costs 4^states to read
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


@dataclass(frozen=True)
class Verdict:
    bounds: tuple[float, float]
    earned: float  # by the policy from the start; minus infinity if a run broke
    fault: str | None
    visited: np.ndarray  # states of the last stretch, one a column
    has_better_actions: bool = False


class _Mean(NamedTuple):
    value: float
    noise: float  # the standard error

    @classmethod
    def of(cls, values: np.ndarray) -> "_Mean":
        """Of one value for each run, or a row of them for each look. Runs with no noise are all alike."""
        runs, looks = np.atleast_2d(values).mean(0), np.atleast_2d(values).mean(1)
        noise = max(runs.std() / math.sqrt(len(runs) - 1), looks.std() / math.sqrt(len(looks)))
        return cls(float(runs.mean()), float(noise))

    def is_near(self, value: float, room: float) -> bool:
        return abs(self.value - value) <= room + _SIGNIFICANT * self.noise


@dataclass(frozen=True)
class _Stretch:
    states: np.ndarray  # (states, looks, runs); the last look is at the end
    rewards: np.ndarray  # the mean of each run


@np.errstate(all="ignore")
def verify(claim: Claim, system: System, theta: np.ndarray, tol: float) -> Verdict:
    rng, allowed = np.random.default_rng(0), tol * claim.scale
    trial = _Trial(claim, system, theta, system.states.start[:, None], rng)
    if claim.error == math.inf:
        # There is no gain to check, but the policy must be ranked among others.
        mean = claim.gain if trial.is_on_its_way else trial.plain.value
        return Verdict((-math.inf, math.inf), mean if math.isfinite(mean) else -math.inf, None, trial.visited)
    if trial.is_on_its_way:
        trial = _Trial(claim, system, theta, claim.stationary(LANES, rng), rng)
    earned, visited = trial.earned, trial.visited
    low, high = claim.gain - claim.error, claim.gain + claim.error
    if not math.isfinite(earned.value + earned.noise):
        return Verdict((-math.inf, high), -math.inf, "in simulation, its runs stop being finite", visited)
    if not earned.is_near(claim.gain, claim.error):
        low, high = min(low, earned.value - 2 * earned.noise), max(high, earned.value + 2 * earned.noise)
        if max(claim.gain - low, high - claim.gain) > allowed:
            return Verdict((low, high), earned.value, trial.fault, visited)
    inside = visited[:, claim.holds(visited)]
    if len(system.actions) and inside.size:
        count = _DOUBTED_CHALLENGED if claim.is_doubted else _CHALLENGED
        states = np.ascontiguousarray(inside[:, rng.integers(inside.shape[1], size=count)])
        played = claim.controller(states)
        more = _Mean.of(advantages(claim.worth, system.actions, claim.action_scales, states, played, rng))
        if not more.is_near(0.0, claim.error):
            high = max(high, claim.gain + more.value)
            if more.value > allowed:
                fault = f"another search finds actions that earn {more.value:.2g} more"
                return Verdict((low, high), earned.value, fault, visited, has_better_actions=True)
    return Verdict((low, high), earned.value, None, visited)


class _Trial:
    """Stretches of doubling length, until the runs agree with the claim or the effort is spent.

    Only the last stretch counts, so the earlier ones take the way in from the start.
    """

    def __init__(
        self, claim: Claim, system: System, theta: np.ndarray, starts: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._claim, self._system, self._rng = claim, system, rng
        self._runs = Ensemble(system, theta, claim.controller, starts, rng)
        most = max(min(_MOST_STEPS, _MOST_WORK / (1 + self._runs.work)), _FIRST_STEPS)
        steps, least = _FIRST_STEPS, _DOUBTED_STEPS if claim.is_doubted else _FIRST_STEPS
        while True:
            stretch = self._stretch(steps)
            self.plain = _Mean.of(stretch.rewards)
            is_last = 2 * steps > most or not math.isfinite(self.plain.value)
            self.visited = stretch.states.reshape(len(stretch.states), -1)
            room = min(claim.error, claim.scale) + _UNSEEN * claim.scale
            self._is_settled = self.plain.is_near(claim.gain, room)
            if is_last or (steps >= least and self._is_settled):
                self._controlled = _Mean.of(self._h(self.visited).reshape(-1, LANES))
                if is_last or self._controlled.is_near(claim.gain, claim.error):
                    break
            steps *= 2
        self._level = float(claim.bias(self.visited).mean()) if not self._is_settled else 0.0

    def _stretch(self, steps: int) -> _Stretch:
        """The looks come at random times, since evenly spaced ones could keep time with a cycle."""
        looks = min(steps // 32, _MOST_LOOKS[len(self._system.states) - 1])
        times = np.sort(self._rng.integers(steps, size=looks - 1))
        totals, states = np.zeros(LANES), []
        for wait in np.diff(times, prepend=0, append=steps).tolist():
            totals += self._runs.advance(wait)
            states.append(self._runs.states)
        return _Stretch(np.stack(states, 1), totals / steps)

    def _h(self, states: np.ndarray) -> np.ndarray:
        """E W(x') is taken over the simulator's own step, by a random rule: exact for cubics, and unbiased.

        It is Genz and Monahan's: the centre, and both ways along each draw at a radius of law chi(draws + 2).
        """
        draws, count = self._system.draws, states.shape[1]
        actions, bias = self._claim.controller(states), self._claim.bias
        reached, rewards = self._runs.step_from(states, actions, np.zeros((draws, count)))
        expected = centre = bias(reached)
        radii = np.sqrt(self._rng.chisquare(draws + 2, count))
        axes = (
            np.linalg.qr(self._rng.normal(size=(count, draws, draws)))[0] if draws > 1 else np.ones((1,) * 3)
        )
        for axis in axes.T[:draws]:
            for sign in (-1, 1):
                reached, _ = self._runs.step_from(states, actions, sign * radii * axis)
                expected = expected + (bias(reached) - centre) / (2 * radii**2)
        return rewards + (expected - bias(states)) / self._system.eps

    @property
    def is_on_its_way(self) -> bool:
        """Whether the runs are far from settled, but their bias heads for zero at a rate that gets there."""
        plain, controlled = self.plain, self._controlled
        if self._is_settled or controlled.is_near(plain.value, 0.01 * abs(plain.value - self._claim.gain)):
            return False
        return 0 < self._level / (plain.value - controlled.value) < _ASTRONOMICAL * self._system.eps

    @property
    def earned(self) -> _Mean:
        """The mean of h, unless the runs leave the solved region and the mean of r contradicts it."""
        is_trusted = self._is_settled or (self._outside < 0.01 and self.is_on_its_way)
        return self._controlled if is_trusted else self.plain

    @property
    def _outside(self) -> float:
        return 1 - float(self._claim.holds(self.visited).mean())

    @property
    def fault(self) -> str:
        fault = f"in simulation from the start, the policy earns {self.earned.value:.6g}"
        return (
            f"{fault}, and is outside the box {self._outside:.0%} of the time"
            if self._outside > 0.01
            else fault
        )
