"""Limits on the actions and diagonal kinks, against closed forms and SciPy."""

import copy
import itertools

import numpy as np
import pytest
from scipy.optimize import linprog, nnls

import ofusym
from ofusym.codegen import compile_model
from ofusym.errors import ModelError

DEMAND = """
state  demand = 150
action g[3] in [0, 100]
param  pull in [0.05, 0.5] = 0.2
next(demand) = demand + pull*(150 - demand) + 5*dW
"""
FUEL = "[10, 12, 14] @ g + 0.1*g @ g"
DISPATCH = f"{DEMAND}\nlimit sum(g) >= demand\ncost = {FUEL}"
SHORT = """
state  need = 0
action u in [0, 3]
limit  u >= need
next(need) = need + 1
cost = where(u > 1, 1, 0)
"""


@pytest.mark.parametrize("text", [DISPATCH, f"{DEMAND}\ncost = {FUEL} + 1000*max(demand - sum(g), 0)"])
def test_marginal_costs_are_made_equal_along_a_limit_or_a_kink(text):
    plan = ofusym.solve(ofusym.parse(text))
    variance = 25 / (1 - 0.8**2)
    assert plan.converged and abs(plan.gain + 2530 + variance / 30) <= plan.error
    assert plan.policy([156.0]) == pytest.approx([62, 52, 42], abs=1e-2)


def test_finite_actions_under_a_joint_limit_are_the_best_of_those_allowed():
    model = ofusym.parse("""
        state  room in {3..9} periodic = 3
        action n[2] in {0..5}
        limit  2*n[0] + 3*n[1] <= room
        next(room) = room + 1
        reward = 3*n[0] + 5*n[1]
    """)
    pairs = list(itertools.product(range(6), repeat=2))
    best = [max(3 * a + 5 * b for a, b in pairs if 2 * a + 3 * b <= room) for room in range(3, 10)]
    assert ofusym.solve(model).gain == pytest.approx(np.mean(best), rel=1e-9)
    run = ofusym.simulate(model, "n = [5, 5]", horizon=7, record=True).runs[0].trajectory
    for (room,), played in zip(run.states, run.actions, strict=True):
        least = min((5 - a) ** 2 + (5 - b) ** 2 for a, b in pairs if 2 * a + 3 * b <= room)
        assert played @ [2, 3] <= room and ((5 - played) ** 2).sum() == least


def test_a_fixed_cost_is_not_paid_for_an_order_between_nothing_and_a_batch():
    model = ofusym.parse("""
        state  x[2] = 0
        action q[2] in [0, 100]
        next(x) = x + q - 10 + 3*dW
        cost = where(sum(q) > 0, 100, 0) + sum(max(x, 0) + 9*max(-x, 0))
    """)
    states = np.random.default_rng(0).uniform(-5, 20, (5000, 2))
    orders = ofusym.solve(model, tol=3e-2).policy(states).sum(1)
    assert (orders == 0).any() and orders[orders > 0].min() > 10


def test_the_projection_is_the_nearest_allowed_point_or_there_is_none():
    rng = np.random.default_rng(1)
    matrix = rng.integers(-3, 4, (4, 3))
    model = ofusym.parse(f"""
        state  b[4]
        action u[3] in [0, 1]
        limit  {(matrix + 0.5).tolist()} @ u <= b
        next(b) = b
        cost = b @ b + u @ u
    """)
    bounds, given = rng.uniform(-1, 2, (4, 150)), rng.random((3, 150))
    found = compile_model(model).constraints.nearest(bounds, given)
    normals = np.vstack([matrix + 0.5, np.eye(3), -np.eye(3)])
    assert 10 < np.isnan(found[0]).sum() < 140
    for b, start, point in zip(bounds.T, given.T, found.T, strict=True):
        if np.isnan(point).any():
            assert linprog(np.zeros(3), matrix + 0.5, b, bounds=(0, 1)).status == 2
            continue
        slack = np.concatenate([b, np.ones(3), np.zeros(3)]) - normals @ point
        assert slack.min() > -1e-10
        # The optimality condition: the move is a positive sum of the normals of what binds.
        assert nnls(normals.T * (slack < 1e-9), start - point)[1] < 1e-9


def test_a_curved_limit_is_met_and_keeps_a_model_from_being_linear_quadratic():
    model = ofusym.parse(
        "state x\naction u[2]\nlimit u @ u <= 1\nnext(x) = x + u[0] + dW\ncost = x^2 + u @ u"
    )
    env = ofusym.make_env(model)
    env.reset(seed=0)
    assert env.step([3.0, -4.0])[-1]["action"] == pytest.approx([0.6, -0.8], abs=1e-10)
    assert not compile_model(model).is_linear_quadratic


@pytest.mark.parametrize("policy", ["optimal", "random", "g = 0"])
def test_every_policy_keeps_to_the_limits(policy):
    run = ofusym.simulate(ofusym.parse(DISPATCH), policy, horizon=300, record=True).runs[0].trajectory
    assert (run.actions.sum(1) - run.states[:, 0]).min() == pytest.approx(0, abs=1e-9)


def test_an_agent_keeps_to_the_limits_far_from_its_plan():
    agent = ofusym.Agent(ofusym.parse(DISPATCH), agent="greedy")
    assert agent.act([290.0]).sum() == pytest.approx(290)
    with pytest.raises(ModelError, match="no action satisfies the limits at demand = 301"):
        agent.act([301.0])
    controller = copy.deepcopy(ofusym.solve(agent.model).controller)
    assert controller(np.array([[290.0]])).sum() == pytest.approx(290)


def test_a_state_with_no_allowed_action_is_named():
    model, message = ofusym.parse(SHORT), "no action satisfies the limits at need = 4"
    assert f"at event 5, {message} (<model>:4)" in ofusym.simulate(model, "u = 0", horizon=9, runs=8).failure
    assert "limits" in ofusym.solve(model).reason
    env = ofusym.make_env(model)
    env.reset(options={"state": [4]})
    for attempt in (lambda: env.step([0.0]), lambda: ofusym.solve(ofusym.parse(SHORT, {"need": 4}))):
        with pytest.raises(ModelError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("limit g[0] < 1", "include its edge"),
        ("limit g[0]", "must be a comparison"),
        ("limit demand <= 200", "must hold an action"),
        ("limit g <= pull", "cannot depend on the parameter"),
        ("limit g[0] == 1", "unexpected"),
    ],
)
def test_a_malformed_limit_is_refused(line, message):
    with pytest.raises(ModelError, match=message):
        ofusym.parse(DEMAND + line)
