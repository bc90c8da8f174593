"""The check of a plan: what it refutes, what it lets pass, and the repairs that follow."""

from dataclasses import dataclass

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning import laws, planner_for
from ofusym.planning.verification import verify
from ofusym.runtime.tiles import Controller
from ofusym.simulation.ensemble import Ensemble

WALK = "state x = 0\naction u\nnext(x) = x + u + dW\ncost = x^2 + u^2"
GOLDEN = (1 + 5**0.5) / 2  # the walk's least cost, and the curvature of its bias
EPIDEMIC = """
state i in [0, 1] = 0.05
action u in [0, 1]
param beta in [0.2, 0.8] = 0.5
clock euler(0.5)
d(i) = (beta*(1 - u)*i*(1 - i) - 0.1*i + 0.0001)*dt + 0.02*sqrt(i*(1 - i))*dW
cost = 10*i + u^2
"""
DIVIDENDS = """
state x in [0, 20] clipped = 5
action paid in [0, 1.5]
param income in [0.5, 2] = 1
clock euler(0.1)
let alive = where(x > 0, 1, 0)
d(x) = alive*(income - paid)*dt + alive*0.5*dW
reward = alive*paid
"""
POLE = """
state angle in [-1.57, 1.57] clipped = lean
state spin = 0
action u in [-3, 3]
const lean = 0
clock euler(0.02)
d(angle) = spin*dt
d(spin) = (9.8*sin(angle) - 0.5*spin + u)*dt + 0.1*dW
cost = angle^2 + 0.01*u^2
"""
STILL_FISHERY = """
state x in [0, inf] = 20
action effort in [0, 1]
clock euler(0.1)
d(x) = (0.5*x*(1 - x/100) - effort*x)*dt
reward = effort*x
"""


def cost_of(feedback):
    return (1 + feedback**2) / (1 - (1 - feedback) ** 2)


@dataclass
class LinearClaim:
    """That u = -feedback*x is optimal for the walk, and earns `gain`."""

    gain: float
    feedback: float
    curvature: float = GOLDEN
    error, scale, is_doubted, action_scales = 1e-6, GOLDEN, True, np.ones(1)

    @property
    def controller(self):
        return Controller(laws.affine, np.array([1, 1, 0, 0, -self.feedback], dtype=float), 1)

    def bias(self, states):
        return -self.curvature * states[0] ** 2

    def holds(self, states):
        return abs(states[0]) < 10

    def worth(self, states, actions):
        return -(actions[0] ** 2) + self.bias(states + actions)

    def stationary(self, count, rng):
        return rng.normal(size=(1, count))


def judged(claim):
    return verify(claim, compile_model(ofusym.parse(WALK)), np.empty(0), 1e-4)


def earned(model, controller):
    runs = Ensemble(
        compile_model(model), model.truth(), controller, [[model.states[0].start]], np.random.default_rng(1)
    )
    runs.advance(5000)
    return runs.advance(20_000).mean() / 20_000


def test_a_true_claim_passes_with_the_bounds_it_came_with():
    verdict = judged(LinearClaim(-GOLDEN, 1 / GOLDEN))
    assert verdict.fault is None
    assert verdict.bounds == pytest.approx((-GOLDEN - 1e-6, -GOLDEN + 1e-6), abs=1e-9)


def test_a_loss_far_below_the_noise_of_the_mean_reward_is_measured():
    verdict = judged(LinearClaim(-GOLDEN, 0.63))
    assert "earns" in verdict.fault
    assert verdict.earned + GOLDEN == pytest.approx(GOLDEN - cost_of(0.63), rel=0.1)
    assert verdict.bounds[0] < -cost_of(0.63) < -GOLDEN < verdict.bounds[1]


def test_a_policy_that_earns_its_gain_but_could_do_better_is_refuted():
    verdict = judged(LinearClaim(-cost_of(0.5), 0.5, cost_of(0.5)))
    assert verdict.has_better_actions
    assert verdict.bounds[1] == pytest.approx(-GOLDEN, abs=0.015)


@pytest.mark.parametrize("feedback", [0, -0.5])
def test_a_policy_that_runs_away_is_refuted(feedback):
    verdict = judged(LinearClaim(-GOLDEN, feedback))
    assert verdict.fault
    assert verdict.earned < -1000


@pytest.mark.parametrize(
    ("text", "gain"), [(EPIDEMIC, -0.606), (DIVIDENDS, 1)], ids=["epidemic", "dividends"]
)
def test_leaving_the_box_never_pays(text, gain):
    """The epidemic's gain is from policy iteration on its whole range. A firm can pay out only its income."""
    model = ofusym.parse(text)
    plan, solution = ofusym.solve(model), (planner := planner_for(compile_model(model))).solve(model.truth())
    assert plan.converged
    assert plan.bounds[0] < plan.gain < plan.bounds[1] <= plan.gain + plan.error
    for found in (plan, solution, planner.solve(model.truth(), planner.restore(solution.arrays()))):
        assert found.gain == pytest.approx(gain, abs=1e-3)
        assert earned(model, found.controller) == pytest.approx(gain, abs=0.01)


def test_a_start_from_which_some_runs_are_ruined_is_not_passed_off_as_safe():
    """Paying nothing, a firm that starts at 0.2 is ruined about one time in ten."""
    plan = ofusym.solve(ofusym.parse(DIVIDENDS.replace("clipped = 5", "clipped = 0.2")))
    assert not plan.converged
    assert "outside the box" in plan.reason
    assert 0.7 < plan.bounds[0] < 0.95


@pytest.mark.parametrize("pull", [0, 1])
def test_a_distant_runaway_counts_only_if_it_can_be_reached(pull):
    """Beyond 30 the reward grows for ever. A pull of 1 holds the state within 2 of the origin."""
    text = f"""
    state x = 0
    action u in [-1, 1]
    clock euler(0.1)
    d(x) = (u - {pull}*x*exp(-(x/10)^2))*dt + 0.1*dW
    reward = exp(-x^2) + max(x - 30, 0) - 0.1*u^2
    """
    plan = ofusym.solve(ofusym.parse(text))
    if pull:
        assert plan.converged and plan.warnings
        assert 0.99 < plan.gain < 1
    else:
        assert "plus infinity" in plan.reason


def test_a_pole_is_balanced_as_if_it_had_no_stops():
    linear = POLE.replace("sin(angle)", "angle").replace(" in [-1.57, 1.57] clipped", "")
    plan = ofusym.solve(ofusym.parse(POLE))
    assert plan.converged
    assert plan.gain == pytest.approx(
        ofusym.solve(ofusym.parse(linear.replace(" in [-3, 3]", ""))).gain, rel=1e-3
    )


def test_a_fishery_with_no_noise_yields_a_quarter_of_its_rate_times_its_capacity():
    model = ofusym.parse(STILL_FISHERY)
    plan = ofusym.solve(model)
    assert plan.converged
    assert plan.gain == pytest.approx(12.5, abs=2 * plan.error)
    assert earned(model, plan.controller) == pytest.approx(12.5, rel=1e-5)


def test_a_hill_that_the_scan_steps_over_is_found_by_the_check():
    text = "state x = 0\naction u in [-1, 1]\nclock euler(0.5)\nd(x) = -x*dt + dW\n"
    plan = ofusym.solve(ofusym.parse(text + "reward = max(1 - abs(u - 0.3047)/0.004, 0) - 0.1*u^2 - x^2"))
    assert plan.converged and plan.repair == "a finer search for actions"
    assert plan.gain == pytest.approx(1 - 0.1 * 0.3047**2 - 2 / 3, abs=1e-4)
