"""Plans for models with events or draws, against closed forms and independent solvers."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from exporting.compiling import actions_of
from scipy import linalg, stats

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning import planner_for
from ofusym.planning.chains.dynamics import Dynamics

MODELS = Path(__file__).parents[2] / "models"
SHOCKS = """
state  x = 0
action u in [-30, 30]
clock  euler(0.1)
event  hit(rate=2)
d(x) = (-0.5*x + u)*dt + 0.4*dW + 0.7*hit
cost = x^2 + 0.5*u^2
"""
NEWSVENDOR = """
action order in [0, 40]
const  spread = 0.5
random demand ~ lognormal(2, spread)
reward = 5*min(order, demand) - 2*order
"""
WEAR = """
state  age = 0
action care in [0, 3]
clock  events
event  fail(rate=0.5*age^2, pays=-10)
event  service(rate=care, pays=-1)
d(age) = dt - age*fail - age*service
cost = care^2
"""
THREE_STATIONS = """
state  a in {0..inf} = 0
state  b in {0..24} = 0
state  c in {0..24} = 0
const  load = 0.5
const  base = 0
clock  events
event  come(rate=load - base*a)
event  first(rate=1)
event  second(rate=1.5)
event  third(rate=2)
d(a) = come - first
d(b) = first - second
d(c) = second - third
cost = a + b + c
"""


def shipped(name, **values):
    return ofusym.load(MODELS / f"{name}.ofu", set=values)


def assert_gain(plan, truth, rounding=1e-9):
    assert plan.converged, plan.reason
    assert plan.bounds[0] - rounding <= truth <= plan.bounds[1] + rounding
    assert plan.error < 2e-4 * abs(truth)


def threshold_gain(arrivals, service, room):
    """Of the M/M/1/K queue."""
    shares = (arrivals / service) ** np.arange(room + 1.0)
    return (10 * arrivals * shares[:-1].sum() - shares @ np.arange(room + 1)) / shares.sum()


def best_threshold(arrivals, service):
    return max(threshold_gain(arrivals, service, room) for room in range(40))


@pytest.mark.parametrize(("arrivals", "service"), [(1.6, 1.2), (0.6, 3), (3, 3), (2, 0.05)])
def test_an_unbounded_queue_gets_naors_threshold(arrivals, service):
    plan = ofusym.solve(shipped("admission", arrivals=arrivals, service=service))
    assert plan.converged, plan.reason
    assert plan.gain == pytest.approx(best_threshold(arrivals, service), abs=plan.error + 1e-9)


def test_gaps_add_up_to_the_regret_of_a_policy_that_leaves_the_box():
    plan, room = ofusym.solve(shipped("admission")), 20
    assert plan.box.jobs[1] < room
    jobs, shares = np.arange(room + 1.0), (1.6 / 1.2) ** np.arange(room + 1)
    gaps = plan.gaps(jobs[None], (jobs < room)[None])
    assert gaps.min() >= 0
    assert gaps @ shares / shares.sum() == pytest.approx(plan.gain - threshold_gain(1.6, 1.2, room))


def test_warm_solves_follow_theta_and_can_be_saved():
    planner, near = planner_for(compile_model(shipped("admission"))), None
    for theta in np.random.default_rng(0).uniform([0.5, 0.3], [3, 3], (8, 2)):
        near = planner.solve(theta, near)
        assert near.gain == pytest.approx(best_threshold(*theta), rel=1e-3)
        slopes = [(best_threshold(*theta + h) - best_threshold(*theta - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        assert near.gradient == pytest.approx(slopes, abs=0.05)
    saved = near.arrays()
    assert planner.solve(0.9 * theta, planner.restore(saved)).gain == planner.solve(0.9 * theta, near).gain
    saved["mesh"][0, 2] += 1
    with pytest.raises(ValueError, match="saved plan"):
        planner.restore(saved)


def test_a_market_maker_earns_the_top_eigenvalue():
    """By Guéant, Lehalle and Fernandez-Tapia's change of variables."""
    diagonal = -1.5 * 0.02 * np.arange(-10, 11.0) ** 2
    truth = linalg.eigvalsh_tridiagonal(diagonal, np.full(20, 4 / np.e))[-1] / 1.5
    assert_gain(ofusym.solve(shipped("market_maker")), truth)


def test_the_semi_markov_equation_holds_the_price_between_sales():
    """The figure is from policy iteration with a polynomial bias."""
    plan = ofusym.solve(shipped("word_of_mouth"), tol=1e-3, ranges={"buzz": (0, 16)})
    assert plan.converged and plan.gain == pytest.approx(0.58958989, abs=plan.error)


