"""The loop that every agent runs: play a plan, observe until the episode ends, plan again."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym import options
from ofusym.agents.situation import NUMERICAL_FAILURES, Choice, Situation
from ofusym.agents.strategy import Strategy, lazily
from ofusym.arrays import prefixed, stored_array, within
from ofusym.errors import ModelError, Place
from ofusym.estimation.likelihood import Likelihood, require_estimable
from ofusym.estimation.online import Estimator, Watch, estimator_for
from ofusym.language import Model
from ofusym.planning import Planner, Solution
from ofusym.planning.noise import noisy, wind
from ofusym.results import ByName
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles
from ofusym.simulation.streams import random_actions

_CHOICE, _BLIND_ACTION, _NOISE, _INTERVALS = 20, 21, 22, 30  # purposes of random streams
_FALLBACKS, _BLIND_BLOCK = 16, 64
_LARGEST_RADIUS = 1e150  # its square is still finite
_WIDEST = 1e100  # of a parameter's range, whose inverse square the prior needs


class Learner:
    def __init__(
        self,
        system: System,
        planner: Planner,
        strategy: Strategy,
        delta: float,
        seed: tuple[int, int],
        horizon: float = math.inf,
    ) -> None:
        self.system, self.strategy, self._planner = system, strategy, planner
        require_suited(strategy, system)
        delta = options.positive("delta", delta, below=1)
        self.estimator = estimator_for(Likelihood(system, strategy.is_unweighted), delta, seed)
        self.plan: Solution | None = None
        self.running: Any = None  # the plan's controller once it is asked for, with the memory of its filter
        self.noise = np.zeros(len(system.actions))  # its levels
        self.replans, self.radius = 0, 0.0
        self.time_left = horizon  # negative once the horizon has passed

    @property
    def steps(self) -> int:
        """Believed or not. Each has its own draw of the noise."""
        return self.estimator.events + self.estimator.doubted.steps

    @np.errstate(all="ignore")
    def replan(self) -> Situation:
        """Call whenever `estimator.is_due`. If the data have overflowed the fit, the plan stays."""
        situation = self.situation()
        is_fitted = np.isfinite(situation.estimate).all()
        watch = self._choose_plan(situation) if is_fitted else None
        self.estimator.begin(situation.belief, watch or Watch(events=1.5 * situation.events))
        self.replans += 1
        return situation

    def _choose_plan(self, situation: Situation) -> Watch | None:
        gives_up = situation.belief.contradiction and self.strategy.yields_to_data
        theta, noise, watch = self._checked(
            situation.estimate if gives_up else self.strategy.choose(situation)
        )
        rule = lazily if gives_up else self.strategy.replan
        plan = situation.plan(theta) or _likeliest_with_a_plan(situation)
        is_same = plan is self.plan and not (noise.any() or self.noise.any())
        self.plan, self.noise, self.running = plan, noise, self.running if is_same else None
        return (watch or rule(situation, plan.theta)) if plan else None

    def policy(self) -> Controller | np.ndarray:
        """While no plausible theta has a plan, these are the next few actions, drawn at random."""
        if self.plan and self.running is None:
            self._start(self.plan)
        if self.plan is None:
            block, used = divmod(self.estimator.events, _BLIND_BLOCK)
            rng = self.estimator.rng(_BLIND_ACTION, block)
            return random_actions(self.system.actions, rng, _BLIND_BLOCK)[:, used:]
        wind(self.running, self.steps)
        return self.running

    @np.errstate(all="ignore")
    def _start(self, plan: Solution) -> None:
        try:
            self.running = self._controller(plan)
        except NUMERICAL_FAILURES:
            self.plan = None
            return
        if self.running.memory and (moments := self.estimator.filtered(plan.theta)) is not None:
            self.running = self.running.resumed(moments)

    def _controller(self, plan: Solution) -> Any:
        """For a new run."""
        if not self.noise.any():
            return plan.controller.started()
        rng = self.estimator.rng(_NOISE, self.replans)
        return noisy(self.system, plan.controller, self.noise, rng).started()

    def change_planner(self, planner: Planner) -> None:
        self._planner, self.plan, self.running, self.estimator.is_due = planner, None, None, True

    def observe(self, records: Records, first: int = 0) -> int:
        """Take in transitions from `first` on, until the episode ends. Returns where it stopped."""
        estimator, size = self.estimator, records.size
        wind(self.running, self.steps)  # a filter is about to follow these steps, with their noise
        while first < size and not estimator.is_due:
            start, set_aside = first, estimator.doubted.steps
            first = estimator.observe(records, first)
            self.time_left -= records.durations[start:first].sum()
            self.reach(_radius(records, start, first) if estimator.doubted.steps == set_aside else 0.0)
        return first

    def reach(self, radius: float) -> None:
        """Call when the estimator has taken in some steps, with how far out those that it believed went."""
        if radius > self.radius:
            self.radius = min(radius, _LARGEST_RADIUS)
        if (estimator := self.estimator).is_due and (patience := self.strategy.patience):
            estimator.allow_divergence(patience(self.system, estimator.events, self.radius, estimator.delta))

    def study(self, log: Records) -> None:
        """Learn from earlier records, refitting as often as an agent would have, but never planning."""
        self.estimator.study(log)
        self.estimator.end_run()
        self.radius = min(max(self.radius, _radius(log, 0, log.size)), _LARGEST_RADIUS)
        self.estimator.is_due = True

    def start_again(self, estimator: Estimator) -> None:
        """Go on with another estimator, as a learner that has only its data would."""
        self.estimator, self.replans, estimator.is_due = estimator, 0, True

    @np.errstate(all="ignore")
    def situation(self) -> Situation:
        """The view from now. Taking it changes nothing."""
        estimator = self.estimator
        known = estimator.belief(), estimator.delta, self.radius, estimator.rng(_CHOICE), self.plan
        # A run that outlives its horizon is taken to go on for as long as it has outlived it.
        horizon = max(abs(self.time_left), self.system.eps * 1e-9)
        makers = self._planner, self.strategy.confidence_set
        return Situation(self.system, self.replans, *known, horizon, *makers)

    def estimates(self, now: Situation) -> ByName[float]:
        return ByName(zip(self.system.parameters.names, now.estimate.tolist(), strict=True))

    @np.errstate(all="ignore")
    def intervals(self, now: Situation) -> ByName[tuple[float, float]]:
        ends = now.confidence_set.intervals(self.estimator.rng(_INTERVALS)).tolist()
        return ByName(zip(self.system.parameters.names, map(tuple, ends), strict=True))

    def _checked(self, choice: Any) -> tuple[np.ndarray, np.ndarray, Watch | None]:
        given, levels, watch = choice if isinstance(choice, Choice) else Choice(choice)
        theta, noise = doubles(given), doubles(levels)
        box, name = self.estimator.likelihood, self.strategy.name
        if theta.shape != box.low.shape or not np.isfinite(theta).all():
            raise ModelError(f"agent '{name}' must choose {len(box.low)} finite numbers, not {given}")
        if noise.shape not in ((), self.noise.shape) or not ((noise >= 0) & (noise < np.inf)).all():
            cure = "give one level for all the actions or one for each, finite and not negative"
            raise ModelError(f"agent '{name}' chose the noise {levels}", cure=cure)
        return np.clip(theta, box.low, box.high), noise + np.zeros_like(self.noise), watch

    def arrays(self) -> dict[str, np.ndarray]:
        named = prefixed("estimator", self.estimator.arrays()) | prefixed(
            "plan", self.plan.arrays() if self.plan else {}
        )
        if self.running and self.running.memory:
            named["filter"] = self.running.run.memory[:, :1].copy()
        own = {name: np.array(getattr(self, name)) for name in ("replans", "radius", "noise", "time_left")}
        return named | own

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.estimator.restore(within(arrays, "estimator"))
        arrays = {"noise": self.noise, "time_left": np.array(math.inf), **arrays}
        self.noise = stored_array(arrays, "noise", self.noise.shape)
        self.replans = int(stored_array(arrays, "replans", ()))
        self.radius, self.time_left = (
            float(stored_array(arrays, name, ())) for name in ("radius", "time_left")
        )
        plan = within(arrays, "plan")
        self.plan = self._planner.restore(plan) if plan else None
        if self.plan and "filter" in arrays and self.system.is_filtered:
            fresh = self._controller(self.plan)
            self.running = fresh.with_memory(stored_array(arrays, "filter", (fresh.memory, 1)))


def _radius(records: Records, first: int, end: int) -> float:
    with np.errstate(over="ignore"):
        return math.sqrt(np.fmax.reduce((records.next_states[:, first:end] ** 2).sum(axis=0), initial=0.0))


def _likeliest_with_a_plan(situation: Situation) -> Solution | None:
    region = situation.confidence_set
    members = region.members(_FALLBACKS, situation.rng)
    plans = (situation.plan(theta) for theta in members[region.penalty.values(members).argsort()])
    return next((plan for plan in plans if plan), None)


def require_suited(strategy: Strategy, system: System) -> None:
    if strategy.is_unweighted and system.outcomes:
        message = (
            f"the agent '{strategy.name}' takes no events or draws: it fits the drift by least squares, "
            "and the radius of its confidence set holds only for Gaussian steps"
        )
        raise ModelError(message, system.outcomes.places[0], "use 'ofu' or 'ofu-full'")
    if strategy.is_unweighted and system.is_filtered:
        message = f"the agent '{strategy.name}' needs every state to be seen, with no sensor"
        raise ModelError(message, Place(system.file), "use 'ofu' or 'ofu-full'")


def require_learnable(model: Model, system: System) -> None:
    """Agents see transitions and not rewards, so a parameter must show in the dynamics or an outcome."""
    model.require_reward()
    require_estimable(system)
    for parameter, width in zip(
        model.parameters, system.parameters.high - system.parameters.low, strict=True
    ):
        if not 1 / _WIDEST <= width <= _WIDEST:
            message = f"the range of '{parameter.name}' is {width:.3g} wide, which is too extreme to learn in"
            raise ModelError(message, parameter.place, "write the model in other units")
    shows = system.parameters_in("drift", "noise", "reading", "reading_noise", "start", "start_noise")
    shows |= system.parameters_in("law", "rate", "jump")
    in_reward = system.parameters_in("reward", "pays")
    for index in np.flatnonzero(~shows):
        parameter = model.parameters[index]
        where = "occurs only in the reward" if in_reward[index] else "occurs in no equation"
        message = f"parameter '{parameter.name}' {where}, so transitions can never reveal it"
        raise ModelError(message, parameter.place, "make it a 'const', or let a 'random' draw show it")
