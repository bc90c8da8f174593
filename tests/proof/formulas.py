"""Evaluates the text of a formula in mpmath or in NumPy, with none of ofusym's code."""

import re
from functools import cache

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 120


def real(value):
    if isinstance(value, mp.mpc) or not mp.isfinite(value):
        raise ZeroDivisionError
    return value


NAMES = {
    name: getattr(mp, name) for name in ("sin", "cos", "tanh", "sech", "atan", "exp", "cosh", "sign")
} | {
    "sqrt": lambda x: real(mp.sqrt(x)),
    "log": lambda x: real(mp.log(x)),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(x))),
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda test, p, q: p if test else q,
    "number": mp.mpf,
}
FLOAT_NAMES = {
    name: getattr(np, name) for name in ("sin", "cos", "tanh", "exp", "sign", "sqrt", "log", "clip", "where")
} | {
    "atan": np.arctan,
    "sech": lambda x: 1 / np.cosh(x),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "softplus": lambda x: np.logaddexp(x, 0),
    "max": np.maximum,
    "number": float,
}


@cache
def compiled(text):
    exact = re.sub(r"(?<![\w.])\d+\.\d+(e-?\d+)?", lambda match: f"number('{match[0]}')", text)
    return compile(exact.replace("^", "**"), "<formula>", "eval")


def value(text, point):
    return mp.mpf(eval(compiled(text), NAMES, point))


def float_value(text, point):
    return eval(compiled(text), FLOAT_NAMES, point)
