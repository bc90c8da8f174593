"""What following the equations costs: beside JAX at the same accuracy, and beside Euler's step."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

import ofusym
from benchmarks import fitting
from benchmarks.peers import jax_heun
from benchmarks.simulation import chain, nanoseconds_an_event
from benchmarks.timing import Row, best_of
from ofusym.codegen import compile_model

ROOT = Path(__file__).parents[1]
POINTS, HELD = np.linspace(-1, 1, 9), 0.3
# Of the step's deviation: the integrator's own aim, which the peer need not beat.
ACCURATE = 1e-4
SHIPPED = "aircraft", "auction", "fishery", "pendulum", "queue", "room", "tanks"


def ring(states: int, step: float, bend: str) -> ofusym.Model:
    return ofusym.parse(chain(states).replace("euler(0.01)", f"fixed({step})").replace("tanh", bend))


def heun_moments(step: float, pieces: int, bend: Callable) -> np.ndarray:
    """The mean and the deviation of one state after Heun's pieces, by quadrature backward in time."""
    nodes = np.linspace(-4, 4, 801)
    (draws, weights) = np.polynomial.hermite_e.hermegauss(12)
    h = step / pieces
    x, kick = nodes[:, None], 0.5 * np.sqrt(h) * draws
    slope = -1.2 * x + 0.5 * bend(x) + HELD
    guess = x + kick + h * slope
    moved, powers = x + kick + h / 2 * (slope - 1.2 * guess + 0.5 * bend(guess) + HELD), [nodes, nodes**2]
    for _ in range(pieces):
        powers = CubicSpline(nodes, powers, axis=1)(moved) @ (weights / weights.sum())
    mean, square = CubicSpline(nodes, powers, axis=1)(POINTS)
    return np.array([mean, np.sqrt(square - mean**2)])


def pieces_as_accurate(step: float, bend: str) -> int:
    """The fewest at which Heun's rule is as close to the true moments as ofusym is, on one state."""
    model, function = ring(1, step, bend), np.tanh if bend else np.positive
    (drift,), ((noise,),) = compile_model(model).step.kernel("drift", "noise")(
        [POINTS], [0 * POINTS + HELD], model.truth()
    )
    truth = heun_moments(step, 512, function)
    allowed = max(ACCURATE, np.abs(([POINTS + step * drift, np.sqrt(step) * noise] - truth) / truth[1]).max())
    return next(
        k for k in count(1) if np.abs((heun_moments(step, k, function) - truth) / truth[1]).max() <= allowed
    )


def simulating() -> Iterator[Row]:
    for bend, step in product(("", "tanh"), (0.01, 0.2)):
        pieces = pieces_as_accurate(step, bend)
        for states, runs in product((1, 3, 10), (1, 256)):
            events = (1_000_000 if runs == 1 else 20_000) // states
            peer = jax_heun.simulator(events, runs, states, step, pieces, jnp.tanh if bend else jnp.positive)
            ours = partial(
                ofusym.simulate, ring(states, step, bend), "u = -2*x", horizon=events * step, runs=runs
            )
            mine, other = nanoseconds_an_event(ours, peer, events * runs, agreement=0.02, tries=2)
            name = f"{bend or 'linear'}, step {step}, {states} states, {runs} runs: JAX / ofusym"
            yield Row(
                name, other / mine, detail=f"{mine:.0f} ns; JAX {other:.0f} in {pieces} pieces", at_least=2
            )


def beside_euler(name: str, text: str, prepare: Callable[[ofusym.Model], Callable[[], object]]) -> Row:
    text = text.replace("poisson(mean=", "euler(").replace("fixed(", "euler(")
    euler, fixed = (
        best_of(prepare(ofusym.parse(text.replace("euler", clock))), 1, time.process_time)
        for clock in ("euler", "fixed")
    )
    return Row(f"{name}: fixed / euler", fixed / euler, detail=f"{fixed:.3g} s; euler {euler:.3g}", at_most=3)


def fit_of(model: ofusym.Model) -> Callable[[], object]:
    path = (
        ofusym.simulate(model, "random", horizon=fitting.ROWS * fitting.EPS, record=True).runs[0].trajectory
    )
    return partial(ofusym.fit, model, {"time": path.times, "x": path.states[:, 0], "u": path.actions[:, 0]})


def measure() -> Iterator[Row]:
    yield from simulating()
    drifts = {kind: formula for kind, (formula, _) in fitting.DRIFTS.items()} | {"cubic": "c*u - a*x - b*x^3"}
    for kind, formula in drifts.items():
        yield beside_euler(f"fit, {kind}", fitting.PLANT.replace("DRIFT", formula), fit_of)
    followed = {name: (ROOT / "models" / f"{name}.ofu").read_text("utf-8") for name in SHIPPED}
    for name, text in followed.items():
        yield beside_euler(f"solve, {name}", text, lambda model: partial(ofusym.solve, model))
    for name, text in followed.items():
        yield beside_euler(f"learn, {name}", text, lambda model: partial(ofusym.learn, model))
