"""Format 1 of the stored records, as strict JSON.

Every later release must read what this wrote. So the readers name each key, and need neither the
model's language nor a solver: a new key may be added with a default, but none may change its meaning.
Numbers keep every bit. Those that JSON lacks are the strings "inf", "-inf" and "nan".
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym.experiments.results import (
    Condition,
    Curve,
    Episodes,
    Learning,
    LogRecord,
    ModelRecord,
    Run,
    Theory,
    Verdicts,
)
from ofusym.results import ByName
from ofusym.simulation.recording import Trajectory

FORMAT, VERSION = "ofusym experiment", 1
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


def setting_from(record: Record) -> Learning:
    """An experiment without its runs."""
    model, log = record["model"], record["log"]
    return Learning(
        gain=float(record["gain"]),
        gain_error=float(record["gain_error"]),
        converged=record["converged"],
        truth=ByName((name, float(value)) for name, value in record["truth"].items()),
        horizon=float(record["horizon"]),
        seed=record["seed"],
        delta=float(record["delta"]),
        equation=record["equation"],
        conclusion=record["verdicts"]["conclusion"],
        warnings=tuple(record["warnings"]),
        agents=ByName(),
        ofusym=record["ofusym"],
        model=ModelRecord(
            model["file"], model["text"], dict(model["set"]), tuple(model["states"]), tuple(model["actions"])
        ),
        log=log and LogRecord(log["file"], log["sha256"], log["transitions"], log["transitions_sha256"]),
        verdicts=verdicts_from(record["verdicts"]),
    )


def verdicts_from(record: Record) -> Verdicts:
    conditions = ByName(
        (name, Condition(c["status"], c["reason"])) for name, c in record["conditions"].items()
    )
    return Verdicts(record["conclusion"], conditions, tuple(record["notes"]))


def run_from(record: Record, model: ModelRecord) -> Run:
    theory, path = record["theory"], record["trajectory"]
    return Run(
        run=record["run"],
        regret=float(record["regret"]),
        expected_regret=float(record["expected_regret"]),
        estimate=ByName((name, float(value)) for name, value in record["estimate"].items()),
        interval=ByName(
            (name, (float(low), float(high))) for name, (low, high) in record["interval"].items()
        ),
        covered=record["covered"],
        replans=record["replans"],
        events=record["events"],
        failure=record["failure"],
        contradiction=record["contradiction"],
        theory=Theory(
            radius=float(theory["radius"]),
            resolution=float(theory["resolution"]),
            log_covering=float(theory["log_covering"]),
            eluder_counted=theory["eluder_counted"],
            eluder_bound=float(bound) if isinstance(bound := theory["eluder_bound"], str) else bound,
            bound_shape=float(theory["bound_shape"]),
        ),
        curve=Curve(**_arrays(record["curve"], "times", "regret", "expected_regret")),
        episodes=Episodes(**_arrays(record["episodes"], "times", "estimates", "lows", "highs", "played")),
        trajectory=path and _trajectory_from(path, model),
    )


def _trajectory_from(record: Record, model: ModelRecord) -> Trajectory:
    times, states, actions, rewards = _arrays(record, "times", "states", "actions", "rewards").values()
    # An empty list does not show its number of columns.
    states, actions = (
        states.reshape(len(times), len(model.states)),
        actions.reshape(len(times), len(model.actions)),
    )
    return Trajectory(record["stride"], times, states, actions, rewards)


def _arrays(record: Record, *keys: str) -> dict[str, np.ndarray]:
    return {key: np.array(record[key], dtype=float) for key in keys}
