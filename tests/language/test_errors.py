import random
import re
import subprocess
import sys

import pytest

import ofusym
from ofusym.codegen import emit
from ofusym.language import with_policy

BASE = "state x = 0\naction u in [-1, 1]\nclock fixed(0.1)\n"
MOVE = "d(x) = u*dt + dW\n"


@pytest.mark.parametrize(
    ("rest", "place", "says"),
    [
        (MOVE + "const level = 1\nreward = -levle^2", (6, 11), "did you mean 'level'"),
        (MOVE + "reward = tahn(x)", (5, 10), "did you mean 'tanh'"),
        (MOVE + "rewrad = x", (5, 1), "did you mean 'reward'"),
        (MOVE + "reward = 2x", (5, 11), "2\\*x"),
        (MOVE + "const c = 0,5", (5, 12), "decimals"),
        (MOVE + "reward = (x +\n 1", (5, 10), "never closed"),
        (MOVE + "reward = x +", (5, 13), "ends too soon"),
        (MOVE + "reward = x*dt", (5, 10), "cannot depend on dt"),
        (MOVE + "reward = x > 1", (5, 10), "where"),
        (MOVE + "reward = 1/(x - x)", (5, 11), "never finite"),
        (MOVE + "reward = log(-1)", (5, 10), "undefined"),
        (MOVE + "reward = [x, x]", (5, 10), "vector of 2"),
        (MOVE + "reward = x\ncost = x", (6, 1), "already given on line 5"),
        (MOVE + "reward = __import__('os')", (5, 21), "unexpected"),
        (MOVE + "lyapunov = u^2", (5, 12), "action 'u'"),
        (MOVE + "const c = x", (5, 11), "state 'x'"),
        (MOVE + "let a = b\nlet b = a", (5, 1), "in terms of itself"),
        (MOVE + "const exp = 1", (5, 7), "reserved"),
        (MOVE + "const x = 1", (5, 7), "already declared on line 1"),
        (MOVE + "param k in [0, 1] = 2", (5, 7), "outside its range"),
        (MOVE + "param k = 2", (5, 7), "finite range"),
        (MOVE + "param k in [1, 0]", (5, 12), "empty"),
        (MOVE + "state y = 0", (5, 7), "no equation"),
        (MOVE + "state y in [0, 1] cliped = 0", (5, 19), "did you mean 'clipped'"),
        (MOVE + "state y in [0, inf] periodic = 0", (5, 12), "finite range"),
        (MOVE + "state y = 0\nd(y) = dW", (6, 8), "bare dW"),
        (MOVE + "const v = [1, 2]\nreward = v[2]", (6, 12), "from 0 to 1"),
        (MOVE + "const v = [1, 2]\nreward = v @ [1, 2, 3]", (6, 12), "inner sizes"),
        (MOVE + "d(u) = dt", (5, 3), "not one of the states"),
        ("d(x) = -x + dW", (4, 8), "neither dt nor dW"),
        ("d(x) = dW^2", (4, 8), "not affine"),
        ("d(x) = dW1*dW2", (4, 8), "not affine"),
        ("d(x) = sqrt(dt)*dW", (4, 8), "one dt or one dW"),
    ],
)
def test_a_mistake_is_placed_and_explained(rest, place, says):
    with pytest.raises(ofusym.ModelError, match=says) as raised:
        ofusym.parse(BASE + rest, file="m.ofu")
    first, source, caret = str(raised.value).splitlines()[:3]
    assert first.startswith("m.ofu:{}:{}: error: ".format(*place))
    assert source.strip() == (BASE + rest).splitlines()[place[0] - 1].strip()
    assert caret.index("^") == 3 + place[1]


def test_an_ambiguous_clock_names_both_readings():
    with pytest.raises(ofusym.ModelError, match=r"mean=.*rate="):
        ofusym.parse("state x = 0\nclock poisson(20)\nd(x) = dW")


