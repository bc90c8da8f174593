"""What a plan by ridges cannot take."""

from ofusym.errors import ModelError, Place
from ofusym.runtime.system import System

MOST_STATES, MOST_ACTIONS = 40, 40  # the first level then takes about half a minute
_LINEAR = "make the model linear-quadratic: affine drift, constant noise, a quadratic reward and no bounds"


def refusal(system: System) -> ModelError | None:
    states, place = system.states, Place(system.file)
    for kind, count, most in (
        ("states", len(states), MOST_STATES),
        ("actions", len(system.actions), MOST_ACTIONS),
    ):
        if count > most:
            message = f"a plan by ridges is limited to {most} {kind}, and this model has {count}"
            return ModelError(message, place, f"use fewer, or {_LINEAR}")
    if states.whole:
        message = (
            f"a plan by ridges needs real states, and '{states.names[states.whole[0]]}' is a whole number"
        )
        return ModelError(message, place, "give it a real range, or keep to four states and plan on a grid")
    if system.outcomes:
        message = "a plan by ridges needs Gaussian noise, and this model has an 'event' or a 'random' draw"
        return ModelError(
            message, place, "write that noise with dW, or keep to four states and plan on a grid"
        )
    return None
