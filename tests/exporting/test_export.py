"""Exported controllers, against `policy` and on plants that are written without ofusym."""

import csv

import numpy as np
import pytest
from exporting.compiling import actions_of
from scipy.integrate import solve_ivp
from scipy.interpolate import RegularGridInterpolator

import ofusym
from ofusym.codegen import compile_model, recorder
from ofusym.exporting import writing
from ofusym.planning import laws, output
from ofusym.runtime.tiles import Controller

TANK = """
state  level in [0, 3] clipped = 0.5
action pump in [0, 1]
param  leak in [0.05, 0.5] = 0.2
param  flow in [0.2, 1] = 0.6
clock  fixed(0.5)

d(level) = (flow*pump - leak*level)*dt + 0.05*dW
reward   = -(level - 1.5)^2 - 0.05*pump^2
"""
SERVO = """
state x = 0
state target = 3
action u[2]
next(x) = 0.9*x + u[0] + u[1] + dW
next(target) = target
cost = (x - target)^2 + 0.1*u @ u
"""
SHIFTS = """
state hour in {0..5} periodic = 0
state phase in [-pi, pi] periodic = 3
action n[2] in {0..3}
limit 2*n[0] + 3*n[1] <= 3 + hour
next(hour) = hour + 1
next(phase) = phase + 0.2*n[0] - 0.3*n[1] + 0.5*dW
reward = cos(phase) + 0.1*n[1]
"""
REACTOR = """
state Ca in [0, 1] clipped = 0.877
state T = 324.5
action Tc in [280, 320]
clock euler(0.1)
let r = 7.2e10*exp(-8750/T)*Ca
d(Ca) = (1 - Ca - r)*dt + 0.005*dW1
d(T) = (350 - T + 5e4/239*r + 5e4/23900*(Tc - T))*dt + 0.5*dW2
cost = 100*(Ca - 0.5)^2 + 1e-4*(Tc - 300)^2 + max(T - 355, 0)^2
"""


def scattered(plan, count=4000):
    """In the box, and up to ten widths beyond it."""
    (low, high), rng = np.array(list(plan.box.values())).T, np.random.default_rng(0)
    reach = (high - low) * 10 ** rng.uniform(-1, 1, (count, 1))
    return (low + high) / 2 + reach * rng.uniform(-1, 1, (count, len(low)))


def lookup(path, states):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    axes = [np.unique(column) for column in table.T[:states]]
    between = RegularGridInterpolator(axes, table[:, states].reshape(*map(len, axes)))
    return lambda points: between(np.clip(points, *np.array([axis[[0, -1]] for axis in axes]).T))


@pytest.mark.parametrize("text", [TANK, SERVO, SHIFTS], ids=["line", "servo", "limited"])
def test_the_c_file_matches_the_policy(text, tmp_path):
    plan = ofusym.export(ofusym.parse(text), tmp_path / "controller.c", tol=1e-2)
    states = scattered(plan)
    if text is SHIFTS:
        states[:, 0] = np.arange(len(states)) % 6
    *actions, at_nan = actions_of(tmp_path, [*states, np.nan * states[0]])
    assert np.array(actions) == pytest.approx(plan.policy(states), abs=1e-10) and np.isnan(at_nan).all()
    assert np.ptp(actions, axis=0).min() > 0.5


@pytest.mark.parametrize("most_compiled", [recorder.MOST_COMPILED_OPERATIONS, 0], ids=["compiled", "tape"])
def test_the_projection_onto_curved_limits_is_exported(most_compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_COMPILED_OPERATIONS", most_compiled)
    lines = "state x[2] = 0", "action u[2]", "next(x) = x + u + dW", "limit u @ u <= 1 + tanh(x[0])"
    system = compile_model(ofusym.parse("\n".join([*lines, "limit u[0] >= x[1]"])))
    controller = system.constraints.after(
        Controller(laws.affine, np.array([2, 2, 0, 0, 0, 3, 0, 0, 1, 2.0]), 2)
    )
    with writing(system, tmp_path / "controller.c") as write:
        write(controller, "*/ not code /* ??/")
    states = np.random.default_rng(0).normal(size=(2000, 2))
    actions = actions_of(tmp_path, states)
    assert actions == pytest.approx(controller(states.T).T, abs=1e-9, nan_ok=True)
    is_possible = states[:, 1] < np.sqrt(1 + np.tanh(states[:, 0]))
    assert (np.isfinite(actions[:, 0]) == is_possible).mean() > 0.995 > is_possible.mean()


def test_tables_bring_a_reactor_up_from_cold(tmp_path):
    plan = ofusym.solve(ofusym.parse(REACTOR), tol=1e-2, out=tmp_path / "shown.csv")
    output.write_controller(plan.system, plan.controller, tmp_path / "lookup.csv")
    with writing(plan.system, tmp_path / "controller.c") as write:
        write(plan.controller, "")
    assert actions_of(tmp_path, states := scattered(plan)) == pytest.approx(plan.policy(states), abs=1e-9)

    def rates(_, x, coolant):
        r = 7.2e10 * np.exp(-8750 / x[1]) * x[0]
        return 1 - x[0] - r, 350 - x[1] + 5e4 / 239 * r + 5e4 / 23900 * (coolant - x[1])

    for policy in plan.policy, lookup(tmp_path / "shown.csv", 2), lookup(tmp_path / "lookup.csv", 2):
        x, peak = np.array([0.877, 324.5]), 0.0
        for _ in range(80):
            path = solve_ivp(rates, (0, 0.1), x, args=(policy(x).item(),), rtol=1e-6).y
            x, peak = path[:, -1], max(peak, path[1].max())
        assert peak < 358 and x[0] == pytest.approx(0.5, abs=0.02)


def test_an_affine_policy_is_written_as_its_coefficients(tmp_path):
    plan = ofusym.export(ofusym.parse(SERVO), tmp_path / "gains.csv")
    header, *rows = csv.reader((tmp_path / "gains.csv").read_text().splitlines())
    assert header == ["action", "1", "x", "target"]
    assert np.array([row[1:] for row in rows], float) @ [1, 50, -7] == pytest.approx(plan.policy([50, -7]))


def test_the_command_exports_what_an_agent_has_learned(command, tmp_path):
    agent, rng = ofusym.Agent(ofusym.parse(TANK)), np.random.default_rng(0)
    for level, pump in rng.uniform([1, 0], [2, 1], (500, 2)):
        agent.observe([level], [pump], [0.839 * level + 0.275 * pump + 0.032 * rng.normal()])
    agent.save(tmp_path / "agent")
    assert command("export", "agent", "--out", "table.csv").returncode == 0
    levels = np.linspace(0, 3, 300)[:, None]
    played = [agent.act(level).item() for level in levels]
    assert lookup(tmp_path / "table.csv", 1)(levels) == pytest.approx(played, abs=1e-3)
    assert agent.act([1.5]) == pytest.approx(0.35 * 1.5 / 0.6, abs=0.1)


@pytest.mark.parametrize(
    ("text", "name", "says"),
    [
        (SERVO, "controller.txt", "as C or as a table"),
        ("state x = 0\nnext(x) = 0.5*x + dW\ncost = x^2", "controller.c", "no action"),
        ("state x = 0\naction u\nnext(x) = 2*x + dW\ncost = x^2 + u^2", "controller.c", "no optimal policy"),
    ],
)
def test_nothing_is_written_without_a_controller(text, name, says, tmp_path):
    with pytest.raises(ofusym.ModelError, match=says):
        ofusym.export(ofusym.parse(text), tmp_path / name)
    assert not list(tmp_path.iterdir())
