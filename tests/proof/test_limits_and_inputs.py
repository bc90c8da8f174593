"""Models with limits, inputs and sensors, whose verdicts can be worked out by hand."""

import pytest

import ofusym

SHARED = (
    "state x\naction u in [0, 1]\naction v in [0, 1]\nlimit u + v <= 1\nreward = 0\nnext(x) = dW + (u + v)*x*"
)
STORE = "state x in [0, inf] clipped\naction u in [0, inf]\nlimit u <= x\nnext(x) = x + 1 - u + dW\nreward = "
HEATER = """
hidden air
action heat in [0, 1]
input  outside in [-10, 30] = 8
sensor y ~ normal(2*air, 0.1)
clock  euler(0.1)
d(air) = (0.5*(outside - air) + 5*heat)*dt + 0.1*dW
reward = exp(-(air - 21)^2)
"""


def checked(text, policy=None):
    return ofusym.check(ofusym.parse(text), policy=policy)


@pytest.mark.parametrize("limit", ["-1 <= u <= 1", "u^2 <= 0.99", "-1 <= 2*u - tanh(x) <= 1"])
def test_a_limit_bounds_an_action_as_a_range_does(limit):
    result = checked(f"state x\naction u\nlimit {limit}\nnext(x) = x/2 + u + dW\nreward = u")
    assert result.status == "proved" and 0.99 <= result.conditions.reward_bounded.constants.bound <= 1.01


def test_only_allowed_actions_refute():
    assert not any(verdict.is_refuted for verdict in checked(SHARED + "0.6").conditions.values())
    found = checked(SHARED + "1.2").conditions
    assert found.contraction.is_refuted and found.drift.diverges
    for point in (found.contraction.witness.point, found.drift.witness.point):
        assert 1 / 1.2 <= point.u + point.v <= 1


def test_a_witness_must_be_allowed_at_its_own_state():
    assert checked(STORE + "x*min(u, 1)").conditions.reward_bounded.is_refuted
    assert not checked(STORE + "min(u, 1)/max(x, u, 1) + max(u - x, 0)").conditions.reward_bounded.is_refuted
    assert not checked(STORE + "sqrt(x - u)").conclusion.startswith("outside the theorem, and a run can fail")


def test_a_policy_is_judged_as_the_limits_leave_it():
    # Unclipped, this policy would overshoot. Clipped, it empties the store at every step.
    assert checked(STORE + "0", "u = 3*x").conditions.contraction.rate == pytest.approx(1, abs=0.01)
    assert checked(STORE + "0", "u = 0.5").conditions.drift.diverges
    joint = checked(SHARED + "0.6", "u = 1; v = 1").conditions
    assert joint.noise.is_proved and joint.drift.status == joint.contraction.status == "undecided"


def test_inputs_range_like_actions_even_under_a_policy():
    for policy in (None, "heat = 0.5"):
        assert checked(HEATER, policy).conditions.drift.is_proved
        unbounded = checked(HEATER.replace(" in [-10, 30]", ""), policy)
        assert unbounded.conditions.drift.is_refuted and "inputs (give each a range)" in unbounded.conclusion


def test_a_verdict_says_what_it_does_not_cover():
    free = checked(HEATER)
    assert free.status == "proved" and "seen exactly" in free.conclusion and free.radius is None
    assert "the filter" in str(free)
    # Through the sensor's gain of 2, the slope of a step is 0.95 - gain.
    gentle, harsh = (checked(HEATER, f"heat = {gain}*(42 - y)") for gain in (1.9, 2))
    assert gentle.conditions.contraction.is_proved and harsh.conditions.contraction.is_refuted
    assert "with exact readings" in gentle.conclusion and "sensors' noise" in gentle.not_covered[0]
