"""The simulator beside a jitted JAX scan, in CPU time for each event."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import jax

import ofusym
from benchmarks.peers import jax_chain, jax_scan
from benchmarks.timing import Row, best_of

PLANT = """
state  x = 0
action u in [-1, 1]
param  k in [0.6, 2] = 1.2
clock  euler(0.01)
d(x)   = (-k*x + 0.5*tanh(x) + u)*dt + 0.5*dW
reward = exp(-x^2) - 0.1*u^2
"""


def chain(states: int) -> str:
    """The model that `jax_chain` simulates: a ring in which each state is pushed by the one before."""
    moves = [
        f"d(x[{i}]) = (-k*x[{i}] + 0.5*tanh(x[{(i - 1) % states}]) + u[{i}])*dt + 0.5*dW{i}"
        for i in range(states)
    ]
    head = (
        f"state x[{states}] = 0\naction u[{states}] in [-1, 1]\nparam k in [0.6, 2] = 1.2\nclock euler(0.01)"
    )
    return "\n".join([head, *moves, "reward = exp(-x @ x) - 0.1*u @ u"])


def nanoseconds_an_event(
    ours: Callable, peer: Callable, events: int, agreement: float, tries: int
) -> list[float]:
    """CPU time of ofusym and of a JAX simulator, once their mean rewards agree."""

    def theirs() -> jax.Array:
        return peer(jax.random.key(0)).block_until_ready()

    if abs(ours().mean_reward - theirs().mean()) > agreement:
        raise AssertionError("the two simulators disagree")
    return [best_of(f, tries, time.process_time) / events * 1e9 for f in (ours, theirs)]


def measure() -> Iterator[Row]:
    for states in (1, 3, 10):
        model = ofusym.parse(PLANT if states == 1 else chain(states))
        for runs, target in ((1, 2), (256, 3)):
            events = (4_000_000 if runs == 1 else 40_000) // states
            peer = (
                jax_scan.simulator(events, runs) if states == 1 else jax_chain.simulator(events, runs, states)
            )
            ours = partial(ofusym.simulate, model, "u = -2*x", horizon=events * jax_scan.EPS, runs=runs)
            mine, other = nanoseconds_an_event(ours, peer, events * runs, agreement=0.01, tries=3)
            detail = f"{mine:.1f} ns an event; JAX {other:.1f}"
            yield Row(
                f"{states} states, {runs} runs: JAX / ofusym", other / mine, detail=detail, at_least=target
            )
        one, two = (best_of(partial(ours, horizon=4 * events * jax_scan.EPS, threads=n)) for n in (1, 2))
        yield Row(f"{states} states, 256 runs: one core / two cores", one / two, at_least=1.7)
