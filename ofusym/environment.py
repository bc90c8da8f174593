"""Any model as a Gymnasium environment: one step is one event of the true plant."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ofusym import options as checks
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.language import Model
from ofusym.runtime.arguments import Vector
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.system import Actions, States
from ofusym.simulation import faults
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.loops import advance_many
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Schedule
from ofusym.simulation.wiring import Wiring

try:
    from gymnasium import Env, spaces
    from gymnasium.envs.registration import EnvSpec
except ModuleNotFoundError:
    Env = object  # type: ignore[assignment, misc]


# A value this near a choice, as a share of its size, is that choice in single precision.
_SAME_CHOICE = 1e-6
_NEVER = 1e100  # a time: with no horizon, a wait that lasts so long ends the episode


def make_env(
    model: Model,
    horizon: float | None = None,
    render_mode: None = None,
    inputs: Any = None,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
) -> "ModelEnv":
    """An episode is truncated after `horizon`, in model time, and terminates only if the plant diverges.

    Continuous actions form a Box. A finite set is indexed, in increasing order, by a Discrete space,
    and several by a MultiDiscrete one. A mix of the two kinds is a Dict by name. Integers are those
    indices. Floats, which policies and agents give, are the actions' own values.
    Observations are doubles, unless every state is declared whole: then they are integers, in a MultiDiscrete
    space if their ranges are finite. They hold the seen states and the sensors; the info holds the rest.
    Draws and counts are in `info["outcomes"]`, and under `clock events` the wait is `info["dt"]`.
    `inputs` is a log to replay them from, as for `simulate`.
    """
    if Env is object:
        raise ModuleNotFoundError("make_env needs Gymnasium: pip install gymnasium", name="gymnasium")
    if render_mode is not None:
        raise ModelError(f"a model cannot be drawn, so render_mode must be None, not {render_mode!r}")
    if inputs is not None and not isinstance(inputs, Replay):
        from ofusym.logs import read_inputs

        inputs = read_inputs(compile_model(model), inputs, time, column, time_unit)
    return ModelEnv(model, inputs.length if inputs and horizon is None else horizon, inputs)


class ModelEnv(Env):
    def __init__(self, model: Model, horizon: float | None = None, replay: Replay | None = None) -> None:
        model.require_reward()
        if replay is None:
            model.require_input_values()
        self.model, self._horizon, self._replay = model, horizon, replay
        self._system = system = compile_model(model)
        steps = None if horizon is None else max(1, round(checks.positive("horizon", horizon) / system.eps))
        steps = None if system.is_event_driven else steps
        self._last_event, self._is_seeded, self._time = steps or math.inf, False, 0.0
        self.observation_space = _observation_space(system.visible)
        self._observed = self.observation_space.dtype
        self.action_space = _action_space(system.actions)
        options = {"model": model, "horizon": horizon, "inputs": replay}
        self.spec = EnvSpec("ofusym/Model-v0", "ofusym:make_env", max_episode_steps=steps, kwargs=options)
        self._theta, step = model.truth(), ((replay and system.ramped) or system).step
        rows = step.rows._replace(end=step.rows.end + len(system.outcomes))
        tile, self._draws, self._paid = rows.tile(), np.zeros((1, rows.end - rows.draws)), np.zeros(1)
        self._state, self._action, self._outcomes, self._slopes = np.split(
            tile[: rows.next_states, 0], np.cumsum([rows.actions, len(system.actions), len(system.outcomes)])
        )
        self._is_plain = not (system.is_filtered or system.states.inputs)
        self._inputs = Vector.of(system.states, system.states.inputs)
        if system.is_event_driven:
            self._plant = EventPlant(
                system, self._theta, Schedule(1.0, False, horizon or _NEVER, 1, 0), 0, replay
            )
        else:
            sampler = step.sampler(self._theta, is_sequential=False)
            law = Wiring(system, self._theta, step.rows).law(self._action)
            arguments = sampler, rows, tile, *law, self._draws, 1, np.ones(1, int), self._paid
            self._advance = partial(for_types_of(advance_many, *arguments), *arguments)
        actions = system.actions
        self._ranges = list(zip(actions.low.tolist(), actions.high.tolist(), actions.choices, strict=True))
        self._state[:], self._events = system.states.start, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start at the model's start values, or at `options["state"]` and `options["inputs"]`."""
        super().reset(seed=seed)
        self._is_seeded |= seed is not None
        system, states, options = self._system, self._system.states, options or {}
        start, first = states.start.copy(), states.inputs.start
        if "state" in options:
            given = np.array(options["state"], dtype=float).ravel()
            if not states.holds(
                np.append(given, start[first:].clip(states.low[first:], states.last[first:]))
            ):
                names = ", ".join(states.names[:first])
                raise ModelError(f"the start state needs one value in range for each of: {names}")
            start[:first] = given
        if self._replay or "inputs" in options:
            start[first:] = self._inputs.checked("inputs", options.get("inputs", self._replayed(0)))
        if states.hidden and "state" not in options:
            start = system.start(self._theta, self.np_random.standard_normal(len(start)), start)
        self._state[:], self._events, self._time = start, 0, 0.0
        info: dict[str, Any] = {}
        return self._observation(info), info

    @property
    def inputs(self) -> np.ndarray:
        """Those of the coming step. If set, they hold until a replay or a reset changes them."""
        return self._state[self._system.states.inputs.start :].copy()

    @inputs.setter
    def inputs(self, values: Any) -> None:
        self._state[self._system.states.inputs.start :] = self._inputs.checked("inputs", values)

    def _replayed(self, step: int) -> np.ndarray:
        return self._replay.at(np.array([step]), self._system.eps)[:, 0] if self._replay else self.inputs

    def _observation(self, info: dict[str, Any]) -> np.ndarray:
        """The info gets the inputs, and all the states if some are not seen."""
        if self._is_plain:
            return self._state.astype(self._observed)
        system, draws = self._system, self.np_random.standard_normal((len(self._system.sensors), 1))
        if system.states.inputs:
            info["inputs"] = self.inputs
        if system.is_filtered:
            info["state"] = self._state[: system.states.inputs.start].copy()
        visible = system.observed(self._state[:, None], draws, self._theta)
        return visible[: system.visible.inputs.start, 0].astype(self._observed)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Pays eps*reward at the state before the move. A continuous action is clipped to its range.

        In a model with limits, the nearest allowed action is taken, and the info holds it as "action".
        """
        if self._ranges:
            self._action[:] = self._decoded(action)
        if self._system.is_event_driven:
            return self._wait()
        self.np_random.standard_normal(out=self._draws)
        before, self._paid[0] = self._state.copy(), 0.0
        if self._replay:
            coming = self._replayed(self._events + 1)
            changes = (coming - self.inputs)[self._replay.is_interpolated]
            self._slopes[:] = changes[: len(self._slopes)] / self._system.eps
        self._advance()
        info: dict[str, Any] = {}
        if constraints := self._system.constraints:
            if math.isnan(self._action[0]):
                self._state[:] = before
                constraints.require_allowed(before[:, None], self._action[:, None])
            info["action"] = self._action.copy()
        if self._system.outcomes:
            self._note_outcomes(before, info)
        paid = self._paid.item() * self._system.eps
        self._events += 1
        if not math.isfinite(paid):
            self._state[:] = before
            return self._observation(info := {"diverged": True}), 0.0, True, False, info
        if self._replay:
            self.inputs = coming
        return self._observation(info), paid, False, self._events >= self._last_event, info

    def _note_outcomes(self, before: np.ndarray, info: dict[str, Any]) -> None:
        system, given = self._system, np.append(self._action, self._outcomes)
        if not np.isfinite(given).all():
            point = system, before, given, self._theta
            if error := faults.of_draws(*point) or faults.of_rates(*point):
                self._state[:] = before
                raise error
        info["outcomes"] = dict(zip(system.outcomes.names, self._outcomes.tolist(), strict=True))

    def _wait(self) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """A step under `clock events`. It ends with no event at the horizon, or where an input changes."""
        plant, before = self._plant, self._state.copy()
        if self._time >= plant.horizon:
            raise ModelError("the episode has reached its horizon", cure="call reset")
        plant.resume(before, self._time, int(self.np_random.integers(2**63)))
        stretch = plant.preview(self._action[:, None], 1)
        if stretch.refusal:
            raise stretch.refusal
        plant.accept(stretch, 1)
        info: dict[str, Any] = {"dt": float(stretch.actual.durations[0])}
        if plant.time >= _NEVER:  # no event can come, and no horizon ends the wait
            return self._observation(info := {"dt": math.inf}), 0.0, True, False, info
        self._state[:], self._time = plant.state, plant.time
        self._action[:], self._outcomes[:] = stretch.actual.actions[:, 0], stretch.actual.outcomes[:, 0]
        if self._system.constraints:
            info["action"] = self._action.copy()
        self._note_outcomes(before, info)
        return self._observation(info), float(stretch.rewards[0]), False, self._time >= plant.horizon, info

    def render(self) -> None:
        """There is nothing to draw."""

    def _decoded(self, action: Any) -> list[float]:
        try:
            if isinstance(action, dict):
                action = [np.asarray(action[name]).item() for name in self._system.actions.names]
            # As objects, the entries keep their own types.
            entries = np.asarray(action, dtype=object).ravel().tolist()
            return [_value(entry, *limits) for entry, limits in zip(entries, self._ranges, strict=True)]
        except (ValueError, TypeError, LookupError):
            message = f"the action {action!r} is not in {self.action_space}"
            cure = "for a finite set, an integer is an index from 0 and a float is one of the values"
            has_sets = not isinstance(self.action_space, spaces.Box)
            raise ModelError(message, cure=cure if has_sets else None) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code has another address in another process, so a copy builds its own.

        It repeats the noise only if that was chosen: by a seed, or by a generator, which Gymnasium marks -1.
        """
        is_chosen = self._is_seeded or self._np_random_seed == -1
        noise = (self._np_random, self._np_random_seed) if is_chosen else (None, None)
        return (
            ModelEnv,
            (self.model, self._horizon, self._replay),
            (self._state.copy(), self._events, self._time, *noise),
        )

    def __setstate__(
        self, saved: tuple[np.ndarray, int, float, np.random.Generator | None, int | None]
    ) -> None:
        self._state[:], self._events, self._time, self._np_random, self._np_random_seed = saved
        self._is_seeded = self._np_random is not None


