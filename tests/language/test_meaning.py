import math
import pickle

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.language import with_policy
from ofusym.language.calculus import Evaluator, value_of
from ofusym.language.loading import from_source
from ofusym.language.upgrade import with_euler_clock


def at_start(model, quantity, action=()):
    system = compile_model(model)
    return system.equations.value(quantity, system.states.start, action, model.truth())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 2**3^2 + 2^-1*x", -9 + 512 + 1.5),
        ("1/2*x + 10^n + 2^64/2^63", 3.501),
        ("-2^2", -4),
        ("x - -1", 4),
        ("12/x/2", 2),
        ("x^0.5 * x^1.5", 9),
        ("where(x > 2, .25, 1E3) + where(x <= 3, 10, 20) + where(x < 3, 100, 200)", 210.25),
        ("where(1 < x <= 3, 1, 2) + where(1 < x < 3, 10, 20)", 21),
        ("clip(x, 0, 2) + clip(x, 4, inf) + min(x, 7, 1) + max(v)", 9),
        ("v @ Q @ v + v[1]^2 + Q[1, 0] + Q[1][1]", 26 + 4 + 1 + 5),
        ("norm(v) + norm(v, 1) + norm(-v, inf) + sum(Q @ Q)", math.sqrt(5) + 3 + 2 + 45),
        ("sum(v*v/2 + 1)", 4.5),
        ("Sin(pi/2) × 2 − eps", 1),
    ],
)
def test_expressions_have_their_usual_value(text, expected):
    model = ofusym.parse(f"""
        reward = {text}
        state x = 3
        const n = -3
        const v = [1, 2]
        const Q[2,2] = [[2, 1],   # continues inside brackets
                        [1, 5]]
        next(x) = dW""")
    assert at_start(model, "reward") == pytest.approx(expected, rel=1e-14)


def test_any_unreserved_word_is_a_name():
    names = ["lambda", "gamma", "E", "I", "d", "θ", "state", "in", "cost", "next", "rate", "tile", "None"]
    lines = [f"const {name} = {2**k}" for k, name in enumerate(names)]
    model = ofusym.parse("\n".join(["state x = 0", "next(x) = dW", f"cost = {'+'.join(names)}", *lines]))
    assert at_start(model, "reward") == 1 - 2 ** len(names)


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = "# température\nSTATE x = 2;\n\n\tnext(x) = 0.5*x + dW  # Δ\nReward\u00a0= -x^2\n"
    for ending in ("\n", "\r\n", "\r"):
        (tmp_path / "m.ofu").write_bytes(text.replace("\n", ending).encode("utf-8-sig"))
        assert at_start(ofusym.load(tmp_path / "m.ofu"), "reward") == -4


def test_next_and_d_describe_the_same_step():
    head = "state x = 2\nclock poisson(rate=4)\n"
    for equation in ("d(x) = -3*x*dt + 0.5*dW", "next(x) = x - 3*x*dt + dW/2", "d(x) = (dW - 6*x*dt)/2"):
        model = ofusym.parse(head + equation)
        assert at_start(model, "drift") == pytest.approx([-6])
        assert at_start(model, "noise").item() == 0.5
        assert compile_model(model).eps == 0.25


def test_one_name_is_one_draw_and_vectors_get_the_length_needed():
    model = ofusym.parse("""
        state x[3] = 0
        state y = 0
        state z[2] = 0
        const S = [[1, 2], [3, 4], [5, 6]]
        let shock = 7*dW_a
        next(x) = S @ dW
        next(y) = shock + dW_b
        next(z[0]) = shock
        next(z[1]) = -dW_b""")
    noise = at_start(model, "noise")
    expected = np.zeros((6, 4))
    expected[:3, :2], expected[3:, 2:] = [[1, 2], [3, 4], [5, 6]], [[7, 1], [7, 0], [0, -1]]
    np.testing.assert_allclose(noise @ noise.T, expected @ expected.T)


def test_set_replaces_values_and_what_depends_on_them():
    text = """
        const top = 2
        state x in [0, top] = top/2
        param A[2] in [0, 9]
        next(x) = A[0]*x + A[1]
        reward = x"""
    model = ofusym.parse(text, set={"top": "2*pi", "A": [1, 2], "A[1]": 5, "eps": 0.5})
    system = compile_model(model)
    assert (system.states.high[0], system.states.start[0], system.eps) == (2 * math.pi, math.pi, 0.5)
    assert model.truth().tolist() == [1, 5]
    assert pickle.loads(pickle.dumps(model)).truth().tolist() == [1, 5]
    with pytest.raises(ofusym.ModelError, match="--set A="):
        ofusym.parse(text).truth()


@pytest.mark.parametrize(
    ("domain", "x", "expected"),
    [
        ("in [-1, 1]", 3, 1),
        ("in [0, inf]", -3, 0),
        ("", 3, 3),
        ("in {-1, 0, 4}", 2.1, 4),
        ("in {0..40}", 7.4, 7),
    ],
)
def test_a_policy_is_held_to_the_admissible_actions(domain, x, expected):
    model = with_policy(ofusym.parse(f"state x = 0\naction u {domain}\nnext(x) = u"), "u = x")
    point = {symbol: value_of(exact) for symbol, exact in model.numbers.items()}
    assert Evaluator({**point, model.states[0].symbol: x})(model.feedback[0].expression) == expected


def test_cancelling_does_not_hide_a_pole_and_noise_keeps_its_own_requirements():
    equation = ofusym.parse("state x = 1\nnext(x) = x/x + sqrt(x)*dW").equations[0]
    assert equation.mean == 1
    assert [requirement.demand for requirement in equation.requirements] == ["nonzero"]
    assert [requirement.demand for requirement in equation.noise_requirements] == ["nonnegative"]


def test_models_display_as_mathematics():
    model = ofusym.parse(
        "state x_1 = 0\nparam lambda in [0, 1]\nclock fixed(0.5)\nd(x_1) = -lambda*x_1*dt + dW"
    )
    assert r"\lambda &\in \left[0, 1\right]" in model._repr_latex_()
    assert r"x\_1" in model._repr_latex_()


@pytest.mark.parametrize("line", ["clock fixed(0.5)", "  CLOCK\tFixed (1/2)  # clock fixed"])
def test_a_stored_model_keeps_its_euler_step(line):
    text = f"# clock fixed(2)\rstate fixed = 1\r{line}\r\nd(fixed) = -fixed*dt"
    old = ofusym.parse(text)
    upgraded = from_source(with_euler_clock(old.source))
    assert (old.clock, upgraded.clock) == ("fixed", "euler")
    assert sum(a != b for a, b in zip(text, upgraded.source.text, strict=True)) == 4
