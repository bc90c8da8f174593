"""An experiment as CSV files in long form, for spreadsheets and data frames."""

import csv
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ofusym.experiments.learning import Learning
from ofusym.experiments.results import Mean, Theory, Trial
from ofusym.experiments.storage.records import FORMAT, VERSION
from ofusym.experiments.sweeps import Sweep
from ofusym.files import replacing

Rows = Iterator[Sequence[Any]]
Result = TypeVar("Result", Learning, Sweep)
_OF_A_RUN = "regret", "expected_regret", "covered", "replans", "events", "failure", "contradiction"


def write_all(root: Path, tables: Mapping[str, Callable[[Result], Rows]], result: Result) -> None:
    for name, rows in tables.items():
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
    for key in (
        "ofusym",
        "seed",
        "horizon",
        "delta",
        "equation",
        "truths",
        "gain",
        "gain_error",
        "conclusion",
    ):
        yield key, getattr(result, key)
    yield from (("model file", result.model.file), ("model text", result.model.text))
    yield from ((f"set {name}", value) for name, value in result.model.set.items())
    yield from ((f"rule of {name}", rule) for name, rule in result.rules.items())
    for name, log in (("log", result.log), ("inputs", result.inputs)):
        yield from ((f"{name} {key}", value) for key, value in (asdict(log) if log else {}).items())


def _runs(result: Learning) -> Rows:
    estimates = [f"{name} {part}" for name in result.truth for part in ("estimate", "low", "high")]
    plant = "gain", "gain_error", *(f"{name} truth" for name in result.truth)
    yield "agent", "run", "seed", *_OF_A_RUN, *(field.name for field in fields(Theory)), *estimates, *plant
    for agent, run in _each_run(result):
        beliefs = [value for name in result.truth for value in (run.estimate[name], *run.interval[name])]
        outcome = (getattr(run, key) for key in _OF_A_RUN)
        theory = astuple(run.theory) if run.theory else [None] * len(fields(Theory))
        yield (
            agent,
            run.run,
            result.seed,
            *outcome,
            *theory,
            *beliefs,
            run.gain,
            run.gain_error,
            *run.truth.values(),
        )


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
            for parameter, row in zip(run.truth.items(), rows, strict=True):
                yield agent, run.run, time, *parameter, *row


def _trajectories(result: Learning) -> Rows:
    states, actions = result.model.states, result.model.actions
    yield "agent", "run", "time", *(f"state {x}" for x in states), *(f"action {u}" for u in actions), "reward"
    for agent, run in _each_run(result):
        if path := run.trajectory:
            table = np.column_stack([path.times, path.states, path.actions, path.rewards])
            yield from ((agent, run.run, *row) for row in table.tolist())


def _with_errors(*names: str) -> list[str]:
    return [column for name in names for column in (name, f"{name} standard_error")]


def _flat(*means: Mean | None) -> list[float | None]:
    return [cell for own in means for cell in ((own.mean, own.standard_error) if own else (None, None))]


def _agents(result: Learning) -> Rows:
    yield (
        "agent",
        "runs",
        *_with_errors("expected_regret", "regret"),
        "median",
        "worst",
        "coverage",
        "replans",
        "failures",
    )
    for name, own in result.agents.items():
        spread = own.expected_regret
        yield (
            name,
            len(own.runs),
            *_flat(spread, own.regret),
            spread.median,
            spread.worst,
            own.coverage,
            own.replans,
            own.failures,
        )


def _differences(result: Learning) -> Rows:
    yield "agent", "against", "runs", *_with_errors("expected_regret", "regret", "ratio"), "wins"
    for own in result.differences:
        yield own.agent, own.against, own.runs, *_flat(own.expected_regret, own.regret, own.ratio), own.wins


def _at_each_value(rows: Callable[[Learning], Rows], sweep: Sweep) -> Rows:
    for index, (value, result) in enumerate(sweep.by_value.items()):
        header, *body = rows(result)
        if index == 0:
            yield "name", "value", *header
        yield from ((sweep.name, value, *row) for row in body)


OF_AN_EXPERIMENT: dict[str, Callable[[Learning], Rows]] = {
    "experiment.csv": _setting,
    "agents.csv": _agents,
    "differences.csv": _differences,
    "runs.csv": _runs,
    "regret.csv": _regret,
    "intervals.csv": _intervals,
    "trajectories.csv": _trajectories,
}
OF_A_SWEEP: dict[str, Callable[[Sweep], Rows]] = {
    "agents.csv": partial(_at_each_value, _agents),
    "differences.csv": partial(_at_each_value, _differences),
}
