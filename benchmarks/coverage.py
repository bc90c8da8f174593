"""How often `fit`'s intervals hold the truth, on logs of plants that are simulated here, in fine steps."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import ofusym
from benchmarks.timing import Row

LOGS, SUBSTEPS = 200, 40


class Plant(NamedTuple):
    text: str
    rows: int
    step: float
    actions: tuple[float, float]
    start: Callable[[np.random.Generator, int], np.ndarray]
    drift: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    noise: tuple[float, ...]
    reading_noise: float  # the last state is read
    is_ragged: bool = False  # with uneven waits, and a fifth of the readings lost


PLANTS = {
    "linear, ragged, unknown start": Plant(
        """
        hidden wall
        hidden air
        action u
        param  inner in [0.1, 10] = 1.5
        param  outer in [0.01, 2] = 0.3
        param  power in [0.1, 10] = 2
        param  sw in [0, 2] = 0.2
        param  sv in [0, 1] = 0.1
        clock  fixed(0.25)
        d(wall) = (0.4*inner*(air - wall) + outer*(10 - wall))*dt + sw*dW
        d(air)  = (inner*(wall - air) + power*u)*dt
        sensor y ~ normal(air, sv)
        """,
        *(600, 0.25, (0, 3)),
        lambda rng, count: rng.uniform(10, 20, (2, count)),
        lambda x, u: [0.6 * (x[1] - x[0]) + 0.3 * (10 - x[0]), 1.5 * (x[0] - x[1]) + 2 * u],
        *((0.2, 0), 0.1, True),
    ),
    "two tanks": Plant(
        """
        hidden upper ~ normal(5, 0.1)
        hidden lower ~ normal(3.5, 0.1)
        action u in [1.5, 4]
        param  k1 in [0.01, 0.2] = 0.05
        param  k3 in [0.01, 0.2] = 0.06
        param  k4 in [0.01, 0.2] = 0.04
        param  s1 in [0.002, 0.2] = 0.03
        param  s2 in [0.002, 0.2] = 0.01
        param  sv in [0.002, 0.2] = 0.02
        clock  fixed(4)
        let between = k1*sqrt(max(upper, 1e-6))
        d(upper) = (k4*u - between)*dt + s1*dW1
        d(lower) = (between - k3*sqrt(max(lower, 1e-6)))*dt + s2*dW2
        sensor y ~ normal(lower, sv)
        """,
        *(1000, 4.0, (1.5, 4)),
        lambda rng, count: rng.normal([[5], [3.5]], 0.1, (2, count)),
        lambda x, u: [0.04 * u - 0.05 * np.sqrt(x[0]), 0.05 * np.sqrt(x[0]) - 0.06 * np.sqrt(x[1])],
        *((0.03, 0.01), 0.02),
    ),
    "pendulum, ragged, unknown start": Plant(
        """
        hidden speed
        hidden angle
        action u
        param  pull in [1, 30] = 6
        param  drag in [0.05, 3] = 0.5
        param  sw in [0, 3] = 0.4
        param  sv in [0, 1] = 0.05
        clock  fixed(0.1)
        d(speed) = (u - pull*sin(angle) - drag*speed)*dt + sw*dW
        d(angle) = speed*dt
        sensor y ~ normal(angle, sv)
        """,
        *(600, 0.1, (-2, 2)),
        lambda rng, count: rng.uniform(-1, 1, (2, count)),
        lambda x, u: [u - 6 * np.sin(x[1]) - 0.5 * x[0], x[0]],
        *((0.4, 0), 0.05, True),
    ),
}


def logs_of(plant: Plant, count: int, seed: int = 0, substeps: int = SUBSTEPS) -> list[dict[str, np.ndarray]]:
    """By Heun's method. The action changes every 25 rows."""
    rng, shape = np.random.default_rng(seed), (plant.rows, count)
    actions = rng.uniform(*plant.actions, shape)[np.arange(plant.rows) // 25]
    waits = plant.step * (rng.uniform(0.5, 1.5, shape) if plant.is_ragged else np.ones(shape))
    x, readings = plant.start(rng, count), plant.reading_noise * rng.standard_normal(shape)
    for reading, u, h in zip(readings, actions, waits / substeps, strict=True):
        reading += x[-1]
        for kick in rng.standard_normal((substeps, *x.shape)) * np.outer(plant.noise, np.sqrt(h)):
            first = h * plant.drift(x, u)
            x = x + kick + (first + h * plant.drift(x + first + kick, u)) / 2
    readings[rng.random(shape) < 0.2 * plant.is_ragged] = np.nan
    times = waits.cumsum(axis=0) - waits
    return [{"time": t, "u": u, "y": y} for t, u, y in zip(times.T, actions.T, readings.T, strict=True)]


def measure() -> Iterator[Row]:
    for name, plant in PLANTS.items():
        model = ofusym.parse(plant.text)
        fits = [ofusym.fit(model, log) for log in logs_of(plant, LOGS)]
        ends = np.array([list(fit.interval.values()) for fit in fits])
        shares = 100 * ((ends[..., 0] <= model.truth()) & (model.truth() <= ends[..., 1])).mean(axis=0)
        each = ", ".join(f"{own} {share:g}" for own, share in zip(fits[0].estimate, shares, strict=True))
        valid = sum(fit.intervals_valid for fit in fits)
        yield Row(
            f"{name}: 95% intervals that cover", shares.mean(), "%", f"{each}; {valid} valid", at_least=92
        )
