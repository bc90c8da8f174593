import numpy as np
import pytest
from fitting import plants
from fitting.plants import EPS, TRUTH, Plant
from scipy import optimize, stats

import ofusym


def regression(log):
    design = np.sqrt(EPS) * np.column_stack([-log["x"], log["u"]])[:-1]
    estimate, squares, *_ = np.linalg.lstsq(design, np.diff(log["x"]) / np.sqrt(EPS))
    return estimate, np.sqrt(np.linalg.inv(design.T @ design).diagonal()), squares.item()


def assert_intervals(fit, estimate, reach, rtol):
    np.testing.assert_allclose([fit.estimate.k, fit.estimate.b], estimate, rtol=1e-6)
    ends = np.array([fit.interval.k, fit.interval.b]) - estimate[:, None]
    np.testing.assert_allclose(ends, np.outer(reach, [-1, 1]), rtol=rtol)


def test_known_noise_gives_walds_interval():
    estimate, spread, _ = regression(log := plants.KNOWN.log())
    fit = ofusym.fit(plants.KNOWN.model, log, delta=0.01)
    assert_intervals(fit, estimate, 0.6 * spread * stats.norm.isf(0.005), 1e-8)
    assert (fit.method.k, fit.intervals_valid, fit.converged, fit.warnings) == ("wald", True, True, ())


@pytest.mark.parametrize("rows", [12, 40_000])
@pytest.mark.parametrize("noise", ["param s in [0.01, 3]", None])
def test_estimated_noise_gives_students_interval(rows, noise):
    model = plants.UNKNOWN.model if noise else Plant("state x = 0\nd(x) = (b*u - k*x)*dt").model
    estimate, spread, squares = regression(log := plants.UNKNOWN.log(rows, s=0.1))
    fit, free = ofusym.fit(model, log), rows - 3
    assert_intervals(fit, estimate, np.sqrt(squares / free) * spread * stats.t(free).isf(0.025), 0.005)
    level = np.sqrt(squares / (rows - 1))
    assert fit.estimate.s == pytest.approx(level) if noise else f"level of {level:.3g}" in fit.warnings[0]


def test_a_generous_range_for_the_noise_changes_nothing():
    wide, log = Plant(plants.UNKNOWN.text.replace("[0.01, 3]", "[0, 1e6]")), plants.UNKNOWN.log()
    fit, usual = ofusym.fit(wide.model, log), ofusym.fit(plants.UNKNOWN.model, log)
    assert fit.interval.s == pytest.approx(usual.interval.s, rel=1e-3)


def test_a_lopsided_interval_ends_where_the_profile_has_risen():
    log = plants.KNOWN.log(40)
    fit = ofusym.fit(Plant("state x = 0\nd(x) = (b*u - x)/k*dt + 0.6*dW").model, log)

    def profile(k):
        def loss(b):
            return np.sum((np.diff(log["x"]) - EPS * (b * log["u"] - log["x"])[:-1] / k) ** 2) / (0.72 * EPS)

        return optimize.minimize_scalar(loss, bounds=(0, 3)).fun

    assert fit.method.k == "profile"
    rises = [profile(end) - profile(fit.estimate.k) for end in fit.interval.k]
    np.testing.assert_allclose(rises, stats.chi2(1).ppf(0.95) / 2, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "count", "least"),
    [
        *((name, 200, 0.92) for name in ("UNKNOWN", "MULTIPLICATIVE", "CLIPPED")),
        *((name, 40, 0.85) for name in ("MIRRORED", "PERIODIC")),
        ("BAND", 10, 0.8),
    ],
)
def test_coverage(name, count, least):
    plant = getattr(plants, name)
    fits = [ofusym.fit(plant.model, log) for log in plant.logs(count, 500)]
    for parameter, truth in TRUTH.items():
        low, high = np.array([fit.interval[parameter] for fit in fits]).T
        assert np.mean((low <= truth) & (truth <= high)) >= least
        assert np.median(high - low) < truth
    assert sum(not fit.intervals_valid for fit in fits) <= 1 + count // 100


def test_an_exact_equation_pins_its_parameter_and_a_shared_draw_does_too():
    log = plants.KNOWN.log()
    x, u = log["x"][:-1], log["u"][:-1]
    draws = np.diff(log["x"]) - EPS * (u - 1.3 * x)
    for share in (0, 1):
        text = "state x = 0\nstate y = 0\nd(x) = (b*u - k*x)*dt + 0.6*dW1\nd(y) = k*x*dt"
        text += " + 0.6*dW1" * share
        log["y"] = np.append(0, np.cumsum(EPS * 1.3 * x + share * draws))
        fit = ofusym.fit(Plant(text).model, log)
        assert fit.interval.k == pytest.approx((1.3, 1.3), abs=1e-4)
        assert fit.interval.b[0] < 1 < fit.interval.b[1] and fit.warnings == ()
        assert (np.ptp(fit.interval.b) < 1e-4) == share
