"""Interpolated inputs, which move in a straight line through a step."""

from dataclasses import replace

import sympy as sp

from ofusym.language.model import Action, Model


def ramped(model: Model) -> Model | None:
    """The model with a last action for the slope of each such input; None if no step would differ.

    Only a `fixed` clock reads an input after the start of a step.
    """
    equations, slopes = list(model.equations), []
    for i, state in enumerate(model.states):
        if state.is_interpolated and not equations[i].is_differential and model.clock == "fixed":
            slope = sp.Symbol(f"{state.name} slope")
            slopes.append(Action(slope.name, slope, -sp.oo, sp.oo, state.place, None))
            mean = state.symbol + model.eps * slope
            equations[i] = replace(equations[i], is_differential=True, drift=slope, mean=mean)
    if not slopes:
        return None
    return model.derived(actions=(*model.actions, *slopes), equations=tuple(equations))
