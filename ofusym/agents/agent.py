"""`Agent`: the learner, for a plant that ofusym does not simulate."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from ofusym import options
from ofusym.agents import saving
from ofusym.agents.catalogue import STRATEGIES, strategy_for
from ofusym.agents.learner import Learner, require_learnable
from ofusym.agents.situation import Situation
from ofusym.agents.strategy import Strategy
from ofusym.arrays import prefixed, within
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.estimation.online import ChangeWatch, Estimator, Review
from ofusym.files import PathLike
from ofusym.language import Model
from ofusym.language.loading import from_source
from ofusym.language.model import Source
from ofusym.planning import planner_for
from ofusym.results import ByName
from ofusym.runtime.records import Records
from ofusym.runtime.system import Box, States


class _Counts(NamedTuple):
    events: int
    set_aside: int
    replans: int


class Agent:
    """Call `act`, apply an action to the plant, and report the step to `observe`.

    With `log`, it starts from earlier transitions; `time`, `column` and `time_unit` are as for `fit`.
    """

    def __init__(
        self,
        model: Model,
        seed: int = 0,
        agent: str | Strategy = "ofu",
        delta: float = 0.05,
        equation: str = "jump",
        log: Any = None,
        time: str | None = None,
        column: Mapping[str, str] | None = None,
        time_unit: str | None = None,
    ) -> None:
        self.model, self._system = model, (system := compile_model(model))
        require_learnable(model, system)
        strategy, seed = strategy_for(agent), options.whole("seed", seed, 0)
        self._learner = Learner(system, planner_for(system, equation), strategy, delta, (seed, 0))
        self._settings = {"seed": seed, "agent": strategy.name, "delta": float(delta), "equation": equation}
        self._step = Records.empty(system.step.rows, 1)
        self._view: Situation | None = None
        self._has_warned = False
        if log is not None:
            from ofusym.logs import read_log

            self._learner.study(read_log(system, log, time, column, time_unit).records)
        self._watch, self._earlier = ChangeWatch(self._learner.estimator), _Counts(0, 0, 0)
        self._review = Review(self._learner.estimator)
        self.changes: tuple[int, ...] = ()  # the steps by which the plant was seen to have changed

    def act(self, state: Any) -> np.ndarray:
        """The action for a state. Both are 1-D, in the order of declaration."""
        point = self._learner.estimator.doubted.believed(_checked("state", state, self._system.states))
        self._replan_if_due()
        policy = self._learner.policy()
        column, constraints = np.array(point)[:, None], self._system.constraints
        if isinstance(policy, np.ndarray):
            action = (constraints.nearest(column, policy[:, :1]) if constraints else policy)[:, 0]
        else:
            action = policy.follow(column)
        if constraints:
            constraints.require_allowed(column, action[:, None])
        return action

    def observe(self, state: Any, action: Any, next_state: Any, dt: float | None = None) -> None:
        """Learn from one step, whoever chose the action. `dt` is the time it took, if the clock is fixed."""
        system, learner = self._system, self._learner
        if dt is not None and (system.is_poisson or system.is_map):
            cure = "with a poisson clock or a next(...) equation, each event is one whole step"
            raise ModelError("dt is only for d(...) equations on a fixed clock", cure=cure)
        self._step.table[:, 0] = (
            *_checked("state", state, system.states),
            *_checked("action", action, system.actions),
            *_checked("next_state", next_state, system.states),
            system.eps if dt is None else options.positive("dt", dt),
        )
        self._replan_if_due()
        estimator = learner.estimator
        doubts, events = estimator.doubted.readings, estimator.events
        learner.observe(self._step)
        is_doubted = estimator.doubted.readings > doubts
        if is_doubted:
            message = "a step was set aside: no plausible theta explains it, or the model is undefined there"
            warnings.warn(message, stacklevel=2)
        if estimator.events > events and self._review.after(estimator, self._step):
            warnings.warn(f"the model does not fit the latest steps: {self._review.fault}", stacklevel=2)
        if successor := self._watch.after(estimator, self._step, is_doubted):
            self._start_again(successor)

    def _start_again(self, successor: Estimator) -> None:
        steps, learner = self.events + self.set_aside, self._learner
        since = steps - successor.events - successor.doubted.steps
        set_aside = self._earlier.set_aside + self._watch.set_aside_before_trial
        self._earlier = _Counts(since - set_aside, set_aside, self.replans)
        self.changes = (*self.changes, since)
        self._view, self._has_warned = None, False
        learner.start_again(successor)
        self._review.start_again()
        warnings.warn(
            f"the plant changed by step {self.changes[-1]:,}, so it is being learned again", stacklevel=3
        )

    def _replan_if_due(self) -> None:
        if self._learner.estimator.is_due:
            self._heed(self._learner.replan())

    def _heed(self, situation: Situation) -> Situation:
        if (reason := situation.belief.contradiction) and not self._has_warned:
            self._has_warned = True
            message = f"the data contradict every theta in range: {reason}; keeping to the best estimate"
            warnings.warn(message, stacklevel=4)
        return situation

    def _now(self) -> Situation:
        if self._view is None or self._view.events != self._learner.estimator.events:
            self._view = self._learner.situation()
        return self._heed(self._view)

    @property
    def estimate(self) -> ByName[float]:
        """From every step since the plant last changed."""
        return self._learner.estimates(self._now())

    @property
    def interval(self) -> ByName[tuple[float, float]]:
        """The confidence set's extent. It holds for all parameters, at all times at once."""
        return self._learner.intervals(self._now())

    @property
    def contradiction(self) -> str | None:
        """Why no theta in range explains the data, or None while one does."""
        return self._now().belief.contradiction or self._review.fault

    @property
    def events(self) -> int:
        """The steps that were learned from."""
        return self._earlier.events + self._learner.estimator.events

    @property
    def set_aside(self) -> int:
        """The steps that were not believed."""
        return self._earlier.set_aside + self._learner.estimator.doubted.steps

    @property
    def replans(self) -> int:
        return self._earlier.replans + self._learner.replans

    def export(self, path: PathLike) -> None:
        """Write the policy that `act` now follows to a .c or a .csv file."""
        from ofusym.exporting import writing

        with writing(self._system, path) as write:
            self._replan_if_due()
            if (plan := self._learner.plan) is None:
                raise ModelError("no plausible theta has a plan, so there is no controller to export")
            write(plan.controller, f"It is the plan of an agent after {self.events:,} steps.")

    def save(self, path: PathLike) -> None:
        """Write the model and all that was learned. A failed write leaves an earlier file as it was."""
        header = {"model": asdict(self.model.source), **self._settings}
        header |= {"changes": self.changes, "before_last_change": self._earlier._asdict()}
        watches = prefixed("watch", self._watch.arrays()) | prefixed("review", self._review.arrays())
        saving.write(path, header, self._learner.arrays() | watches)

    @classmethod
    def load(cls, path: PathLike, agent: Strategy | None = None) -> "Agent":
        """Continue exactly where `save` left off. A file holds no code, so pass a custom strategy again."""
        with saving.reading(path) as (header, arrays):
            if agent is None and header["agent"] not in STRATEGIES:
                cure = "pass its Strategy: Agent.load(path, agent=strategy)"
                raise ModelError(f"{path} was saved with the custom agent {header['agent']!r}", cure=cure)
            model = from_source(Source(**header["model"]))
            loaded = cls(model, header["seed"], agent or header["agent"], header["delta"], header["equation"])
            loaded._learner.restore(arrays)
            loaded._watch.restore(loaded._watch.arrays() | within(arrays, "watch"))
            loaded._review.restore(loaded._review.arrays() | within(arrays, "review"))
            loaded._earlier = loaded._earlier._replace(**header.get("before_last_change", {}))
            loaded.changes = tuple(header.get("changes", ()))
        return loaded

    def __repr__(self) -> str:
        return f"<Agent {self._settings['agent']} for {self._system.file}, after {self.events:,} events>"


def _checked(what: str, given: Any, variables: Box) -> list[float]:
    try:
        values = np.asarray(given)
    except ValueError:
        values = np.asarray(None)
    if values.ndim > 1 or values.size != len(variables.names) or values.dtype.kind not in "fiub":
        names = ", ".join(variables.names[:8])
        raise ModelError(f"{what} must be a 1-D array of {len(variables)} numbers ({names}), not {given!r}")
    numbers = values.tolist() if values.ndim else [values.item()]
    if not all(map(math.isfinite, numbers)):
        raise ModelError(f"{what} must be finite, not {numbers}")
    if isinstance(variables, States):
        for k in variables.whole:
            if numbers[k] % 1:
                raise ModelError(
                    f"in {what}, '{variables.names[k]}' must be a whole number, not {numbers[k]}"
                )
    return numbers
