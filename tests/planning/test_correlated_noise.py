"""The jump equation when draws enter several equations, and their sizes vary."""

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning.grid import tabulation
from ofusym.planning.grid.actions.search import EVALUATE
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.jump import Jump

TWO_STATES = """
state x {x} = 0.5
state y {y} = 0.5
action u in [-2, 2]
clock euler({step})
d(x) = (u - 0.8*x)*dt + {x_noise}
d(y) = (0.6*x - 0.7*y)*dt + {y_noise}
reward = {reward}
"""
BOWL = "-(y - 1)^2 - 0.3*x^2 - 0.2*u^2"
BUMPS = "exp(-(y - 1)^2) + 0.5*exp(-x^2) - 0.2*u^2"


def two_states(step, x_noise, y_noise, reward, x="", y=""):
    return ofusym.parse(TWO_STATES.format(**locals()))


def random_scheme(dimension, nodes, size, variation):
    """States on circles, with a random lower triangle of noise."""
    random, lines = np.random.default_rng(0), ["clock euler(1)", "reward = 0"]
    for k in range(dimension):
        sizes = size * random.uniform(0.6, 1, k + 1) * random.choice([-1, 1], k + 1)
        noise = "+".join(f"({s})*(1 + {variation}*sin(x{j}))*dW{j}" for j, s in enumerate(sizes))
        lines += [f"state x{k} in [-pi, pi] periodic = 0", f"d(x{k}) = 0.4*cos(x{k})*dt + {noise}"]
    problem = Problem(compile_model(ofusym.parse("\n".join(lines))), "jump", np.empty(0), scan=9)
    return Jump(problem, problem.grid(problem.limits, nodes), False, None, extra=3 if dimension < 4 else 0)


@pytest.mark.parametrize(("dimension", "nodes", "size", "variation", "allowed"), [
    (2, 30, 0.03, 0.1, 1e-5),  # narrower than a cell
    (2, 60, 0.8, 0.02, 1e-5),  # wide and steady, so that the table takes most of it
    (2, 60, 0.3, 0.6, 1e-5),  # wide, and too varied for the table
    (3, 30, 0.6, 0.02, 1e-4),
    (4, 12, 0.15, 0.1, 1e-2),
])  # fmt: skip
def test_the_mean_of_a_wave_and_the_transpose(dimension, nodes, size, variation, allowed):
    scheme = random_scheme(dimension, nodes, size, variation)
    x, none = scheme.grid.nodes, np.empty((0, scheme.grid.size))
    wave, (drift, noise, _) = np.cos(x.sum(0)), scheme.problem.kernel(x, none, np.empty(0))
    exact = np.exp(-(noise.sum(0) ** 2).sum(0) / 2) * np.cos((x + drift).sum(0)) - wave
    outputs = scheme.improve(np.empty(0), wave, none, EVALUATE)
    generator, mass = scheme.generator(outputs), np.random.default_rng(0).random(len(wave))
    assert np.abs(outputs[-1] - exact).max() < allowed
    assert np.abs(generator(wave) - exact).max() < allowed
    assert generator.transposed(mass) @ wave == pytest.approx(mass @ generator(wave), abs=1e-9)


# The first two gains are from value iteration with a convolution on three fine lattices, extrapolated.
# The others are from a Gauss-Hermite rule of up to 60 points at every node.
@pytest.mark.parametrize(("gain", "arguments"), [
    (-0.5326328, (0.2, "dW1", "-0.8*dW1 + 0.6*dW2", BOWL, "in [0, 3] clipped", "in [0, 2] clipped")),
    (-0.4777951, (0.2, "dW1", "0.8*dW1 + 0.6*dW2", BOWL, "in [0, inf]", "in [0, 2]")),
    (0.9549696, (0.3, "dW1", "-0.7*dW1", BUMPS)),
    (0.7200408, (0.5, "(1 + 0.7*tanh(x))*dW1", "(0.2 + 0.8*tanh(y))*dW1 + 0.4*dW2", BUMPS)),
], ids=["clipped", "mirrored", "one draw", "varied"])  # fmt: skip
def test_the_gain_is_right_and_its_error_honest(gain, arguments):
    plan = ofusym.solve(two_states(*arguments), tol=2e-5)
    assert plan.converged
    assert abs(plan.gain - gain) < 2 * plan.error


def test_the_error_includes_a_series_that_is_cut_too_soon(monkeypatch):
    monkeypatch.setattr("ofusym.planning.grid.schemes.covariance._order", lambda *samples: 1)
    model = two_states(0.5, "(1 + 0.7*tanh(x))*dW1", "(0.2 + 0.8*tanh(y))*dW1 + 0.4*dW2", BUMPS)
    plan = ofusym.solve(model, tol=0.1)
    assert 1e-3 < abs(plan.gain - 0.7200408) < plan.error


def test_a_long_step_that_follows_the_equation_agrees_with_riccati():
    text = TWO_STATES.format(step=2, x_noise="dW", y_noise="0", reward=BOWL, x="", y="")
    model = ofusym.parse(text.replace("euler", "fixed").replace(" in [-2, 2]", ""))
    plan = ofusym.solve(model, method="grid")
    assert plan.converged
    assert abs(plan.gain - ofusym.solve(model, method="riccati").gain) < 2 * plan.error


def test_the_policy_earns_the_gain_when_a_followed_step_meets_a_wall(monkeypatch):
    text = TWO_STATES.format(step=0.2, x_noise="dW1", y_noise="dW2", reward=BOWL, x="", y="in [0, 2] clipped")
    model = ofusym.parse(text.replace("euler", "fixed"))
    run = ofusym.simulate(model, policy="optimal", horizon=4e4, seed=0, record=False)
    plan, states = ofusym.solve(model), np.random.default_rng(0).uniform([-2, 0], [2, 2], (2000, 2))
    assert run.mean_reward == pytest.approx(plan.gain, rel=0.01)
    actions = plan.policy(states)
    monkeypatch.setattr(tabulation, "_WIDEST_STRIDE", 1)
    assert 0 < np.abs(ofusym.solve(model).policy(states) - actions).max() < 2e-3
