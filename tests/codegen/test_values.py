"""Generated code against Python's own arithmetic on the same text, and against finite differences."""

import math
import random
import runpy

import mpmath
import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model, emit
from ofusym.runtime.tape import Interpreted

PLAIN = {
    **vars(math),
    "sech": lambda x: 1 / math.cosh(x),
    "sign": lambda x: float(np.sign(x)),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda test, p, q: p if test else q,
}
FORMS = [
    *(
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "{} / (1.5 + ({})**2)",
        "-{}",
        "({})**2",
        "-({})**3",
        "2**-tanh({})",
    ),
    *("(1 + abs({}))**-2", "(0.5 + abs({}))**tanh({})", "{} - {} - {}", "1/(2 + sin({}))/3 * {}"),
    *(
        "sin({})",
        "cos({})",
        "tan(tanh({}))",
        "asin(sin({})/2)",
        "acos(cos({})/2)",
        "atan({})",
        "atan2({}, 3 + tanh({}))",
    ),
    *(
        "sinh(sin({}))",
        "cosh(cos({}))",
        "tanh({})",
        "sech({})",
        "exp(-abs({}))",
        "log(1 + ({})**2)",
        "sqrt(2 + cos({}))",
    ),
    *(
        "abs({})",
        "sign({} - 0.123)",
        "min({}, {})",
        "max({}, {})",
        "clip({}, -0.5, 0.7)",
        "sigmoid({})",
        "softplus({})",
    ),
    *("where({} < 0.321, {}, {})", "where({} >= 0.321, {}, {})"),
]


def expression(rng, depth):
    if not depth or rng.random() < 0.1:
        return rng.choice(["x[0]", "x[1]", "u", "a", "b", "a", "b", f"{rng.uniform(0, 2):.3f}"])
    form = rng.choice(FORMS)
    return form.format(*(expression(rng, depth - 1) for _ in range(form.count("{}"))))


@pytest.mark.parametrize(("seed", "count"), [(0, 25), (1, 25), (2, 200), (3, 200)])
def test_random_expressions_and_their_jacobians(seed, count):
    """The larger models are too long to compile, and run from a tape."""
    rng = random.Random(seed)
    texts = [expression(rng, 3) for _ in range(count)]
    lines = [
        f"state x[{count}] = 0",
        "action u",
        "param a in [-2, 2]",
        "param b in [-2, 2]",
        "clock euler(1)",
    ]
    model = ofusym.parse("\n".join(lines + [f"d(x[{i}]) = ({text})*dt" for i, text in enumerate(texts)]))
    code, points = compile_model(model).equations, np.random.default_rng(seed).uniform(-2, 2, (count + 1, 70))
    theta = np.array([0.63, -1.1])
    drift, slopes = code.kernel("drift", "drift/parameters")(points[:-1], points[-1:], theta)
    assert isinstance(code.kernel("drift", "drift/parameters").routine, Interpreted) == (count > 25)
    programs = [compile(text, "", "eval") for text in texts]

    def plain(theta):
        names = [{**PLAIN, "x": point, "u": point[-1], "a": theta[0], "b": theta[1]} for point in points.T]
        return np.array([[eval(program, point) for point in names] for program in programs])

    np.testing.assert_allclose(drift, plain(theta), rtol=1e-11, atol=1e-12)
    for j, nudge in enumerate(1e-6 * np.eye(2)):
        differences = (plain(theta + nudge) - plain(theta - nudge)) / 2e-6
        np.testing.assert_allclose(slopes[:, j], differences, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(
        code.value("drift", points[:-1, 0], points[-1:, 0], theta), drift[:, 0], atol=1e-12
    )


def test_elementary_functions_are_accurate_at_every_scale_and_keep_nan():
    exact = {
        **{name: getattr(mpmath, name) for name in ("exp", "tanh", "sech", "sin", "cos", "sigmoid")},
        "log": lambda x: mpmath.log(x) if x >= 0 else math.nan,
        "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    }
    lines = [f"d(x[{i}]) = {name}(u)*dt" for i, name in enumerate(exact)]
    model = ofusym.parse("\n".join([f"state x[{len(exact)}] = 0", "action u", "clock euler(1)", *lines]))
    rng = np.random.default_rng(0)
    sizes = np.concatenate(
        [10 ** rng.uniform(-320, 14, 200), rng.uniform(0, 25, 300), [0, 709.7, 745, 800, math.pi]]
    )
    points = np.concatenate([sizes, -sizes, [np.nan]])
    (values,) = compile_model(model).equations.kernel("drift")(
        np.zeros((len(exact), len(points))), [points], []
    )
    with mpmath.workprec(120):
        for row, (name, function) in zip(values, exact.items(), strict=True):
            expected = [float(function(mpmath.mpf(x))) for x in points[:-1]]
            np.testing.assert_allclose(row, [*expected, np.nan], rtol=1e-15, atol=2e-323, err_msg=name)


def test_slopes_are_finite_where_the_textbook_form_is_not():
    model = ofusym.parse("state x = 0\nparam n in [0.5, 3]\nnext(x) = x^n + sqrt(n*x) + n")
    assert (
        compile_model(model).equations.kernel("drift/parameters")([[0.0]], np.empty((0, 1)), [0.7])[0].item()
        == 1
    )


TEXT = """const c = {}
state é in [0, {}] = 1
state è = 0
action u in [-1, 1]
param k in [0, 9] = {}
clock euler({})
d(é) = (-k*é + {}*tanh(u))*dt + c*dW
next(è) = è/2
reward = -é^2"""


def functions_of(model):
    source = emit(model)
    return source[source.index("@kernel") :]


def test_editing_numbers_leaves_the_code_alone():
    first = functions_of(ofusym.parse(TEXT.format(0.5, 3, 2, 0.1, 0.25)))
    assert first == functions_of(ofusym.parse(TEXT.format(0, "2*pi", "1/3", 1, -1)))
    assert first.isascii()


def test_the_emitted_module_runs(tmp_path, capsys):
    (tmp_path / "emitted.py").write_text(emit(ofusym.parse(TEXT.format(0.5, 3, 2, 0.1, 0.25))))
    runpy.run_path(str(tmp_path / "emitted.py"), run_name="__main__")
    assert capsys.readouterr().out.replace(" ", "").splitlines() == [
        "dynamics:[-2.0.0.5-1.]",
        "jacobians:[-1.]",
    ]


def test_structure_is_found_and_the_truth_is_not_kept():
    text = "state x = 0\naction u\nparam k in [0, 2] = 1/1.2345\nnext(x) = {}\ncost = x^2 + u^2"
    linear, bent = (
        compile_model(ofusym.parse(text.format(f))) for f in ("k*x + u + dW", "tanh(k*x) + u + x*dW")
    )
    assert linear.is_linear_quadratic and linear.has_additive_noise
    assert not bent.is_linear_quadratic and not bent.has_additive_noise
    assert linear.equations.degree("drift", "parameters") == 1 < bent.equations.degree("drift", "parameters")
    assert linear.step.kernel("drift").numbers.tolist() == [1.0]
