"""A chain of 68,921 states, beside mdpsolver on the uniformised chain."""

import itertools
import time
from collections.abc import Callable, Iterator

import numpy as np

import ofusym
from benchmarks.timing import Row, best_of

CRISSCROSS = """
state  a in {0..40} = 0
state  b in {0..40} = 0
state  c in {0..40} = 0
action second in {0, 1}
param  load in [0.3, 0.9] = 0.8
clock  events
event  to_a(rate=load)
event  to_b(rate=load)
event  done_a(rate=2*(1 - second))
event  done_b(rate=2*second)
event  done_c(rate=1)
d(a) = to_a - done_a
d(b) = to_b - done_b
d(c) = done_b - done_c
cost = a + b + c
"""
TOP, RATE, GAIN = 40, 4.6, -7.107027021  # the gain is from relative value iteration


def peer() -> Callable[[], float]:
    """A function that returns the gain to about 1e-5. Listing the transitions is not part of it."""
    from mdpsolver import model

    index = {state: i for i, state in enumerate(itertools.product(range(TOP + 1), repeat=3))}
    rewards, chances, targets = [], [], []
    for (a, b, c), here in index.items():
        rewards.append([-(a + b + c) / RATE] * 2)
        chances.append([[0.8 / RATE, 0.8 / RATE, 1 / RATE, 2 / RATE]] * 2)
        moves = [(a + 1, b, c), (a, b + 1, c), (a, b, c - 1)]
        served = [(a - 1, b, c), (a, b - 1, c + 1)]
        targets.append([[index.get(move, here) for move in [*moves, last]] for last in served])

    def solve() -> float:
        chain = model()
        chain.mdp(rewards=rewards, tranMatProbs=chances, tranMatColumns=targets)
        chain.solve(criterion="average", tolerance=1e-4 / RATE, parallel=False)
        values = np.array(chain.getValueVector())
        return RATE * (
            max(np.dot(p, values[t]) for p, t in zip(chances[0], targets[0], strict=True)) - values[0]
        )

    return solve


def measure() -> Iterator[Row]:
    model, solve = ofusym.parse(CRISSCROSS), peer()
    gains = []
    ours = best_of(lambda: gains.append(ofusym.solve(model, tol=1e-5).gain), 5, time.process_time)
    start = time.process_time()
    gains.append(solve())
    theirs = time.process_time() - start
    own, other = (abs(gain / GAIN - 1) for gain in (gains[0], gains[-1]))
    detail = f"{ours:.2g} s, error {own:.0e}; peer {theirs:.3g} s, error {other:.0e}"
    yield Row("criss-cross network, checked: mdpsolver", theirs / ours, "x", detail, at_least=20)
