"""The default agent against its rivals, with the truth drawn anew for each run. This takes hours."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import ofusym
from benchmarks.timing import Row
from ofusym.agents import Strategy
from ofusym.agents.exploring import informed

TRUTHS, HORIZON = 512, 1e4
RIVALS = ("ofu-biased", "thompson", "greedy", "decaying-noise")
UNTOLD = Strategy("ofu, no horizon", lambda situation: informed(replace(situation, horizon=math.inf)))


def measure() -> Iterator[Row]:
    told, untold = [], []
    for path in sorted(Path(__file__).with_name("families").glob("*.ofu")):
        result = ofusym.learn(ofusym.load(path), HORIZON, ["ofu", UNTOLD, *RIVALS], TRUTHS, truths="random")
        means = {name: agent.expected_regret.mean for name, agent in result.agents.items()}
        best = min(RIVALS, key=means.get)
        [ratio] = [d.ratio for d in result.differences if (d.agent, d.against) == ("ofu", best)]
        error = math.inf if ratio.standard_error is None else ratio.standard_error
        detail = f"± {error:.2f}; " + ", ".join(f"{name} {mean:.3g}" for name, mean in means.items())
        yield Row(f"{path.stem}: ofu / {best}", ratio.mean, detail=detail, at_most=1.1)
        if path.stem != "threshold":  # no rival learns it, so it would swamp the others
            told.append(ratio.mean)
            untold.append(means[UNTOLD.name] / means["ofu-biased"])
    yield Row("ofu / best rival, geometric mean", statistics.geometric_mean(told), at_most=0.8)
    yield Row("with no horizon / ofu-biased, the same", statistics.geometric_mean(untold), at_most=1)