def test_shocks_count_by_their_mean_and_variance_in_both_equations():
    steady, variance = 1.4**2 / 2.25, 0.4**2 + 2 * 0.7**2
    riccati = linalg.solve_discrete_are([[0.95]], [[0.1]], [[0.1]], [[0.05]]).item()
    assert_gain(ofusym.solve(ofusym.parse(SHOCKS)), -steady - riccati * variance)
    assert_gain(ofusym.solve(ofusym.parse(SHOCKS), "diffusion"), -steady - 0.5 * variance)


def test_a_model_with_no_state_finds_the_critical_fractile():
    plan, fractile = ofusym.solve(ofusym.parse(NEWSVENDOR)), stats.norm.ppf(0.6)
    assert_gain(plan, 5 * np.exp(2.125) * stats.norm.cdf(fractile - 0.5))
    assert plan.policy([]) == pytest.approx([np.exp(2 + 0.5 * fractile)], rel=0.02)


def test_a_network_too_large_to_factor_has_jacksons_mean():
    assert_gain(ofusym.solve(ofusym.parse(THREE_STATIONS)), -(1 + 1 / 2 + 1 / 3), rounding=1e-6)


def test_an_age_that_every_event_resets_gets_the_best_rate_of_service():
    """The figure is from the renewal-reward theorem, by quadrature."""
    assert_gain(plan := ofusym.solve(ofusym.parse(WEAR)), -4.933638038)
    assert plan.box.age[1] > 3


def test_the_check_finds_a_narrow_hill_and_a_finer_search_takes_it():
    text = NEWSVENDOR.replace("5*min(order, demand) - 2*order", "2*exp(-(order - 29.5)^2/0.01) - order/40")
    assert_gain(plan := ofusym.solve(ofusym.parse(text)), 2 - 29.5 / 40, rounding=1e-6)
    assert plan.repair == "a finer search for actions"


def test_single_steps_of_the_simulator_expose_wrong_branches(monkeypatch):
    """They are wrong by too little for the mean reward of the runs to show."""
    right = Dynamics.branches

    def wrong(*arguments):
        return (found := right(*arguments))._replace(reward=1.01 * found.reward)

    monkeypatch.setattr(Dynamics, "branches", wrong)
    assert "by single steps" in ofusym.solve(shipped("admission")).reason


def test_what_has_no_plan_is_refused_with_its_cause():
    with pytest.raises(ofusym.ModelError, match=r"rate of 'come' is negative .* a = 2"):
        ofusym.solve(ofusym.parse(THREE_STATIONS.replace("base = 0", "base = 0.3")))
    with pytest.raises(ofusym.ModelError, match="no diffusive limit"):
        ofusym.solve(shipped("bidding"), "diffusion")
    crowded = (MODELS / "admission.ofu").read_text("utf-8").replace("{0, 1}", "{1, 2}")
    assert "jobs runs off" in ofusym.solve(ofusym.parse(crowded)).reason


def test_an_exported_controller_admits_up_to_the_threshold(tmp_path):
    ofusym.export(shipped("admission"), tmp_path / "controller.c")
    room = max(range(40), key=lambda room: threshold_gain(1.6, 1.2, room))
    jobs = np.arange(30.0)[:, None]
    assert np.array_equal(actions_of(tmp_path, jobs), jobs < room)


def test_an_episode_of_events_pays_for_its_waits_and_ends_at_the_horizon():
    env = ofusym.make_env(shipped("admission"), horizon=1500)
    (jobs,), total, time, is_over = env.reset(seed=0)[0], 0.0, 0.0, False
    while not is_over:
        (after,), paid, _, is_over, info = env.step(int(jobs < 3))
        counts = info["outcomes"]
        assert paid == pytest.approx(10 * counts["arrive"] - jobs * info["dt"])
        assert after == jobs + counts["arrive"] - counts["leave"]
        jobs, total, time = after, total + paid, time + info["dt"]
    assert time == pytest.approx(1500)
    assert total / time == pytest.approx(threshold_gain(1.6, 1.2, 3), rel=0.1)


def test_an_endless_wait_ends_an_episode_with_no_horizon():
    assert ofusym.make_env(shipped("admission")).step(0)[1:] == (0.0, True, False, {"dt": np.inf})


def test_an_environment_shows_its_draws_and_stops_at_a_bad_one():
    env = ofusym.make_env(ofusym.parse(NEWSVENDOR))
    env.reset(seed=0)
    copy, (observation, paid, *_, info) = pickle.loads(pickle.dumps(env)), env.step([8.0])
    assert observation in env.observation_space
    assert paid == copy.step([8.0])[1] == pytest.approx(5 * min(8, info["outcomes"]["demand"]) - 16)
    with pytest.raises(ofusym.ModelError, match="sigma cannot be negative"):
        ofusym.make_env(ofusym.parse(NEWSVENDOR.replace("= 0.5", "= -0.5"))).step([8.0])
