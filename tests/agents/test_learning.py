"""Agents against simulated plants. Runs are serial, so that they share this process's compiled code."""

import math
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.agents import Strategy
from ofusym.agents.paper import beta
from ofusym.codegen import compile_model
from ofusym.experiments.gap_table import GapTable
from ofusym.planning import planner_for
from ofusym.runtime.records import Records, Rows

MODELS = Path(__file__).parents[2] / "benchmarks" / "models"
BENIGN, TRAP = (ofusym.load(MODELS / f"{name}.ofu") for name in ("benign", "trap"))


def runs_of(model, agent="ofu", **options):
    return next(iter(ofusym.learn(model, agent=agent, workers=1, **options).agents.values())).runs


def mean_and_error(values):
    return np.mean(values), np.std(values, ddof=1) / math.sqrt(len(values))


# In a doubling of the events, each rule plans once or twice for their number, and again for each parameter.
@pytest.mark.parametrize(("agent", "runs", "most"), [("ofu-biased", 4, 3), ("ofu", 2, 5)])
def test_regret_flattens_and_replans_grow_like_the_logarithm(agent, runs, most):
    short, long = (runs_of(BENIGN, agent, horizon=horizon, runs=runs) for horizon in (1e3, 1e5))
    assert np.mean([run.expected_regret for run in long]) < 4 * np.mean(
        [run.expected_regret for run in short]
    )
    more_replans = np.mean([run.replans for run in long]) - np.mean([run.replans for run in short])
    assert math.log2(100) - 1 <= more_replans <= most * math.log2(100)
    for run in long:
        assert run.estimate == pytest.approx({"k": 1.713, "b": 0.787}, abs=0.03)
        assert run.interval.k[0] < 1.713 < run.interval.k[1] < run.interval.k[0] + 0.1


def test_the_oracle_loses_nothing():
    assert all(abs(run.expected_regret) < 1e-6 * 1e3 for run in runs_of(TRAP, "oracle", horizon=1e3, runs=2))


def test_realised_regret_agrees_with_expected_regret_in_the_mean():
    idle = Strategy("idle", lambda situation: np.array([1.0, 0.0]), yields_to_data=False)
    runs = runs_of(TRAP, idle, horizon=2e3, runs=16)
    gap, error = mean_and_error([run.regret - run.expected_regret for run in runs])
    assert abs(gap) < 3 * error < 0.1 * runs[0].expected_regret
    # Doing nothing earns nothing, so the whole gain is lost.
    assert np.mean([run.expected_regret for run in runs]) == pytest.approx(0.20486 * 2e3, rel=0.03)


@pytest.mark.parametrize("model", [BENIGN, TRAP])
def test_tabulated_gaps_add_up_to_the_exact_ones(model):
    optimum, states = ofusym.solve(model), np.random.default_rng(0).normal(0.3, 1.5, (1, 200_000))
    for error in (0.3, 0.003):
        policy = planner_for(compile_model(model)).solve(model.truth() + error).controller
        played = Records.of(Rows.of(1, 1, 1), states, policy(states), states, 0.1)
        exact = optimum.gaps(played.states, played.actions).sum()
        assert GapTable(optimum, policy)(played).sum() == pytest.approx(exact, rel=1e-4, abs=1e-12)


def test_greedy_gets_stuck_in_the_trap_and_ofu_does_not():
    greedy, ofu = (
        [run.expected_regret for run in runs_of(TRAP, a, horizon=2e3, runs=16)] for a in ("greedy", "ofu")
    )
    assert max(greedy) > 0.9 * 0.20486 * 2e3
    assert max(ofu) < max(greedy) / 5


def test_the_default_beats_full_optimism_which_beats_the_paper():
    regrets = [
        np.median([run.expected_regret for run in runs_of(BENIGN, agent, horizon=1e3, runs=3)])
        for agent in ("ofu", "thompson", "ofu-full", "ofu-paper")
    ]
    assert 0 < regrets[0] < regrets[2] / 2 and regrets[1] < regrets[2] < regrets[3] / 2


def test_the_papers_radius_follows_its_formula():
    # On |x| <= 2: s = 0.5; the Lipschitz constants are 2 and 0.858, growth is 2, and |r| <= 1.
    eps, n, delta, radius, lipschitz = 0.1, 1000, 0.05 / 3, 2.0, 2 + 0.858 + 2 + 1
    cells = [2 * eps * reach / (2 * eps * 0.25 / n) for reach in (2 * 1.5, 1 * 1.7)]
    size = 2 * math.pi**2 * n**2 * eps * math.prod(cells) / (3 * delta)
    kappa = math.log(size * (0.25 + 8 * n * lipschitz**2 * (1 + radius)))
    tail = math.sqrt(2 * math.log(4 * math.pi**2 * n**3 / (3 * delta)))
    expected = math.sqrt(eps) * (math.sqrt(1 + 2 * (tail + math.sqrt(2 * kappa))) + math.sqrt(kappa))
    assert beta(compile_model(BENIGN), n, radius, 0.05) == pytest.approx(expected, rel=2e-3)


