"""Agents that are left running: whether memory stays flat, and whether their sets keep the truth."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import ofusym
from benchmarks import processes
from benchmarks.timing import Row

_MODELS = Path(__file__).resolve().with_name("models")
_STEPS = {"nonlinear": 0.1, "lagging": 10.0, "gauged": 0.25}


def measure() -> Iterator[Row]:
    # A child's peak is at least its parent's size, so memory goes first, and is best measured on its own.
    yield from _memory()
    for name in ("lagging", "gauged"):
        model = ofusym.load(_MODELS / f"{name}.ofu")
        found = ofusym.learn(model, horizon=500 * _STEPS[name], runs=200, workers=1).agents.ofu
        detail = f"median regret {found.regret.median:.2g}; {found.failures} diverged"
        yield Row(f"{name}, 200 runs: truth always in the 95% set", found.coverage, "", detail, at_least=0.95)


def _memory() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("nonlinear", "lagging"):
            line = Path(folder), "learn", _MODELS / f"{name}.ofu", "--horizon"
            _, short, long = (processes.ofusym(*line, steps * _STEPS[name]) for steps in (1e5, 1e6, 1e7))
            detail = f"{short.megabytes:.0f} MB to {long.megabytes:.0f} MB, in {long.cpu_seconds:.0f} s"
            growth = long.megabytes / short.megabytes
            yield Row(f"{name}, 1e6 to 1e7 steps: peak memory", growth, detail=detail, at_most=1.05)
