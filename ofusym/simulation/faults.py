"""Why a step with draws or events could not be made: the place in the model, and the cause."""

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.runtime import laws
from ofusym.runtime.events.course import MOST_SUBSTEPS
from ofusym.runtime.system import System
from ofusym.simulation.streams import MOST_EVENTS

_SHOWN = 6


def _where(system: System, state: np.ndarray, action: np.ndarray) -> str:
    pairs = (
        *zip(system.states.names[:_SHOWN], state, strict=False),
        *zip(system.actions.names[:_SHOWN], action, strict=False),
    )
    return f" at {', '.join(f'{name} = {value:.6g}' for name, value in pairs)}" if pairs else ""


def of_draws(system: System, state: np.ndarray, given: np.ndarray, theta: np.ndarray) -> ModelError | None:
    """`given` holds the actions and the outcomes, with NaN for one that could not be drawn."""
    outcomes = system.outcomes
    for j in outcomes.draws:
        if not np.isfinite(given[len(system.actions) + j]):
            law, arguments = outcomes.laws[j], system.equations.value("law", state, given, theta)[j]
            has_two = law not in (laws.EXPONENTIAL, laws.BERNOULLI, laws.POISSON)
            shown = f"{laws.NAMES[law]}({', '.join(f'{value:.6g}' for value in arguments[: 1 + has_two])})"
            is_finite = np.isfinite(arguments).all() and not np.isinf(given[len(system.actions) + j])
            cause = laws.DEMANDS[law] if is_finite else "a value is not finite"
            message = (
                f"'{outcomes.names[j]}' cannot be drawn from {shown}{_where(system, state, given)}: {cause}"
            )
            return ModelError(message, outcomes.places[j])
    return None


def of_rates(system: System, state: np.ndarray, given: np.ndarray, theta: np.ndarray) -> ModelError | None:
    outcomes, rates = system.outcomes, system.equations.value("rate", state, given, theta)
    most = np.inf if system.is_event_driven else laws.LARGEST_COUNT / system.eps
    for j, rate in zip(outcomes.events, rates.tolist(), strict=True):
        if not 0 <= rate < most:
            value = "undefined" if np.isnan(rate) else f"negative ({rate:.6g})" if rate < 0 else f"{rate:.6g}"
            message = f"the rate of '{outcomes.names[j]}' is {value}{_where(system, state, given)}"
            return ModelError(f"the events explode: {message}" if rate > 0 else message, outcomes.places[j])
    return None


def of_wait(system: System, column: np.ndarray, theta: np.ndarray) -> ModelError:
    """From the lane of a tile in which a step under `clock events` broke."""
    rows, box, outcomes = system.event_step.rows, system.states, system.outcomes
    state, given = column[: rows.actions], column[rows.actions : rows.next_states].copy()
    counts = given[len(system.actions) + outcomes.events.start :]
    happened, counts[:] = np.flatnonzero(counts == 1), 0.0
    if not np.isfinite(given[: len(system.actions)]).all():
        refusal = system.constraints and system.constraints.refusal(state)
        return refusal or ModelError(
            f"the policy gave no action{_where(system, state, given[:0])}", Place(system.file)
        )
    if found := of_draws(system, state, given, theta):
        return found
    is_unfinished = np.isnan(column[rows.duration])
    if is_unfinished:
        point = system.event_step.last_point(column)
        point = np.where(np.isfinite(point), box.walled(point), state)
        if found := of_rates(system, point, given, theta):
            return found
        moved, paid = (system.equations.value(name, point, given, theta) for name in ("drift", "reward"))
    else:
        point, moved, paid = state, column[rows.next_states : rows.duration], column[rows.draws]
    where = _where(system, point, given)
    event = outcomes.events[happened[0]] if len(happened) and not is_unfinished else None
    when = "" if event is None else f" in a step that ends with '{outcomes.names[event]}'"
    for i in np.flatnonzero(~np.isfinite(moved)):
        return ModelError(
            f"the equation for '{box.names[i]}' is not finite{when}{where}", outcomes.equation_places[i]
        )
    if not np.isfinite(paid):
        is_lump = event is not None and np.isfinite(system.equations.value("reward", point, given, theta))
        place = outcomes.places[event] if event is not None and is_lump else outcomes.reward_place
        return ModelError(f"the reward is not finite{when}{where}", place)
    message = f"the drift could not be followed to the next event in {MOST_SUBSTEPS:,} substeps{where}"
    place = (
        outcomes.equation_places[system.event_step.flowing[0]]
        if system.event_step.flowing
        else Place(system.file)
    )
    return ModelError(f"{message}: it is too stiff, or switches back and forth", place)


def of_pace(system: System, state: np.ndarray, theta: np.ndarray, time: float, explodes: bool) -> ModelError:
    """The blame goes to the event with the highest rate."""
    rates = system.equations.value("rate", state, system.idle, theta)
    culprit = system.outcomes.events[int(np.nan_to_num(rates).argmax())]
    name, where = system.outcomes.names[culprit], _where(system, state, np.empty(0))
    cause = f"the events explode: '{name}' comes ever faster" if explodes else f"'{name}' comes too fast"
    message = (
        f"{cause}, and from time {time:.6g}{where} would pass {MOST_EVENTS:.0e} events before the horizon"
    )
    return ModelError(message, system.outcomes.places[culprit])
