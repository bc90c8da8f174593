import json
import math

import numpy as np
import pytest
from fitting import plants
from fitting.plants import KNOWN, Plant

import ofusym


def told(fit):
    return "\n".join(fit.warnings)


def with_noise(noise):
    return Plant("", noise=lambda x, u, **theta: noise(u)).log(2000)


def test_noisy_readings_give_correlated_residuals():
    log = KNOWN.log(2000, s=0.1)
    log["x"] += 0.1 * np.random.default_rng(1).standard_normal(2000)
    fit = ofusym.fit(plants.UNKNOWN.model, log)
    assert not fit.intervals_valid and fit.residuals.x.correlation < -0.15
    assert "'x' are correlated" in told(fit) and "NOT VALID" in str(fit)


@pytest.mark.parametrize(
    ("log", "says"),
    [
        (with_noise(lambda u: 1.2), "a noise level of 1.2, not 0.6"),
        (with_noise(lambda u: 0.3), "a noise level of 0.299, not 0.6"),
        (with_noise(lambda u: 0.57 + 0.3 * u), "size of the residuals of 'x' varies with 'u'"),
        (
            Plant("", lambda x, u, **_: u - x + 1.5 * (u * u - 1 / 3)).log(2000),
            "mean of the residuals of 'x' varies",
        ),
        (KNOWN.log(2000, b=3.5), "well beyond the range of 'b'"),
    ],
)
def test_a_wrong_model_has_no_valid_intervals(log, says):
    fit = ofusym.fit(KNOWN.model, log)
    assert not fit.intervals_valid and says in told(fit)


def test_a_false_reading_is_named():
    log = KNOWN.log()
    log["x"][100] += 2.5
    assert "from row 99 is" in told(ofusym.fit(KNOWN.model, log))


@pytest.mark.parametrize("plant", [KNOWN, plants.UNKNOWN], ids=["known", "unknown"])
def test_gross_false_readings_are_dropped_as_if_their_cells_were_empty(plant):
    log, emptied = plant.log(), plant.log()
    for rows, reading in ((50, -999), (200, 9), (slice(300, 305), 85)):
        log["x"][rows], emptied["x"][rows] = reading, np.nan
    fit, expected = (ofusym.fit(plant.model, columns) for columns in (log, emptied))
    assert fit.estimate == pytest.approx(expected.estimate) and fit.dropped == expected.dropped == 10
    assert fit.intervals_valid and "false: row 50, row 200, row 300" in told(fit)


def test_a_flicker_of_the_last_digit_is_not_false():
    log = KNOWN.log(s=0.01, b=0.01)
    log["x"] = np.round(log["x"] / 0.03) * 0.03
    assert not ofusym.fit(plants.UNKNOWN.model, log).dropped


def test_dead_time_is_noticed():
    log = KNOWN.log(2000)
    fit = ofusym.fit(plants.UNKNOWN.model, {"x": log["x"][:-3], "u": log["u"][3:]})
    assert not fit.intervals_valid and "'u' of 3 rows before" in told(fit)


def test_an_estimate_on_a_bound():
    fit = ofusym.fit(KNOWN.model, KNOWN.log(b=-0.15))
    assert fit.estimate.b == fit.interval.b[0] == 0 < fit.interval.b[1]
    assert "lower bound" in told(fit) and "'b' = 0" in told(fit)


def test_parameters_that_the_data_cannot_tell_apart():
    text = (
        "state x = 0\nparam c in [-9, 9]\nparam w in [0, 1]\nd(x) = (b*u + c - k*x)*dt + 0.6*dW\nreward = w*x"
    )
    log = Plant("", lambda x, u, **_: 1 - x).log(2000)
    fit = ofusym.fit(Plant(text).model, {**log, "u": np.full(2000, 0.5)})
    assert "cannot tell apart 'b', 'c'" in told(fit) and fit.interval.b == (0, 3)
    assert fit.estimate.c + 0.5 * fit.estimate.b == pytest.approx(1, abs=0.15)
    assert "only in the reward: 'w'" in told(fit) and math.isnan(fit.estimate.w)
    assert "almost nothing about 'b'" in told(ofusym.fit(KNOWN.model, {**KNOWN.log(), "u": np.zeros(400)}))


def test_mirror_image_estimates_and_undefined_rows():
    model = Plant("state x = 0\nd(x) = ((b - 1.5)^2*u - k*x + 0.01*log(u + 1))*dt + 0.6*dW").model
    log = KNOWN.log()
    log["u"][7] = -1
    fit = ofusym.fit(model, log)
    assert (fit.transitions, fit.dropped) == (398, 1) and "undefined, first at row 7" in told(fit)
    assert fit.interval.b[0] < 0.5 and fit.interval.b[1] > 2.5 and "from another, with b =" in told(fit)


def test_an_exact_equation_may_leave_a_direction_open():
    log = Plant("", lambda x, u, **_: 0.1 * x, lambda x, u, **_: 0).log(30)
    fit = ofusym.fit(Plant("state x = 0\nd(x) = (b - k)*x*dt").model, log)
    assert fit.estimate.b - fit.estimate.k == pytest.approx(0.1, abs=1e-9)
    assert fit.interval.k == pytest.approx((0.1, 2.9), abs=0.01) and "cannot tell apart" in told(fit)


def test_too_few_rows_to_estimate_the_noise():
    fit = ofusym.fit(plants.UNKNOWN.model, KNOWN.log(3))
    assert not fit.intervals_valid and fit.interval.k == (0.1, 4)


def test_the_command_reads_what_simulate_writes(command, tmp_path):
    text = plants.UNKNOWN.model.source.text.replace("euler(", "poisson(mean=") + "\nreward = 0"
    (tmp_path / "plant.ofu").write_text(text)
    model = ofusym.parse(text, plants.TRUTH)
    events = ofusym.simulate(model, "random", horizon=200, runs=3, out=tmp_path / "log.csv").events
    done = command("fit", "plant.ofu", "log.csv", "--json", "--delta", 0.001, "--plot", "fit.png")
    fit = json.loads(done.stdout)
    assert (done.returncode, fit["transitions"], fit["dropped"], fit["warnings"]) == (0, events, 0, [])
    assert all(low < plants.TRUTH[name] < high for name, (low, high) in fit["interval"].items())
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
