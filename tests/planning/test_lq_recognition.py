"""A linear-quadratic model is seen to be one however it is written, and no other model is."""

import pytest

import ofusym
from ofusym.codegen import compile_model

PLANT = """
    state x[2]
    action u
    const p = 2
    const off = 0
    const Q = [[2, 1], [1, 1]]
    param k in [1, 3] = 2
    next(x[0]) = x[1]/k + u + dW_a
    """
PLAIN = "next(x[1]) = 0.5*x[0] + dW_b"
SQUARES = "x[0]^2 + x[1]^2"


def model(cost=SQUARES, equation=PLAIN):
    return ofusym.parse(f"{PLANT}{equation}\ncost = u^2 + {cost}")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("norm(x)^2", SQUARES),
        ("sum(abs(x)^p)", SQUARES),
        ("sqrt(x[0]^2.0 + x[1]^2)^2", SQUARES),
        ("((x[0]^2 + x[1]^2)^0.5)^2", SQUARES),
        ("sqrt(x[0]^4) + abs(x[1]^2)", SQUARES),
        ("norm(x - 1)*norm(x - 1)", "sum((x - 1)^2)"),
        ("(norm(Q @ x)/k)^2", "sum((Q @ x)^2)/k^2"),
        ("sqrt(x @ Q @ x)^2", "x @ Q @ x"),
        ("sqrt(k*x[0]^2 + 1)^2", "k*x[0]^2 + 1"),
        ("x @ x + off*x[0]^4 + off/(1 + u^2)", SQUARES),
        ("where(p > 1, x @ x, abs(x[0]))", SQUARES),
    ],
)
def test_other_spellings_of_a_quadratic_have_its_gain(written, meant):
    plan = ofusym.solve(model(written))
    assert plan.method == "riccati"
    assert plan.gain == pytest.approx(ofusym.solve(model(meant)).gain, rel=1e-12)


def test_a_zero_constant_switches_off_terms_of_the_drift_and_the_noise():
    plan = ofusym.solve(model(equation="next(x[1]) = 0.5*x[0] + off*sin(x[1]) + (1 + off*x[0])*dW_b"))
    assert plan.gain == pytest.approx(ofusym.solve(model()).gain, rel=1e-12)


@pytest.mark.parametrize(
    "cost",
    [
        "norm(x)",
        "norm(x, 1)^2",
        "abs(x[0])*x[0]",
        "abs(x[0])^k",
        "sqrt(x[0])^2",
        "sqrt(x[0]^2 - x[1]^2)^2",
        "sqrt((k - 2)*x[0]^2)^2",
        "abs(x[0]^2 - 1)",
        "x @ x + off*log(x[0])",
        "norm(x)^3/norm(x)",
    ],
)
def test_a_kink_or_a_hole_in_the_domain_is_not_rewritten_away(cost):
    assert not compile_model(model(cost)).is_linear_quadratic
