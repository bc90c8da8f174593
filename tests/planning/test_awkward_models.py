"""Models with no finite answer, or one that is easy to miss. Each family shares its compiled code."""

import math

import numpy as np
import pytest
from scipy import integrate
from scipy.special import ndtr

import ofusym

CUBIC = """
state x = start
action u in [-bound, bound]
clock euler(step)
d(x) = (linear*x - cubic*x^3 + u)*dt + noise*dW
reward = slope*x - bend*(x - target)^2 - price*u^2
"""
USUAL = dict.fromkeys(["start", "linear", "cubic", "slope", "target"], 0) | {"step": 0.05}
USUAL |= dict.fromkeys(["bound", "noise", "bend", "price"], 1)


def cubic(**changes):
    return ofusym.parse(
        CUBIC + "".join(f"const {name} = {value}\n" for name, value in (USUAL | changes).items())
    )


@pytest.mark.parametrize("equation", ["jump", "diffusion"])
@pytest.mark.parametrize(("changes", "reason"), [
    ({"slope": 1, "bend": 0}, "plus infinity"),
    ({"linear": 1}, "minus infinity"),
    ({"linear": 1, "noise": 0.1, "start": 3}, "minus infinity"),
])  # fmt: skip
def test_no_single_finite_gain(changes, reason, equation):
    plan = ofusym.solve(cubic(**changes), equation)
    assert not plan.converged
    assert reason in plan.reason


@pytest.mark.parametrize(("start", "equation"), [(1, "jump"), (-1, "jump"), (-1, "diffusion")])
def test_the_gain_is_that_of_the_well_that_the_start_lies_in(start, equation):
    """The noise is so slight that the gain is nearly that of the best steady state in the well."""
    plan = ofusym.solve(cubic(linear=1, cubic=1, bound=0.1, noise=0.03, start=start, slope=1), equation)
    x = start * np.linspace(0.8, 1.2, 4001)
    u = x**3 - x
    assert plan.converged
    assert plan.gain == pytest.approx((x - x**2 - u**2)[abs(u) <= 0.1].max(), abs=2e-3)
    assert "from the model's start" in plan.warnings[0]


@pytest.mark.parametrize("changes", [{"start": 5000}, {"start": -3e5, "target": 2e4}, {"target": 1e6}])
def test_the_start_and_the_origin_do_not_matter(changes):
    home, away = ofusym.solve(cubic()), ofusym.solve(cubic(**changes))
    assert away.converged
    assert abs(away.gain - home.gain) <= 2 * (away.error + home.error)
    start, target = changes.get("start", 0), changes.get("target", 0)
    assert away.policy([start])[0] == np.sign(target - start)


@pytest.mark.parametrize(("length", "time"), [(1e-9, 1e-6), (1e7, 1e4), (1e-5, 1e5)])
def test_units_do_not_matter(length, time):
    speed = length / time
    scaled = cubic(bound=speed, step=0.05 * time, noise=length / time**0.5, bend=length**-2, price=speed**-2)
    home, plan = ofusym.solve(cubic()), ofusym.solve(scaled)
    assert plan.converged
    assert abs(plan.gain - home.gain) <= 2 * (plan.error + home.error)


@pytest.mark.parametrize("seed", range(12))
def test_the_error_estimate_holds_on_random_models(seed):
    random = np.random.default_rng(seed)
    draws = {name: random.uniform(0.2, 1.5) for name in ("bound", "noise", "price", "target")}
    model = cubic(
        linear=random.uniform(-1, 0), slope=random.normal(), step=10 ** random.uniform(-3, 0), **draws
    )
    rough, fine = ofusym.solve(model, tol=1e-3), ofusym.solve(model, tol=1e-6)
    assert rough.converged
    assert abs(rough.gain - fine.gain) <= 2 * rough.error + fine.error


