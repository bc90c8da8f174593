"""What agents rely on: warm solves, gradients, controllers, gaps and saved solutions."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.planning import planner_for
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Schedule

MODELS = Path(__file__).parent / "models"
TEXTS = {
    "switch": """
        state x = 0
        action u in [0, 1]
        param k in [0.7, 1.5] = 1
        param b in [0, 2] = 1.2
        clock poisson(mean=0.1)
        d(x) = (-k*x + b*u)*dt + dW
        reward = tanh(x) - 0.55*u""",
    "roaming": """
        state x = 0
        action u in [-1, 1]
        param centre in [-30, 30] = 4
        param noise in [0.05, 2] = 0.5
        param spot in [-1, 1] = 0.6
        clock euler(0.1)
        d(x) = (centre - x + exp(-((u - spot)/0.2)^2))*dt + noise*dW
        reward = tanh(x - centre) - 0.1*u^2""",
    "pendulum": """
        state angle in [-pi, pi] periodic = pi
        state speed in [-8, 8] clipped = 0
        action u in [-2, 2]
        param g in [8, 12] = 9.8
        param mass in [0.7, 1.5] = 1
        clock euler(0.05)
        d(angle) = speed*dt
        d(speed) = (1.5*g*sin(angle) + 3*u/mass)*dt + 0.3*dW
        cost = angle^2 + 0.1*speed^2 + 0.001*u^2""",
    "curved": """
        state x = 0
        state v = 0
        action u
        param k in [0.5, 2] = 1.1
        param s in [0.2, 1] = 0.4
        clock euler(0.02)
        d(x) = (v + s)*dt
        d(v) = (k^2*x + u/k)*dt + s*dW
        cost = k*(x - 1)^2 + u^2 + s*u*x + v^2""",
    **{name: (MODELS / f"{name}.ofu").read_text() for name in ("laplacian", "queue_clipped", "jump_tanh")},
}


def planned(name, equation="jump"):
    model = ofusym.parse(TEXTS[name])
    system = compile_model(model)
    planner = planner_for(system, equation)
    return model, system, planner, planner.solve(model.truth())


@pytest.mark.parametrize(
    ("name", "equation"),
    [*((name, "jump") for name in TEXTS), ("switch", "diffusion"), ("curved", "diffusion")],
)
def test_gain_and_gradient(name, equation):
    model, system, planner, solution = planned(name, equation)
    assert solution.gain == pytest.approx(ofusym.solve(model, equation).gain, rel=1e-3)
    steps = np.diag(2e-4 * (system.parameters.high - system.parameters.low))
    rises = [
        planner.solve(model.truth() + h, solution).gain - planner.solve(model.truth() - h, solution).gain
        for h in steps
    ]
    slopes = rises / (2 * steps.diagonal())
    assert solution.gradient == pytest.approx(slopes, abs=0.02 * abs(slopes).max())


@pytest.mark.parametrize("name", ["switch", "roaming"])
def test_a_warm_start_from_anywhere_in_the_box(name):
    _, system, planner, near = planned(name)
    box = system.parameters
    for theta in np.random.default_rng(0).uniform(box.low, box.high, (10, len(box))):
        near = planner.solve(theta, near)
        exact = ofusym.solve(
            ofusym.parse(TEXTS[name], set=dict(zip(box.names, map(str, theta), strict=True)))
        )
        assert near.gain == pytest.approx(exact.gain, abs=3e-4)


def test_a_warm_start_between_very_different_noises():
    text = """
    state x = 0
    action u in [-1, 1]
    param s in [0, 3] = 0.4
    param b in [0, 2] = 0.7
    clock euler(0.1)
    d(x) = (b*u - x)*dt + s*sqrt(1 + u^2)*dW
    reward = exp(-(x - 0.5)^2) - 0.2*u^2
    """
    planner = planner_for(compile_model(ofusym.parse(text)))
    inside = np.random.default_rng(0).uniform([-12, 0], [1, 2], (2, 2))
    thetas = [(0, 0), (0, 2), (3, 0), (3, 2), (3e-6, 0.7), (0.4, 0.7), *((np.exp(s), b) for s, b in inside)]
    exact = [ofusym.solve(ofusym.parse(text, set={"s": str(s), "b": str(b)})).gain for s, b in thetas]
    for near in map(planner.solve, thetas):
        assert [planner.solve(theta, near).gain for theta in thetas] == pytest.approx(exact, abs=1e-3)


def test_a_reward_that_comes_within_reach_is_found():
    text = """
    state x = 0
    action u in [0, 1]
    param power in [0.5, 12] = 10
    clock euler(0.1)
    d(x) = (power*u - x)*dt + 0.2*dW
    reward = exp(-4*(x - 8)^2) - 0.1*u^2
    """
    model = ofusym.parse(text)
    planner = planner_for(compile_model(model))
    weak = planner.solve([1.0])
    for near in (weak, planner.restore(weak.arrays())):
        assert planner.solve(model.truth(), near).gain == pytest.approx(ofusym.solve(model).gain, abs=1e-3)


@pytest.mark.parametrize("name", ["switch", "pendulum", "laplacian"])
def test_a_restored_solution_behaves_identically_in_another_planner(name):
    model, system, planner, first = planned(name)
    solution = planner.solve(model.truth() * 0.97, first)
    other = planner_for(system)
    copy = other.restore(solution.arrays())
    for one, two in (
        (solution, copy),
        (planner.solve(model.truth(), solution), other.solve(model.truth(), copy)),
    ):
        assert (one.gain, one.variance) == (two.gain, two.variance)
        assert np.array_equal(one.gradient, two.gradient)
        assert np.array_equal(one.controller.data, two.controller.data)


def test_damaged_arrays_are_refused():
    _, _, planner, solution = planned("switch")
    arrays = solution.arrays()
    for name, array in arrays.items():
        for damaged in ({**arrays, name: np.append(array, 1)}, {**arrays, name: array * np.nan}):
            with pytest.raises(ValueError, match="saved plan"):
                planner.restore(damaged)
        with pytest.raises(ValueError, match="saved plan"):
            planner.restore({key: value for key, value in arrays.items() if key != name})
    with pytest.raises(ValueError, match="does not allow"):
        planner.restore({**arrays, "actions": arrays["actions"] + 2})


def test_no_plan_where_the_plant_cannot_be_stabilised():
    _, _, planner, _ = planned("laplacian")
    assert planner.solve(np.concatenate([1.5 * np.eye(3).ravel(), np.zeros(9)])) is None
    text = """
    state x = 0
    action u in [-1, 1]
    param k in [-2, 1] = -1
    clock euler(0.1)
    d(x) = (k*x + u)*dt + dW
    cost = x^2
    """
    planner = planner_for(compile_model(ofusym.parse(text)))
    assert planner.solve([1.0], planner.solve([-1.0])) is None


def test_variance_and_gaps_against_the_closed_form():
    """For W = -P x^2 and x' = m + s*xi, Var W(x') = P^2 (4 m^2 s^2 + 2 s^4). A bound forces the grid."""
    text = (MODELS / "lq1_eps1.ofu").read_text()
    p = max(np.roots([1, 0.5 - 1 - 0.5 * 1.2**2, -0.5]))
    feedback = 1.2 * p / (0.5 + p)
    closed = (1.2 - feedback) ** 2
    x, departures = np.random.default_rng(0).uniform(-1, 1, (2, 1, 500))
    for model in map(ofusym.parse, (text, text.replace("action u", "action u in [-9, 9]"))):
        solution = planner_for(compile_model(model)).solve(model.truth())
        assert solution.variance == pytest.approx(p**2 * (closed * 0.25 / (1 - closed) + 0.125), rel=1e-3)
        gaps = ofusym.solve(model).gaps(x, departures - feedback * x)
        assert gaps == pytest.approx((0.5 + p) * departures[0] ** 2, rel=1e-3, abs=1e-6)
        assert solution.outline.controller(x) == pytest.approx(-feedback * x, abs=5e-3)
        assert solution.outline.loss_rates(x, departures - feedback * x) == pytest.approx(gaps, abs=5e-3)


@pytest.mark.parametrize("name", ["switch", "pendulum", "curved"])
def test_an_outline_prices_actions_as_the_careful_plan_does(name):
    model, system, _, solution = planned(name)
    plan, rng = ofusym.solve(model), np.random.default_rng(0)
    plant = Plant(system, model.truth(), Schedule.checked(system, None, 1, 0), 0)
    states, actions = plant.preview(plan.controller, 2000).actual.states[:, 1000:], rng.random((1, 1000))
    exact = plan.gaps(states, actions) / system.eps
    assert np.abs(solution.outline.loss_rates(states, actions) - exact).mean() < 0.03 * exact.mean()


def test_a_diffusive_outline_prices_actions_by_the_slope_of_the_bias():
    model, _, _, solution = planned("switch", "diffusion")
    x, bias = np.linspace(-1, 2, 100)[:, None], ofusym.solve(model, "diffusion").bias
    worth = 1.2 * (bias(x + 1e-3) - bias(x - 1e-3)) / 2e-3 - 0.55  # of a unit of the action
    idle, full = (solution.outline.loss_rates(x.T, np.full((1, 100), u)) for u in (0.0, 1.0))
    assert idle - full == pytest.approx(worth, abs=2e-3)
    assert idle.mean() == pytest.approx(np.maximum(worth, 0).mean(), rel=0.01)


@pytest.mark.parametrize("name", ["switch", "jump_tanh", "queue_clipped"])
def test_the_played_policy_loses_next_to_nothing(name):
    model, system, _, solution = planned(name)
    plan = ofusym.solve(model, tol=1e-5)
    x = np.linspace(*plan.box[system.states.names[0]], 20_001)[None]
    loss = np.average(plan.gaps(x, solution.controller(x)), weights=plan.density(x.T)) / system.eps
    assert abs(loss) < 3e-6 * max(abs(plan.gain), 1)
    far = np.array([[-1e300, -1e6, 1e6, 1e300, np.inf]])
    assert (system.actions.low <= solution.controller(far)).all()
    assert (solution.controller(far) <= system.actions.high).all()
    assert np.isfinite(plan.gaps(far, solution.controller(far))[:-1]).all()


def test_a_wrong_theta_still_swings_the_pendulum_up():
    _, _, planner, solution = planned("pendulum")
    controller, state = planner.solve([11, 1.2], solution).controller, np.array([[np.pi], [0.0]])
    for _ in range(400):
        state = state + 0.05 * np.array([state[1], 14.7 * np.sin(state[0]) + 3 * controller(state)[0]])
        state = np.array([(state[0] + np.pi) % (2 * np.pi) - np.pi, state[1].clip(-8, 8)])
    assert abs(state).max() < 1e-2


@pytest.mark.parametrize("noise", ["1.2", "1.8"])
def test_the_played_policy_loses_little_on_a_pendulum_that_falls(noise):
    model = ofusym.parse(TEXTS["pendulum"].replace("0.3*dW", f"{noise}*dW").replace("0.001*u", "0.1*u"))
    plan = ofusym.solve(model, tol=3e-3)
    assert plan.converged
    assert plan.box["angle"] == pytest.approx((-np.pi, np.pi))
    controller = planner_for(plan.system).solve(model.truth()).controller
    x = np.random.default_rng(0).uniform([-np.pi, -8], [np.pi, 8], (200_000, 2))
    loss = np.average(plan.gaps(x.T, controller(x.T.copy())), weights=plan.density(x)) / plan.system.eps
    assert loss < 1e-3 * abs(plan.gain)


def test_threads_share_a_planner_and_a_plan():
    model, _, planner, _ = planned("switch")
    plan, x = ofusym.solve(model), np.linspace(-5, 5, 9000)[None]

    def work(scale):
        solution = planner.solve(model.truth() * scale)
        return solution.gain, plan.gaps(x, solution.controller(x)).sum()

    scales = np.linspace(0.75, 1.4, 24)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, scales)) == list(map(work, scales))
