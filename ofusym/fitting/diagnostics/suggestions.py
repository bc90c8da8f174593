"""The lines that give a model the reading noise or the lag that its residuals point to."""

import re
from collections.abc import Iterator

import numpy as np

from ofusym.estimation.diagnostics.misfit import autocorrelation, least_correlation
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.language import Model
from ofusym.results import unused_name
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

_MOST = 3


def suggestions(model: Model, system: System, records: Records, equations: list[Residuals]) -> Iterator[str]:
    """Noise in a reading enters one step and leaves the next, so their errors are opposed. A lag's agree."""
    done: set[str] = set()
    for residuals in equations:
        scores, name = residuals.scores[residuals.scores != 0], residuals.name.partition("[")[0]
        (correlation,) = autocorrelation(scores, [1])
        is_clear = abs(correlation) > least_correlation(len(scores), len(equations))
        is_sensor, lags = residuals.name in system.sensors, correlation > 0
        is_curable = (lags or not is_sensor) and not system.visible.is_whole[residuals.state]
        if is_clear and is_curable and name not in done and len(done) < _MOST:
            done.add(name)
            yield _advice(model, system, residuals, float(np.median(records.durations)) if lags else None)


def _advice(model: Model, system: System, residuals: Residuals, step: float | None) -> str:
    """With the log's `step`, it is for a lag."""
    name, taken = residuals.name.partition("[")[0], re.findall(r"\w+", model.source.text.lower())
    probe, lag, read, noise = (
        unused_name(f"{name}_{end}", taken) for end in ("probe", "lag", "read", "noise")
    )
    last = [own for own in system.visible.names if own.partition("[")[0] == name][-1]
    size = re.sub(r"[0-9]+", lambda index: str(int(index[0]) + 1), last.removeprefix(name))
    is_sensor, lines = residuals.name in system.sensors, []
    if step:
        change = f"({_what_it_reads(model, residuals.name) if is_sensor else name} - {probe})/{lag}"
        # Euler's step overshoots a lag that is any shorter than itself.
        shortest = step / 4 if model.clock == "fixed" and not system.is_map else step
        lines += [f"hidden {probe}{size}", f"param  {lag} in [{_rounded(shortest)}, {_rounded(100 * step)}]"]
        lines += [f"next({probe}) = {probe} + {change}*eps" if system.is_map else f"d({probe}) = {change}*dt"]
    if is_sensor:
        return "\n    ".join(
            [f"if the sensor {name!r} lags, have it read {probe!r} instead, and add:", *lines]
        )
    lines += [f"param  {noise} in [0, {_rounded(3 * residuals.errors.std())}]"]
    lines += [f"sensor {read}{size} ~ normal({probe if step else name}, {noise})"]
    fault = "through a lag" if step else "with noise"
    head = f"if {name!r} is read {fault}, declare it as 'hidden {name}{size}', and add:"
    return "\n    ".join([head, *lines]) + f"\nthen fit with --column {read}={name}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def _what_it_reads(model: Model, name: str) -> str:
    """The first argument of a sensor's law, as far as it stands on its first line."""
    place = next(sensor for sensor in model.sensors if sensor.name == name).law.mean.place
    text, depth = place.text[place.column - 1 :], 0
    for end, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth <= 0:
            return "(" * -depth + text[:end].strip()
    return "..."
