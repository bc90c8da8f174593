"""The learner of a real plant, with what watches over it: false readings, a misfit, a change of the plant."""

from collections.abc import Mapping, Sequence
from math import hypot
from struct import pack_into
from typing import Any, NamedTuple

import numpy as np

from ofusym.agents.coverage import Coverage
from ofusym.agents.learner import Learner
from ofusym.agents.situation import Situation
from ofusym.agents.strategy import Strategy
from ofusym.arrays import prefixed, stored_array, within
from ofusym.estimation.online import Belief, ChangeWatch, Estimator, Review, Watch
from ofusym.estimation.online.screening import tolerances
from ofusym.planning import planner_for
from ofusym.planning.adapted import is_scheduled
from ofusym.results import ByName
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller


class Settings(NamedTuple):
    seed: int
    strategy: Strategy
    delta: float
    equation: str
    horizon: float


class _Counts(NamedTuple):
    events: int
    set_aside: int
    replans: int


class Supervisor:
    """What its user should be warned of is left in `notices`."""

    def __init__(self, system: System, settings: Settings, log: Records | None = None) -> None:
        seed, strategy, delta, self._equation, horizon = settings
        self.learner = Learner(
            system, planner := planner_for(system, self._equation), strategy, delta, (seed, 0), horizon
        )
        self._coverage, inputs = Coverage(system, is_scheduled(planner)), system.visible.inputs
        self._inputs = slice(inputs.start, inputs.stop) if inputs else None
        if log is not None:
            self.learner.study(log)
            for extreme in (np.nanmin, np.nanmax) if inputs and log.size else ():
                self.cover(extreme(log.states[inputs], axis=1).tolist(), room=0.0)
        self._watch, self._review = ChangeWatch(self.learner.estimator), Review(self.learner.estimator)
        self._step, self._earlier = Records.empty(system.rows, 1), _Counts(0, 0, 0)
        # In a real plant's loop, NumPy's indexing would cost more than learning does.
        self._format, self._reached = (
            f"{system.rows.draws}d",
            slice(system.rows.next_states, system.rows.duration),
        )
        self._is_filtered = system.is_filtered
        self._view: Situation | None = None
        self._belief: Belief | None = None  # the latest
        self._has_warned = False
        self.changes: tuple[int, ...] = ()
        self.notices: list[str] = []

    def cover(self, inputs: Sequence[float], room: float = 0.5) -> None:
        if self._coverage.widen(inputs, room):
            self._change_planner()

    def _change_planner(self) -> None:
        self.learner.change_planner(
            planner_for(self.learner.system, self._equation, cover=self._coverage.cover)
        )

    def policy(self) -> Controller | np.ndarray:
        if (learner := self.learner).estimator.is_due:
            self._heed(learner.replan())
        return learner.policy()

    def believed(self, observation: list[float]) -> list[float]:
        """A controller's filter looks after false readings itself."""
        return observation if self._is_filtered else self.learner.estimator.doubted.believed(observation)

    def observe(self, step: Sequence[float]) -> None:
        """One column of records."""
        learner, estimator = self.learner, self.learner.estimator
        if self._inputs:
            self.cover(step[self._inputs])
        if estimator.is_due:
            self._heed(learner.replan())
        pack_into(self._format, self._step.table, 0, *step)  # type: ignore[arg-type]
        doubts, events = estimator.doubted.readings, estimator.events
        estimator.observe(self._step)
        learner.time_left -= step[self._step.rows.duration]
        learner.reach(hypot(*step[self._reached]) if estimator.events > events else 0.0)
        if learner.running and learner.running.memory:
            learner.running.witness(self._step.table.reshape(1, -1), self._step.rows)
        if is_doubted := estimator.doubted.readings > doubts:
            self.notices.append(
                "a step was set aside: no plausible theta explains it, or the model is undefined there"
            )
        has_misfit_begun = estimator.events > events and self._review.after(estimator, self._step)
        # A contradiction names the cause, of which the residuals show only a symptom.
        if has_misfit_begun and not self._now().belief.contradiction:
            self.notices.append(f"the model does not fit the latest steps: {self._review.fault}")
        if successor := self._watch.after(estimator, self._step, is_doubted):
            self._start_again(successor)

    def catch_up(self, steps: np.ndarray) -> None:
        """Steps that are already past, one a row. A plan made among them would never be played."""
        was_due = False
        for step in map(np.ndarray.tolist, steps):
            if self._inputs:
                self.cover(step[self._inputs])
            if (estimator := self.learner.estimator).is_due:
                was_due = True
                estimator.begin(estimator.belief(), Watch(events=2 * estimator.events, information=1.0))
            self.observe(step)
        self.learner.estimator.is_due |= was_due

    def _start_again(self, successor: Estimator) -> None:
        since = self.events + self.set_aside - successor.events - successor.doubted.steps
        set_aside = self._earlier.set_aside + self._watch.set_aside_before_trial
        self._earlier = _Counts(since - set_aside, set_aside, self.replans)
        self.changes = (*self.changes, since)
        self._view, self._has_warned = None, False
        self.learner.start_again(successor)
        self._review.start_again()
        self.notices.append(f"the plant changed by step {since:,}, so it is being learned again")

    def _heed(self, situation: Situation) -> Situation:
        self._belief = situation.belief
        if (reason := situation.belief.contradiction) and not self._has_warned:
            self._has_warned = True
            self.notices.append(
                f"the data contradict every theta in range: {reason}; keeping to the best estimate"
            )
        return situation

    def _now(self) -> Situation:
        if self._view is None or self._view.events != self.learner.estimator.events:
            self._view = self.learner.situation()
        return self._heed(self._view)

    @property
    def yardstick(self) -> tuple[np.ndarray, np.ndarray]:
        """A recent estimate, and the losses there that would be a surprise."""
        belief, likelihood = self._belief or self._now().belief, self.learner.estimator.likelihood
        return belief.estimate, tolerances(likelihood, belief.part_weights, belief.misfit)

    def ask(self, question: str) -> Any:
        """The attribute of that name."""
        return getattr(self, question)

    @property
    def estimate(self) -> ByName[float]:
        return self.learner.estimates(self._now())

    @property
    def interval(self) -> ByName[tuple[float, float]]:
        return self.learner.intervals(self._now())

    @property
    def contradiction(self) -> str | None:
        return self._now().belief.contradiction or self._review.fault

    @property
    def events(self) -> int:
        return self._earlier.events + self.learner.estimator.events

    @property
    def set_aside(self) -> int:
        return self._earlier.set_aside + self.learner.estimator.doubted.steps

    @property
    def replans(self) -> int:
        return self._earlier.replans + self.learner.replans

    @property
    def learned(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its part of a saved agent's header, and the arrays."""
        watches = prefixed("watch", self._watch.arrays()) | prefixed("review", self._review.arrays())
        header = {"changes": self.changes, "before_last_change": self._earlier._asdict()}
        cover = {"cover": np.array(self._coverage.ends)} if self._inputs else {}
        return header, self.learner.arrays() | watches | cover

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        if self._inputs:
            self._coverage.restore(stored_array(arrays, "cover", (len(self._coverage.ends), 2)))
            self._change_planner()
        self.learner.restore(arrays)
        self._watch.restore(self._watch.arrays() | within(arrays, "watch"))
        self._review.restore(self._review.arrays() | within(arrays, "review"))
        self._earlier = self._earlier._replace(**header.get("before_last_change", {}))
        self.changes = tuple(header.get("changes", ()))
