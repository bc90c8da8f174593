"""`fit` with hidden states, beside a filter in JAX and statsmodels, from columns in memory, in CPU time.

The peers descend from one good start. `fit` also searches the whole box, draws the intervals, and tests the
residuals and its own filter.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import ofusym
from benchmarks.coverage import PLANTS
from benchmarks.peers import jax_filter, statsmodels_building
from benchmarks.timing import Row, best_of

BUILDING = """
hidden wall ~ normal(Tw0, 0.1)
hidden air ~ normal(26.7, 0.1)
input  T_ext interpolated
input  P_hea interpolated
param  Ro in [0.001, 0.1] = 0.0176
param  Ri in [0.0001, 0.02] = 0.002
param  Cw in [10, 1000] = 170
param  Ci in [1, 200] = 19
param  sw in [0.01, 5] = 0.52
param  sv in [0.001, 1] = 0.034
param  Tw0 in [15, 35] = 26.6
const  day = 86400
clock  fixed(1800)
d(wall) = ((T_ext - wall)/Ro + (air - wall)/Ri)/(Cw*day)*dt + sw/sqrt(day)*dW
d(air)  = ((wall - air)/Ri + P_hea)/(Ci*day)*dt
sensor T_int ~ normal(air, sv)
"""
seconds = partial(best_of, repeats=3, clock=time.process_time)


def building_log(theta: np.ndarray, rows: int = 232) -> dict[str, np.ndarray]:
    rng, steps = np.random.default_rng(0), np.arange(rows)
    inputs = np.array([15 + 3 * np.sin(steps / 7.6), 2000.0 * rng.integers(2, size=rows)[steps // 12]])
    (own, weights, covariance), states = statsmodels_building.discretised(theta), [np.array([26.6, 26.7])]
    for given in np.vstack([inputs[:, :-1], np.diff(inputs)]).T:
        states.append(rng.multivariate_normal(own @ states[-1] + weights @ given, covariance))
    return {"T_ext": inputs[0], "P_hea": inputs[1], "T_int": rng.normal(np.array(states)[:, 1], theta[5])}


def chain(size: int, coupling: str) -> ofusym.Model:
    """A rod that is heated at one end, and read at both ends and in the middle."""
    lines = [f"hidden x[{size}] ~ normal(0, 0.3)", "action u in [-5, 5]", "clock fixed(0.1)", "cost = 0"]
    lines += ["param k in [0.2, 5] = 1", "param loss in [0.02, 1] = 0.1", "param b in [0.1, 5] = 1"]
    lines += ["param sw in [0.01, 1] = 0.1", "param sv in [0.01, 1] = 0.05"]
    for i in range(size):
        flows = " + ".join(f"{coupling}(x[{j}] - x[{i}])" for j in (i - 1, i + 1) if 0 <= j < size)
        lines.append(f"d(x[{i}]) = (k*({flows}) - loss*x[{i}]{'' if i else ' + b*u'})*dt + sw*dW{i}")
    return ofusym.parse(
        "\n".join(lines + [f"sensor y{i} ~ normal(x[{i}], sv)" for i in (0, size // 2, size - 1)])
    )


def chain_log(model: ofusym.Model, rows: int) -> dict[str, np.ndarray]:
    path, rng = (
        ofusym.simulate(model, "random", rows / 10, record=True).runs[0].trajectory,
        np.random.default_rng(0),
    )
    read = {sensor.name: path.states[:, int(sensor.name[1:])] for sensor in model.sensors}
    return {"u": path.actions[:, 0], **{name: rng.normal(states, 0.05) for name, states in read.items()}}


def against(
    name: str, model: ofusym.Model, log: dict[str, np.ndarray], peer: Callable[..., np.ndarray]
) -> Row:
    fit = ofusym.fit(model, log)
    if (
        np.abs(list(fit.estimate.values()) - peer(log)) > 0.02 * np.ptp(list(fit.interval.values()), axis=1)
    ).any():
        raise AssertionError("the two estimates disagree")
    mine, other = seconds(partial(ofusym.fit, model, log)), seconds(partial(peer, log))
    return Row(name, other / mine, detail=f"{mine * 1e3:.0f} ms; the peer {other * 1e3:.0f}", at_least=2)


def measure() -> Iterator[Row]:
    tanks, log = ofusym.parse(PLANTS["two tanks"].text), jax_filter.make_log(10**6)
    yield against("two tanks, 100,000 rows: JAX / ofusym", tanks, jax_filter.make_log(10**5), jax_filter.fit)
    building = ofusym.parse(BUILDING)
    peer = statsmodels_building.fit
    yield against(
        "a building, 232 rows: statsmodels / ofusym", building, building_log(building.truth()), peer
    )
    for rows in (10**3, 10**4, 10**5, 10**6):
        part = {name: column[:rows] for name, column in log.items()}
        yield Row(f"two tanks, {rows:,} rows", seconds(partial(ofusym.fit, tanks, part), repeats=1), "s")
    for kind, coupling in (("linear", ""), ("non-linear", "tanh")):
        model = chain(10, coupling)
        for rows in (10**3, 10**4, 10**5):
            spent = seconds(partial(ofusym.fit, model, chain_log(model, rows)), repeats=1)
            yield Row(f"10 hidden states, {kind}, {rows:,} rows", spent, "s")
