"""Whole commands at ten times the usual size: how time and peak memory grow.

Each figure is the large job's over the usual one's, from a warm cache unless it says otherwise. Time
is CPU time, and may grow as the job does. Memory may grow only where the job holds more data.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import MODEL
from benchmarks.processes import Cost, ofusym
from benchmarks.timing import Row

_FLAT, _LINEAR = 1.25, 10
_FORMULA = ("--policy", "u = -2*x")


def dense(states: int) -> str:
    """A stable linear model with full matrices, whose text grows as the square of its states."""
    rng, actions = np.random.default_rng(0), max(1, states // 5)
    a = rng.uniform(-0.5, 0.5, (states, states)) / np.sqrt(states) - np.eye(states)
    b = rng.uniform(-1, 1, (states, actions))
    return f"""
        state x[{states}] = 0
        action u[{actions}]
        param k in [0.5, 2] = 1
        const A = {a.round(4).tolist()}
        const B = {b.round(4).tolist()}
        clock euler(0.05)
        d(x) = (A @ x + k*(B @ u))*dt + 0.5*dW
        cost = x @ x + u @ u
    """


def _growth(name: str, usual: Cost, large: Cost, time: float, memory: float) -> Iterator[Row]:
    detail = f"{usual.cpu_seconds:.1f} s to {large.cpu_seconds:.1f} s"
    yield Row(f"{name}: time", large.cpu_seconds / usual.cpu_seconds, detail=detail, at_most=time)
    detail = f"{usual.megabytes:.0f} MB to {large.megabytes:.0f} MB"
    yield Row(f"{name}: memory", large.megabytes / usual.megabytes, detail=detail, at_most=memory)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.ofu").write_text(MODEL.format(bend="tanh", noise=0.5))

        def tenfold(label: str, usual: int, *line: object, memory: float = _FLAT) -> Iterator[Row]:
            """The command's last argument is the size."""
            ofusym(folder, *line, usual)
            costs = ofusym(folder, *line, usual), ofusym(folder, *line, 10 * usual)
            yield from _growth(label, *costs, _LINEAR, memory)

        simulate, learn = ("simulate", "model.ofu", *_FORMULA), ("learn", "model.ofu", "--workers", 1)
        yield from tenfold("simulate, 1e7 to 1e8 events", 500_000, *simulate, "--horizon")
        yield from tenfold("simulate, 256 to 2,560 runs", 256, *simulate, "--runs")
        yield from tenfold(
            "simulate --out, 1e5 to 1e6 rows", 5_000, *simulate, "--out", "log.csv", "--horizon"
        )
        yield from tenfold("learn, 1e6 to 1e7 events", 50_000, *learn, "--horizon")
        yield from tenfold("learn, 4 to 40 runs", 4, *learn, "--horizon", 1_000, "--runs")

        with (folder / "log.csv").open() as log:
            (folder / "short.csv").write_text("".join(next(log) for _ in range(100_001)))
        fits = [ofusym(folder, "fit", "model.ofu", log) for log in ("short.csv", "short.csv", "log.csv")]
        yield from _growth("fit, 1e5 to 1e6 rows", *fits[1:], _LINEAR, _LINEAR)

        # The first model compiles what all share. Ten times the states is a hundred times the entries.
        for command in ("simulate", "learn"):
            costs = []
            for states in (2, 10, 100):
                (folder / "dense.ofu").write_text(dense(states))
                costs.append(ofusym(folder, command, "dense.ofu", "--horizon", 100))
            yield from _growth(f"{command}, 10 to 100 dense states, compiling too", *costs[1:], 100, 100)
