"""Any model as a Gymnasium environment: one step is one event of the true plant."""

import math
from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np

from ofusym import options as checks
from ofusym.codegen import compile_model
from ofusym.errors import ModelError
from ofusym.language import Model
from ofusym.runtime.jit import for_types_of
from ofusym.runtime.system import Actions, States
from ofusym.simulation.loops import advance_many

try:
    from gymnasium import Env, spaces
    from gymnasium.envs.registration import EnvSpec
except ModuleNotFoundError:
    Env = object  # type: ignore[assignment, misc]


# A value this near a choice, as a share of its size, is that choice in single precision.
_SAME_CHOICE = 1e-6


def make_env(model: Model, horizon: float | None = None, render_mode: None = None) -> "ModelEnv":
    """An episode is truncated after `horizon`, in model time, and terminates only if the plant diverges.

    Continuous actions form a Box. A finite set is indexed, in increasing order, by a Discrete space,
    and several by a MultiDiscrete one. A mix of the two kinds is a Dict by name. Integers are those
    indices. Floats, which policies and agents give, are the actions' own values.
    Observations are doubles, unless every state is declared whole: then they are integers, in a MultiDiscrete
    space if their ranges are finite.
    """
    if Env is object:
        raise ModuleNotFoundError("make_env needs Gymnasium: pip install gymnasium", name="gymnasium")
    if render_mode is not None:
        raise ModelError(f"a model cannot be drawn, so render_mode must be None, not {render_mode!r}")
    return ModelEnv(model, horizon)


class ModelEnv(Env):
    def __init__(self, model: Model, horizon: float | None = None) -> None:
        model.require_reward()
        model.refuse("make_env", "hidden", "sensor", "input")
        self.model, self._horizon = model, horizon
        self._system = system = compile_model(model)
        steps = None if horizon is None else max(1, round(checks.positive("horizon", horizon) / system.eps))
        self._last_event, self._is_seeded = steps or math.inf, False
        self.observation_space = _observation_space(system.states)
        self._observed = self.observation_space.dtype
        self.action_space = _action_space(system.actions)
        options = {"model": model, "horizon": horizon}
        self.spec = EnvSpec("ofusym/Model-v0", "ofusym:make_env", max_episode_steps=steps, kwargs=options)
        rows = system.step.rows
        tile, self._draws, self._paid = rows.tile(), np.zeros((1, system.draws)), np.zeros(1)
        self._state, self._action = tile[: rows.actions, 0], tile[rows.actions : rows.next_states, 0]
        sampler = system.step.sampler(model.truth(), is_sequential=False)
        projection = system.constraints and system.constraints.after_formula(model.truth())
        law = (projection.law.address, projection.data) if projection else (0, np.empty(0))
        arguments = sampler, rows, tile, *law, self._draws, 1, np.ones(1, int), self._paid
        self._advance = partial(for_types_of(advance_many, *arguments), *arguments)
        actions = system.actions
        self._ranges = list(zip(actions.low.tolist(), actions.high.tolist(), actions.choices, strict=True))
        self._state[:], self._events = system.states.start, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start at the model's start values, or at `options["state"]`."""
        super().reset(seed=seed)
        self._is_seeded |= seed is not None
        start = np.array((options or {}).get("state", self._system.states.start), dtype=float).ravel()
        if not self._system.states.holds(start):
            names = ", ".join(self._system.states.names)
            raise ModelError(f"the start state needs one value in range for each of: {names}")
        self._state[:], self._events = start, 0
        return start.astype(self._observed), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Pays eps*reward at the state before the move. A continuous action is clipped to its range.

        In a model with limits, the nearest allowed action is taken, and the info holds it as "action".
        """
        if self._ranges:
            self._action[:] = self._decoded(action)
        self.np_random.standard_normal(out=self._draws)
        before, self._paid[0] = self._state.copy(), 0.0
        self._advance()
        info = {}
        if constraints := self._system.constraints:
            if math.isnan(self._action[0]):
                self._state[:] = before
                constraints.require_allowed(before[:, None], self._action[:, None])
            info["action"] = self._action.copy()
        paid = self._paid.item() * self._system.eps
        self._events += 1
        if not math.isfinite(paid):
            self._state[:] = before
            return before.astype(self._observed), 0.0, True, False, {"diverged": True}
        return self._state.astype(self._observed), paid, False, self._events >= self._last_event, info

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
        return ModelEnv, (self.model, self._horizon), (self._state.copy(), self._events, *noise)

    def __setstate__(self, saved: tuple[np.ndarray, int, np.random.Generator | None, int | None]) -> None:
        self._state[:], self._events, self._np_random, self._np_random_seed = saved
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
    if not states.is_whole.all():
        return spaces.Box(states.low, states.last, dtype=np.float64)
    if np.isfinite(states.last - states.low).all():
        return spaces.MultiDiscrete(states.last - states.low + 1, start=states.low)
    # Gymnasium mangles an infinite end of an integer Box. Doubles stop counting at this one.
    low, high = np.clip([states.low, states.last], -(2**53), 2**53).astype(np.int64)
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
