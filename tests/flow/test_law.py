"""The step of a fixed clock, against closed forms, SciPy's integrators and finely stepped paths."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg

import ofusym
from ofusym.codegen import compile_model, recorder
from ofusym.runtime.records import Records


def law(model, states, durations=None, actions=None, theta=None):
    """The mean and the lower triangle of the covariance after a step, on a last axis for each column."""
    system, states = compile_model(model), np.array(states, float, ndmin=2)
    durations = system.eps if durations is None else np.asarray(durations)
    actions = np.zeros((len(system.actions), states.shape[1])) if actions is None else actions
    table = Records.of(system.step.rows, states, actions, states, durations).table
    drift, covariance, *_ = system.step.moments(has_slopes=False)(
        table, model.truth() if theta is None else theta
    )
    return states + durations * drift, durations * covariance


LINEAR = ofusym.parse("""
state x[3]
action u
param A[3,3] in [-1e4, 1e4] = 0
param s in [0, 3] = 1
clock fixed(1)
d(x) = (A @ x + [1, 0, 2]*u + [0.5, -1, 0])*dt + s*([[1, 0], [0.5, 2], [0, 0]] @ dW)
""")


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_linear_equations_are_exact_however_stiff(seed, decades):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(3, 3))
    a = (a - (np.linalg.eigvals(a).real.max() + rng.uniform(0.2, 1)) * np.eye(3)) * 10**decades
    states, actions, durations = rng.normal(size=(3, 4)), rng.normal(size=(1, 4)), rng.uniform(0.5, 2, 4)
    means, covariances = law(LINEAR, states, durations, actions, [*a.ravel(), 0.7])
    noise = 0.7 * np.array([[1, 0], [0.5, 2], [0, 0]])
    stationary = linalg.solve_continuous_lyapunov(a, -noise @ noise.T)
    for k, duration in enumerate(durations):
        rest = -np.linalg.solve(a, np.array([1, 0, 2]) * actions[0, k] + [0.5, -1, 0])
        growth = linalg.expm(a * duration)
        np.testing.assert_allclose(means[:, k], rest + growth @ (states[:, k] - rest), rtol=1e-8, atol=1e-9)
        expected = np.tril(stationary - growth @ stationary @ growth.T)
        np.testing.assert_allclose(covariances[..., k], expected, atol=1e-8 * np.abs(expected).max())


def test_growing_noise_has_the_moments_of_geometric_brownian_motion():
    durations = np.array([0.01, 0.2, 1, 3])
    model = ofusym.parse("state x\nclock fixed(1)\nd(x) = -2*x*dt + 0.5*x*dW")
    (means,), ((variances,),) = law(model, [[3.0] * 4], durations)
    expected = 9 * np.exp(-4 * durations) * np.expm1(0.25 * durations)
    assert (np.abs(means - 3 * np.exp(-2 * durations)) < 1e-3 * np.sqrt(expected)).all()
    np.testing.assert_allclose(variances, expected, rtol=2e-3)


def finely_stepped(drift, noise, start, time):
    """The mean and the variance over all paths, by the chain of very short steps on a fine grid."""
    nodes, spacing = np.linspace(start - 2, start + 2, 801, retstep=True)
    up, down = (noise**2 / (2 * spacing**2) + sign * drift(nodes) / (2 * spacing) for sign in (1, -1))
    mass, steps = (nodes == nodes[400]).astype(float), 4000

    def rate(mass):
        return np.roll(up * mass, 1) + np.roll(down * mass, -1) - (up + down) * mass

    for _ in range(steps):  # by the midpoint rule, since Euler's own error would hide the law's
        mass = mass + time / steps * rate(mass + time / (2 * steps) * rate(mass))
    return mass @ nodes, mass @ nodes**2 - (mass @ nodes) ** 2


def test_the_law_is_of_second_order_where_eulers_is_of_first():
    text, times = "state x\nclock {}(1)\nd(x) = (sin(3*x) - x^3)*dt + 0.6*dW", np.array([0.2, 0.1, 0.05])
    truth = np.array([finely_stepped(lambda x: np.sin(3 * x) - x**3, 0.6, 0.2, time) for time in times]).T
    orders = {}
    for clock in ("fixed", "euler"):
        (means,), ((variances,),) = law(ofusym.parse(text.format(clock)), [[0.2] * 3], times)
        # The error that adds up over a unit of time.
        errors = np.abs(np.array([means, variances]) - truth).sum(axis=0) / times
        orders[clock] = np.log2(errors[1] / errors[2])
    assert orders["fixed"] > 1.8 and 0.7 < orders["euler"] < 1.3


ROBERTSON = "d(x) = (1e4*y*z - 0.04*x)*dt\nd(y) = (0.04*x - 1e4*y*z - 3e7*y^2)*dt\nd(z) = 3e7*y^2*dt"
LORENZ = "d(x) = 10*(y - x)*dt\nd(y) = (x*(28 - z) - y)*dt\nd(z) = (x*y - 8/3*z)*dt"


@pytest.mark.parametrize(
    ("equations", "rates", "start", "time"),
    [
        (
            ROBERTSON,
            lambda x, y, z: [1e4 * y * z - 0.04 * x, 0.04 * x - 1e4 * y * z - 3e7 * y**2, 3e7 * y**2],
            [1, 0, 0],
            40,
        ),
        (LORENZ, lambda x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], [1, 2, 20], 0.7),
    ],
    ids=["stiff", "chaotic"],
)
def test_equations_with_no_noise_follow_their_solution(equations, rates, start, time):
    model = ofusym.parse(f"state x\nstate y\nstate z\nclock fixed({time})\n{equations}")
    solved = integrate.solve_ivp(lambda _, x: rates(*x), (0, time), start, "Radau", rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(law(model, np.array(start)[:, None])[0][:, 0], solved.y[:, -1], rtol=2e-5)


def test_a_stiff_state_settles_into_its_stationary_law():
    model = ofusym.parse("state x\nparam k in [1, 1e9] = 1\nclock fixed(1)\nd(x) = k*(2 - x - x^3)*dt + dW")
    for k in (1e2, 1e4, 1e8):
        (means,), ((variances,),) = law(model, [[-3.0, 1.0, 5.0]], theta=[k])
        assert means == pytest.approx([1 - 3 / (32 * k)] * 3, abs=1e-4)
        assert variances == pytest.approx([1 / (8 * k)] * 3, rel=0.01)


def test_friction_stops_a_body_and_an_empty_tank_stays_defined():
    model = ofusym.parse(
        "state v\nstate h in [0, 9] clipped\nclock fixed(1)\nd(v) = -sign(v)*dt\nd(h) = -sqrt(h)*dt"
    )
    speeds, levels = law(model, [[3, 0.3, 0, -0.7], [4, 1e-30, 0, 0.09]])[0]
    assert speeds == pytest.approx([2, 0, 0, 0], abs=1 / 256)
    assert levels.clip(0) == pytest.approx([2.25, 0, 0, 0], abs=1e-4)


def test_a_state_that_explodes_within_a_step_is_named():
    model = ofusym.parse(
        "state y = 1\nstate x = 0.4\nclock fixed(1)\nd(y) = -y*dt\nd(x) = x^2*dt\nreward = 0"
    )
    assert "at event 3, the equation for 'x'" in ofusym.simulate(model, horizon=9).failure


def test_next_states_are_held_and_may_share_noise():
    lines = "state x\nstate m", "clock fixed(0.5)", "d(x) = (m - 2*x)*dt + dW1", "next(m) = x^2 + 3*dW1"
    means, covariance = law(ofusym.parse("\n".join(lines)), [[1.5], [4.0]])
    decay = np.exp(-1)
    assert means[:, 0] == pytest.approx([2 - 0.5 * decay, 2.25], rel=1e-12)
    assert covariance[..., 0] == pytest.approx(
        np.array([[(1 - decay**2) / 4, 0], [1.5 * (1 - decay), 4.5]]), rel=1e-12
    )


def test_other_states_do_not_feel_one_go_past_its_wall():
    model = ofusym.parse("state x in [0, 1] clipped\nstate y\nclock fixed(2)\nd(x) = dt\nd(y) = x*dt")
    assert law(model, [[0.0], [0.0]])[0][1] == pytest.approx([0.5 + 1], abs=1e-5)


PENDULUM = """
state angle in [-pi, pi] periodic = 1
state speed in [-8, 8] clipped = 0
action u in [-2, 2]
param g in [1, 20] = 4
param s in [0, 2] = 0.7
clock fixed(0.03)
d(angle) = speed*dt
d(speed) = (g*sin(angle) + u)*dt + s*dW
reward = cos(angle)
"""


def test_slopes_in_theta_match_differences_of_the_law():
    model, rng = ofusym.parse(PENDULUM), np.random.default_rng(0)
    states = rng.uniform(-3, 3, (2, 100))
    actions = rng.uniform(-2, 2, (1, 100))
    durations = np.geomspace(0.005, 0.6, 100)
    system = compile_model(model)
    table = Records.of(system.step.rows, states, actions, states, durations).table
    *_, mean_slopes, covariance_slopes = system.step.moments(has_slopes=True)(table, model.truth())
    for j, step in enumerate(0.02 * np.eye(2)):
        above, below = (
            law(model, states, durations, actions, model.truth() + sign * step) for sign in (1, -1)
        )
        deviations = np.sqrt(above[1].diagonal().T)
        assert (
            np.abs((above[0] - below[0]) / 0.04 - durations * mean_slopes[:, j]) < 0.01 * deviations
        ).all()
        misfit = (above[1] - below[1]) / 0.04 - durations * covariance_slopes[:, :, j]
        assert (np.abs(misfit) < 0.02 * deviations * deviations[:, None]).all()


def test_the_series_and_the_integrator_give_one_law(monkeypatch):
    def path():
        run = ofusym.simulate(ofusym.parse(PENDULUM), "u = -speed", horizon=1.5, record=True).runs[0]
        return run.trajectory.states

    both = path()
    monkeypatch.setattr("ofusym.codegen.flow.series._MOST_PRODUCTS", 0)
    integrated = path()
    assert 0 < np.abs(both - integrated).max() < 1e-3
    monkeypatch.undo()
    monkeypatch.setattr(recorder, "MOST_COMPILED_OPERATIONS", 0)
    np.testing.assert_allclose(path(), both, atol=1e-9)


def test_lanes_that_need_more_substeps_than_others_keep_their_bits():
    system = compile_model(model := ofusym.parse(PENDULUM, set={"eps": 0.4}))
    states = (
        np.random.default_rng(0).normal(size=(2, 70)) * np.geomspace(1e-2, 100, 70)[np.arange(70) * 9 % 70]
    )
    states[0, 5] = np.nan
    table = Records.of(system.step.rows, states, np.zeros((1, 70)), states, 0.4).table
    kernel = system.step.moments(has_slopes=True)
    alone = np.hstack([kernel.packed(table[:, [k]], model.truth()) for k in range(70)])
    np.testing.assert_array_equal(kernel.packed(table, model.truth()), alone)


def test_a_run_is_the_same_alone_and_beside_others():
    model = ofusym.parse(PENDULUM, set={"g": 15, "eps": 0.04})
    together = ofusym.simulate(model, "u = -0.1*speed", horizon=40, runs=9, threads=1)
    assert together.runs[0].mean_reward == ofusym.simulate(model, "u = -0.1*speed", horizon=40).mean_reward


@pytest.mark.parametrize(
    "text",
    [PENDULUM.replace("0.03", "0.4"), LINEAR.source.text.replace("4] = 0", "4] = -0.5") + "reward = 0"],
    ids=["bent", "linear"],
)
def test_the_environment_draws_from_the_law(text):
    model = ofusym.parse(text)
    plant, start = ofusym.make_env(model), [0.5] * len(model.states)
    plant.reset(seed=0)
    ends = np.array([(plant.reset(options={"state": start}), plant.step([1.0])[0])[1] for _ in range(3000)])
    means, lower = law(model, np.array(start)[:, None], actions=[[1.0]])
    scores = np.linalg.solve(np.linalg.cholesky(lower[..., 0]), ends.T - means)
    assert np.abs(scores.mean(axis=1)).max() < 0.07
    np.testing.assert_allclose(np.cov(scores), np.eye(len(start)), atol=0.1)


# The jump lies between two nodes of the fine grid, where that has no bias.
FUNCTIONS = {
    "sqrt(x + 2.1) + (x + 2.1)^1.7/3 + log(x + 2.5) + 1/(x + 3)": lambda x: (
        np.sqrt(x + 2.1) + (x + 2.1) ** 1.7 / 3 + np.log(x + 2.5) + 1 / (x + 3)
    ),
    "abs(x - 0.2) - 2*max(x, 0.3) + min(x^2, 0.1) + where(x > 0.2525, -x, 0.2)": lambda x: (
        abs(x - 0.2) - 2 * np.maximum(x, 0.3) + np.minimum(x**2, 0.1) + np.where(x > 0.2525, -x, 0.2)
    ),
    "asin(x/3) + atan2(x, 2) - x*exp(x) + 2^x + sigmoid(9*x)": lambda x: (
        np.arcsin(x / 3) + np.arctan2(x, 2) - x * np.exp(x) + 2**x + 1 / (1 + np.exp(-9 * x))
    ),
}


@pytest.mark.parametrize("formula", FUNCTIONS, ids=["singular", "kinked", "smooth"])
def test_every_kind_of_function_is_averaged_far_better_than_by_eulers_step(formula):
    truth, errors = finely_stepped(FUNCTIONS[formula], 0.6, 0.2, 0.025), {}
    for clock in ("fixed", "euler"):
        means, variances = law(
            ofusym.parse(f"state x\nclock {clock}(0.025)\nd(x) = ({formula})*dt + 0.6*dW"), [[0.2]]
        )
        errors[clock] = np.abs(np.array([means.item(), variances.item()]) - truth).sum()
    assert errors["fixed"] < errors["euler"] / (5 if "where" in formula else 25)


def test_a_very_short_step_is_the_integrators_own_draw_for_draw(monkeypatch):
    lines = (
        "d(x) = (u - x + sin(2*y))*dt + 0.5*dW1",
        "d(y) = (0.4*x*z - tanh(y))*dt + 0.8*dW2",
        "d(z) = (x - abs(z))*dt + dW3",
    )

    def path():
        model = ofusym.parse(
            "\n".join(["state x = 1\nstate y\nstate z\naction u\nclock fixed(0.004)\nreward = 0", *lines])
        )
        return ofusym.simulate(model, "u = -z", horizon=2, record=True).runs[0].trajectory.states

    quick = path()
    monkeypatch.setattr("ofusym.codegen.flow.short.suits", lambda _: False)
    assert 0 < np.abs(quick - path()).max() < 1e-3
