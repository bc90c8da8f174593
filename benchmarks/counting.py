"""Models with events and draws: how often `fit`'s intervals hold the truth, and how regret grows."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ofusym
from benchmarks.timing import Row

LOGS, RUNS, HORIZON = 200, 64, 1e4
ROOT = Path(__file__).parents[1]
HAWKES = """
hidden echo[2] = 0
param  base[2] in [0.01, 5] = [0.5, 0.3]
param  boost[2,2] in [0, 5] = [[0.6, 0.3], [0.4, 0.9]]
param  fade[2] in [0.1, 20] = [1.5, 2.5]
clock  events
event  hit[2](rate=base + echo)
d(echo) = -fade*echo*dt + boost @ hit
"""
QUEUE = """
state  jobs in {0..inf} = 0
param  arrivals in [0.1, 5] = 1.6
param  service in [0.1, 5] = 1.2
param  impatience in [0, 2] = 0.3
clock  events
event  arrive(rate=arrivals)
event  leave(rate=service + impatience*(jobs - 1))
d(jobs) = arrive - leave
"""
AUCTIONS = """
action bid in [0, 2]
param  rival in [0.2, 1.5] = 0.6
param  shape in [0.2, 10] = 2
param  scale in [0.1, 10] = 1.5
random won ~ bernoulli(sigmoid((bid - rival)/0.2))
random value ~ gamma(shape, scale)
"""


def _hawkes_log(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """By Ogata's thinning, in place of the simulator's own method."""
    base, boost, fade = np.array([0.5, 0.3]), np.array([[0.6, 0.3], [0.4, 0.9]]), np.array([1.5, 2.5])
    echo, now, rows = np.zeros(2), 0.0, [(0.0, 0)]
    while len(rows) <= 1500:
        most = base.sum() + echo.sum()
        now += (wait := rng.exponential(1 / most))
        echo *= np.exp(-fade * wait)
        if (kind := (base + echo).cumsum().searchsorted(most * rng.random())) < 2:
            echo += boost[:, kind]
            rows.append((now, kind))
    return dict(zip(("time", "event"), np.transpose(rows), strict=True))


def _queue_log(rng: np.random.Generator) -> dict[str, np.ndarray]:
    jobs, now, rows = 0, 0.0, [(0.0, 0, 0)]
    for wait, pick in zip(rng.standard_exponential(600), rng.random(600), strict=True):
        total = 1.6 + (jobs and 1.2 + 0.3 * (jobs - 1))
        leaves = int(pick * total > 1.6)
        now, jobs = now + wait / total, jobs + 1 - 2 * leaves
        rows.append((now, leaves, jobs))
    return dict(zip(("time", "event", "jobs"), np.transpose(rows), strict=True))


def _auction_log(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Only a win shows the value."""
    bid = rng.uniform(0, 1.2, 300)
    won = bid > rng.logistic(0.6, 0.2, 300)
    return {"bid": bid, "won": won, "value": np.where(won, rng.gamma(2, 1.5, 300), np.nan)}


def _covering(name: str, text: str, log: Callable[[np.random.Generator], Any], logs: int = LOGS) -> Row:
    model = ofusym.parse(text)
    fits = [ofusym.fit(model, log(np.random.default_rng(seed))) for seed in range(logs)]
    lows, highs = np.transpose([list(fit.interval.values()) for fit in fits], (2, 0, 1))
    shares = 100 * ((lows <= model.truth()) & (model.truth() <= highs)).mean(axis=0)
    detail = f"mean {shares.mean():.1f}%; {sum(not fit.intervals_valid for fit in fits)} false alarms"
    return Row(f"{name}, {logs} logs: least coverage", shares.min(), "%", detail, at_least=92)


def coverage() -> Iterator[Row]:
    yield _covering("two-type Hawkes", HAWKES, _hawkes_log)
    yield _covering("queue", QUEUE, _queue_log)
    yield _covering("queue", QUEUE, _queue_log, 5 * LOGS)
    yield _covering("auctions", AUCTIONS, _auction_log)


def regret() -> Iterator[Row]:
    paths = [
        ROOT / "models" / f"{name}.ofu" for name in ("admission", "market_maker", "bidding", "word_of_mouth")
    ]
    for path in (*paths, ROOT / "benchmarks" / "models" / "reluctant.ofu"):
        agents = ["ofu"] if path in paths else ["ofu", "greedy"]
        for name, agent in ofusym.learn(ofusym.load(path), HORIZON, agents, RUNS).agents.items():
            curves = [run.curve for run in agent.runs]
            early = np.mean([np.interp(HORIZON / 10, curve.times, curve.expected_regret) for curve in curves])
            late, stopped = agent.expected_regret.mean, sum(run.events < HORIZON / 10 for run in agent.runs)
            detail = f"{early:.3g} to {late:.3g}; coverage {agent.coverage:.0%}; {stopped} runs stopped"
            target = 3 if name == "ofu" else None
            yield Row(
                f"{path.stem}, {name}: regret at 10T / at T", late / early, detail=detail, at_most=target
            )


def measure() -> Iterator[Row]:
    yield from coverage()
    yield from regret()
