"""The default agent on models that it was not tuned on, with the truth drawn anew for each run.

`plain` is the same agent with a constant boldness of 1.
"""

import math
import statistics
from collections.abc import Iterator

import numpy as np

import ofusym
from benchmarks.timing import Row
from ofusym.agents import Strategy, most_optimistic
from ofusym.codegen import compile_model

TRUTHS = 100
FAMILIES = {
    "advertising": """
        state  sales = 1
        action spend in [0, 1]
        param  decay in [0.2, 1]
        param  lift in [0, 1.5]
        clock  poisson(mean=0.2)
        d(sales) = (decay*(1 - sales) + lift*spend)*dt + 0.6*dW
        reward = 2*tanh(sales/2) - 0.7*spend""",
    "two actuators": """
        state  x = 0
        action u in {-1, 0, 1}
        param  a in [0, 2]
        param  b in [0, 2]
        clock  euler(0.2)
        d(x) = (a*max(u, 0) + b*max(-u, 0) - x)*dt + 0.8*dW
        reward = sigmoid(2*x - 1) - 0.15*abs(u)""",
    "regulator": """
        state  x = 0
        action u in [-2, 2]
        param  k in [0.3, 2]
        param  b in [-1.5, 1.5]
        param  push in [-1, 1]
        clock  euler(0.2)
        d(x) = (push - k*x + b*u)*dt + 0.5*dW
        reward = 1/(1 + x^2) - 0.1*u^2""",
}


def _plain(situation):
    variance = situation.plan(situation.estimate).variance
    return most_optimistic(situation, math.sqrt((situation.events + 1) * situation.system.eps / variance))


def measure() -> Iterator[Row]:
    agents = ["ofu", Strategy("plain", _plain), "greedy", "thompson"]
    for family, text in FAMILIES.items():
        box, rng, regrets = compile_model(ofusym.parse(text)).parameters, np.random.default_rng(0), {}
        for seed in range(TRUTHS):
            model = ofusym.parse(text, set=dict(zip(box.names, rng.uniform(box.low, box.high), strict=True)))
            for name, result in ofusym.learn(model, 1e4, agents, seed=seed, workers=1).agents.items():
                regrets.setdefault(name, []).append(result.expected_regret.mean)
        for name, values in regrets.items():
            detail = f"median {statistics.median(values):.3g}, worst {max(values):.3g}"
            yield Row(f"{family}: {name}", statistics.mean(values), "mean", detail)
