"""Inputs and output feedback, against SciPy and on plants that are written without ofusym."""

import numpy as np
import pytest
from exporting.compiling import actions_of
from scipy import linalg, optimize

import ofusym
from ofusym.planning import output

HEATER = """
hidden heater ~ normal(0, 0.1)
hidden probe ~ normal(0, 0.1)
action power
param  tau in [50, 400] = 147
param  lag in [5, 40] = 15.8
clock  fixed(10)
d(heater) = (0.78*power - heater)/tau*dt + 0.0376*dW
d(probe)  = (heater - probe)/lag*dt
sensor reading ~ normal(probe, 0.0953)
cost = probe^2 + 0.001*power^2
"""
# The heater of the tutorial, with a range, a set point and a room that wanders.
OVEN = """
hidden heater ~ normal(20, 1)
hidden probe ~ normal(20, 1)
hidden room ~ normal(20, 1)
input  target in [30, 60] = 45
action power in [0, 100]
param  strength in [0.2, 2] = 0.8
param  tau in [60, 400] = 150
param  lag in [2, 50] = 15
param  noise in [0.01, 1] = 0.1
clock  fixed(10)

d(heater) = (strength*power + room - heater)/tau*dt
d(probe)  = (heater - probe)/lag*dt
d(room)   = 0.03*dW
sensor reading ~ normal(probe, noise)
cost = (probe - target)^2 + 0.002*(strength*power + room - target)^2
"""
TANK = """
state  level in [0, 4] clipped = 1
input  target in [0.5, 2.5] = 1
action pump in [0, 1]
param  leak in [0.1, 0.5] = 0.25
clock  euler(0.5)
d(level) = (0.6*pump - leak*sqrt(level))*dt + 0.02*dW
cost = (level - target)^2 + 0.05*(0.6*pump - leak*sqrt(target))^2
"""
LEAKING_TANK = """
hidden level in [0, 4] clipped ~ normal(1, 0.1)
hidden draw ~ normal(0, 0.02)
input  target = 1.5
action pump in [0, 1]
clock  euler(0.5)
d(level) = (0.6*pump - 0.25*sqrt(max(level, 0.001)) - draw)*dt + 0.02*dW1
d(draw)  = 0.002*dW2
sensor gauge ~ normal(level, 0.05)
cost = (level - target)^2
"""


def run_oven(act, targets, rooms, false=None, observe=None):
    """The probe's temperatures, the rows that the controller saw, and its actions."""
    step = linalg.expm(10 * np.array([[-1 / 150, 0, 1 / 150], [1 / 15, -1 / 15, 0], [0, 0, 0]]))[:2]
    rng, x, reading, history = np.random.default_rng(0), np.full(2, 20.0), 20.0, []
    for k, (target, room) in enumerate(zip(targets, rooms, strict=True)):
        history.append([x[1], reading, target, power := act([reading], [target]).item()])
        x = step @ [*x, 0.8 * power + room]
        before, reading = reading, (false or {}).get(k, x[1] + 0.1 * rng.normal())
        if observe:
            observe([before], [power], [reading])
    return np.split(np.array(history), [1, 3], axis=1)


def test_the_gain_behind_a_kalman_filter_is_exact_and_is_earned():
    model, gain = ofusym.parse(HEATER), -0.017276063974520937  # by the closed loop's covariance
    plan, run = ofusym.solve(model), ofusym.simulate(model, horizon=2e5, runs=16)
    assert plan.converged and abs(plan.gain - gain) <= plan.error < 1e-9
    assert abs(run.mean_reward - gain) < 4 * run.standard_error < 0.02 * abs(gain)


