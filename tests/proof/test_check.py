"""What follows from the verdicts, the budget, and the command."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.proof import budget

CASES = Path(__file__).parent / "cases"
PLANT = """
state  x = 2
action u
param  k in [0.5, 1.5]
clock  euler(0.1)
d(x)   = (k*x + u)*dt + 0.5*dW
reward = exp(-x^2)
"""


def checked(name, **options):
    return ofusym.check(ofusym.load(CASES / f"{name}.ofu"), **options)


@pytest.mark.parametrize(
    ("name", "conclusion"),
    [
        ("ou_1d", "the regret theorem applies"),
        ("pendulum_spring", "stable, but outside the theorem: noise fails"),
        ("big_step", "can diverge at this step size; contracts below 0.0396"),
        ("double_well", "stable in continuous time, but can diverge from far out at this step size"),
        ("pole", "outside the theorem, and a run can fail: the drift of x is undefined at x = 2"),
    ],
)
def test_conclusion(name, conclusion):
    assert checked(name).conclusion.startswith(conclusion)


def test_a_policy_turns_an_unstable_plant_into_a_contraction():
    model = ofusym.parse(PLANT)
    assert ofusym.check(model).conditions.drift.for_every_lyapunov
    closed = ofusym.check(model, policy="u = -2*x")
    assert closed.conclusion == "under this policy: the regret theorem applies"
    # The closed loop's slope lies in [-1.5, -0.5].
    assert closed.conditions.contraction.rate == 0.5
    assert 0.99 * 2 / 1.5 < closed.conditions.contraction.largest_step < 2 / 1.5


@pytest.mark.parametrize(
    ("equation", "diverges"),
    [
        ("d(c) = 0*dt", False),
        ("next(c) = c", False),
        ("d(c) = max(1 - c^2, 0)*(dt + dW2)", False),
        ("d(c) = x^2*dt", False),  # x dies away, so c settles
        ("d(c) = s*dW2", True),
        ("d(c) = s*dt", True),
        ("d(c) = 0*dt\nstate y = 0\nd(y) = y*dt", True),
    ],
)
@pytest.mark.parametrize("lyapunov", ["", "lyapunov = x^2 + c^2"])
def test_only_a_state_that_keeps_moving_can_diverge(equation, diverges, lyapunov):
    text = f"state x = 1\nstate c = 1\nparam s in [0, 1]\nclock euler(0.1)\nd(x) = -x*dt\n{equation}\n"
    result = ofusym.check(ofusym.parse(text + lyapunov))
    assert result.conditions.drift.for_every_lyapunov
    assert ("diverge" in result.conclusion) == diverges


@pytest.mark.parametrize(("kind", "status"), [("action", "refuted"), ("param", "undecided")])
def test_an_action_may_switch_along_a_run_but_a_parameter_may_not(kind, status):
    """Each stiffness gives a damped spring, and changing it in time pumps the spring up."""
    text = f"state q = 0\nstate v = 0\n{kind} k in [1, 9]\nparam c in [0.2, 0.3]\nclock euler(0.01)\n"
    verdict = ofusym.check(ofusym.parse(text + "d(q) = v*dt\nd(v) = (-k*q - c*v)*dt")).conditions.contraction
    assert verdict.status == status
    if verdict.is_refuted:
        assert verdict.witness.point.c == verdict.witness.other.c


def test_no_largest_step_is_claimed_when_the_drift_depends_on_the_step():
    contraction = ofusym.check(ofusym.parse("state x = 0\nnext(x) = 0.25*x + dW")).conditions.contraction
    assert (contraction.rate, contraction.largest_step) == (0.75, None)


def test_the_truth_of_a_parameter_is_never_read():
    results = [ofusym.check(ofusym.load(CASES / "big_step.ofu", set={"k": k})) for k in (0.5, 1)]
    assert results[0] == results[1]


@pytest.mark.parametrize("lyapunov", ["norm(x)", "norm(x, 1)", "norm(x, inf)"])
def test_runs_under_the_worst_action_stay_within_the_radius(lyapunov):
    text = "state x[2] = 1\naction u in [-1, 1]\nclock euler(0.1)\nd(x) = (u - x)*dt + dW\nlyapunov = "
    radius = ofusym.check(ofusym.parse(text + lyapunov), horizon=100, delta=0.01).radius
    rng, x, furthest = np.random.default_rng(0), np.ones((500, 2)), 0
    for _ in range(1000):
        x += 0.1 * (-1 - x) + np.sqrt(0.1) * rng.normal(size=x.shape)
        furthest = max(furthest, abs(x - 1).max())
    assert furthest < radius < (3 if lyapunov == "norm(x)" else 8) * furthest


def test_the_radius_grows_with_the_horizon_and_needs_bounded_noise():
    assert checked("ou_1d", horizon=10).radius < checked("ou_1d", horizon=1e9).radius
    assert checked("ito_noise").radius is None


def test_the_radius_is_no_more_than_the_ranges_allow():
    text = "state x in [0, 3] = 1\nstate y{} = 0\nclock euler(0.1)\nd(x) = -x*dt + 9*dW1\nd(y) = -y*dt + dW2"
    assert ofusym.check(ofusym.parse(text.format(" in [-1, 1]"))).radius == 2
    assert ofusym.check(ofusym.parse(text.format(" in [-1, inf]"))).radius > 9


def test_walls_that_can_stretch_the_norm_withhold_the_guarantees():
    text = (CASES / "pendulum_find.ofu").read_text().replace("q = 0", "q in [0, inf] = 0")
    result = ofusym.check(ofusym.parse(text))
    assert "before the walls" in result.conditions.contraction.reason
    assert result.radius is None
    assert "applies" not in result.conclusion


@pytest.mark.parametrize("ticks", [1, 30, 300, 1000, 3000, 10_000])
def test_running_out_of_time_anywhere_only_loses_verdicts(monkeypatch, ticks):
    """The clock here advances by one each time it is read."""
    full = checked("shear_metric").conditions
    clock = count()
    monkeypatch.setattr(budget, "monotonic", lambda: next(clock))
    with ThreadPoolExecutor(1) as thread:
        hurried = thread.submit(checked, "shear_metric", timeout=ticks).result().conditions
    assert next(clock) < ticks + 150
    for name, verdict in hurried.items():
        assert verdict.status == full[name].status or "time ran out" in verdict.reason


def test_a_huge_power_is_not_multiplied_out():
    text = "state x[3] = 0\nclock euler(0.1)\nd(x) = -sum(x)^64*dt + dW\nlyapunov = sum(x)^64 + x @ x"
    conditions = ofusym.check(ofusym.parse(text), timeout=600).conditions
    assert conditions.dynamics_lipschitz.is_refuted
    assert "too large" in conditions.drift.reason


def test_a_dense_network_is_proved_at_nearly_the_rate_of_its_worst_corner():
    weights = (np.random.default_rng(0).normal(size=(12, 12)) / 7).round(3)
    text = f"state x[12] = 0\nconst W = {weights.tolist()}\nclock euler(0.05)\nlyapunov = x @ x\n"
    rate = ofusym.check(
        ofusym.parse(text + "d(x) = (W @ tanh(x) - x)*dt + dW"), timeout=600
    ).conditions.contraction.rate
    slopes = np.arange(4096)[:, None, None] >> np.arange(12) & 1
    best = (1 - np.linalg.norm(0.95 * np.eye(12) + 0.05 * weights * slopes, 2, axis=(1, 2)).max()) / 0.05
    assert 0.98 * best < rate <= best


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"require": "noise,contration"}, "did you mean 'contraction'"),
        ({"timeout": 0}, "timeout"),
        ({"horizon": float("inf")}, "horizon"),
        ({"delta": float("nan")}, "delta"),
        ({"policy": "v = 1"}, "not one of the actions"),
    ],
)
def test_bad_options_are_refused(option, message):
    with pytest.raises(ofusym.ModelError, match=message):
        checked("ou_1d", **option)


def test_html_is_escaped():
    page = checked("ou_1d")._repr_html_()
    assert "-0.1 &lt;= reward" in page
    assert "<= " not in page


def test_the_command_prints_a_line_for_each_condition_then_the_meaning(command):
    done = command("check", CASES / "pendulum_spring.ofu", "--require", "contraction,drift")
    lines = done.stdout.splitlines()
    assert done.returncode == 0
    assert lines[3].split()[:2] == ["noise", "refuted"]
    assert lines[8] == "Stable, but outside the theorem: noise fails."


def test_the_command_gives_json_with_every_exit_status(command):
    refuted = command("check", CASES / "pole.ofu", "--json")
    witness = json.loads(refuted.stdout)["conditions"]["dynamics_lipschitz"]["witness"]
    assert (refuted.returncode, witness["kind"], witness["point"]) == (1, "point", {"x": 2})
    late = command("check", CASES / "ou_1d.ofu", "--json", "--timeout", 1e-9)
    assert (late.returncode, json.loads(late.stdout)["status"]) == (3, "undecided")


def test_a_one_state_check_imports_neither_numba_nor_scipy():
    script = "import sys, ofusym; ofusym.check(ofusym.load(sys.argv[1]))"
    script += "; print({'numba', 'scipy'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script, CASES / "ou_1d.ofu"], capture_output=True, text=True)
    assert done.stdout.strip() == "set()"
