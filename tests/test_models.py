from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.experiments.experiment import reference_plan
from ofusym.planning import planner_for

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.ofu"))


# Learning through a filter takes too long to repeat here for each.
FILTERED = [path for path in MODELS if "\nsensor " in path.read_text("utf-8")]
# So does planning in many states.
LARGE = [path for path in MODELS if path.stem in ("quadrotor", "zones")]
# And following two non-linear states. Other tests learn such plants.
FOLLOWED = [path for path in MODELS if path.stem in ("pendulum", "tanks")]
# These are solved in tests/events.
COUNTING = [path for path in MODELS if path.stem in ("admission", "bidding", "market_maker", "word_of_mouth")]


@pytest.mark.parametrize("path", FILTERED, ids=lambda path: path.stem)
def test_a_model_with_sensors_runs(path):
    assert not ofusym.simulate(ofusym.load(path), "random", horizon=1000).diverged


@pytest.mark.parametrize("path", COUNTING, ids=lambda path: path.stem)
def test_a_model_with_outcomes_has_valid_rates_and_a_verdict(path):
    verdicts = ofusym.check(ofusym.load(path)).conditions
    assert verdicts.rates.is_proved and verdicts.drift.status != "undecided"


@pytest.mark.parametrize("path", LARGE, ids=lambda path: path.stem)
def test_a_large_model_is_planned_by_ridges(path):
    assert planner_for(compile_model(ofusym.load(path))).method == "ridge"


@pytest.mark.parametrize("path", FOLLOWED, ids=lambda path: path.stem)
def test_a_model_with_dear_steps_checks_and_solves(path):
    model = ofusym.load(path)
    assert all(verdict.status != "undecided" for verdict in ofusym.check(model).conditions.values())
    assert ofusym.solve(model, tol=1e-2).converged


@pytest.mark.parametrize(
    "path",
    [path for path in MODELS if path not in FILTERED + LARGE + COUNTING + FOLLOWED],
    ids=lambda path: path.stem,
)
def test_a_model_checks_solves_and_learns(path):
    model = ofusym.load(path)
    assert all(verdict.status != "undecided" for verdict in ofusym.check(model).conditions.values())
    # As `solve` by default; `learn` then need not solve again.
    plan = reference_plan(compile_model(model), tuple(model.truth().tolist()), 1e-4, None)
    assert plan.converged, plan.reason

    events = 400 if len(model.states) == 2 else 10_000  # plans on two states are the slow ones
    result = ofusym.learn(model, horizon=events * plan.system.eps)
    run, box = result.agents.ofu.runs[0], plan.system.parameters
    assert not result.warnings
    low, high = np.array(list(run.interval.values())).T
    assert (low <= model.truth()).all() and (model.truth() <= high).all()
    assert np.prod((high - low) / (box.high - box.low)) < 0.5
