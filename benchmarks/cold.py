"""Expected regret over the first 500 steps on unstable linear plants, with no warm-up."""

from collections.abc import Iterator
from pathlib import Path

import ofusym
from benchmarks.timing import Row
from ofusym.codegen import compile_model

STEPS, RUNS = 500, 128


def measure() -> Iterator[Row]:
    for path in sorted(Path(__file__).with_name("unstable").glob("*.ofu")):
        model = ofusym.load(path)
        result = ofusym.learn(model, STEPS * compile_model(model).eps, ["ofu", "ofu-biased"], RUNS)
        for name, agent in result.agents.items():
            spread = agent.expected_regret
            detail = f"median {spread.median:.3g}, worst {spread.worst:.3g}"
            yield Row(f"{path.stem}: {name}", spread.mean, "mean", detail)
