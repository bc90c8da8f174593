"""`fit` on plants that are seen through sensors, or driven by inputs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filtering import kalman
from scipy.optimize import least_squares
from scipy.stats import norm

import ofusym

BUILDING = ofusym.load(Path(__file__).parents[2] / "models" / "building.ofu")
ROOM = """
state  air = 15
input  outside interpolated
action heat
param  loss in [0.1, 5]
param  power in [0.1, 10]
clock  fixed(0.25)
d(air) = (loss*(outside - air) + power*heat)*dt + 0.2*dW
"""
WELL = """
hidden x ~ normal(1, 0.1)
param  a in [0.1, 10]
param  b in [0.1, 10]
param  sw in [0, 3]
clock  fixed(0.5)
d(x) = (a*x - b*x^3)*dt + sw*dW
sensor y ~ normal(x, 0.05)
"""


def building_step(theta, wait):
    """On the wall, the air, the outside, its slope and the heat."""
    inner, outer, mass, gusts = theta[:4]
    slopes = np.zeros((5, 5))
    slopes[0, :3] = np.array([-inner - outer, inner, outer]) / mass
    slopes[1, [0, 1, 4]], slopes[2, 3] = np.array([inner, -inner, 1]) / 1.5, 1
    matrix, added = kalman.discretised(slopes, np.diag([gusts**2, 0, 0, 0, 0]), wait)
    return matrix[:2], added[:2, :2]


def drivers(log):
    slopes = np.diff(log.outside) / np.diff(log.time)
    return np.column_stack([log.outside[:-1], slopes, log.heat[:-1]])


def building_log(rows=500, seed=0, noise=1.0, is_even=True):
    rng = np.random.default_rng(seed)
    times = (np.full(rows, 0.25) if is_even else rng.uniform(0.1, 0.4, rows)).cumsum()
    heat = rng.uniform(0, 12, rows)[np.arange(rows) // 8]
    log = pd.DataFrame(
        {"time": times, "outside": 5 + 6 * np.sin(times / 4) + rng.normal(size=rows), "heat": heat}
    )
    states = [rng.uniform(10, 25, 2)]
    for wait, given in zip(np.diff(times), drivers(log), strict=True):
        matrix, added = building_step(BUILDING.truth(), wait)
        states.append(matrix @ [*states[-1], *given] + noise * np.linalg.cholesky(added) @ rng.normal(size=2))
    return log.assign(thermostat=np.array(states)[:, 1] + 0.1 * rng.normal(size=rows))


def covers(fit, truth=None):
    ends = np.array(list(fit.interval.values()))
    offsets = (BUILDING.truth() if truth is None else truth) - ends.mean(axis=1)
    return (np.abs(offsets) < 0.8 * np.ptp(ends, axis=1)).all()  # about three standard errors


@pytest.fixture(scope="module")
def log():
    return building_log()


def test_the_likelihood_and_the_smoothed_states_of_a_ragged_log(tmp_path):
    log = building_log(200, is_even=False)
    log.loc[5::4, "thermostat"] = np.nan
    fit = ofusym.fit(BUILDING, log, out=tmp_path / "states.csv", plot=tmp_path / "fit.png", validate=log)
    theta, given = list(fit.estimate.values()), drivers(log)

    def predict(k, mean, covariance):
        matrix, added = building_step(theta, log.time[k + 1] - log.time[k])
        return (
            matrix @ [*mean, *given[k]],
            matrix[:, :2] @ covariance @ matrix[:, :2].T + added,
            matrix[:, :2],
        )

    start, readings = (np.full(2, 15), 1e5 * np.eye(2)), log[["thermostat"]].to_numpy()
    total, means, covariances = kalman.filtered(
        *start, readings, np.eye(2)[1:], theta[4:], predict, skipped=2
    )
    assert fit.log_likelihood == pytest.approx(total, abs=1e-3)
    states = pd.read_csv(tmp_path / "states.csv")
    np.testing.assert_allclose(states[["time", "wall", "air"]], np.column_stack([log.time, means]), atol=1e-3)
    np.testing.assert_allclose(states.wall_high - states.wall, 1.96 * covariances[:, 0, 0] ** 0.5, rtol=2e-3)
    assert theta[4] < fit.validation.thermostat.one_step < fit.validation.thermostat.free_run < 0.2


def test_many_short_runs_each_have_their_own_start():
    runs = pd.concat(building_log(20, seed).assign(run=seed) for seed in range(40))
    fit = ofusym.fit(BUILDING, runs)
    assert fit.intervals_valid and covers(fit) and fit.transitions == 40 * 19


def test_a_long_log_whose_first_part_says_nothing(log):
    idle = pd.DataFrame({"time": np.arange(3000) / 4, "outside": 5.0, "heat": 0.0, "thermostat": np.nan})
    fit = ofusym.fit(BUILDING, pd.concat([idle.assign(run=0), log.assign(run=1)]))
    assert fit.estimate == pytest.approx(ofusym.fit(BUILDING, log).estimate, rel=1e-3)


def test_a_sensor_with_rows_of_its_own_reads_as_in_a_wide_log(log):
    wide = log.assign(thermostat=log.thermostat.where(log.index % 3 == 0))
    long = wide.melt("time").dropna()
    assert ofusym.fit(BUILDING, long).estimate == ofusym.fit(BUILDING, wide).estimate


def test_false_readings_and_outages_are_named_and_do_no_harm(log):
    spoilt = log.copy()
    spoilt.loc[[0, 100, 101], "thermostat"] = 85, -999, -999
    fit = ofusym.fit(BUILDING, spoilt.drop(range(300, 340)))
    assert fit.intervals_valid and covers(fit) and fit.dropped == 3
    assert all(
        any(words in w for w in fit.warnings) for words in ("row 0", "row 100, row 101", "gap in time")
    )


def test_a_sensor_that_jumps_for_good_is_no_false_reading(log):
    fit = ofusym.fit(BUILDING, log.assign(thermostat=log.thermostat + 10 * (log.index >= 250)))
    assert not fit.intervals_valid and not fit.dropped and any("jumps" in w for w in fit.warnings)


def test_the_simulation_criterion_is_least_squares_on_a_free_run():
    log = building_log(150, noise=0.0)
    fit, given = ofusym.fit(BUILDING, log, criterion="simulation", validate=log), drivers(log)

    def errors(unknowns):
        matrix, states = building_step([*unknowns[:3], 0], 0.25)[0], [unknowns[3:]]
        for row in given:
            states.append(matrix @ [*states[-1], *row])
        return np.array(states)[:, 1] - log.thermostat

    best = least_squares(errors, [2, 0.25, 12, 15, 15])
    assert list(fit.estimate.values())[:3] == pytest.approx(best.x[:3], rel=1e-4)
    assert fit.validation.thermostat.free_run == pytest.approx(np.sqrt(2 * best.cost / 150), rel=1e-6)
    assert fit.intervals_valid and fit.estimate.noise == pytest.approx(0.1, rel=0.2)


def test_the_filter_s_own_bias_is_found_though_the_residuals_are_white():
    rng, path = np.random.default_rng(0), [1.0]
    for kick in 0.07 * rng.normal(size=20_000):
        path.append(path[-1] + 0.01 * (path[-1] - path[-1] ** 3) + kick)
    log = pd.DataFrame({"time": np.arange(20_001) / 100, "y": path + 0.05 * rng.normal(size=20_001)})
    coarse, fine = (ofusym.fit(ofusym.parse(WELL), part) for part in (log[::50], log[:5000:3]))
    assert abs(coarse.residuals.y.correlation) < 0.1 and coarse.interval.a[1] < 1
    assert not coarse.intervals_valid and "the filter is too rough" in coarse.warnings[0]
    assert fine.intervals_valid and covers(fine, [1, 1, 0.7])


def room_steps(log, loss, power):
    """The next air is the first times this one, plus the second; the third is its deviation."""
    decay, (outside, slope, heat) = np.exp(-loss / 4), drivers(log).T
    shifts = (1 - decay) * (outside + (power * heat - slope) / loss) + slope / 4
    return decay, shifts, 0.2 * np.sqrt((1 - decay**2) / (2 * loss))


@pytest.fixture(scope="module")
def room(log):
    (decay, shifts, deviation), air = room_steps(log, 1.0, 2.0), [15.0]
    for shift in shifts + deviation * np.random.default_rng(0).normal(size=len(shifts)):
        air.append(decay * air[-1] + shift)
    return log.assign(air=air)


def test_a_seen_state_under_an_interpolated_input(room):
    fit = ofusym.fit(ofusym.parse(ROOM), room)
    decay, shifts, deviation = room_steps(room, **fit.estimate)
    expected = norm.logpdf(room.air[1:], decay * room.air[:-1] + shifts, deviation).sum()
    assert fit.intervals_valid and covers(fit, [1, 2]) and fit.log_likelihood == pytest.approx(expected)


def test_a_free_run_does_not_trust_a_seen_state_s_first_reading(log):
    (decay, shifts, _), air = room_steps(log, 0.2, 2.0), [15.0]
    for shift in shifts:
        air.append(decay * air[-1] + shift)
    errors = np.append(2.5, np.random.default_rng(0).normal(size=len(shifts)))
    fit = ofusym.fit(ofusym.parse(ROOM), log.assign(air=air + errors)[:80], criterion="simulation")
    assert fit.intervals_valid and covers(fit, [0.2, 2]) and fit.residuals.air.size < 1.1


def test_the_lines_that_a_warning_shows_mend_the_model(room):
    noisy = room.assign(air=room.air + 0.3 * np.random.default_rng(1).normal(size=len(room)))
    (advice,) = (w for w in ofusym.fit(ofusym.parse(ROOM), noisy).warnings if "read with noise" in w)
    text = ROOM.replace("state  air = 15", "hidden air") + "\n".join(re.findall(r"^    (.*)", advice, re.M))
    fit = ofusym.fit(ofusym.parse(text), noisy, column=dict(re.findall(r"--column (\w+)=(\w+)", advice)))
    assert fit.intervals_valid and covers(fit, [1, 2, 0.3])


@pytest.mark.parametrize(
    ("text", "columns", "options", "says"),
    [
        (
            "state n in {0..9}\nstate x\nnext(n) = n\nnext(x) = k*n",
            {"n": [1, 2.5], "x": [0, 0]},
            {},
            "row 1: .*2.5",
        ),
        ("hidden x\nnext(x) = k*x", {"x": [0, 0]}, {}, "no sensor"),
        ("state x\nnext(x) = k*x", {"x": [0, 0]}, {"out": "states.csv"}, "no hidden state"),
        ("state x\nnext(x) = k*dW", {"x": [0, 0]}, {"criterion": "simulation"}, "outside its noise"),
        (
            "hidden x\nnext(x) = x\nsensor y ~ normal(x, k)",
            {"y": [np.nan] * 3, "time": [0, 1, 2]},
            {},
            "no value",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused(text, columns, options, says):
    with pytest.raises(ofusym.ModelError, match=says):
        ofusym.fit(ofusym.parse(f"param k in [0, 1]\n{text}"), columns, **options)
