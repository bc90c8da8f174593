"""The front end's driver: text in, `Model` out."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, Place
from ofusym.files import PathLike
from ofusym.language import limits
from ofusym.language.constraints import constraints
from ofusym.language.declarations import DECLARING, Declarations
from ofusym.language.equations import equations, feedback, formula
from ofusym.language.model import Formula, Model, Source
from ofusym.language.outcomes import require_meaningful
from ofusym.language.progressions import require_whole
from ofusym.language.scope import EPS, STATES, Scope
from ofusym.language.syntax import Statement, statements


class ParsedModel(Model):
    """What a model can do only with the modules that read and typeset it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return from_source, (self.source,)  # a model travels as its text

    def _repr_latex_(self) -> str:
        from ofusym.language.display import latex

        return latex(self)


def load(path: PathLike, set: Mapping[str, Any] | None = None) -> Model:
    """Read an .ofu file. `set` replaces true values, constants, start values or eps, by name."""
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            text = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        cure = f"did you mean '{path}.ofu'?" if os.path.isfile(f"{path}.ofu") else None
        raise ModelError(f"cannot read the model: {error.strerror}", Place(str(path)), cure) from None
    except UnicodeDecodeError:
        raise ModelError("the file is not UTF-8 text", Place(str(path)), "save it as UTF-8") from None
    return parse(text, set, file=str(path))


def parse(text: str, set: Mapping[str, Any] | None = None, *, file: str = "<model>") -> Model:
    """Parse a model's text. `set` is as for `load`, and `file` names the text in errors."""
    overrides = {
        name: value if isinstance(value, str) else str(np.asarray(value).tolist())
        for name, value in (set or {}).items()
    }
    return from_source(Source(text.removeprefix("\ufeff"), file, overrides))


@lru_cache(maxsize=16)
def with_policy(model: Model, policy: str) -> Model:
    """The same model with `feedback` from a policy such as "u = -2*x; v = 0"."""
    return from_source(replace(model.source, policy=policy))


def from_source(source: Source) -> Model:
    if len(source.text) > limits.FILE_BYTES:
        message = f"the model is longer than the limit of {limits.FILE_BYTES} characters"
        raise ModelError(message, Place(source.file))
    parsed = [(statement.tree.data, statement) for statement in statements(source.text, source.file)]

    def of_kind(*kinds: str) -> list[Statement]:
        return [statement for kind, statement in parsed if kind in kinds]

    scope = Scope()
    declared = Declarations(scope, of_kind(*DECLARING), source.overrides)
    moves = equations(
        scope, of_kind("equation"), declared.states, declared.clock if declared.has_clock else None
    )
    if all(state.role == "input" for state in declared.states) and not (declared.randoms or declared.events):
        raise ModelError("the model has no state", Place(source.file, 1), "declare one: state x = 0")
    reward = formula(
        scope, of_kind("objective"), "the reward", (*STATES, "action", "parameter", "draw", "event")
    )
    if reward is None and (paying := [event for event in declared.events if event.pays]):
        reward = Formula(sp.S.Zero, (), paying[0].place)
    model = ParsedModel(
        source=source,
        states=declared.states,
        actions=declared.actions,
        parameters=declared.parameters,
        draws=tuple(scope.draws),
        clock=declared.clock,
        eps=EPS,
        numbers=MappingProxyType(scope.numbers),
        equations=moves,
        reward=reward,
        lyapunov=formula(scope, of_kind("lyapunov"), "lyapunov", STATES),
        constraints=constraints(scope, of_kind("limit")),
        sensors=declared.sensors,
        randoms=declared.randoms,
        events=declared.events,
        feedback=None if source.policy is None else feedback(scope, source.policy, declared.actions),
    )
    require_meaningful(model)
    require_whole(model)
    return model
