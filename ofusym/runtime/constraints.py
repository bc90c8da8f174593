"""A model's `limit` statements, as every policy meets them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.runtime import projection
from ofusym.runtime.boxes import Actions
from ofusym.runtime.jit import ROUTINES, Routine
from ofusym.runtime.kernels import Code
from ofusym.runtime.structs import Struct
from ofusym.runtime.tiles import LANES, Controller, doubles

MOST_COMBINATIONS = 100_000  # of the finite actions in limits; all may be tried in one step
_SHOWN_STATES = 6


def projection_for(equations: Code, quantity: str, actions: Actions) -> projection.Projection:
    """`quantity` is "limit", or "ridge" to have the kinks as well."""
    slopes = f"{quantity}/actions"
    kernel, width = equations.kernel(quantity, slopes), actions.high - actions.low
    tried = limited_choices(equations, actions)
    starts = _starts(actions) if equations.degree("limit", "actions") > 1 else np.empty(0)
    return projection.Projection(
        hold=projection.hold.address,
        project=projection.project.address,
        kernel=kernel.address,
        numbers=kernel.numbers,
        states=kernel.inputs - len(actions),
        actions=len(actions),
        limits=len(equations.entries("limit")),
        ridges=len(equations.entries(quantity)),
        entries=len(equations.entries(slopes)),
        places=equations.entries(slopes),
        low=actions.low,
        high=actions.high,
        units=np.where((width > 0) & (width < np.inf), width, 1.0),
        is_continuous=np.array([choices is None for choices in actions.choices], dtype=np.int64),
        sizes=np.array(list(map(len, tried)), dtype=np.int64),
        choices=np.concatenate(tried),
        combinations=math.prod(len(choices) or 1 for choices in tried),
        start_count=len(starts),
        starts=starts,
    )


def limited_choices(equations: Code, actions: Actions) -> list[np.ndarray]:
    """For each action, its choices if it has some and a limit mentions it."""
    pairs = zip(
        actions.choices, np.count_nonzero(equations.mentions("limit", "actions"), axis=0), strict=True
    )
    return [choices if is_limited and choices is not None else np.empty(0) for choices, is_limited in pairs]


def _starts(actions: Actions) -> np.ndarray:
    """Two corners and a point between, since a curved limit's slope may vanish or mislead at one point."""
    idle = np.clip(0.0, actions.low, actions.high)
    low = np.where(np.isfinite(actions.low), actions.low, idle - 1)
    high = np.where(np.isfinite(actions.high), actions.high, idle + 1)
    return np.stack([low, high, low + (high - low) * np.linspace(0.6, 0.3, len(low))])


@dataclass(frozen=True, eq=False)
class Constraints:
    equations: Code
    state_names: Sequence[str]
    actions: Actions
    places: Sequence[Place]  # of each entry of the quantity "limit"
    formula: Routine | None  # a kernel that fills the actions, if the model comes with a policy

    @cached_property
    def _projection(self) -> projection.Projection:
        return projection_for(self.equations, "limit", self.actions)

    def _controller(self, **policy: Any) -> Controller:
        chain = projection.Chain(projection=self._projection, **policy)
        return Controller(projection.chained, chain.as_doubles(), len(self.actions))

    def after(self, policy: Controller) -> Controller:
        """The same policy, kept within the limits. It must have no memory, which runs would share."""
        assert not policy.memory
        return replace(self._controller(law=policy.law.address, data=policy.data), regions=policy.regions)

    @staticmethod
    def before(kept: Controller) -> Controller:
        """The reverse of `after`."""
        chain = Struct.behind(kept.data)
        assert isinstance(chain, projection.Chain)
        return replace(kept, law=ROUTINES[chain.law], data=chain.data)

    def after_formula(self, theta: np.ndarray) -> Controller:
        """For the model's own policy, or with none for the actions that the tile already holds."""
        if self.formula is None:
            return self._alone
        return self._controller(formula=self.formula.address, theta=doubles(theta))

    @cached_property
    def _alone(self) -> Controller:
        return self._controller()

    def nearest(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The allowed actions, one column for each point; NaN where there is none."""
        actions, tile = doubles(actions).copy(), np.empty((len(states) + len(actions)) * LANES)
        projection.sweep(self._alone.law.address, self._alone.data, doubles(states), actions, tile)
        return actions

    def refusal(self, state: np.ndarray) -> ModelError | None:
        """The error for a state at which no action is allowed."""
        pairs = zip(np.clip(0.0, self.actions.low, self.actions.high), self.actions.choices, strict=True)
        action = np.array([idle if choices is None else choices[0] for idle, choices in pairs])
        if not np.isnan(self.nearest(state[:, None], action[:, None])).any():
            return None
        slack = self.equations.kernel("limit", "limit/actions")(state[:, None], action[:, None], ())[0]
        shown = [
            f"{name} = {x:.6g}" for name, x in zip(self.state_names[:_SHOWN_STATES], state, strict=False)
        ]
        cure = "widen the actions' ranges, give the states ranges, or make the limit a cost"
        place = self.places[int(np.argmin(slack >= 0))]
        return ModelError(f"no action satisfies the limits at {', '.join(shown)}", place, cure)

    def require_allowed(self, states: np.ndarray, actions: np.ndarray) -> None:
        """Raise the error for the first column at which a projection found nothing."""
        for column in np.flatnonzero(np.isnan(actions[0]))[:1]:
            if error := self.refusal(states[:, column]):
                raise error
