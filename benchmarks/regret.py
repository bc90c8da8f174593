"""Expected regret of every agent at T = 10,000, on common noise. This takes a while, and times nothing."""

from collections.abc import Iterator

import ofusym
from benchmarks.learning import MODELS
from benchmarks.timing import Row

AGENTS = ("ofu", "ofu-biased", "ofu-full", "ofu-paper", "greedy", "thompson", "oracle")
RUNS = 64


def measure() -> Iterator[Row]:
    for name in ("benign", "nonlinear", "trap", "multimodal", "decoy", "laplacian"):
        model = ofusym.load(MODELS / f"{name}.ofu")
        agents = AGENTS[:2] if name == "laplacian" else AGENTS
        for agent, result in ofusym.learn(model, horizon=1e4, agent=agents, runs=RUNS).agents.items():
            spread = result.expected_regret
            detail = f"median {spread.median:.3g}, worst {spread.worst:.3g}, coverage {result.coverage:.0%}"
            yield Row(f"{name}: {agent}", spread.mean, "mean", f"{detail}, {result.failures} diverged")
