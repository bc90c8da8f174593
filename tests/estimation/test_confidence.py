"""The confidence set, on data from random actions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.online import Watch, estimator_for
from ofusym.estimation.optimise.descent import newton_step
from ofusym.estimation.quadratic import Expansion
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Purpose, Schedule, random_actions

HEAD = "action u in [-1, 1]\nparam a in [0.2, 2] = 1.3\nparam b in [0.2, 3] = 0.7\nclock euler(0.2)\n"
MODELS = {
    "affine": "state x = 0\nd(x) = (-a*x + b*u)*dt + 0.5*dW",
    "nonlinear": "state x = 0\nd(x) = (-x + a*sin(3*b*u))*dt + 0.5*dW",
    "unknown noise at a wall": "state x in [0, inf] clipped = 0\nd(x) = (u - a*x)*dt + b*dW",
    "no noise in one equation": "state x = 0\nstate y = 0\nd(x) = (u - a*x)*dt + dW\nd(y) = (x - b*y)*dt",
}


def beliefs(name, run, events, delta):
    model = ofusym.parse(HEAD + MODELS[name]) if isinstance(name, str) else name
    system = compile_model(model)
    schedule = Schedule.checked(system, events * system.eps, 1, 0)
    actions = random_actions(system.actions, schedule.stream(run, Purpose.POLICY), events)
    data = Plant(system, model.truth(), schedule, run).preview(actions, events).records
    estimator, position = estimator_for(Likelihood(system), delta, (0, run)), 0
    while position < events:
        yield (belief := estimator.belief())
        estimator.begin(belief, Watch(events=2 * estimator.events, information=1.0))
        position = estimator.observe(data, position)
    yield estimator.belief()


@pytest.mark.parametrize("name", MODELS)
def test_the_set_holds_the_truth_at_all_times_and_shrinks(name):
    model, runs, delta, misses = ofusym.parse(HEAD + MODELS[name]), 60, 0.2, 0
    for run in range(runs):
        sets = [belief.likelihood_set for belief in beliefs(model, run, 400, delta)]
        misses += not all(region.contains(model.truth()) for region in sets)
    assert misses <= delta * runs
    *_, last = beliefs(model, 0, 20_000, 0.01)
    intervals = last.likelihood_set.intervals(np.random.default_rng(0))
    assert (intervals[:, 0] < model.truth()).all() and (model.truth() < intervals[:, 1]).all()
    assert np.ptp(intervals, axis=1).max() < 0.4 and last.contradiction is None


@pytest.mark.parametrize("name", ["affine", "nonlinear"])
def test_intervals_are_the_extent_of_the_set(name):
    *_, last = beliefs(name, 0, 300, 0.05)
    region = last.likelihood_set
    grid = np.stack(np.meshgrid(*np.linspace(region.low, region.high, 300).T), axis=-1).reshape(-1, 2)
    inside = grid[region.loss.values(grid) <= region.limit]
    expected = np.column_stack([inside.min(axis=0), inside.max(axis=0)])
    np.testing.assert_allclose(region.intervals(np.random.default_rng(0)), expected, atol=0.03)


def test_posterior_samples_follow_the_gaussian_posterior():
    *_, last = beliefs("affine", 0, 3000, 0.05)
    rng = np.random.default_rng(0)
    steps = np.array([last.posterior_sample(rng) for _ in range(300)]) - last.estimate
    assert stats.kstest((steps @ last.information * steps).sum(axis=1), stats.chi2(2).cdf).pvalue > 0.001


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 8))
def test_the_newton_step_solves_the_bounded_problem(seed, size):
    rng = np.random.default_rng(seed)
    matrix, target = rng.standard_normal((rng.integers(1, 12), size)), 3 * rng.standard_normal(12)
    target, least = target[: len(matrix)], -rng.random(size) * rng.integers(0, 2, size)
    step = newton_step(Expansion(0.0, -matrix.T @ target, matrix.T @ matrix), least, least + 1)
    best = optimize.lsq_linear(matrix, target, (least, least + 1), method="bvls")
    assert (least <= step).all() and (step <= least + 1).all()
    assert 0.5 * np.sum((matrix @ step - target) ** 2) <= best.cost + 1e-8
