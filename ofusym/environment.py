"""Any model as a Gymnasium environment: one step is one event of the true plant."""

import math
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


def make_env(model: Model, horizon: float | None = None) -> "ModelEnv":
    """An episode is truncated after `horizon`, in model time, and terminates only if the plant diverges.

    Continuous actions form a Box. A finite set is indexed, in increasing order, by a Discrete space,
    and several by a MultiDiscrete one. A mix of the two kinds is a Dict by name.
    Observations are doubles, unless every state is declared whole: then they are integers, in a MultiDiscrete
    space if their ranges are finite.
    """
    if Env is object:
        raise ModuleNotFoundError("make_env needs Gymnasium: pip install gymnasium", name="gymnasium")
    return ModelEnv(model, horizon)


class ModelEnv(Env):
    def __init__(self, model: Model, horizon: float | None = None) -> None:
        model.require_reward()
        self.model, self._horizon = model, horizon
        self._system = system = compile_model(model)
        self._last_event = math.inf
        if horizon is not None:
            self._last_event = max(1, round(checks.positive("horizon", horizon) / system.eps))
        self.observation_space = _observation_space(system.states)
        self._observed = self.observation_space.dtype
        self.action_space = _action_space(system.actions)
        self.spec = EnvSpec("ofusym/Model-v0", "ofusym:make_env", kwargs={"model": model, "horizon": horizon})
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

    def _decoded(self, action: Any) -> list[float]:
        try:
            if isinstance(action, dict):
                action = [np.asarray(action[name]).item() for name in self._system.actions.names]
            decoded = []
            entries = np.asarray(action, dtype=float).ravel().tolist()
            for entry, (low, high, choices) in zip(entries, self._ranges, strict=True):
                if not math.isfinite(entry) or (choices is not None and (entry < 0 or entry % 1)):
                    raise ValueError
                decoded.append(min(max(entry, low), high) if choices is None else choices[int(entry)])
            return decoded
        except (ValueError, TypeError, LookupError):
            raise ModelError(f"the action {action!r} is not in {self.action_space}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code has another address in another process, so a copy builds its own."""
        return ModelEnv, (self.model, self._horizon), (self._state.copy(), self._events, self.np_random)

    def __setstate__(self, saved: tuple[np.ndarray, int, np.random.Generator]) -> None:
        self._state[:], self._events, self.np_random = saved


def _observation_space(states: States) -> Any:
    if not states.is_whole.all():
        return spaces.Box(states.low, states.last, dtype=np.float64)
    if np.isfinite(states.last - states.low).all():
        return spaces.MultiDiscrete(states.last - states.low + 1, start=states.low)
    return spaces.Box(states.low, states.last, dtype=np.int64)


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
