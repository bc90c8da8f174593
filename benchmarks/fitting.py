"""`fit` beside scipy.optimize.least_squares on a million rows, both from columns in memory, in CPU time.

SciPy gets a vectorised NumPy residual, the same box and the same start. It gives only an estimate;
`fit` also searches the whole box, draws the intervals and tests the residuals.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.optimize import least_squares

import ofusym
from benchmarks.timing import Row, best_of

ROWS, EPS = 1_000_000, 0.05
LOW, HIGH = np.array([0.1, 0.1, 0.1]), np.array([3.0, 3.0, 3.0])
PLANT = f"""
state  x = 0
action u in [-1, 1]
param  a in [0.1, 3] = 1.2
param  b in [0.1, 3] = 0.8
param  c in [0.1, 3] = 2
clock  euler({EPS})
d(x)   = (DRIFT)*dt + 0.5*dW
reward = 0
"""
Drift = Callable[..., np.ndarray]
DRIFTS: dict[str, tuple[str, Drift]] = {
    "affine": ("-a*x + b*u + c", lambda x, u, a, b, c: -a * x + b * u + c),
    "non-linear": ("-a*x + b*tanh(c*u)", lambda x, u, a, b, c: -a * x + b * np.tanh(c * u)),
}


def with_scipy(drift: Drift, log: dict[str, np.ndarray]) -> np.ndarray:
    x, u, root = log["x"][:-1], log["u"][:-1], np.sqrt(np.diff(log["time"]))
    moves = np.diff(log["x"]) / root
    return least_squares(
        lambda theta: moves - root * drift(x, u, *theta), (LOW + HIGH) / 2, bounds=(LOW, HIGH)
    ).x


def measure() -> Iterator[Row]:
    for kind, (formula, drift) in DRIFTS.items():
        model = ofusym.parse(PLANT.replace("DRIFT", formula))
        path = ofusym.simulate(model, "random", horizon=ROWS * EPS, record=True).runs[0].trajectory
        log = {"time": path.times.copy(), "x": path.states[:, 0].copy(), "u": path.actions[:, 0].copy()}
        ours, theirs = partial(ofusym.fit, model, log), partial(with_scipy, drift, log)
        if not np.allclose(list(ours().estimate.values()), theirs(), rtol=1e-3):
            raise AssertionError("the two estimates disagree")
        mine, other = (best_of(work, 5, time.process_time) for work in (ours, theirs))
        detail = f"{mine * 1e3:.0f} ms; SciPy {other * 1e3:.0f}"
        yield Row(
            f"{kind}, {len(path.times):,} rows: SciPy / ofusym", other / mine, detail=detail, at_least=2
        )
