"""Gains against closed forms and independent solvers; `models/expected.json` gives each source."""

import json
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.problem import Problem

MODELS = Path(__file__).parent / "models"
EXPECTED = json.loads((MODELS / "expected.json").read_text())
CORRELATED = """
state x = 0
state y = 0
action u
action v
clock euler(0.1)
d(x) = (-0.2*x + y + u + 0.3)*dt + dW1
d(y) = (v - 0.5*y)*dt + 0.8*dW1 + 0.3*dW2
cost = (x - 1)^2 + y^2 + u^2 + v^2 + u*v + 0.5*x*u
"""
PENDULUM = """
state angle in [-pi, pi] periodic = 0
state speed = 0
action torque in [-0.5, 0.5]
const noise = 0.3
clock euler(0.02)
d(angle) = speed*dt
d(speed) = (-sin(angle) - 0.1*speed + torque)*dt + noise*dW
reward = -cos(angle) - 0.1*torque^2
"""
CART_POLE = """
state x = 0
state v = 0
state angle in [-pi, pi] periodic = 0
state spin = 0
action push in [-10, 10]
clock euler(0.02)
d(x) = v*dt
d(v) = push*dt + 0.1*dW1
d(angle) = spin*dt
d(spin) = (9.8*sin(angle) - push*cos(angle))*dt + 0.1*dW2
cost = x^2 + 20*(1 - cos(angle)) + 0.1*push^2
"""


def load(name, **settings):
    return ofusym.load(MODELS / f"{name}.ofu", set={key: str(value) for key, value in settings.items()})


def simulated(model, horizon):
    """The mean reward under the optimal policy, and its standard error."""
    means = [
        ofusym.simulate(model, policy="optimal", horizon=horizon, seed=seed, record=False).mean_reward
        for seed in range(8)
    ]
    return np.mean(means), np.std(means, ddof=1) / np.sqrt(len(means))


@pytest.mark.parametrize("name", EXPECTED)
def test_the_gain_is_right_and_its_error_honest(name):
    case = EXPECTED[name]
    plan = ofusym.solve(load(name), case["equation"], case.get("method", "auto"), tol=1e-5)
    size = abs(case["gain"])
    assert plan.converged
    assert plan.error < 1e-4 * size
    assert abs(plan.gain - case["gain"]) <= 2 * plan.error + size * 10.0 ** (1 - case["digits"])


@pytest.mark.parametrize(("name", "equation", "ends", "order"), [
    ("quartic", "diffusion", (-3.5, 3.5), 5),
    ("mathieu", "diffusion", (-np.pi, np.pi), 5),
    ("reflected_queue", "diffusion", (0, 8), 1.8),
])  # fmt: skip
def test_the_order_of_convergence(name, equation, ends, order):
    model = load(name)
    problem = Problem(compile_model(model), equation, model.truth(), scan=9)
    explorer = Explorer(problem, model.truth(), {})
    sizes = np.array([24, 34, 48, 68, 96] if order > 2 else [40, 57, 80, 113, 160, 226, 320, 453, 640])
    gains = np.array([explorer.solve(problem.grid(np.array([ends]), n), None, 1e-10).gain for n in sizes])
    assert -np.polyfit(np.log(sizes), np.log(abs(gains - EXPECTED[name]["gain"])), 1)[0] > order


def test_the_jump_gain_tends_to_the_diffusive_one_at_first_order():
    limit = EXPECTED["poeschl_teller"]["gain"]
    gaps = np.array(
        [limit - ofusym.solve(load("poeschl_teller", eps=10.0**-k), tol=1e-7).gain for k in (2, 3, 4)]
    )
    assert gaps[:-1] / gaps[1:] == pytest.approx(10, rel=0.03)


def test_a_clipped_wall_lies_further_out_by_siegmunds_constant():
    """Clipping acts as a mirror 0.5826 steps of noise beyond the wall, and each unit of q costs 2."""
    text = (MODELS / "reflected_queue.ofu").read_text().replace("inf] =", "inf] clipped =")
    plan = ofusym.solve(ofusym.parse(text, set={"eps": "1e-4"}))
    assert plan.converged
    assert plan.gain == pytest.approx(-1.5 + 2 * 0.5826 * 0.01, abs=5e-4)


@pytest.mark.parametrize("equation", ["jump", "diffusion"])
def test_the_grid_agrees_with_riccati_on_correlated_noise_with_affine_and_cross_terms(equation):
    model = ofusym.parse(CORRELATED)
    exact, plan = ofusym.solve(model, equation), ofusym.solve(model, equation, "grid")
    assert (exact.method, plan.method, plan.converged) == ("riccati", "grid", True)
    assert abs(plan.gain - exact.gain) <= 2 * plan.error
    states = np.mean(list(exact.box.values()), 1) + np.array([[0, 0], [1, 0.3], [-1, 0.2]])
    assert plan.policy(states) == pytest.approx(exact.policy(states), abs=0.02)
    assert plan.bias(states) == pytest.approx(exact.bias(states), abs=0.02)
    assert plan.density(states) == pytest.approx(exact.density(states), rel=0.1)


def test_policy_bias_and_density_of_the_poeschl_teller_well():
    plan, x = ofusym.solve(load("poeschl_teller"), "diffusion", tol=1e-6), np.linspace(-2, 2, 9)
    assert plan.policy(x[:, None])[:, 0] == pytest.approx(-2 * np.tanh(x), abs=1e-3)
    assert plan.bias(x[:, None]) - plan.bias([0.0]) == pytest.approx(-2 * np.log(np.cosh(x)), abs=1e-3)
    assert plan.density(x[:, None]) == pytest.approx(0.75 / np.cosh(x) ** 4, abs=1e-3)


@pytest.mark.parametrize("name", ["jump_tanh", "queue_clipped"])
def test_the_policy_earns_the_gain(name):
    model = load(name)
    plan = ofusym.solve(model)
    mean, error = simulated(model, 2e4)
    assert abs(mean - plan.gain) < 4 * error < 0.03 * abs(plan.gain)


@pytest.mark.parametrize("noise", [0.3, 0.03])
def test_a_pendulum_is_swung_up_with_noise_on_the_speed_alone(noise):
    model = ofusym.parse(PENDULUM, set={"noise": str(noise)})
    plan = ofusym.solve(model, tol=1e-3)
    assert plan.converged
    run = ofusym.simulate(model, policy="optimal", horizon=2e4, runs=4, tol=1e-3)
    assert run.mean_reward == pytest.approx(plan.gain, abs=0.012 if noise > 0.1 else 0.003)


def test_a_cart_pole_is_close_to_its_linearisation():
    plan = ofusym.solve(ofusym.parse(CART_POLE), tol=1e-3)
    linear = CART_POLE.replace("sin(angle)", "angle").replace("(1 - cos(angle))", "angle^2/2")
    for old in ("*cos(angle)", " in [-pi, pi] periodic", " in [-10, 10]"):
        linear = linear.replace(old, "")
    assert plan.converged
    assert plan.gain == pytest.approx(ofusym.solve(ofusym.parse(linear)).gain, rel=1e-3)