def test_a_narrow_range_is_not_passed_off_as_converged():
    free, narrow = ofusym.solve(cubic()), ofusym.solve(cubic(), ranges={"x": (-1, 1)})
    assert narrow.box == {"x": (-1, 1)}
    assert not narrow.converged
    assert "widen" in narrow.reason
    assert abs(narrow.gain - free.gain) < 3 * narrow.error


def test_an_unreachable_tolerance_is_reported():
    plan = ofusym.solve(cubic(), tol=1e-13)
    assert not plan.converged
    assert 0 < plan.error < 1e-5


def test_a_solve_that_runs_out_of_time_gives_what_it_has():
    stages = []
    plan = ofusym.solve(cubic(), tol=1e-9, time_limit=1e-9, progress=stages.append)
    assert "time limit" in plan.reason
    assert abs(plan.gain - ofusym.solve(cubic()).gain) < plan.error < math.inf
    assert plan.policy([2.0]) == -1
    assert "nodes" in stages[0]


def test_simulate_solves_to_the_tolerance_given():
    assert not ofusym.simulate(cubic(), horizon=1).warnings
    assert "raise the tolerance" in ofusym.simulate(cubic(), horizon=1, tol=1e-13).warnings[0]


def test_a_distant_peak_is_kept_though_a_small_box_there_invites_leaning():
    text = (
        "state x = 17\naction u in [0, 1]\nclock euler(0.05)\nd(x) = (0.166*(8 - x) + 3.16*u)*dt + 0.2*dW\n"
    )
    plan = ofusym.solve(ofusym.parse(text + "reward = exp(-(x - 21)^2) - 0.2*u^2"))
    assert plan.converged and 0.85 < plan.gain < 1 - 0.2 * (0.166 * 12.9 / 3.16) ** 2


def test_no_action_and_no_parameter():
    plan = ofusym.solve(
        ofusym.parse("state x = 0\nclock euler(0.01)\nd(x) = (x - x^3)*dt + 0.5*dW\nreward = x^2"),
        "diffusion",
    )
    moment = [
        integrate.quad(lambda x, k=k: x**k * np.exp(8 * (x**2 / 2 - x**4 / 4)), -4, 4)[0] for k in (0, 2)
    ]
    assert plan.gain == pytest.approx(moment[1] / moment[0], abs=2 * plan.error)
    assert plan.policy([0.3]).shape == (0,)


def test_no_noise():
    plan = ofusym.solve(
        ofusym.parse(
            "state x = 3\naction u in [-1, 1]\nclock euler(0.1)\nd(x) = (u - x)*dt\ncost = (x - 0.6)^2 + u^2"
        )
    )
    assert plan.converged
    assert plan.gain == pytest.approx(-0.18, abs=1e-5)


def test_inventory_against_plain_value_iteration():
    text = """
    state stock in [0, 60] clipped = 20
    action order in {0..40}
    next(stock) = stock + order - 10 + 3*dW
    cost = 0.1*stock + 5*sign(order) + 2*max(10 - stock - order, 0)
    """
    stock, orders = np.arange(0, 60.01, 0.125), np.arange(41)
    edges = np.concatenate([[-np.inf], stock[1:] - 0.0625, [np.inf]])
    moves = np.diff(ndtr((edges - np.arange(-10, 90.01, 0.125)[:, None]) / 3))
    rewards = -0.1 * stock[:, None] - 5 * np.sign(orders) - 2 * np.maximum(10 - stock[:, None] - orders, 0)
    bias = np.zeros(len(stock))
    for _ in range(300):
        rise = (rewards + (moves @ bias)[np.arange(len(stock))[:, None] + 8 * orders]).max(1) - bias
        bias += rise / 2
    plan = ofusym.solve(ofusym.parse(text))
    assert plan.converged
    assert plan.gain == pytest.approx(rise.mean(), abs=1e-3)
    assert set(plan.policy(np.linspace(-5, 70, 999)[:, None]).ravel()) <= set(orders)