@pytest.mark.parametrize("seed", range(8))
def test_random_linear_models_agree_with_scipy(seed):
    """Some states are seen, which makes the readings' covariance singular. Some plants are unstable."""
    rng, seen = np.random.default_rng(seed), seed % 2
    a, b, c = (rng.uniform(-0.8, 0.8, shape).round(2) for shape in ((3, 3), 3, 3))
    lines = [f"{'state' if i < seen else 'hidden'} x{i} = 0" for i in range(3)]
    lines += [f"next(x{i}) = {a[i].tolist()} @ x + {b[i]}*u + 0.5*dW{i + 1}" for i in range(3)]
    header = [*lines[:3], "action u", "let x = [x0, x1, x2]", f"sensor y ~ normal({c.tolist()} @ x, 0.3)"]
    plan = ofusym.solve(ofusym.parse("\n".join([*header, *lines[3:], "cost = x @ x + u^2"])))
    noise, reads = 0.25 * np.eye(3), np.vstack([np.eye(3)[:seen], c])
    p = linalg.solve_discrete_are(a, b[:, None], np.eye(3), np.eye(1))
    prior = linalg.solve_discrete_are(a.T, reads.T, noise, errors := np.diag([0] * seen + [0.09]))
    posterior = prior - prior @ reads.T @ np.linalg.solve(reads @ prior @ reads.T + errors, reads @ prior)
    cost = np.vdot(p, noise) + np.vdot(a.T @ p @ a + np.eye(3) - p, posterior)
    assert plan.converged and abs(plan.gain + cost) <= plan.error < 1e-6 * cost


def test_a_constant_load_is_learned_in_the_end_and_costs_its_mean_square():
    text = """
    hidden x = 0
    hidden load ~ normal(1, 2)
    action u
    next(x) = 0.5*x + u + load + dW
    next(load) = load
    sensor y ~ normal(x, 1)
    cost = x^2 + u^2
    """
    plan, unloaded = (
        ofusym.solve(ofusym.parse(t)) for t in (text, text.replace("normal(1, 2)", "normal(0, 0)"))
    )
    # At rest u = x/2 - load, and the least of x^2 + u^2 is then 0.8*load^2.
    assert plan.converged and plan.gain == pytest.approx(unloaded.gain - 0.8 * (1 + 2**2), abs=1e-7)


def test_predictive_control_solves_its_quadratic_programme():
    a, b = np.array([[0.95, 0.3], [0, 0.9]]), np.array([[0.1, 0.02], [0.05, -0.2]])
    plan = ofusym.solve(
        ofusym.parse(f"""
        hidden x[2] = 0
        action u[2] in [-1, 2]
        next(x) = {a.tolist()} @ x + {b.tolist()} @ u + 0.01*dW
        sensor y[2] ~ normal(x, 0.01)
        cost = x @ x + 0.1*u @ u
        """)
    )
    last = np.linalg.cholesky(linalg.solve_discrete_are(a, b, np.eye(2), 0.1 * np.eye(2))).T

    def residuals(actions, x):
        path = [x := a @ x + b @ u for u in actions.reshape(12, 2)]
        return np.concatenate([*path[:-1], last @ x, 0.1**0.5 * actions])

    assert plan.method == "predictive" and plan.converged and plan.bounds[0] < plan.gain < plan.bounds[1]
    for x in np.random.default_rng(0).normal(size=(30, 2)) * 2:
        offset = residuals(np.zeros(24), x)
        slopes = np.transpose([residuals(unit, x) - offset for unit in np.eye(24)])
        best = optimize.lsq_linear(slopes, -offset, (-1, 2), "bvls").x
        assert plan.policy(x) == pytest.approx(best[:2], abs=1e-6)


def test_an_exported_oven_has_no_offset_and_ignores_false_readings(tmp_path):
    plan = ofusym.export(ofusym.parse(OVEN), tmp_path / "controller.c")
    false = {100: -999.0, 101: 85.0, 250: np.nan, **dict.fromkeys(range(520, 580), 0.0)}
    targets, rooms = np.repeat([40, 65, 65, 30], 150), np.repeat([20, 20, 12, 12], 150)
    probe, rows, actions = run_oven(plan.start(), targets, rooms, false)
    assert np.abs(probe.T - targets).reshape(4, -1)[:, 90:].max() < 0.2
    assert (actions.min(), actions.max()) == (0, 100) and probe.max() < 65.5
    assert actions_of(tmp_path, rows) == pytest.approx(actions, abs=1e-7)
    settled = OVEN.replace("normal(20, 1)", "normal(45, 0.01)", 2).replace(
        "normal(20, 1)", "normal(20, 0.01)"
    )
    run = ofusym.simulate(ofusym.parse(settled), horizon=2e4, runs=32)
    assert plan.converged and run.mean_reward == pytest.approx(plan.gain, rel=0.05)
    with pytest.raises(ofusym.ModelError, match="no table can hold"):
        ofusym.export(ofusym.parse(OVEN), tmp_path / "controller.csv")


