from pathlib import Path

import numpy as np
import pytest

import ofusym

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.ofu"))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_model_checks_solves_and_learns(path):
    model = ofusym.load(path)
    assert all(verdict.status != "undecided" for verdict in ofusym.check(model).conditions.values())
    plan = ofusym.solve(model)
    assert plan.converged, plan.reason

    events = 400 if len(model.states) == 2 else 10_000  # plans on two states are the slow ones
    result = ofusym.learn(model, horizon=events * plan.system.eps)
    run, box = result.agents.ofu.runs[0], plan.system.parameters
    assert not result.warnings
    low, high = np.array(list(run.interval.values())).T
    assert (low <= model.truth()).all() and (model.truth() <= high).all()
    assert np.prod((high - low) / (box.high - box.low)) < 0.5
