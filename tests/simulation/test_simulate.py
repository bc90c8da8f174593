import csv
import json
import math

import numpy as np
import pytest
from scipy import stats

import ofusym

PLANT = """
state x = 0
action u in [-1, 1]
param k in [0.6, 2] = 1.2
const bend = 0.5
clock poisson(mean=0.05)
d(x) = (-k*x + bend*tanh(x) + u)*dt + 0.5*dW
reward = -x^2 - 0.1*u^2
"""


def test_mean_reward_matches_the_stationary_variance():
    result = ofusym.simulate(ofusym.parse(PLANT, set={"bend": 0}), "u = -0.3*x", horizon=5e3, runs=32)
    variance = 0.05 * 0.25 / (1 - (1 - 0.05 * 1.5) ** 2)
    assert result.mean_reward == pytest.approx(-1.009 * variance, abs=4 * result.standard_error)
    assert result.standard_error < 0.005 * variance


def test_a_run_depends_only_on_the_seed_and_its_index():
    def means(**options):
        runs = ofusym.simulate(ofusym.parse(PLANT), "u = -2*x", horizon=900, **options).runs
        return [(run.mean_reward, run.events) for run in runs]

    many = means(runs=70, threads=2)
    assert many[:1] == means(runs=1)
    assert many[:9] == means(runs=9, threads=1) == means(runs=9, record=True)
    assert len(set(many)) == 70 and means(seed=1) != many[:1]


def test_the_poisson_clock_has_poisson_counts_and_exponential_waits():
    result = ofusym.simulate(ofusym.parse(PLANT), "u = 0", horizon=5, runs=400, record=True)
    counts = [run.events for run in result.runs]
    assert np.mean(counts) == pytest.approx(100, abs=2) and np.var(counts) == pytest.approx(100, rel=0.25)
    waits = np.concatenate([np.diff(run.trajectory.times)[:50] for run in result.runs])
    assert stats.kstest(waits, stats.expon(scale=0.05).cdf).pvalue > 0.001


def test_walls_fold_clip_and_wrap_and_all_states_move_at_once():
    model = ofusym.parse("""
        state free = 0
        state half in [0, inf] = 0
        state fold in [1, 2] = 1.5
        state stop in [1, 2] clipped = 1.5
        state wrap in [1, 2] periodic = 1.5
        state lag = 0
        next(free) = 3*dW1
        next(half) = 3*dW1
        next(fold) = 3*dW1
        next(stop) = 3*dW1
        next(wrap) = 3*dW1
        next(lag) = free
        reward = fold""")
    free, *others = ofusym.simulate(model, horizon=500, record=True).runs[0].trajectory.states[1:].T
    expected = [abs(free), 2 - abs((free - 1) % 2 - 1), free.clip(1, 2), 1 + free % 1, [0, *free[:-1]]]
    np.testing.assert_allclose(others, expected, atol=1e-14)


def test_random_actions_are_admissible_and_spread_out():
    model = ofusym.parse("""
        state x = 0
        action a in [2, 4]
        action b in {-1, 5}
        action c in [1, inf]
        action e
        next(x) = a
        reward = 0""")
    a, b, c, e = ofusym.simulate(model, "random", horizon=4000, record=True).runs[0].trajectory.actions.T
    assert set(b) == {-1, 5}
    for sample, law in ((a, stats.uniform(2, 2)), (c, stats.expon(1)), (e, stats.norm())):
        assert stats.kstest(sample, law.cdf).pvalue > 0.001


BREAKING = "state x = 3.5\nstate y in [0, 9] clipped = 0\nnext(x) = x - 1\nnext(y) = sqrt(x)\nreward = {}"


@pytest.mark.parametrize("runs", [1, 8])
def test_a_state_that_turns_nan_stops_the_run(runs):
    result = ofusym.simulate(ofusym.parse(BREAKING.format("x"), file="m.ofu"), horizon=100, runs=runs)
    assert result.diverged and result.events == 4 * runs and result.mean_reward == 2
    assert "event 5, the equation for 'y' (m.ofu:4) gave NaN, from x = -0.5" in result.failure


def test_a_reward_that_turns_nan_is_named():
    result = ofusym.simulate(ofusym.parse(BREAKING.format("sqrt(x - 2)")), horizon=4)
    assert "event 3, the reward" in result.failure and math.isnan(result.mean_reward)


def test_the_command_logs_every_event_and_reports_divergence(command, tmp_path):
    (tmp_path / "m.ofu").write_text(PLANT)
    options = "--policy", "u = -2*x", "--horizon", 10, "--runs", 2, "--json"
    printed = json.loads(command("simulate", "m.ofu", *options, "--plot", "--out", "log.csv").stdout)
    with (tmp_path / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    rewards = [float(row["reward"]) for row in rows if row["reward"]]
    assert len(rewards) == len(rows) - 2 == printed["events"]
    assert np.mean(rewards) == pytest.approx(printed["mean_reward"])
    assert (tmp_path / "ofusym-plot.png").read_bytes().startswith(b"\x89PNG")

    done = command("simulate", "m.ofu", *options, "--set", "eps=9", "--horizon", 9000)
    assert done.returncode == 3 and json.loads(done.stdout)["diverged"] and "m.ofu:7" in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": -1},
        {"horizon": math.nan},
        {"horizon": 1e99},
        {"runs": 0},
        {"seed": -1},
        {"policy": "best"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ofusym.ModelError, match=next(iter(options))):
        ofusym.simulate(ofusym.parse(PLANT), **{"policy": "random", **options})


def test_a_warning_gives_what_the_way_in_adds_to_the_mean():
    """From x, the optimal walk costs 1.618 x^2 more than from its stationary law."""
    model = ofusym.parse("state x = 100\naction u\nnext(x) = x + u + dW\ncost = x^2 + u^2")
    result = ofusym.simulate(model, horizon=1000, runs=8)
    assert "adds about -16 " in result.warnings[0]
    assert result.mean_reward + 1.618 == pytest.approx(-16.18, abs=0.3)