def test_a_schedule_agrees_with_plans_made_for_each_set_point(tmp_path):
    plan = ofusym.export(ofusym.parse(TANK), tmp_path / "controller.c")
    assert plan.gain == pytest.approx(
        ofusym.solve(ofusym.parse(TANK.replace("input", "const").replace("in [0.5, 2.5]", ""))).gain
    )
    for target in (0.6, 1.93):
        own, levels = (
            ofusym.solve(ofusym.parse(TANK, set={"target": target})),
            target + np.linspace(-0.05, 0.05, 9)[:, None],
        )
        assert plan.policy(levels, [target]) == pytest.approx(own.policy(levels), abs=1e-2)
    rows = np.random.default_rng(0).uniform(0, 3, (2000, 2))
    assert actions_of(tmp_path, rows) == pytest.approx(plan.policy(rows[:, :1], rows[:, 1:]), abs=1e-10)
    with pytest.raises(ofusym.ModelError, match="'target' has no range"):
        ofusym.export(ofusym.parse(TANK.replace("in [0.5, 2.5]", "")), tmp_path / "controller.c")


def test_a_non_linear_plant_with_a_hidden_load_has_no_offset(tmp_path):
    plan = ofusym.export(ofusym.parse(LEAKING_TANK), tmp_path / "controller.c", 1e-2, {"target": (1.5, 1.5)})
    act, rng, level, history = plan.start(), np.random.default_rng(0), 1.0, []
    for target, draw in np.repeat([[1.5, 0.0], [1.5, 0.05], [1.5, 0.2]], 1500, axis=0):
        pump = act([gauge := level + 0.05 * rng.normal()], [target]).item()
        history.append([gauge, target, pump, level - target])
        level += 0.5 * (0.6 * pump - 0.25 * level**0.5 - draw) + 0.02 * 0.5**0.5 * rng.normal()
    history = np.array(history)
    assert np.abs(history[:, 3].reshape(3, -1)[:, 300:].mean(axis=1)).max() < 0.01
    assert actions_of(tmp_path, history[:, :2])[:, 0] == pytest.approx(history[:, 2], abs=1e-7)
    # Seeing everything, only the last step's noise is left.
    assert plan.converged and plan.bounds[1] == pytest.approx(-0.5 * 0.02**2, rel=0.05)
    assert (
        plan.gain == pytest.approx(-np.mean(history[300:1500, 3] ** 2), rel=0.3)
        and "draw" in plan.warnings[0]
    )


def test_states_that_no_sensor_reveals_have_no_gain():
    text = "hidden x = 0\nhidden z = 0\naction u\nnext(x) = x + u + dW1\nnext(z) = 0.5*z + dW2\n"
    plan = ofusym.solve(ofusym.parse(f"{text}sensor y ~ normal(z, 1)\ncost = x^2 + u^2"), time_limit=1)
    assert not plan.converged and "never settles" in plan.reason


def test_tables_and_replays_reach_the_inputs(tmp_path):
    plan = ofusym.solve(ofusym.parse(TANK), tol=1e-2, out=tmp_path / "shown.csv")
    output.write_controller(plan.system, plan.controller, tmp_path / "lookup.csv")
    shown, lookup = (
        np.genfromtxt(tmp_path / f, delimiter=",", names=True) for f in ("shown.csv", "lookup.csv")
    )
    assert shown["pump"] == pytest.approx(plan.policy(shown["level"][:, None], [1])[:, 0])
    assert lookup.dtype.names == ("level", "target", "pump")
    assert (np.ptp(lookup["level"]), np.ptp(lookup["target"])) == (4, 2)
    run = ofusym.simulate(
        ofusym.parse(TANK), inputs={"time": [0, 100, 200], "target": [3, 0.2, 0.2]}, record=True
    )
    assert run.runs[0].trajectory.states[[199, -1], 0] == pytest.approx([3, 0.2], abs=0.05)
