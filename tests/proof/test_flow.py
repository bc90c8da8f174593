"""Verdicts on a fixed clock, against the closed forms of sampled equations."""

import math

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import brentq

import ofusym
from ofusym.proof.arithmetic.intervals import Interval, exactly, from_float, to_float
from ofusym.proof.matrices.transitions import excursion, response

SPRING = "state q = 0\nstate v = 0\naction u\nd(q) = v*dt\nd(v) = ({} + u)*dt + dW"


def checked(text, step, policy=None, **options):
    return ofusym.check(ofusym.parse(f"{text}\nclock fixed({step})"), policy, timeout=600, **options)


def scalar(drift, step, policy=None, lines="action u"):
    return checked(f"state x = 0\n{lines}\nd(x) = ({drift})*dt + dW", step, policy)


def statuses(result):
    names = ("contraction", "drift", "limit_drift")
    return "".join(result.conditions[name].status[0].upper() for name in names)


def sampled_loop(plant, feedback, step):
    size = len(plant)
    flow = expm(step * np.block([[np.array(plant), np.array(feedback)], [np.zeros((size, 2 * size))]]))
    return flow[:size, :size] + flow[:size, size:]


def spectral_radius(matrix):
    return abs(np.linalg.eigvals(matrix)).max()


@pytest.mark.parametrize(
    ("drift", "truth", "rate"),
    [
        ("u - 100*x", "PPP", 100),
        ("u - 2*x - x^3", "PPP", 2),
        ("u - 2*x + x^2 - x^3", "PPP", 5 / 3),
        ("u + x - x^3", "RPP", None),
        ("u + x^3", "RRR", None),
        ("u - x - sign(x)", "UPP", None),  # the jump only helps, so it must not refute
    ],
)
def test_the_equation_is_judged_whatever_the_step(drift, truth, rate):
    result = scalar(drift, 0.5, lines="action u in [-1, 1]")
    contraction = result.conditions.contraction
    assert statuses(result) == truth
    assert contraction.largest_step is None
    if rate:
        assert 0.98 * rate < contraction.rate <= rate


def test_a_model_of_next_equations_is_the_same_map_on_either_clock():
    text = "state x = 0\nnext(x) = 0.5*x + sin(x)/4 + dW\nreward = cos(x)\nclock {}(0.5)"
    fixed, euler = (ofusym.check(ofusym.parse(text.format(clock))) for clock in ("fixed", "euler"))
    assert fixed == euler


@pytest.mark.parametrize("pull", [0, 3, -3, 200])
@pytest.mark.parametrize("share", [0.999, 1.001])
def test_a_scalar_loop_is_decided_on_both_sides_of_its_limit(pull, share):
    step = 0.1
    gain = round(share * (pull / math.tanh(pull * step / 2) if pull else 2 / step), 6)
    result = scalar(f"u - ({pull})*x", step, f"u = -{gain}*x")
    assert statuses(result) == ("PPP" if share < 1 else "RRP")
    if share < 1:
        rate = -math.log(abs(sampled_loop([[-pull]], [[-gain]], step).item())) / step
        assert 0.99 * rate < result.conditions.contraction.rate <= rate
    else:
        assert "stable in continuous time, but can diverge" in result.conclusion


@pytest.mark.parametrize("plant", ["a*x", "5*sin(x)", "-5*sin(x)"])
@pytest.mark.parametrize("gain", [7, 14])
def test_a_varying_plant_is_given_no_better_rate_than_its_worst_equilibrium(plant, gain):
    """Each plant has the slopes 5 and -5 somewhere, and the offset b can put an equilibrium there."""
    lines = "action u\nparam a in [-5, 5]\nparam b in [-50, 50]"
    rate = scalar(f"{plant} + b + u", 0.05, f"u = -{gain}*x", lines).conditions.contraction.rate
    worst = max(abs(sampled_loop([[slope]], [[-gain]], 0.05).item()) for slope in (5, -5))
    assert 0.45 < rate * 0.05 / -math.log(worst) <= 1


def test_a_policy_that_cancels_the_plant_does_so_only_at_the_start_of_the_step():
    result = scalar("a*x + u", 0.1, "u = -(a + 5)*x", "action u\nparam a in [-8, 8]")
    rate = -math.log(sampled_loop([[-8]], [[3]], 0.1).item()) / 0.1
    assert 0.85 * rate < result.conditions.contraction.rate <= rate


@pytest.mark.parametrize("seed", range(6))
def test_the_enclosures_hold_the_paths_of_switching_matrices(seed):
    rng = np.random.default_rng(seed)
    lows = rng.normal(size=(2, 2, 2)) * 3 - [30 * (seed % 2) * np.eye(2), np.zeros((2, 2))]
    highs = lows + rng.choice([0, 0.01, 1], size=lows.shape)
    bounds = [
        {p: Interval(from_float(low[p]), from_float(high[p])) for p in np.ndindex(2, 2)}
        for low, high in zip(lows, highs, strict=True)
    ]
    at_end, throughout = (enclose(*bounds, 2, exactly(1)) for enclose in (response, excursion))

    def holds(enclosure, y):
        return all(to_float(v.low) - 1e-12 <= y[p] <= to_float(v.high) + 1e-12 for p, v in enclosure.items())

    for pieces in (1, 2, 3, 16):
        flow = np.eye(4)
        for _ in range(pieces):
            corner = np.where(rng.random(lows.shape) < 0.5, lows, highs)
            flow = expm(np.vstack([np.hstack(corner), np.zeros((2, 4))]) / pieces) @ flow
            assert holds(throughout, flow[:2, 2:])
        assert holds(at_end, flow[:2, 2:])
    assert all(values.is_finite for values in at_end.values())


