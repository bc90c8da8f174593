"""Whole commands on a one-state model, in units of the time that importing the main dependencies takes."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.processes import Cost, ofusym, python
from benchmarks.timing import Row

MODEL = """
state  x = 0
action u in [-1, 1]
param  k in [0.6, 2] = 1.2
param  b in [0.5, 2] = 1
clock  poisson(mean=0.05)
d(x)   = (-k*x + 0.5*{bend}(x) + b*u)*dt + {noise}*dW
reward = exp(-(x - 0.5)^2) - 0.1*u^2
"""


def _least(costs: Iterable[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def learn(bend: str = "tanh", noise: float = 0.5) -> Cost:
            (folder / "model.ofu").write_text(MODEL.format(bend=bend, noise=noise))
            return ofusym(folder, "learn", "model.ofu", "--horizon", 1000)

        def row(label: str, cost: Cost, most: float) -> Row:
            detail = f"{cost.seconds:.2f} s; in CPU time, {cost.cpu_seconds / unit.cpu_seconds:.3g} units"
            return Row(label, cost.seconds / unit.seconds, "units", detail, at_most=most)

        unit = _least(python(folder, "-c", "import numba, sympy, scipy.optimize") for _ in range(4))
        yield Row("the unit: import numba, sympy, scipy.optimize", unit.seconds, "s")
        yield row("--help", _least(ofusym(folder, "--help") for _ in range(3)), 0.3)
        yield row("learn, the first run ever", learn(), 25)
        yield row("learn, the same again", _least(learn() for _ in range(3)), 3)
        yield row("learn, after editing a number", _least(learn(noise=s) for s in (0.4, 0.45, 0.6)), 3)
        yield row("learn, a new model", _least(learn(bend=f) for f in ("sin", "atan")), 7)
        yield row("check", _least(ofusym(folder, "check", "model.ofu") for _ in range(3)), 2)
