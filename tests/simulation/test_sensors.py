"""Plants with inputs, hidden states and sensors, against their closed forms."""

import numpy as np
import pandas as pd
import pytest

import ofusym

TEXT = """
input  outside interpolated = 8
hidden temp ~ normal(first, spread)
sensor reading ~ normal(temp, 0.5)
input  target in [10, 30] = 20
action heat in [0, 30]
param  first in [0, 30] = 12
const  spread = 2
const  noise = 0.3
clock  fixed(0.5)
d(temp) = (outside - temp + heat)*dt + noise*dW
cost = (temp - target)^2
"""
MODEL = ofusym.parse(TEXT)
POLICY = "heat = 12 + 0.5*(target - reading)"


def test_a_policy_acts_on_the_logged_reading_and_hidden_states_are_not_logged(tmp_path):
    run = ofusym.simulate(MODEL, POLICY, horizon=5000, record=True, out=tmp_path / "log.csv").runs[0]
    log = pd.read_csv(tmp_path / "log.csv")[:-1]
    assert list(log) == ["run", "time", "reading", "outside", "target", "heat", "reward"]
    np.testing.assert_allclose(log.heat, 12 + 0.5 * (20 - log.reading))
    assert np.std(log.reading - run.trajectory.states[:, 0]) == pytest.approx(0.5, rel=0.03)
    decay = np.exp(-0.5)
    gain = 0.5 * (1 - decay)
    variance = (0.09 * (1 - decay**2) / 2 + (gain * 0.5) ** 2) / (1 - (decay - gain) ** 2)
    assert np.var(run.trajectory.states[20:, 0]) == pytest.approx(variance, rel=0.06)


def test_starts_are_drawn_and_runs_side_by_side_equal_runs_alone():
    alone = ofusym.simulate(MODEL, POLICY, horizon=50, runs=200, record=True).runs
    together = ofusym.simulate(MODEL, POLICY, horizon=50, runs=200).runs
    assert [run.mean_reward for run in alone] == [run.mean_reward for run in together]
    starts = [run.trajectory.states[0, 0] for run in alone]
    assert (np.mean(starts), np.std(starts)) == pytest.approx((12, 2), abs=0.4)


def test_replayed_inputs_are_held_or_followed_in_a_straight_line():
    model = ofusym.parse(TEXT, set={"noise": 0, "spread": 0, "temp": 0})
    inputs = {"time": [0, 2, 2, 10], "outside": [0, 6, np.nan, 30], "target": [15, np.nan, 25, np.nan]}
    path = ofusym.simulate(model, "heat = 0", record=True, inputs=inputs).runs[0].trajectory
    times = np.arange(20) / 2
    expected = [3 * (times - 1 + np.exp(-times)), 3 * times, np.where(times < 2, 15, 25)]
    np.testing.assert_allclose(path.states.T, expected, atol=1e-9)
    result = ofusym.simulate(model, "heat = 0", horizon=99, inputs={"time": [0, 1], "target": [15, 25]})
    assert "stays at 8" in result.warnings[0] and "repeated" in result.warnings[1]


@pytest.mark.parametrize(
    ("right", "wrong", "says"),
    [
        ("(temp - target)", "(reading - target)", "the sensor 'reading'"),
        ("outside - temp", "outside - reading", "the sensor 'reading'"),
        ("normal(temp, 0.5)", "normal(temp + heat, 0.5)", "the action 'heat'"),
        ("normal(temp, 0.5)", "normal(temp, -0.5)", "negative"),
        ("normal(temp, 0.5)", "uniform(temp, 0.5)", "must be normal"),
        ("normal(temp, 0.5)", "normal(temp)", "2 arguments"),
        ("~ normal(temp, 0.5)", "= temp", "sensor y ~ normal"),
        ("hidden temp", "hidden temp in {0..40}", "whole number"),
        ("hidden temp", "state temp", "take a law"),
        ("interpolated = 8", "= 8 interpolated", "input w interpolated = 8"),
        ("interpolated", "interpolate", "did you mean"),
        ("interpolated = 8", "", "has no value"),
        ("= 20", "= 40", "outside its range"),
        ("cost", "d(target) = dt\ncost", "given from outside"),
        ("cost", "limit heat <= temp\ncost", "the hidden state 'temp'"),
        ("sensor reading ~ normal(temp, 0.5)", "let reading = temp", "the hidden state 'temp'"),
    ],
)
def test_mistakes_are_named(right, wrong, says):
    with pytest.raises(ofusym.ModelError) as caught:
        ofusym.simulate(ofusym.parse(TEXT.replace(right, wrong, 1)), POLICY, horizon=1)
    assert says in str(caught.value) and caught.value.place.line


def test_the_new_words_stay_legal_names():
    model = ofusym.parse(
        "input input = 1\nstate hidden\nsensor sensor ~ normal(hidden, 1)\nnext(hidden) = input"
    )
    assert [state.name for state in model.states] == ["hidden", "input"]
    assert r"\sim" in model._repr_latex_()