def _value(entry: Any, low: float, high: float, choices: Any) -> float:
    if not math.isfinite(number := float(entry)):
        raise ValueError
    if choices is None:
        return min(max(number, low), high)
    if np.asarray(entry).dtype.kind in "biu":
        if number < 0:
            raise ValueError
        return choices[int(number)]
    above = bisect_left(choices, number)
    nearest = min(choices[max(above - 1, 0) : above + 1], key=lambda choice: abs(choice - number))
    if not math.isclose(nearest, number, rel_tol=_SAME_CHOICE):
        raise ValueError
    return nearest


def _observation_space(states: States) -> Any:
    low, last, is_whole = (part[: states.inputs.start] for part in (states.low, states.last, states.is_whole))
    if not (len(is_whole) and is_whole.all()):
        return spaces.Box(low, last, dtype=np.float64)
    if np.isfinite(last - low).all():
        return spaces.MultiDiscrete(last - low + 1, start=low)
    # Gymnasium mangles an infinite end of an integer Box. Doubles stop counting at this one.
    low, high = np.clip([low, last], -(2**53), 2**53).astype(np.int64)
    return spaces.Box(low, high, dtype=np.int64)


def _action_space(actions: Actions) -> Any:
    sizes = [len(choices) for choices in actions.choices if choices is not None]
    if len(sizes) == len(actions):
        return spaces.MultiDiscrete(sizes) if len(sizes) > 1 else spaces.Discrete(max(sizes, default=1))
    if not sizes:
        return spaces.Box(actions.low, actions.high, dtype=np.float64)
    parts: list[Any] = [
        spaces.Box(low, high, (1,), np.float64) if choices is None else spaces.Discrete(len(choices))
        for low, high, choices in zip(actions.low, actions.high, actions.choices, strict=True)
    ]
    return spaces.Dict(list(zip(actions.names, parts, strict=True)))
