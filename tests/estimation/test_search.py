import numpy as np
import pytest
from fitting import plants
from fitting.plants import EPS
from scipy.optimize import lsq_linear

from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise.descent import descend, newton_step
from ofusym.estimation.optimise.search import THOROUGH, minima
from ofusym.estimation.quadratic import Expansion
from ofusym.logs import read_log


def searched(plant, log):
    system = compile_model(plant.model)
    table, likelihood = read_log(system, log).records.table, Likelihood(system)
    loss = Loss.over(likelihood, Sample(table, (table.shape[1],)), np.ones(1))
    return loss, minima(loss, [likelihood.high], np.random.default_rng(0), THOROUGH)[0]


@pytest.mark.parametrize(("rows", "b"), [(400, 1.0), (30_000, 0.08)], ids=["short", "faint"])
def test_the_lowest_of_many_minima(rows, b):
    log = plants.WAVY.log(rows, b=b)
    loss, best = searched(plants.WAVY, log)
    grid, rates = np.linspace(0.1, 4, 400), np.diff(log["x"]) / EPS + log["x"][:-1]
    waves = (np.sin(15 * k * log["u"][:-1]) for k in grid)
    points = np.column_stack([grid, [max(0, wave @ rates / (wave @ wave)) for wave in waves]])
    assert best.converged and best.at.loss <= loss.values(points).min()
    assert best.theta[0] == pytest.approx(1.3, abs=0.05)


def test_two_thresholds():
    for log in plants.BAND.logs(5, 600):
        loss, best = searched(plants.BAND, log)
        assert best.at.loss <= loss.value(np.array([1.3, 1.0, 0.6]))


def test_a_step_in_a_box_solves_bounded_least_squares():
    rng = np.random.default_rng(0)
    for _ in range(50):
        size = rng.integers(1, 7)
        design, target, (least, most) = (
            rng.normal(size=(9, size)),
            3 * rng.normal(size=9),
            rng.random((2, size)),
        )
        step = newton_step(Expansion(0.0, -design.T @ target, design.T @ design), -least, most)
        np.testing.assert_allclose(step, lsq_linear(design, target, (-least, most), "bvls").x, atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_a_descent_with_a_parameter_held_still_shortens_a_step_that_overshoots():
    def objective(theta):  # far out, its curvature is too slight
        height = np.hypot(1, theta[0])
        return Expansion(height + theta[1], np.array([theta[0] / height, 1.0]), np.diag([height**-3, 1.0]))

    found = descend(objective, np.array([3.0, 1.0]), np.array([-50.0, 1.0]), np.array([50.0, 1.0]), 1e-9, 50)
    assert found.converged and found.theta == pytest.approx([0, 1], abs=1e-3)
