"""Plans by ridge functions, against closed forms, quadrature, finite differences and the grid's gains."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from exporting.compiling import actions_of

import ofusym
from ofusym.codegen import compile_model
from ofusym.exporting import writing
from ofusym.planning import planner_for
from ofusym.planning.interface import Request
from ofusym.planning.ridge import chart
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.dynamics import Move
from ofusym.planning.ridge.planner import RidgePlanner
from ofusym.runtime import walls

# Five Pöschl-Teller wells. With n(n + 1) = 6k², each earns n²/2k² by the action -(n/k) tanh(x).
WELLS = """
state  x[5] = 0
action u[5]
param  k in [0.5, 2] = 1
clock  euler(0.05)
d(x) = k*u*dt + dW
reward = sum(3*sech(x)^2) - 0.5*(u @ u)
"""
MIXED = """
state  angle in [-pi, pi] periodic = 3
state  queue in [0, 2] clipped = 1
action turn in {-1, 0, 1}
action serve in [-1, 1]
clock  euler(0.05)
d(angle) = (0.5*sin(angle) + turn)*dt + 0.7*dW_angle
d(queue) = (serve - 0.2*cos(angle))*dt + 0.5*(1 + 0.3*queue)*dW_queue
cost = 1 - cos(angle) + 0.2*abs(turn) + queue + 0.5*serve^2
"""
SHARED = """
state  x[2] = 0
action u[2] in [0, 2]
limit  u[0] + u[1] <= 1.5
clock  fixed(0.2)
d(x) = (u - 0.5 - 0.3*tanh(x))*dt + 0.4*dW
cost = x[0]^2 + 2*x[1]^2 + 0.2*(u @ u)
"""
UNSTABLE = """
state  x = 0
action u in [-1, 1]
clock  euler(0.05)
d(x) = (x + u)*dt + {}*dW
cost = x^2 + 0.01*u^2
"""
MODELS = Path(__file__).parents[2] / "models"


def wells_gain(k):
    return 5 * ((np.sqrt(1 + 24 * k**2) - 1) / 2) ** 2 / (2 * k**2)


@pytest.fixture(scope="module")
def wells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wells")
    return ofusym.solve(ofusym.parse(WELLS), "diffusion", out=folder / "policy.csv"), folder


def test_five_states_get_bounds_that_hold_the_closed_form(wells):
    plan, _ = wells
    assert plan.converged and plan.method == "ridge"
    assert plan.bounds[0] <= wells_gain(1.0) <= plan.bounds[1] < plan.bounds[0] + 0.01 * plan.gain
    assert np.std(plan.policy(plan.visited) + 2 * np.tanh(plan.visited)) < 0.06
    with pytest.raises(ofusym.ModelError, match="no stationary density"):
        plan.density(np.zeros(5))


def test_far_from_its_samples_the_policy_leads_back(wells):
    far = np.random.default_rng(0).normal(size=(200, 5)) * np.geomspace(30, 1e6, 200)[:, None]
    assert ((wells[0].policy(far) * far).sum(axis=1) < 0).all()


def test_the_table_and_the_c_file_hold_the_policy(wells):
    plan, folder = wells
    with (folder / "policy.csv").open() as file:
        header, *rows = csv.reader(file)
    table = np.array(rows, dtype=float)
    assert header[4:6] == ["x[4]", "u[0]"] and np.array_equal(table[:, 5:10], plan.policy(table[:, :5]))
    with writing(plan.system, folder / "controller.c") as write:
        write(plan.controller, "")
    states = table[:50, :5] * np.geomspace(1, 30, 50)[:, None]
    assert actions_of(folder, states) == pytest.approx(plan.policy(states), abs=1e-9)


def test_warm_solves_follow_the_gain_and_survive_saving():
    planner = planner_for(compile_model(ofusym.parse(WELLS)), "diffusion")
    first = planner.solve(np.array([1.0]))
    restored = planner.restore(first.arrays())
    for k in 1.01, 1.3:
        solution = planner.solve(np.array([k]), first)
        assert solution.gain == pytest.approx(wells_gain(k), rel=3e-3)
        assert solution.gradient[0] == pytest.approx((wells_gain(k + 1e-6) - wells_gain(k)) / 1e-6, rel=0.1)
        assert planner.solve(np.array([k]), restored).gain == solution.gain
    states, departures = np.random.default_rng(0).normal(0, 0.5, (2, 5, 200))
    losses = first.outline.loss_rates(states, departures - 2 * np.tanh(states))
    assert losses.mean() == pytest.approx(0.5 * (departures**2).sum(axis=0).mean(), rel=0.03)
    with pytest.raises(ValueError, match="heights"):
        planner.restore(first.arrays() | {"anchor.bias.heights": np.zeros(3)})


@pytest.mark.parametrize(
    ("text", "on_a_grid"), [(MIXED, -0.49254), (SHARED, -0.31884)], ids=["mixed", "shared"]
)
def test_the_bounds_hold_the_gain_of_the_grid(text, on_a_grid):
    plan = ofusym.solve(ofusym.parse(text), method="ridge", tol=2e-2)
    assert plan.converged and plan.bounds[0] <= on_a_grid <= plan.bounds[1]
    assert not plan.system.constraints or plan.policy(plan.visited).sum(axis=1).max() <= 1.5 + 1e-9


def test_a_distant_better_place_is_found():
    text = "state x = 0\naction u\nclock euler(0.05)\nd(x) = u*dt + dW\nreward = {} - 0.5*u^2"
    plan = ofusym.solve(ofusym.parse(text.format("3*sech(x)^2 + 6*sech(x - 12)^2")), "diffusion", "ridge")
    assert plan.converged and plan.bounds[0] <= 4.5 <= plan.bounds[1]


def escape_rate(noise):
    """For a step of UNSTABLE, by Kramers's formula: full force leaves a barrier of 1/2 on each side."""
    return 0.05 * 2 / (noise**3 * np.sqrt(np.pi)) * np.exp(-1 / noise**2)


