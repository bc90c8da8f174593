"""`Agent`: the learner, for a plant that ofusym does not simulate."""

import math
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ofusym import options
from ofusym.agents import saving
from ofusym.agents.catalogue import STRATEGIES, strategy_for
from ofusym.agents.learner import require_learnable
from ofusym.agents.outcomes import outcomes_in
from ofusym.agents.strategy import Strategy
from ofusym.agents.supervisor import Settings, Supervisor
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.files import PathLike
from ofusym.language import Model
from ofusym.language.loading import from_source
from ofusym.language.model import Source
from ofusym.planning.noise import without_noise
from ofusym.planning.pilot import Pilot
from ofusym.results import ByName
from ofusym.runtime.arguments import Vector

if TYPE_CHECKING:
    from ofusym.agents.background import Background


class Agent:
    """Call `act`, apply an action to the plant, and report the step to `observe`.

    With `log`, it starts from earlier transitions; `time`, `column` and `time_unit` are as for `fit`.
    With a `deadline`, the seconds that `act` may take, it learns and plans in another process.
    `horizon` is the model time for which it will run, if that is known.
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
        deadline: float | None = None,
        horizon: float | None = None,
    ) -> None:
        self.model, self._system = model, (system := compile_model(model))
        require_learnable(model, system)
        seed, strategy = options.whole("seed", seed, 0), strategy_for(agent)
        self._settings = Settings(seed, strategy, delta, equation, _checked_horizon(horizon))
        self._pilot, self._action = Pilot(system), Vector.of(system.actions, range(len(system.actions)))
        inputs, self._is_filtered = system.states.inputs, system.is_filtered
        self._has_outcomes = bool(system.outcomes)
        self._inputs = system.states.start[inputs].tolist() if system.states.has_start[inputs].all() else None
        self._latest, self._begins = system.visible.start.tolist(), True  # what was last seen
        deadline, records = _checked_deadline(deadline), None
        if log is not None:
            from ofusym.logs import read_log

            records = read_log(system, log, time, column, time_unit).records
        self._start(Supervisor(system, self._settings, records), deadline)

    def _start(self, supervisor: Supervisor, deadline: float | None) -> None:
        self._supervisor: Supervisor | Background = supervisor
        self._deadline = deadline
        if deadline is not None:
            from ofusym.agents import background

            self._supervisor = background.Background(supervisor, self.model.source, self._settings, deadline)
            weakref.finalize(self, self._supervisor.close)

    def act(self, state: Any, inputs: Any = None) -> np.ndarray:
        """The action for an observation: the seen states, then the sensors. All are 1-D, as declared.

        The `inputs` hold until others are given.
        """
        supervisor, seen = self._supervisor, self._pilot.observation.checked("state", state)
        if inputs is not None or self._inputs != []:
            self._inputs = self._given(inputs)
            supervisor.cover(self._inputs)
            seen += self._inputs
        self._latest = seen = supervisor.believed(seen)
        policy: Any = supervisor.policy()
        if self._is_filtered and self._begins and not isinstance(policy, np.ndarray):
            policy.restart()
        action = self._pilot.action(policy, seen)
        if supervisor.notices and self._deadline is None:  # a warning may block, on a full pipe
            self._warn()
        return action

    def observe(
        self,
        state: Any,
        action: Any,
        next_state: Any,
        dt: float | None = None,
        inputs: Any = None,
        next_inputs: Any = None,
        outcomes: Mapping[str, Any] | None = None,
    ) -> None:
        """Learn from one step, whoever chose the action. `dt` is the time it took, if the clock is fixed.

        The `inputs` are by default the last that were given. Interpolated ones move on to `next_inputs`.
        `outcomes` are the step's draws and counts, by name. Under `clock events`, `dt` is the wait.
        """
        system, supervisor, observation = self._system, self._supervisor, self._pilot.observation
        step, chosen = observation.checked("state", state), self._action.checked("action", action)
        after = observation.checked("next_state", next_state)
        duration = system.eps if dt is None and not self._has_outcomes else self._duration(dt)
        if outcomes or self._has_outcomes:
            chosen += outcomes_in(system, outcomes)
        if inputs is not None or next_inputs is not None or self._inputs != []:
            step += (given := self._given(inputs))
            self._inputs = (
                given if next_inputs is None else self._pilot.inputs.checked("next_inputs", next_inputs)
            )
            after += self._inputs
        step += (*chosen, *after, duration)
        if self._is_filtered:
            step.append(self._begins)
        self._latest, self._begins = after, False
        supervisor.observe(step)
        if supervisor.notices:
            self._warn()

    def _duration(self, dt: float | None) -> float:
        system = self._system
        if system.is_event_driven:
            if dt is None:
                raise ModelError("under 'clock events', a step needs its wait", cure="pass dt=...")
            return 0.0 if dt == 0 else options.positive("dt", dt)
        if dt is None:
            return system.eps
        if system.is_poisson or system.is_map:
            cure = "with a poisson clock, a next(...) equation, a count or a draw, each step lasts eps"
            raise ModelError("dt is only for d(...) equations on a fixed clock", cure=cure)
        return options.positive("dt", dt)

    def reset(self) -> None:
        """The plant starts anew, so the filter does too. What was learned is kept."""
        self._begins = True

    def _given(self, inputs: Any) -> list[float]:
        if inputs is not None:
            return self._pilot.inputs.checked("inputs", inputs)
        if self._inputs is None:
            names = ", ".join(self._system.states.names[self._system.states.inputs.start :][:8])
            raise ModelError("the inputs have no values yet", cure=f"pass inputs=[{names}]")
        return self._inputs

    def _warn(self, level: int = 3) -> None:
        while self._supervisor.notices:
            warnings.warn(self._supervisor.notices.pop(0), stacklevel=level)

    def _ask(self, question: str) -> Any:
        answer = self._supervisor.ask(question)
        self._warn(level=4)
        return answer

    @property
    def state(self) -> np.ndarray:
        """The states that are seen and then the hidden ones, as they are believed to be now."""
        states = self._system.states
        if self._system.is_tracked:
            hidden = getattr(self._supervisor.policy(), "hidden", states.start[states.hidden])
            return np.append(self._latest[: states.hidden.start], hidden)
        if not self._is_filtered:
            return np.array(self._supervisor.believed(self._latest)[: states.inputs.start])
        filtered = getattr(self._supervisor.policy(), "states", None)
        return (states.start if filtered is None else filtered)[: states.inputs.start].copy()

    @property
    def estimate(self) -> ByName[float]:
        """From every step since the plant last changed."""
        return self._ask("estimate")

    @property
    def interval(self) -> ByName[tuple[float, float]]:
        """The confidence set's extent. It holds for all parameters, at all times at once."""
        return self._ask("interval")

    @property
    def contradiction(self) -> str | None:
        """Why no theta in range explains the data, or None while one does."""
        return self._ask("contradiction")

    @property
    def events(self) -> int:
        """The steps that were learned from."""
        return self._ask("events")

    @property
    def set_aside(self) -> int:
        """The steps that were not believed."""
        return self._ask("set_aside")

    @property
    def changes(self) -> tuple[int, ...]:
        """The steps by which the plant was seen to have changed."""
        return self._ask("changes")

    @property
    def replans(self) -> int:
        return self._ask("replans")

    def export(self, path: PathLike) -> None:
        """Write the policy that `act` now follows, less any noise, to a .c or a .csv file."""
        from ofusym.exporting import writing

        with writing(self._system, path) as write:
            account = f"It is the plan of an agent after {self.events:,} steps."
            if isinstance(policy := self._supervisor.policy(), np.ndarray):
                raise ModelError("no plausible theta has a plan, so there is no controller to export")
            write(without_noise(policy), account)

    def save(self, path: PathLike) -> None:
        """Write the model and all that was learned. A failed write leaves an earlier file as it was."""
        (seed, strategy, delta, equation, _), (header, arrays) = self._settings, self._ask("learned")
        settings = {"seed": seed, "agent": strategy.name, "delta": float(delta), "equation": equation}
        header |= {"model": asdict(self.model.source), "deadline": self._deadline, **settings}
        header |= {"inputs": self._inputs, "begins": self._begins}
        saving.write(path, header, arrays)

    @classmethod
    def load(
        cls,
        path: PathLike,
        agent: Strategy | None = None,
        deadline: float | None = None,
        horizon: float | None = None,
    ) -> "Agent":
        """Continue exactly where `save` left off. A file holds no code, so pass a custom strategy again.

        A `deadline` replaces the saved one, and a `horizon` the time that was left. `math.inf` is none.
        """
        with saving.reading(path) as (header, arrays):
            if agent is None and header["agent"] not in STRATEGIES:
                cure = "pass its Strategy: Agent.load(path, agent=strategy)"
                raise ModelError(f"{path} was saved with the custom agent {header['agent']!r}", cure=cure)
            deadline = _checked_deadline(header.get("deadline") if deadline is None else deadline)
            model = from_source(Source(**header["model"]))
            loaded = cls(model, header["seed"], agent or header["agent"], header["delta"], header["equation"])
            supervisor = loaded._supervisor
            assert isinstance(supervisor, Supervisor)
            supervisor.restore(header, arrays)
            if horizon is not None:
                supervisor.learner.time_left = _checked_horizon(horizon)
            if header.get("inputs"):
                loaded._inputs = loaded._pilot.inputs.checked("inputs", header["inputs"])
            loaded._begins = bool(header.get("begins", True))
        loaded._start(supervisor, deadline)
        return loaded

    def __repr__(self) -> str:
        return f"<Agent {self._settings.strategy.name} for {self._system.file}, after {self.events:,} events>"


def _checked_horizon(horizon: float | None) -> float:
    return math.inf if horizon is None or horizon == math.inf else options.positive("horizon", horizon)


def _checked_deadline(deadline: float | None) -> float | None:
    return None if deadline is None or deadline == math.inf else options.positive("deadline", deadline)
