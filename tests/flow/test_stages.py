"""`solve`, `fit` and agents on a fixed clock, against exact discretisations and finely stepped plants."""

import numpy as np
import pytest
from scipy import linalg

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation.condensing import condensed
from ofusym.estimation.likelihood import Likelihood
from ofusym.planning import planner_for
from ofusym.runtime.records import Records

HEATER = """
state  heater = 0
state  probe = 0
action power
param  tau in [50, 400] = 147
param  lag in [5, 40] = 15.8
clock  fixed(10)
d(heater) = (0.78*power - heater)/tau*dt + 0.0376*dW
d(probe)  = (heater - probe)/lag*dt
cost = probe^2 + 0.001*power^2
"""


def heater_gain(tau, lag):
    a, spread = np.array([[-1 / tau, 0], [1 / lag, -1 / lag]]), np.diag([0.0376**2, 0])
    growth, stationary = linalg.expm(10 * a), linalg.solve_continuous_lyapunov(a, -spread)
    push = np.linalg.solve(a, (growth - np.eye(2)) @ [[0.78 / tau], [0]])
    value = linalg.solve_discrete_are(growth, push, np.diag([0.0, 1.0]), [[0.001]])
    return -np.vdot(value, stationary - growth @ stationary @ growth.T)


def test_riccati_the_grid_and_the_simulator_agree_with_the_exact_discretisation():
    model, gain = ofusym.parse(HEATER), heater_gain(147, 15.8)
    assert ofusym.solve(model).gain == pytest.approx(gain, rel=1e-10)
    assert ofusym.solve(model, method="grid", tol=1e-3).gain == pytest.approx(gain, rel=1e-3)
    run = ofusym.simulate(model, horizon=1e6, runs=8)
    assert abs(run.mean_reward - gain) < 4 * run.standard_error


def test_the_gains_gradient():
    gradient = planner_for(compile_model(ofusym.parse(HEATER))).solve(np.array([100.0, 30.0])).gradient
    expected = [
        (heater_gain(100 + a, 30 + b) - heater_gain(100 - a, 30 - b)) / 2e-3 for a, b in 1e-3 * np.eye(2)
    ]
    assert gradient == pytest.approx(expected, rel=1e-5)


def test_the_diffusive_equation_is_the_same_on_every_clock():
    gains = [
        ofusym.solve(ofusym.parse(HEATER.replace("fixed", c)), "diffusion").gain for c in ("fixed", "euler")
    ]
    assert gains[0] == gains[1]


FIRST_ORDER = """
state x = 0
action u in [-1, 1]
param K in [0.2, 5]
param tau in [0.2, 5]
param s in [0.01, 2]
clock fixed(1)
d(x) = (K*u - x{})/tau*dt + s*dW
reward = -(x - 1)^2
"""
TRUTH = {"K": 2.0, "tau": 1.0, "s": 0.3}


def logs(drift, noise, step, count, rows, pieces=40):
    """Paths by Heun's rule on steps far shorter than a row, with actions that are held for each row."""
    rng, h = np.random.default_rng(0), step / pieces
    states, actions = np.zeros((rows, count)), rng.uniform(-1, 1, (rows, count))
    for row in range(rows - 1):
        x, u = states[row], actions[row]
        for kick in noise * np.sqrt(h) * rng.standard_normal((pieces, count)):
            x = x + kick + h / 2 * (drift(x, u) + drift(x + kick + h * drift(x, u), u))
        states[row + 1] = x
    return [{"time": step * np.arange(rows), "x": states[:, k], "u": actions[:, k]} for k in range(count)]


@pytest.mark.parametrize("step", [0.2, 1.0])
@pytest.mark.parametrize(("term", "bend"), [("", 0), (" - 0.3*sin(x)", 0.3)], ids=["linear", "bent"])
def test_intervals_cover_on_coarse_logs(step, term, bend):
    model = ofusym.parse(FIRST_ORDER.format(term), set={"eps": step})
    fits = [
        ofusym.fit(model, log) for log in logs(lambda x, u: 2 * u - x - bend * np.sin(x), 0.3, step, 12, 300)
    ]
    covered = [low < TRUTH[name] < high for fit in fits for name, (low, high) in fit.interval.items()]
    assert np.mean(covered) > 0.85 and sum(fit.intervals_valid for fit in fits) >= 11


def test_fit_says_when_a_log_is_too_coarse_for_the_law():
    text = "state x\nparam a in [0.5, 9]\nparam s in [0.1, 3]\nclock fixed({})\nd(x) = a*(x - x^3)*dt + s*dW"
    for step, is_coarse in ((0.01, False), (0.3, True)):
        (log,) = logs(lambda x, _: 4 * (x - x**3), 1.4, step, 1, 2000, pieces=20)
        fit = ofusym.fit(ofusym.parse(text.format(step)), log)
        assert any("too coarse" in warning for warning in fit.warnings) == is_coarse != fit.intervals_valid


def test_condensed_records_give_the_same_sums():
    system, rng = compile_model(ofusym.parse(HEATER)), np.random.default_rng(0)
    states, durations = 1e3 + rng.normal(size=(2, 9000)), rng.choice([10.0, 20.0], 9000)
    durations[:7] = rng.uniform(5, 9, 7)
    records = Records.of(system.step.rows, states, rng.normal(size=9000), states[::-1] ** 1.001, durations)
    table, weights = condensed(records, np.ones(9000))
    likelihood, thetas = Likelihood(system), np.array([[60.0, 30.0], [300.0, 6.0]])
    assert table.shape[1] < 40
    np.testing.assert_allclose(
        likelihood.sums(table.copy(), thetas, weights=weights),
        likelihood.sums(records.table, thetas),
        rtol=1e-6,
    )


def drive(agent, steps, noise=0.3, seed=0):
    rng, x, decay, actions = np.random.default_rng(seed), np.zeros(1), np.exp(-1), []
    for _ in range(steps):
        actions.append(agent.act(x).item())
        moved = decay * x + 2 * (1 - decay) * actions[-1] + noise * np.sqrt((1 - decay**2) / 2) * rng.normal()
        agent.observe(x, actions[-1:], moved)
        x = moved
    return actions


def test_an_agent_learns_a_linear_plant_in_bounded_memory_and_resumes_exactly(tmp_path):
    agent = ofusym.Agent(ofusym.parse(FIRST_ORDER.format("")))
    drive(agent, 13_000)
    assert all(low < TRUTH[name] < high < 1.3 * low for name, (low, high) in agent.interval.items())
    agent.save(tmp_path / "agent")
    assert np.load(tmp_path / "agent")["estimator.records"].shape[1] < 4200
    assert drive(ofusym.Agent.load(tmp_path / "agent"), 4000, seed=1) == drive(agent, 4000, seed=1)


def test_an_agent_notices_more_noise_than_the_model_allows():
    model = ofusym.parse(FIRST_ORDER.format("").replace("param s in [0.01, 2]", "const s = 0.3"))
    quiet, noisy = ofusym.Agent(model), ofusym.Agent(model)
    drive(quiet, 300)
    with pytest.warns(UserWarning, match="contradict"):
        drive(noisy, 300, noise=0.9)
    assert quiet.contradiction is None and "than its noise allows" in noisy.contradiction