def test_several_actions_with_many_hills():
    """The state ignores the actions, so the gain is the reward's highest hill less the state's variance."""
    text = """
    state x = 0
    action u in [-2, 2]
    action v
    action gear in {1, 2, 3}
    clock euler(0.5)
    d(x) = -x*dt + dW
    reward = cos(7*u - gear) - 0.05*(u - 1)^2 - (v - 30*gear)^2 - x^2
    """
    u = np.linspace(-2, 2, 400_001)
    top = max((np.cos(7 * u - gear) - 0.05 * (u - 1) ** 2).max() for gear in (1, 2, 3))
    plan = ofusym.solve(ofusym.parse(text))
    assert plan.gain == pytest.approx(top - 2 / 3, abs=1e-4)


def test_an_action_that_always_pays_more():
    plan = ofusym.solve(
        ofusym.parse(
            "state x = 0\naction u\nclock euler(0.1)\nd(x) = (tanh(u) - x)*dt + dW\nreward = u - x^2"
        )
    )
    assert not plan.converged
    assert "ever larger u" in plan.reason


def test_a_model_that_is_undefined_where_the_state_goes():
    text = """
    state h = 2
    action u in [0, 2]
    const s = 0.1
    clock euler(0.1)
    d(h) = (u - sqrt(h))*dt + s*dW
    cost = (h - 2)^2 + u^2
    """
    assert ofusym.solve(ofusym.parse(text)).converged
    plan = ofusym.solve(ofusym.parse(text, set={"s": "2"}))
    assert not plan.converged
    assert "not finite" in plan.reason


def test_a_distant_peak_in_two_states():
    text = """
    state x[2] = 0
    action u[2] in [-4, 4]
    const far = 6
    clock euler(0.05)
    d(x) = u*dt + 0.7*dW
    reward = 3*exp(-x @ x) + far*exp(-(x[0] - 9)^2 - (x[1] + 7)^2) - 0.5*u @ u
    """
    plan = ofusym.solve(ofusym.parse(text), tol=1e-3)
    assert plan.converged
    assert plan.gain > 4
    assert plan.policy([0, 0]) @ [9, -7] > 0
    assert 1.5 < ofusym.solve(ofusym.parse(text, set={"far": "1"}), tol=1e-3).gain < 3


@pytest.mark.parametrize("equation", ["jump", "diffusion"])
@pytest.mark.parametrize(
    "lines",
    [
        "d(x) = x*dt + dW\ncost = x^2 + u^2",
        "d(x) = u*dt + dW\ncost = x^2 - u^2",
        "d(x) = u*dt + dW\ncost = u^2 - x^2",
    ],
)
def test_linear_quadratic_models_with_no_finite_gain(lines, equation):
    plan = ofusym.solve(ofusym.parse(f"state x = 0\naction u\nclock euler(0.1)\n{lines}"), equation)
    assert not plan.converged
    with pytest.raises(ofusym.ModelError, match="no optimal policy"):
        plan.policy([0.0])


def test_a_limit_cycle_that_a_coarse_grid_would_blow_up():
    text = """
    state x = 1
    state v = 0
    action u in {-0.3, 0, 0.3}
    clock euler(0.02)
    d(x) = v*dt
    d(v) = ((1 - x^2)*v - x + u)*dt + 0.4*dW
    reward = x^2 - 0.5*abs(u)
    """
    model = ofusym.parse(text)
    plan = ofusym.solve(model, tol=1e-3)
    assert plan.converged
    assert plan.gain == pytest.approx(
        ofusym.simulate(model, policy="optimal", horizon=2e4, tol=1e-3).mean_reward, rel=5e-3
    )


def test_size_limits():
    text = "state x[{0}] = 0\naction u[{0}]\nclock euler(0.01)\nd(x) = u*dt + dW\ncost = sum(x^{1}) + u @ u"
    assert ofusym.solve(ofusym.parse(text.format(40, 2)), "diffusion").gain == pytest.approx(-40)
    with pytest.raises(ofusym.ModelError, match="limited to 4 states"):
        ofusym.solve(ofusym.parse(text.format(5, 4)), method="grid")
