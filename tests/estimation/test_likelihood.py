"""L against SciPy's densities, and its gradient against finite differences."""

import numpy as np
import pytest
from fitting import plants
from fitting.plants import EPS
from scipy import stats

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.logs import read_log

THETAS = np.array([[1.3, 1.0, 0.6], [0.4, 2.5, 1.5], [3.0, 0.2, 0.1]])
PAIR = f"""
state x in [0, inf] = 0
state y in [0, inf] clipped = 0
param k in [0.1, 4]
param r in [-3, 3]
param s in [0.01, 3]
clock euler({EPS})
d(x) = -k*x*dt + s*dW1
d(y) = (x - k*y - 0.3)*dt + 0.3*r*dW1 + 0.4*dW2
"""


def prepared(model, log):
    system = compile_model(model)
    return Likelihood(system), read_log(system, log).records.table


def losses(likelihood, table, thetas):
    return likelihood.sums(table, thetas, slopes=False)[:, 0, 1]


def assert_gradient(likelihood, table):
    for theta in THETAS:
        steps = 1e-6 * np.eye(3)
        slopes = (losses(likelihood, table, theta + steps) - losses(likelihood, table, theta - steps)) / 2e-6
        at = likelihood.expansion(likelihood.sums(table, theta[None])[0, 0])
        np.testing.assert_allclose(at.gradient, slopes, rtol=1e-5, atol=1e-4)
        assert np.linalg.eigvalsh(at.information)[0] > 0


def censored(law, y):
    return np.select([y == 0, y == 1], [law.logcdf(0), law.logsf(1)], law.logpdf(y))


def folded(law, images):
    return np.logaddexp.reduce(law.logpdf(np.array(images)))


@pytest.mark.parametrize(
    ("plant", "density"),
    [
        (plants.UNKNOWN, lambda law, y: law.logpdf(y)),
        (plants.MULTIPLICATIVE, lambda law, y: law.logpdf(y)),
        (plants.CLIPPED, censored),
        (
            plants.MIRRORED,
            lambda law, y: folded(law, [2 * n + s * y for n in range(-9, 10) for s in (1, -1)]),
        ),
        (plants.PERIODIC, lambda law, y: folded(law, [y + 1.2 * n for n in range(-15, 16)])),
    ],
    ids=["unknown", "multiplicative", "clipped", "mirrored", "periodic"],
)
def test_one_state(plant, density):
    likelihood, table = prepared(plant.model, plant.log(200))
    x, u, y, _ = table
    laws = [
        stats.norm(x + EPS * plant.drift(x, u, *t), np.sqrt(EPS) * abs(plant.noise(x, u, *t))) for t in THETAS
    ]
    expected = [-density(law, y).sum() for law in laws]
    np.testing.assert_allclose(np.diff(losses(likelihood, table, THETAS)), np.diff(expected), rtol=1e-9)
    assert_gradient(likelihood, table)


def pair_log(rows, start):
    rng, states = np.random.default_rng(0), np.full((rows, 2), start)
    for i in range(rows - 1):
        (x, y), (first, second) = states[i], np.sqrt(EPS) * rng.standard_normal(2)
        x, y = x - EPS * 1.3 * x + 0.6 * first, y + EPS * (x - 1.3 * y - 0.3) + 0.3 * first + 0.4 * second
        states[i + 1] = abs(x), max(y, 0)
    return {"x": states[:, 0], "y": states[:, 1]}


def test_correlated_noise_away_from_walls():
    likelihood, table = prepared(ofusym.parse(PAIR), pair_log(12, 1000.0))

    def expected(k, r, s):
        x, y = table[:2]
        errors = table[2:4] - [x - EPS * k * x, y + EPS * (x - k * y - 0.3)]
        root = np.array([[s, 0], [0.3 * r, 0.4]])
        return -stats.multivariate_normal(cov=EPS * root @ root.T).logpdf(errors.T).sum()

    thetas = THETAS * [0.001, 1, 1] + [1.299, 0, 0]
    np.testing.assert_allclose(
        np.diff(losses(likelihood, table, thetas)), np.diff([expected(*t) for t in thetas])
    )


@pytest.mark.parametrize("wall", ["", "clipped"])
def test_gradient_of_correlated_noise_at_two_walls(wall):
    log = pair_log(200, 0.0)
    log["x"] = np.maximum(log["x"] - 0.2 * bool(wall), 0)
    assert_gradient(*prepared(ofusym.parse(PAIR.replace("inf] =", f"inf] {wall} =")), log))


def test_correlated_noise_at_two_walls_leaves_the_truth_near_the_minimum():
    likelihood, table = prepared(ofusym.parse(PAIR), pair_log(5000, 0.0))
    _, gradient, information, _ = likelihood.expansion(likelihood.sums(table, THETAS[:1])[0, 0])
    assert gradient @ np.linalg.solve(information, gradient) < stats.chi2(3).ppf(0.99)
