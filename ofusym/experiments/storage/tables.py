"""An experiment as CSV files in long form, for spreadsheets and data frames."""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

import numpy as np

from ofusym.experiments.learning import Learning
from ofusym.experiments.results import Theory, Trial
from ofusym.experiments.storage.records import FORMAT, VERSION
from ofusym.files import replacing

Rows = Iterator[Sequence[Any]]
_OF_A_RUN = "regret", "expected_regret", "covered", "replans", "events", "failure", "contradiction"


def write_all(root: Path, result: Learning) -> None:
    for name, rows in TABLES.items():
        with (
            replacing(root / name) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="replace") as file,
        ):
            # Quoting all text keeps it in one cell where a spreadsheet also splits at semicolons.
            writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows(map(_cell, row) for row in rows(result))


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, its mark for text."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _each_run(result: Learning) -> Iterator[tuple[str, Trial]]:
    return ((name, run) for name, agent in result.agents.items() for run in agent.runs)


def _setting(result: Learning) -> Rows:
    yield from (("key", "value"), ("format", FORMAT), ("version", VERSION))
    for key in ("ofusym", "seed", "horizon", "delta", "equation", "gain", "gain_error", "conclusion"):
        yield key, getattr(result, key)
    yield from (("model file", result.model.file), ("model text", result.model.text))
    yield from ((f"set {name}", value) for name, value in result.model.set.items())
    for name, log in (("log", result.log), ("inputs", result.inputs)):
        yield from ((f"{name} {key}", value) for key, value in (asdict(log) if log else {}).items())


def _runs(result: Learning) -> Rows:
    estimates = [f"{name} {part}" for name in result.truth for part in ("estimate", "low", "high")]
    yield "agent", "run", "seed", *_OF_A_RUN, *(field.name for field in fields(Theory)), *estimates
    for agent, run in _each_run(result):
        beliefs = [value for name in result.truth for value in (run.estimate[name], *run.interval[name])]
        outcome = (getattr(run, key) for key in _OF_A_RUN)
        theory = astuple(run.theory) if run.theory else [None] * len(fields(Theory))
        yield agent, run.run, result.seed, *outcome, *theory, *beliefs


def _regret(result: Learning) -> Rows:
    yield "agent", "run", "time", "regret", "expected_regret"
    for agent, run in _each_run(result):
        table = np.column_stack([run.curve.times, run.curve.regret, run.curve.expected_regret])
        yield from ((agent, run.run, *row) for row in table.tolist())


def _intervals(result: Learning) -> Rows:
    yield "agent", "run", "time", "parameter", "truth", "estimate", "low", "high", "played"
    for agent, run in _each_run(result):
        episodes = run.episodes
        table = np.stack([episodes.estimates, episodes.lows, episodes.highs, episodes.played], axis=-1)
        for time, rows in zip(episodes.times.tolist(), table.tolist(), strict=True):
            for parameter, row in zip(result.truth.items(), rows, strict=True):
                yield agent, run.run, time, *parameter, *row


def _trajectories(result: Learning) -> Rows:
    states, actions = result.model.states, result.model.actions
    yield "agent", "run", "time", *(f"state {x}" for x in states), *(f"action {u}" for u in actions), "reward"
    for agent, run in _each_run(result):
        if path := run.trajectory:
            table = np.column_stack([path.times, path.states, path.actions, path.rewards])
            yield from ((agent, run.run, *row) for row in table.tolist())


TABLES: dict[str, Callable[[Learning], Rows]] = {
    "experiment.csv": _setting,
    "runs.csv": _runs,
    "regret.csv": _regret,
    "intervals.csv": _intervals,
    "trajectories.csv": _trajectories,
}
