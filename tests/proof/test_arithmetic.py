"""Enclosures against mpmath, and exact tests against NumPy."""

import random

import mpmath
import numpy as np
import pytest
import sympy as sp
from flint import fmpq, fmpq_mat

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.bounds import Ranges
from ofusym.proof.arithmetic.evaluation import Enclosure
from ofusym.proof.arithmetic.intervals import INF, LIMIT, between, decimal_above, decimal_below, exactly
from ofusym.proof.arithmetic.series import LINEAR, Tail
from ofusym.proof.arithmetic.space import Axis, Space

mp = mpmath.mp.clone()
mp.dps = 400
X, Y = sp.symbols("x y")
UNARY = [f for f in fn.ELEMENTWISE.values() if f is not fn.Atan2]
EXACT = {
    "abs": abs,
    "min": min,
    "max": max,
    "power": lambda b, e: mp.power(b, e) if b >= 0 else mp.nan,
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(x))),
    "where": lambda margin, p, q: p if margin > 0 else q,
}


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice([X, X, Y, sp.Rational(rng.randint(-9, 9) or 1, rng.randint(1, 4))])
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    binary = rng.choice([fn.Min, fn.Max, fn.Atan2, fn.Power])
    unary = rng.choice(UNARY)(a)
    return rng.choice(
        [
            a + b,
            a - b,
            a * b,
            a ** rng.choice([-2, -1, 2, 3]),
            unary,
            unary,
            unary,
            binary(a, b),
            fn.Where(a, b, c),
        ]
    )


def number(rational):
    return mp.mpf(int(rational.p)) / int(rational.q)


def precise(node, point):
    """Raises ArithmeticError where the value is undefined or out of reach."""
    if node.is_Symbol or node.is_Rational:
        return point[node] if node.is_Symbol else number(node)
    if not node.args:
        raise ArithmeticError
    values = [precise(argument, point) for argument in node.args]
    if node.is_Add or node.is_Mul:
        value = (mp.fsum if node.is_Add else mp.fprod)(values)
    else:
        value = (
            mp.power(*values) if node.is_Pow else (EXACT.get(node.label) or getattr(mp, node.label))(*values)
        )
    if (
        not isinstance(value, mp.mpf)
        or not mp.isfinite(value)
        or not (value == 0 or 1e-150 < abs(value) < 1e150)
    ):
        raise ArithmeticError
    return value


def encloses(interval, value):
    slack = abs(value) * mp.mpf(10) ** -80 + mp.mpf(10) ** -200
    above = interval.low < -LIMIT or number(interval.low) - slack <= value
    return above and (interval.high > LIMIT or value <= number(interval.high) + slack)


def values_at(expression, points):
    for point in points:
        try:
            yield point, precise(expression, point)
        except ArithmeticError:
            continue


def test_intervals_enclose_every_value():
    rng, checked = random.Random(0), 0
    ends = [
        -INF,
        fmpq(-800),
        fmpq(-3),
        fmpq(-1),
        fmpq(-1, 3),
        fmpq(0),
        fmpq(1, 7),
        fmpq(1),
        fmpq(2),
        fmpq(50),
        INF,
    ]
    for _ in range(1200):
        expression = random_expression(rng, 3)
        box = {x: between(*sorted(rng.sample(ends, 2))) for x in (X, Y)}
        limits = {
            x: [number(max(part.low, fmpq(-(10**4)))), number(min(part.high, fmpq(10**4)))]
            for x, part in box.items()
        }
        points = [
            {x: a + (b - a) * rng.choice([0, 1, rng.random()]) for x, (a, b) in limits.items()}
            for _ in range(3)
        ]
        enclosure = Enclosure(box)(expression)
        for point, value in values_at(expression, points):
            checked += 1
            assert encloses(enclosure, value), (expression, box, point)
    assert checked > 2000


@pytest.mark.parametrize("power", [1, -1])
def test_series_enclose_every_value_along_a_path(power):
    rng, checked = random.Random(power), 0
    for _ in range(1000):
        expression, start = random_expression(rng, 4), rng.choice([3, 10, 1000])
        speeds = {X: exactly(rng.choice([1, -2])), Y: between(*sorted(rng.sample([-2, -1, 0, 1, 3], 2)))}
        bases = {X: rng.choice([0, 1]), Y: rng.choice([0, 2])}
        path = {x: {power * LINEAR: speeds[x], 0: exactly(bases[x])} for x in speeds}
        series = Tail(path, fmpq(start))(expression)
        logs = (series.order + 2**39) % 2**40 - 2**39
        for t in (mp.mpf(start), mp.mpf(start) * 1.7, mp.mpf(start) * 40):
            point = {
                x: bases[x] + number(rng.choice([s.low, s.high, s.middle])) * t**power
                for x, s in speeds.items()
            }
            for _, value in values_at(expression, [point]):
                checked += 1
                scale = t ** (mp.mpf(series.order - logs) / LINEAR) * mp.log(t) ** logs
                assert encloses(series.span, value), (expression, point)
                assert encloses(series.lead, value / scale), (expression, point)
    assert checked > 1500


@pytest.mark.parametrize(
    ("expression", "supremum"),
    [
        (X * fn.Exp(-(X**2)), (2 * np.e) ** -0.5),
        ((X - 300) * fn.Exp(-((X - 300) ** 2) - Y**2), (2 * np.e) ** -0.5),
        (X / (1 + X**2 + Y**2), 0.5),
        (fn.Sin(X) + fn.Cos(X), 2**0.5),
        (fn.Sech(X + 2 * Y) * fn.Tanh(X + 2 * Y), 0.5),
    ],
)
def test_bounds_over_the_whole_plane_are_tight(expression, supremum):
    ranges = Ranges(Space(dict.fromkeys((X, Y), Axis(-sp.oo, sp.oo))))
    assert supremum <= float(ranges(expression).high) <= 1.02 * supremum


@pytest.mark.parametrize("size", [1, 2, 3, 5, 20])
def test_definiteness_agrees_with_eigenvalues(size):
    rng = np.random.default_rng(size)
    for _ in range(60):
        factor = rng.integers(-2, 3, (size, size - rng.integers(2)))
        matrix = factor @ factor.T + rng.integers(-1, 2) * np.diag(rng.integers(2, size=size))
        least = np.linalg.eigvalsh(matrix)[0]
        assert exact.is_definite(fmpq_mat(matrix.tolist())) == (least > 1e-10)
        if size <= exact.SMALL:
            assert exact.is_semidefinite(fmpq_mat(matrix.tolist())) == (least > -1e-10)


def test_a_matrix_that_floats_call_definite_is_not_believed():
    for size in (2, 20):
        matrix = exact.identity(size)
        matrix[0, 1] = matrix[1, 0] = 1 + fmpq(1, 10**30)
        assert not exact.is_definite(matrix)
        assert not exact.is_semidefinite(matrix)


def test_decimals_round_outwards_and_keep_their_digits():
    nearly = fmpq(10**30 - 1, 10**36)
    assert (decimal_below(nearly, 1), decimal_above(nearly, 1)) == (fmpq(9, 10**7), fmpq(1, 10**6))
    assert (decimal_below(fmpq(-2, 3), 3), decimal_above(fmpq(-2, 3), 3)) == (
        fmpq(-667, 1000),
        fmpq(-666, 1000),
    )
