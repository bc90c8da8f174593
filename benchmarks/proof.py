"""`check` on the reference cases and on a dense network, and Z3 on the same contraction and drift queries."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.optimize  # noqa: F401  (imports are not timed)

import ofusym
from benchmarks.peers import z3_queries
from benchmarks.timing import Row
from ofusym.proof import Check, check

CASES = Path(__file__).parents[1] / "tests" / "proof" / "cases"
QUERIES = ("contraction", "drift", "limit_drift")
Z3_LIMIT = 20.0


def network(states: int, strength: float) -> str:
    weights = np.random.default_rng(0).normal(size=(states, states)) * strength / np.sqrt(states)
    return f"""
        state  x[{states}] = 0
        action u in [-1, 1]
        param  g in [0.5, 1]
        const  W = {weights.round(3).tolist()}
        clock  euler(0.05)
        d(x)   = (-x + g*W @ tanh(x) + u)*dt + 0.3*dW
        reward = exp(-x @ x)
    """


def timed(model: ofusym.Model) -> tuple[Check, float]:
    """One run only, since a second would find the expressions already simplified."""
    start = time.process_time()
    return check(model), time.process_time() - start


def measure() -> Iterator[Row]:
    truths = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
    models = {name: ofusym.load(CASES / f"{name}.ofu") for name in truths}
    runs = {name: timed(model) for name, model in models.items()}
    slowest = max(runs, key=lambda name: runs[name][1])
    yield Row("check, slowest reference case", runs[slowest][1], "s", slowest, at_most=1)

    for label, text in {
        "norm given": network(12, 0.5) + "lyapunov = norm(x)",
        "norm to find": network(12, 0.8),
        "no norm exists": network(12, 1.5),
    }.items():
        result, seconds = timed(ofusym.parse(text))
        status = result.conditions.contraction.status
        figure = np.inf if status == "undecided" else seconds
        yield Row(f"check, dense 12-state tanh network, {label}", figure, "s", status, at_most=10)

    ours, theirs, spent = Counter[str](), Counter[str](), 0.0
    for name, conditions in truths.items():
        for condition in (condition for condition in QUERIES if condition in conditions):
            if script := z3_queries.query(models[name], condition):
                answer, seconds = z3_queries.solve(script, Z3_LIMIT)
                holds, spent = conditions[condition]["holds"], spent + seconds
                theirs[_grade({"unsat": True, "sat": False}.get(answer), holds)] += 1
                status = runs[name][0].conditions[condition].status
                ours[_grade({"proved": True, "refuted": False}.get(status), holds)] += 1
    total = sum(seconds for _, seconds in runs.values())
    detail = f"{total:.2f} s for all seven conditions, {dict(ours)}; Z3 {spent:.0f} s, {dict(theirs)}"
    yield Row("check on every case, against Z3's queries", spent / total, "x", detail, at_least=10)


def _grade(answer: bool | None, truth: bool) -> str:
    return "undecided" if answer is None else "right" if answer == truth else "wrong"
