"""The model that a planner sees when some of its states are held at given values."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import sympy as sp

from ofusym.language.model import Model


def pinned(model: Model, start: Sequence[float], held: Collection[int]) -> Model:
    """The held states become numbers, and the others are all seen. Hidden ones begin at `start`."""
    values = [sp.Rational(f"{value:.12g}") for value in start]
    kept = [k for k in range(len(model.states)) if k not in held]
    states = [
        replace(state, role="state", prior=None, has_start=True, start=value)
        if state.role != "state"
        else state
        for state, value in zip(model.states, values, strict=True)
    ]
    return model.derived(
        states=tuple(states[k] for k in kept),
        equations=tuple(model.equations[k] for k in kept),
        numbers={**model.numbers, **{states[k].symbol: values[k] for k in held}},
        sensors=(),
        lyapunov=None,
        feedback=None,
    )