def test_an_integrator_exactly_at_its_limit_does_not_contract():
    assert scalar("u", 0.1, "u = -20*x").conditions.contraction.is_refuted


@pytest.mark.parametrize("share", [0.99, 1.01])
def test_a_loop_is_decided_over_the_box_of_its_parameters(share):
    gain = round(share * 1 / math.tanh(0.25) / 2, 6)  # the limit at a = 1, b = 2
    lines = "action u\nparam a in [1, 4]\nparam b in [0.5, 2]"
    result = scalar("b*u - a*x", 0.5, f"u = -{gain}*x", lines)
    assert statuses(result) == ("PPP" if share < 1 else "RRP")
    if share > 1:
        point = result.conditions.drift.witness.point
        assert sampled_loop([[-point.a]], [[-point.b * gain]], 0.5) < -1


@pytest.mark.parametrize(("stiffness", "damping"), [(0, 0), (4, 0.5), (-9, 0)])
@pytest.mark.parametrize("share", [0.995, 1.005])
def test_a_second_order_loop_is_decided_on_both_sides_of_its_limit(stiffness, damping, share):
    def radius(step):
        return spectral_radius(sampled_loop([[0, 1], [-stiffness, -damping]], [[0, 0], [-20, -6]], step))

    step = round(share * brentq(lambda step: radius(step) - 1, 0.01, 0.4), 6)
    result = checked(SPRING.format(f"-({stiffness})*q - {damping}*v"), step, "u = -20*q - 6*v")
    assert statuses(result) == ("PPP" if share < 1 else "RRP")
    if share < 1:
        assert result.conditions.contraction.rate <= -math.log(radius(step)) / step


@pytest.mark.parametrize(("gain", "truth"), [(4.9, "PPP"), (5.1, "RRP")])
def test_a_next_state_delays_the_loop(gain, truth):
    """x' = x + 0.2·p and p' = -gain·x have modes of size sqrt(0.2·gain)."""
    text = "state x = 0\nstate p = 0\naction u\nd(x) = p*dt + dW\nnext(p) = u"
    assert statuses(checked(text, 0.2, f"u = -{gain}*x")) == truth


@pytest.mark.parametrize(
    ("drift", "lines", "policy", "truth"),
    [
        ("u - x", "action u in [-1, 1]", "-5*x", "PPP"),
        ("u - x", "action u in [-1, 1]", "-50*x", "RPP"),  # it chatters, within bounds
        ("u - x", "action u in {-1, 1}", "-x", "RPP"),
        ("u + x", "action u in [-1, 1]", "-5*x", "RRR"),
        ("u + sin(x)", "action u", "-5*x", "PPP"),
        ("u + sin(x)", "action u", "-50*x", "RRP"),
        ("u + x - x^3", "action u", "-2*x", "PPP"),
        ("u + 0.5", "action u in [-1, 1]", "-x", "RPP"),
    ],
)
def test_saturated_and_non_linear_loops(drift, lines, policy, truth):
    assert statuses(scalar(drift, 0.1, f"u = {policy}", lines)) == truth


@pytest.mark.parametrize(("step", "truth"), [(0.02, "PPP"), (0.2, "RRP")])
def test_a_balanced_pendulum(step, truth):
    assert statuses(checked(SPRING.format("10*sin(q)"), step, "u = -40*q - 12*v")) == truth


@pytest.mark.parametrize(("stiffness", "truth"), [(1, "RPR"), (9, "RRR")])
def test_drift_judges_a_whole_step_and_the_limit_each_instant(stiffness, truth):
    text = SPRING.format(f"-{stiffness}*q - v") + "\nlyapunov = q^2 + v^2"
    result = checked(text.replace("action u", "action u in [-1, 1]"), 0.3)
    gain = np.linalg.norm(expm(0.3 * np.array([[0, 1], [-stiffness, -1]])), 2)
    assert statuses(result) == truth
    assert result.conditions.drift.is_proved == (gain < 1)


@pytest.mark.parametrize(("wall", "is_stable"), [("clipped", True), ("", False)])
def test_a_mirror_can_undo_a_stable_equation(wall, is_stable):
    """Beyond the wall x is read as 0, so nothing turns it back, and a step carries it to about -10·y."""
    text = f"state x in [0, inf] {wall} = 0\nstate y = 0\nd(x) = (-x - 100*y)*dt\nd(y) = (100*x - y)*dt + dW"
    conditions = checked(text, 0.1).conditions
    assert conditions.limit_drift.is_proved
    assert conditions.drift.is_proved == is_stable


def test_a_formula_must_be_defined_all_along_a_step():
    result = scalar("sqrt(1 + x + u) - x", 0.1, "u = -x")
    assert statuses(result) == "UUP"
    assert "not shown to be stable" in result.conclusion


def test_a_constant_state_does_not_diverge():
    result = checked("state x = 0\nstate c = 1\nd(x) = (c - x)*dt + dW\nnext(c) = c", 0.1)
    assert result.conditions.drift.for_every_lyapunov
    assert "diverge" not in result.conclusion


def test_exact_runs_of_a_stiff_equation_stay_within_the_radius():
    text = "state x = 1\naction u in [-1, 1]\nd(x) = 5*(u - x)*dt + 4*dW"
    radius = checked(text, 1, horizon=1000, delta=0.01).radius
    rng, x, furthest, kept = np.random.default_rng(0), np.ones(500), 0, math.exp(-5)
    for _ in range(1000):
        x = -1 + kept * (x + 1) + 4 * math.sqrt((1 - kept**2) / 10) * rng.normal(size=x.shape)
        furthest = max(furthest, abs(x - 1).max())
    assert furthest < radius < 2 * furthest