def test_a_hidden_sweet_spot_is_found():
    for run in runs_of(ofusym.load(MODELS / "multimodal.ofu"), horizon=1e3, runs=1):
        assert run.estimate.c == pytest.approx(0.617, abs=0.05) and run.covered


def test_an_unstable_linear_plant_is_learned_without_blowing_up():
    for run in runs_of(ofusym.load(MODELS / "laplacian.ofu"), "ofu-biased", horizon=1000):
        assert run.failure is None and run.theory.radius < 100 and run.expected_regret < 3000
        assert np.interp(500, run.curve.times, run.curve.expected_regret) > 0.8 * run.expected_regret


def test_a_two_state_nonlinear_plant_is_learned():
    model = ofusym.parse("""
        state x = 0
        state v = 0
        action u in [-2, 2]
        param a in [0, 2] = 1.3
        param w in [0.5, 3] = 2
        param b in [0.3, 2] = 0.8
        clock euler(0.1)
        d(x) = (v - 0.5*x)*dt + 0.3*dW1
        d(v) = (-a*tanh(w*x) - v + b*u)*dt + 0.5*dW2
        reward = exp(-(x - 0.5)^2) - 0.1*u^2""")
    (run,) = runs_of(model, horizon=5e3)
    assert run.covered and run.estimate == pytest.approx({"a": 1.3, "w": 2, "b": 0.8}, rel=0.1)
    assert np.interp(2.5e3, run.curve.times, run.curve.expected_regret) > 0.7 * run.expected_regret


def test_planning_with_the_diffusion_limit_costs_regret_at_a_long_step():
    jump, limit = (runs_of(BENIGN, "oracle", horizon=100, equation=e)[0] for e in ("jump", "diffusion"))
    assert limit.expected_regret > 100 * abs(jump.expected_regret)


def test_a_parameter_that_only_pays_is_refused_by_name():
    text = "state x = 0\naction u\nparam goal in [0, 1] = 0\nnext(x) = u + dW\ncost = (x - goal)^2"
    for start in (ofusym.learn, ofusym.Agent):
        with pytest.raises(ofusym.ModelError, match=r":3:7: .*'goal' occurs only in the reward"):
            start(ofusym.parse(text))


def test_a_model_with_nothing_to_learn_is_just_controlled():
    text = BENIGN.source.text.replace("param   k in [0.5, 2]", "const k").replace(
        "param   b in [0.3, 2]", "const b"
    )
    (run,) = runs_of(ofusym.parse(text), horizon=100)
    assert run.estimate == {} and abs(run.expected_regret) < 1e-4


def test_a_plant_that_cannot_be_held_is_reported_and_not_run():
    result = ofusym.learn(ofusym.load(MODELS / "laplacian.ofu", set={"B": 0}))
    assert not result.converged and not result.agents and "regret is undefined" in result.warnings[0]
    assert "no runs" in str(result)


def test_with_no_plan_in_range_an_agent_acts_at_random_and_seldom_replans():
    agent = ofusym.Agent(
        ofusym.parse("state x = 0\naction u\nparam a in [2, 3]\nnext(x) = a*x + dW\ncost = x^2 + u^2")
    )
    actions = []
    for _ in range(200):
        actions.append(agent.act([1.0]).item())
        agent.observe([1.0], actions[-1:], [2.5])
    assert np.std(actions) == pytest.approx(1, abs=0.2) and agent.replans < 20


def test_too_many_parameters_are_refused_at_once(tmp_path):
    model = ofusym.parse("state x = 0\nparam a[401] in [-1, 1] = 0\nnext(x) = a[0]*x + dW\ncost = x^2")
    with pytest.raises(ofusym.ModelError, match="limit of 400"):
        ofusym.learn(model, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_dozens_of_parameters_of_an_unstable_plant_are_learned():
    rng = np.random.default_rng(0)
    drift, push = rng.normal(size=(5, 5)), rng.uniform(-1, 1, (5, 3))
    text = "state x[5] = 0\naction u[3]\nparam A[5,5] in [-2, 2]\nparam B[5,3] in [-2, 2]\n"
    truth = {"A": 1.1 * drift / np.abs(np.linalg.eigvals(drift)).max(), "B": push}
    (run,) = runs_of(
        ofusym.parse(text + "next(x) = A @ x + B @ u + dW\ncost = x @ x + u @ u", truth), horizon=500
    )
    assert run.failure is None and run.covered
    assert np.abs(run.trajectory.states[100:]).max() < 25
