"""A parsed model: x' = wall(x + eps*drift + sqrt(eps)*noise @ xi), paying eps*reward.

Vectors are flattened, so every variable here is a scalar with a name such as `x[0]`. Each number
in an equation is a symbol whose exact value is in `Model.numbers`; the expressions, and the code
generated from them, thus stay the same when a number is edited. Only whole exponents and the zeros
of constant arrays are written in.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, Place
from ofusym.language.calculus import value_of

Clock = Literal["fixed", "euler", "poisson", "events"]
Wall = Literal["mirrored", "clipped", "periodic"]
Role = Literal["state", "hidden", "input"]
Demand = Literal["nonzero", "positive", "nonnegative"]


@dataclass(frozen=True)
class Variable:
    """A scalar with a range. Its ends are exact constants, or infinite."""

    name: str
    symbol: sp.Symbol
    low: sp.Expr
    high: sp.Expr
    place: Place


@dataclass(frozen=True)
class State(Variable):
    """An input is a state whose equation keeps it still: only the world outside the model changes it."""

    wall: Wall  # what happens at a finite end
    start: sp.Expr  # a constant: for a `prior` that has parameters, its mean at the middle of their ranges
    is_whole: bool = False
    role: Role = "state"
    has_start: bool = True  # if not, `start` is only a stand-in
    prior: "Normal | None" = None  # of a hidden state whose start is declared
    is_interpolated: bool = False

    @property
    def last(self) -> sp.Expr:
        """The upper end as written. A circle of whole numbers closes at `high`, one further on."""
        return self.high - 1 if self.is_whole and self.wall == "periodic" else self.high


@dataclass(frozen=True)
class Action(Variable):
    choices: tuple[sp.Expr, ...] | None  # increasing; None for an interval


@dataclass(frozen=True)
class Parameter(Variable):
    truth: sp.Expr | None


@dataclass(frozen=True)
class Requirement:
    """What an operation as written needs in order to be defined, such as a non-zero denominator.

    SymPy cancels x/x to 1, so the expressions alone do not show every pole. The requirement binds
    wherever each guard (margin, is_positive) holds; guards come from enclosing `where`s.
    """

    expression: sp.Expr
    demand: Demand
    guards: tuple[tuple[sp.Expr, bool], ...] = ()


@dataclass(frozen=True)
class Formula:
    expression: sp.Expr
    requirements: tuple[Requirement, ...]
    place: Place


@dataclass(frozen=True)
class Normal:
    mean: Formula
    deviation: Formula


@dataclass(frozen=True)
class Sensor:
    name: str
    symbol: sp.Symbol  # only a policy may use it
    law: Normal
    place: Place


@dataclass(frozen=True)
class Draw:
    """From `random`: drawn in each step, after the action."""

    name: str
    symbol: sp.Symbol
    law: str  # one of `outcomes.LAWS`
    arguments: tuple[Formula, ...]
    place: Place


@dataclass(frozen=True)
class Event:
    name: str
    symbol: sp.Symbol  # its count in a step
    rate: Formula
    pays: Formula | None
    place: Place


@dataclass(frozen=True)
class Equation:
    """How one state moves."""

    is_differential: bool  # it moves all through a step: a real state, written with d(...)
    drift: sp.Expr
    mean: sp.Expr  # x + eps*drift + jump, in the form that the user wrote
    noise: Mapping[int, sp.Expr]  # the non-zero entries of this row of S, by index of the draw
    requirements: tuple[Requirement, ...]  # of the drift
    noise_requirements: tuple[Requirement, ...]
    place: Place
    jump: sp.Expr = sp.S.Zero  # the terms of d(x) with no dt or dW; under `clock events`, also next(x) - x


@dataclass(frozen=True)
class Source:
    """All that is needed to parse a model again."""

    text: str
    file: str
    overrides: Mapping[str, str] = field(default_factory=dict)
    policy: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    source: Source
    states: tuple[State, ...]  # those that are seen, then the hidden ones, then the inputs
    actions: tuple[Action, ...]
    parameters: tuple[Parameter, ...]
    draws: tuple[str, ...]  # the names of the independent noises
    clock: Clock
    eps: sp.Symbol
    numbers: Mapping[sp.Symbol, sp.Expr]  # exact: rationals, pi, and functions of them
    equations: tuple[Equation, ...]  # one for each state
    reward: Formula | None
    lyapunov: Formula | None
    constraints: tuple[Formula, ...] = ()  # from `limit`: allowed actions keep each at or above zero
    sensors: tuple[Sensor, ...] = ()
    randoms: tuple[Draw, ...] = ()
    events: tuple[Event, ...] = ()
    # From `with_policy`: a formula for each action, already kept inside the action's range.
    feedback: tuple[Formula, ...] | None = None

    def derived(self, **changes: Any) -> "Model":
        """Always a plain `Model`: a parsed one travels as its text, which does not describe the changes."""
        return Model(**{own.name: getattr(self, own.name) for own in fields(self)} | changes)

    @property
    def outcomes(self) -> tuple[Draw | Event, ...]:
        """What a step shows besides the next state: its draws, then its counts."""
        return *self.randoms, *self.events

    def with_role(self, role: Role) -> tuple[State, ...]:
        return tuple(state for state in self.states if state.role == role)

    @property
    def is_filtered(self) -> bool:
        """Whether what is observed differs from the states."""
        return bool(self.sensors or self.with_role("hidden"))

    def require_input_values(self) -> None:
        for state in self.with_role("input"):
            if not state.has_start:
                name = state.name.partition("[")[0]
                cure = f"write '= value' after it, or pass --set {name}=VALUE"
                raise ModelError(f"input '{name}' has no value", state.place, cure)

    def truth(self) -> np.ndarray:
        """The parameters that the simulated plant runs on."""
        for parameter in self.parameters:
            if parameter.truth is None:
                name = parameter.name.partition("[")[0]
                cure = f"write '= value' after its range, or pass --set {name}=VALUE"
                raise ModelError(f"parameter '{name}' has no true value", parameter.place, cure)
        return np.array([value_of(parameter.truth) for parameter in self.parameters], dtype=float)

    def require_reward(self) -> Formula:
        if self.reward is None:
            cure = "add a line 'reward = ...' or 'cost = ...'"
            raise ModelError("the model has no reward", Place(self.source.file), cure)
        return self.reward

    def __repr__(self) -> str:
        groups = {"states": self.states, "actions": self.actions, "parameters": self.parameters}
        counts = ", ".join(f"{kind}: {len(variables)}" for kind, variables in groups.items())
        return f"<Model {self.source.file} ({counts})>"