@pytest.mark.parametrize("noise", [0.7, 0.26, 0.18])
def test_a_plan_is_converged_only_if_escapes_are_astronomically_rare(noise):
    plan, rate = (
        RidgePlanner(compile_model(model := ofusym.parse(UNSTABLE.format(noise))), "jump", 1),
        escape_rate(noise),
    )
    with np.errstate(all="ignore"):
        found = plan.optimum(model.truth(), Request(1e-2))
    assert (found.reason is None) == (found.bounds[1] < np.inf) == (rate < 1e-9)
    if 1e-9 < rate < 1e-6:  # no plain run meets one
        assert 0.1 < rate * float(re.search(r"once in (\S+) steps", found.reason)[1]) < 10


def test_a_quadrotor_flies_back_from_far_below_without_tipping_over():
    """With little noise, its samples span centimetres. Plain saturated feedback crashes from these starts."""
    text = (MODELS / "quadrotor.ofu").read_text().replace("1.2*dW", "0.2*dW").replace("1.5*dW", "0.3*dW")
    plan = ofusym.solve(ofusym.parse(text.replace("state  y = 0", "state  y = -8")))
    assert plan.converged
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (32, 6)) * [15, 15, 0.3, 3, 3, 1]
    for _ in range(2500):
        (_, _, tilt, vx, vy, spin), (left, right) = states.T, plan.policy(states).T
        forces = (left + right) * np.array([-np.sin(tilt), np.cos(tilt)]) - [0.3 * vx, 9.81 + 0.3 * vy]
        states = states + 0.02 * np.array([vx, vy, spin, *forces, 5 * (right - left) - 0.5 * spin]).T
    assert np.abs(states).max() < 0.05


def test_an_agent_learns_in_five_states():
    result = ofusym.learn(ofusym.parse(WELLS.replace("[0.5, 2]", "[0.8, 1.6]")), horizon=100, workers=1)
    run = result.agents.ofu.runs[0]
    assert run.interval.k[0] < 1 < run.interval.k[1] < 1.3 and "within bounds" in result.warnings[0]
    assert 0 < run.expected_regret < 0.02 * 100 * result.gain


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        (WELLS.replace("[5]", "[41]"), {}, "limited to 40 states"),
        (WELLS + "state n in {0..3} = 0\nnext(n) = n", {}, "'n' is a whole number"),
        (WELLS, {"ranges": {"x": (-1, 1)}}, "has no box"),
    ],
    ids=["size", "whole", "range"],
)
def test_what_it_cannot_take_is_refused_by_name(text, options, says):
    with pytest.raises(ofusym.ModelError, match=says):
        ofusym.solve(ofusym.parse(text), **options)


@pytest.mark.parametrize(("kind", "wall"), [(chart.CLIPPED, walls.CLIPPED), (chart.MIRRORED, walls.MIRRORED)])
def test_moments_at_a_wall_are_those_of_quadrature(kind, wall):
    axis = chart.Chart(np.array([0]), np.array([[kind, 0.0, 3.0, 0.0]]), np.zeros(1), np.ones(1))
    means, draws = np.linspace(-0.5, 3.5, 17), np.linspace(-8, 8, 8001)
    weights = np.exp(-(draws**2) / 2) / np.exp(-(draws**2) / 2).sum()
    reached = walls.applied((means[:, None] + 0.3 * draws).reshape(1, -1), np.array([wall]), [0.0], [3.0])
    reached, found = reached.reshape(len(means), -1), axis.after(means[None], np.array([[0.09]]))
    assert found[0][0] == pytest.approx(reached @ weights, abs=1e-6)
    assert found[2][0] == pytest.approx(reached**2 @ weights - (reached @ weights) ** 2, abs=1e-6)
    nudged = axis.after(means[None] + 1e-6, np.array([[0.09]]))
    assert found[1] == pytest.approx((nudged[0] - found[0]) / 1e-6, abs=1e-4)


def test_the_closed_forms_of_a_random_bias():
    rng, factor = np.random.default_rng(0), np.array([[0.3, 0.0], [0.2, 0.25]])
    bias = Bias(
        rng.normal(size=2),
        np.array([[-1.0, 0.4], [0.4, -2.0]]),
        *map(rng.standard_normal, [(3, 2), 3, (3, 11)]),
    )
    before, after, pairs = (
        rng.normal(size=(2, 6)),
        rng.normal(size=(2, 6)),
        np.array([[0, 0], [1, 1], [1, 0]]),
    )
    move = Move(np.zeros(6), before, after, pairs, (factor @ factor.T)[tuple(pairs.T)][:, None], 0.1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    kicks = factor @ np.array(np.meshgrid(nodes, nodes)).reshape(2, -1)
    means = [
        np.outer(weights, weights).ravel() @ bias(point[:, None] + kicks) / (2 * np.pi) for point in after.T
    ]
    assert bias.expected(move) == pytest.approx(means, abs=1e-8)

    turning = np.array([2, 0])
    jacobian = bias.jacobian(move, turning, 0.7, np.ones(6))
    for row, step in zip(jacobian[1:], 1e-6 * np.eye(len(jacobian))[1:], strict=True):
        levels, residuals = np.subtract(bias.moved(step, turning).sides(move), bias.sides(move)) / 1e-6
        assert row == pytest.approx(residuals - 0.7 * levels, abs=2e-3)
