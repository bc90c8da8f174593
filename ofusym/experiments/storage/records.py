"""Results as strict JSON, with a key for each field of their dataclasses.

Every later release must read what this wrote, with neither the model's language nor a solver. So a
field may be added, with a default, but none may change its name or its meaning.
Numbers keep every bit. Those that JSON lacks are the strings "inf", "-inf" and "nan".
"""

import dataclasses
import math
from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from ofusym.experiments.learning import Learning
from ofusym.experiments.results import LeftOut, Outcome, Trial

FORMAT, VERSION = "ofusym experiment", 3
Record = Mapping[str, Any]


def record_of(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: record_of(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else record_of(value.tolist())
    if isinstance(value, Mapping):
        return {key: record_of(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [record_of(entry) for entry in value]
    return str(float(value)) if isinstance(value, float) and not math.isfinite(value) else value


def from_record(kind: Any, record: Any) -> Any:
    """The inverse of `record_of`. Unknown keys are ignored, and missing fields take their defaults."""
    container, inner = get_origin(kind), get_args(kind)
    if container is UnionType:  # X | None
        return None if record is None else from_record(inner[0], record)
    if container is tuple:
        return tuple(from_record(inner[0], entry) for entry in record)
    if container:
        return container((key, from_record(inner[-1], entry)) for key, entry in record.items())
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        stored = [field for field in dataclasses.fields(kind) if field.name in record]
        return kind(**{field.name: from_record(field.type, record[field.name]) for field in stored})
    if kind is np.ndarray:
        return np.array(record, dtype=float)
    return float(record) if kind is float and not isinstance(record, int) else record


def setting_from(manifest: Record) -> Learning:
    """An experiment without its runs."""
    return from_record(Learning, {**manifest, "agents": {}})


def outcome_from(record: Record, setting: Learning) -> Outcome:
    if "reason" in record and "regret" not in record:
        return from_record(LeftOut, record)
    # Up to format 2, these were kept only for the whole experiment.
    shared = {"truth": setting.truth, "gain": setting.gain, "gain_error": setting.gain_error}
    trial, model = from_record(Trial, {**shared, **record}), setting.model
    if (path := trial.trajectory) and not len(path.times):  # an empty list does not show its columns
        states, actions = np.empty((0, len(model.states))), np.empty((0, len(model.actions)))
        return dataclasses.replace(
            trial, trajectory=dataclasses.replace(path, states=states, actions=actions)
        )
    return trial
