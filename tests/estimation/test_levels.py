"""A state whose level is 1e9 times its noise, against least squares on centred data."""

import numpy as np
import pytest
from scipy.signal import lfilter

import ofusym

LEVEL, NOISE = 5.4e6, 0.003
HEAD = f"state x = {LEVEL}\naction u\nparam a in [0, 1]\nparam b in [0, 1]\nparam c in [0, 1e7]\n"
STEP = f"cost = (x - {LEVEL})^2 + 0.001*u^2\nnext(x) = a*x + c + b*u + s*dW\n"
MODELS = {"known": f"{HEAD}{STEP}const s = {NOISE}", "unknown": f"{HEAD}{STEP}param s in [0.0001, 1]"}
TRUTH = {"a": 0.8, "b": 0.04, "c": 0.2 * LEVEL}


def log(rows):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, rows)
    return {"x": LEVEL + lfilter([0, 1], [1, -0.8], 0.04 * u + NOISE * rng.standard_normal(rows)), "u": u}


def centred(data):
    """Each parameter's estimate and standard error."""
    x = data["x"] - LEVEL
    design = np.column_stack([x[:-1], data["u"][:-1], np.ones(len(x) - 1)])
    to_theta = np.array([[1, 0, 0], [0, 1, 0], [-LEVEL, 0, 1]])
    estimate = to_theta @ np.linalg.lstsq(design, x[1:])[0] + [0, 0, LEVEL]
    return estimate, NOISE * np.sqrt((to_theta @ np.linalg.inv(design.T @ design) @ to_theta.T).diagonal())


@pytest.mark.parametrize("noise", MODELS)
def test_a_fit_is_that_of_the_centred_data(noise):
    data = log(1000)
    fit, (estimate, error) = ofusym.fit(ofusym.parse(MODELS[noise]), data), centred(data)
    assert fit.intervals_valid and not fit.warnings
    assert np.abs(([fit.estimate[name] for name in TRUTH] - estimate) / error).max() < 0.02
    assert [np.ptp(fit.interval[name]) for name in TRUTH] == pytest.approx(2 * 1.96 * error, rel=0.05)


@pytest.mark.parametrize("noise", MODELS)
def test_an_agent_learns_it_and_is_saved(noise, tmp_path):
    data = log(1000)
    agent, (estimate, error) = ofusym.Agent(ofusym.parse(MODELS[noise]), log=data), centred(data)
    assert np.abs(([agent.estimate[name] for name in TRUTH] - estimate) / error).max() < 0.1
    assert agent.contradiction is None and not agent.set_aside
    for (name, truth), most in zip(TRUTH.items(), 40 * error, strict=True):
        low, high = agent.interval[name]
        assert low < truth < high < low + most
    agent.save(tmp_path / "agent")
    assert ofusym.Agent.load(tmp_path / "agent").interval == agent.interval
