"""The draws and the counts that a real plant's loop reports, checked and put in order."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym.errors import ModelError, did_you_mean
from ofusym.runtime.system import System


def outcomes_in(system: System, given: Any) -> list[float]:
    """A draw that is left out was not seen. Under `clock events`, an event left out did not happen."""
    box, events = system.outcomes, system.outcomes.events
    if given is None and system.is_event_driven and len(events) == 1:
        given = {box.names[events.start]: 1}
    if not isinstance(given, Mapping):
        cure = f"pass outcomes={{{box.names[-1]!r}: 1}}" if box else None
        raise ModelError(
            f"outcomes must map the names of draws and events to values, not {given!r}", cure=cure
        )
    values = [0.0 if system.is_event_driven and j in events else math.nan for j in range(len(box))]
    for name, value in given.items():
        places = [j for j, own in enumerate(box.names) if name in (own, own.partition("[")[0])]
        if not places:
            raise ModelError(
                f"the model has no draw or event {name!r}", cure=did_you_mean(str(name), box.names)
            )
        numbers = np.ravel(math.nan if value is None else value)
        if numbers.dtype.kind not in "fiub" or len(numbers) != len(places) or np.isinf(numbers).any():
            raise ModelError(f"the outcome {name!r} cannot be {value!r}")
        for j, number in zip(places, numbers.astype(float).tolist(), strict=True):
            if box.is_impossible(j, number):
                raise ModelError(f"an outcome is {number:g}, but {box.demand(j)}")
            values[j] = number
    if lacking := [box.names[j] for j in events if math.isnan(values[j])]:
        raise ModelError(f"the outcomes lack the count of {lacking[0]!r}", cure="give 0 if it did not happen")
    if system.is_event_driven and sum(values[events.start :]) > 1:
        raise ModelError(
            "under 'clock events', a step ends with one event at most", cure="report each on its own"
        )
    return values
