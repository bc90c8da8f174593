"""`solve` beside hand-written policy iteration and two general solvers, and an agent's warm re-solve."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import ofusym
from benchmarks.peers import chains, howard
from benchmarks.timing import Row, best_of
from ofusym.codegen import compile_model
from ofusym.planning import planner_for

RIDGE = """
state  x = 0
action u in [-1, 1]
param  k in [0.5, 2] = 1.2
clock  poisson(mean=0.05)
d(x) = (-x + k*tanh(2*x) + u)*dt + 0.5*dW
reward = exp(-2*(x - 0.2)^2) - 0.1*u^2
"""
PENDULUM = """
state  angle in [-pi, pi] periodic = 0
state  speed = 0
action torque in [-0.5, 0.5]
clock  poisson(mean=0.02)
d(angle) = speed*dt
d(speed) = (-sin(angle) - 0.1*speed + torque)*dt + 0.3*dW
reward = -cos(angle) - 0.1*torque^2
"""
CART_POLE = """
state  x = 0
state  v = 0
state  angle in [-pi, pi] periodic = 0
state  spin = 0
action push in [-10, 10]
clock  euler(0.02)
d(x) = v*dt
d(v) = push*dt + 0.1*dW1
d(angle) = spin*dt
d(spin) = (9.8*sin(angle) - push*cos(angle))*dt + 0.1*dW2
cost = x^2 + 20*(1 - cos(angle)) + 0.1*push^2
"""
cpu_time = partial(best_of, clock=time.process_time)


def particles(count: int) -> str:
    """The model that `howard` solves: a chain of particles coupled by sines."""
    pulls = ["0", *(f"0.5*sin(x[{i}] - x[{i + 1}])" for i in range(count - 1)), "0"]
    moves = [f"d(x[{i}]) = ({pulls[i]} - {pulls[i + 1]} + u[{i}])*dt + dW{i}" for i in range(count)]
    couplings = " + ".join(f"x[{i}]^2*x[{i + 1}]^2" for i in range(count - 1))
    cost = f"cost = x @ x - x[0] + 0.25 + 0.5*({couplings}) + 0.5*(u @ u)"
    return "\n".join([f"state x[{count}] = 0", f"action u[{count}]", "clock euler(0.01)", *moves, cost])


def timed(work: Callable[[], float], count: int, repeats: int) -> tuple[float, str]:
    """The CPU time, and a description with the true relative error. With no repeats there is no warm-up."""
    start = time.process_time()
    error = abs(work() / howard.EXACT[count] - 1)
    seconds = cpu_time(work, repeats) if repeats else time.process_time() - start
    return seconds, f"{1e3 * seconds:.3g} ms, error {error:.0e}"


def _particles(count: int, tol: float, cells: int) -> Iterator[Row]:
    model, repeats = ofusym.parse(particles(count)), 9 if count == 2 else 3

    def ours(tol: float, **options: dict) -> tuple[float, str]:
        return timed(lambda: ofusym.solve(model, "diffusion", tol=tol, **options).gain, count, repeats)

    def row(name: str, own: tuple[float, str], peer: tuple[float, str], target: float | None = None) -> Row:
        return Row(f"{count} states, {name}", peer[0] / own[0], "x", f"{own[1]}; peer {peer[1]}", target)

    peer = timed(partial(howard.extrapolated, count, 36, 1e-5), count, repeats)
    yield row("box given, 1e-5: extrapolated Howard", ours(1e-5, ranges={"x": howard.BOX}), peer, 2)
    free = ours(tol)
    peer = timed(partial(howard.howard, count, cells, tol), count, 0)
    yield row(f"no box, {tol:.0e}: Howard on {cells} cells", free, peer, 20)
    size = (48, 13) if count == 2 else (16, 5)
    for solver in (chains.quantecon, chains.mdpsolver):
        solver(count, 5, 3)
        yield row(
            f"no box, {tol:.0e}: {solver.__name__}", free, timed(partial(solver, count, *size), count, 0)
        )


def _warm() -> Iterator[Row]:
    model = ofusym.parse(RIDGE)
    planner = planner_for(compile_model(model))
    near, thetas = planner.solve(model.truth()), model.truth() * np.linspace(0.95, 1.05, 200)[:, None]
    warm = cpu_time(lambda: [planner.solve(theta, near).gradient for theta in thetas]) / len(thetas)
    cold = cpu_time(lambda: ofusym.solve(model))
    yield Row("one state, warm re-solve with gradient", 1e3 * warm, "ms", at_most=0.2)
    yield Row("one state, from nothing over warm", cold / warm, "x", f"{1e3 * cold:.3g} ms", at_least=20)


def measure() -> Iterator[Row]:
    yield from _warm()
    for name, text in (("swing-up pendulum", PENDULUM), ("cart-pole, four states", CART_POLE)):
        solve = partial(ofusym.solve, ofusym.parse(text), tol=1e-3)
        plan, seconds = solve(), cpu_time(solve, 1)
        yield Row(
            f"{name}: estimated relative error",
            plan.error / abs(plan.gain),
            "",
            f"{seconds:.2g} s",
            at_most=1e-3,
        )
    yield from _particles(2, 1e-5, 300)
    yield from _particles(3, 1e-4, 80)
