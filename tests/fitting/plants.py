"""Small models, each with a NumPy twin that owes nothing to the compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import ofusym

EPS = 0.25
TRUTH = {"k": 1.3, "b": 1.0, "s": 0.6}
_HEAD = f"action u in [-1, 1]\nclock euler({EPS})\nparam k in [0.1, 4]\nparam b in [0, 3]\n"
_LEVEL = "param s in [0.01, 3]\n"


@dataclass
class Plant:
    text: str
    drift: Callable = lambda x, u, k, b, s: b * u - k * x
    noise: Callable = lambda x, u, k, b, s: s
    wall: Callable = lambda x: x

    @cached_property
    def model(self):
        return ofusym.parse(_HEAD + self.text)

    def logs(self, count, rows, **changes):
        rng, theta = np.random.default_rng(0), {**TRUTH, **changes}
        x, u = np.full((rows, count), 0.25), rng.uniform(-1, 1, (rows, count))
        for i in range(rows - 1):
            noise = np.sqrt(EPS) * self.noise(x[i], u[i], **theta) * rng.standard_normal(count)
            x[i + 1] = self.wall(x[i] + EPS * self.drift(x[i], u[i], **theta) + noise)
        return [{"x": x[:, run].copy(), "u": u[:, run].copy()} for run in range(count)]

    def log(self, rows=400, **changes):
        return self.logs(1, rows, **changes)[0]


_MOVE = "\nd(x) = (b*u - k*x)*dt + s*dW"
KNOWN = Plant("state x = 0\nconst s = 0.6" + _MOVE)
UNKNOWN = Plant(_LEVEL + "state x = 0" + _MOVE)
CLIPPED = Plant(_LEVEL + "state x in [0, 1] clipped = 0" + _MOVE, wall=lambda x: np.clip(x, 0, 1))
MIRRORED = Plant(_LEVEL + "state x in [0, 1] = 0" + _MOVE, wall=lambda x: 1 - abs(x % 2 - 1))
PERIODIC = Plant(_LEVEL + "state x in [-0.6, 0.6] periodic = 0" + _MOVE, wall=lambda x: (x + 0.6) % 1.2 - 0.6)
MULTIPLICATIVE = Plant(
    _LEVEL + "state x = 1\nd(x) = (k*(1 - x) + b*u*x)*dt + s*x*dW",
    drift=lambda x, u, k, b, s: k * (1 - x) + b * u * x,
    noise=lambda x, u, k, b, s: s * x,
)
WAVY = Plant(
    "state x = 0\nd(x) = (b*sin(15*k*u) - x)*dt + 0.6*dW",
    drift=lambda x, u, k, b, s: b * np.sin(15 * k * u) - x,
)
BAND = Plant(
    "param s in [-1, 1]\nstate x = 0\nd(x) = (where(u > k - 1, where(u < s, 2*b, 0), 0) - x)*dt + 0.3*dW",
    drift=lambda x, u, k, b, s: 2 * b * (u > k - 1) * (u < s) - x,
    noise=lambda x, u, k, b, s: 0.3,
)