def test_options_are_checked_like_the_model():
    with pytest.raises(ofusym.ModelError, match="did you mean 'gain'"):
        ofusym.parse(BASE + MOVE + "const gain = 1", set={"gian": 2})
    with pytest.raises(ofusym.ModelError, match="does not set 'v'"):
        with_policy(ofusym.parse(BASE + MOVE + "action v"), "u = 0")


def chain(step, length):
    return "let a0 = x\n" + "".join(f"let a{k + 1} = {step.format(f'a{k}')}\n" for k in range(length))


EXCESSES = {
    "file": "#" * 2_000_000,
    "brackets": "reward = " + "(" * 100_000 + "x" + ")" * 100_000,
    "signs": "reward = " + "-" * 5_000 + "x",
    "vector": "state y[10^9] = 0",
    "matrix": "const A[30000, 30000] = 1",
    "product": "const A[200, 200] = 1\nlet B = A @ A",
    "choices": "action n in {0..10^12}",
    "tower": "reward = 9^9^9^9^9",
    "tall tower": "reward = " + "x^" * 5_000 + "x",
    "degree": "reward = ((x^100)^100)^100",
    "digits": "reward = 1e999999999",
    "bits": "const c0 = 1.0000001\n" + "".join(f"const c{k + 1} = c{k}^2 - c{k} + 1\n" for k in range(99)),
    "doubling": chain("sin({0}) + cos({0})", 200),
    "squaring": chain("({0} + 1)^2", 200),
    "deep": chain("sin({0})", 5_000),
    "deep noise": chain("{0} + x", 5_000).replace("a0 = x", "a0 = dW1") + "state y = 0\nnext(y) = a5000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs setrlimit")
def test_excess_is_refused_at_a_stated_limit_under_caps_on_memory_and_time(tmp_path):
    for name, text in EXCESSES.items():
        (tmp_path / f"{name}.ofu").write_text(BASE + MOVE + text)
    script = """if True:
        import pathlib, resource, ofusym.language
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for path in pathlib.Path().glob("*.ofu"):
            try:
                ofusym.load(path)
            except ofusym.ModelError as error:
                print(path.stem, "limit of" in error.message, sep=":")"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert sorted(done.stdout.splitlines()) == sorted(f"{name}:True" for name in EXCESSES), done.stderr


SEED_MODEL = """const n = 2
state x[n] in [-5, 5] clipped = [1, 0]
state a in [-pi, pi] periodic = 0
action u in {-1, 0, 1}
action m in {0..3}
action w[2]
param A[2,2] in [-2, 2] = [[0.5, 0], [0.1, 0.5]]
clock poisson(rate=20)
let shock = 0.5*dW1
next(x) = A @ x + w*dt + shock
d(a) = where(0 < a <= 1, sqrt(a), -a^3/n)*dt + clip(u, 0, inf)*dW
cost = norm(x, 1) + min(m, 2.5e0)^1.5 - sum(w)
lyapunov = x @ x"""


def mutated(rng):
    tokens = re.findall(r"\w+|\s|.", SEED_MODEL)
    extras = [
        *tokens,
        "inf",
        "0",
        "-1",
        "1e308",
        "1e-320",
        "eps",
        "dt",
        "dW",
        "[]",
        "()",
        "\0",
        "é",
        "²",
        ";",
    ]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        at = rng.randrange(len(tokens))
        if rng.random() < 0.6:
            words = [k for k, token in enumerate(tokens) if token[0].isalnum()]
            tokens[rng.choice(words)] = rng.choice([token for token in extras if token[0].isalnum()])
        else:
            tokens[at : at + rng.randrange(3)] = rng.choices(extras, k=rng.randrange(3))
    return "".join(tokens)


def outcome(text):
    try:
        model = ofusym.parse(text)
    except ofusym.ModelError as error:
        assert error.place.line and str(error), text
        return "error"
    compile(emit(model), "emitted", "exec")
    assert model._repr_latex_()
    return "model"


def test_mutated_models_give_a_model_or_a_placed_error():
    rng = random.Random(0)
    assert {outcome(mutated(rng)) for _ in range(400)} == {"model", "error"}
