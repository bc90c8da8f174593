"""Random one- and two-state models."""

import random
import re
from dataclasses import dataclass, replace

from proof.formulas import mp, value

SHAPES = [
    *(
        "tanh(Z)",
        "sin(Z)",
        "cos(Z)",
        "atan(Z)",
        "sigmoid(Z)",
        "softplus(Z)",
        "sech(Z)",
        "abs(Z)",
        "exp(-Z^2)",
    ),
    *("Z/(1 + Z^2)", "sqrt(1 + Z^2)", "clip(Z, -1, 1)", "max(Z, 0)", "Z*exp(-Z^2)", "log(1 + Z^2)", "Z"),
    *("where(Z > 0, Z, 0.2*Z)", "sin(Z)*cos(Z)", "Z/(1 + abs(Z))", "Z^2/(1 + Z^2)"),
]
ROUGH = [
    "sign(Z)",
    "sqrt(abs(Z))",
    "Z^3",
    "Z^2",
    "1/Z",
    "where(Z > 0, 1, Z)",
    "sin(Z^2)",
    "Z*sin(Z)",
    "sqrt(Z)",
]


@dataclass
class Case:
    states: list
    ranges: dict
    walls: dict
    eps: str
    drift: list
    noise: list
    reward: str
    lyapunov: str | None
    clock: str = "euler"
    policy: str | None = None  # the formula for u
    jumping: tuple = ()  # the states that are written with next

    def text(self):
        lines = [f"state {x} {self.walls.get(x, '')} = 0" for x in self.states]
        lines.append("action u in [-1, 1]" if self.is_action_bounded() else "action u")
        lines.append(f"param k in {list(self.ranges['k'])}")
        for i, (x, f, s) in enumerate(zip(self.states, self.drift, self.noise, strict=True)):
            start = f"next({x}) = {x} +" if x in self.jumping else f"d({x}) ="
            lines.append(f"{start} ({f})*dt + ({s})*dW{i}")
        lines += [f"clock {self.clock}({self.eps})", f"reward = {self.reward}"]
        if self.lyapunov:
            lines.append(f"lyapunov = {self.lyapunov}")
        return "\n".join(lines)

    def is_action_bounded(self):
        return self.ranges["u"] == (-1, 1)

    def action(self):
        """The policy, kept within the action's range."""
        return f"clip({self.policy}, -1, 1)" if self.is_action_bounded() else self.policy

    def closed(self):
        """With the policy written into the equations, and so not held."""
        if self.policy is None:
            return self
        drift, noise = (
            [re.sub(r"\bu\b", f"({self.action()})", text) for text in texts]
            for texts in (self.drift, self.noise)
        )
        return replace(self, drift=drift, noise=noise, policy=None)

    def f(self, point):
        return mp.matrix([value(text, point) for text in self.drift])

    def moved(self, point, change):
        return point | {x: point[x] + dx for x, dx in zip(self.states, change, strict=True)}

    def inside(self, point):
        return all(low <= point[x] <= high for x, (low, high) in self.ranges.items())


def generate(seed):
    rng = random.Random(seed)
    states = ["x", "y"][: rng.choice([1, 2])]

    def size(low, high):
        return f"({rng.uniform(low, high):.2f})"

    def term(rough):
        x = rng.choice(states)
        argument = rng.choice(
            [x, x, f"({size(-3, 3)}*{x} + {size(-2, 2)})", f"(k*{x})", f"({' - '.join(states)} + u)"]
        )
        return f"{size(-1.2, 1.2)}*" + rng.choice(ROUGH if rng.random() < rough else SHAPES).replace(
            "Z", argument
        )

    def drift(x):
        coupling = [f"{size(-2, 2)}*{y}" for y in states if y != x and rng.random() < 0.6]
        own = rng.choice([f"-k*{x}", f"-k*{x}", f"{size(-3, 0.3)}*{x}"])
        return " + ".join([own, *coupling, *(term(0.12) for _ in range(rng.choice([0, 1, 1, 2]))), "u"])

    least = round(rng.uniform(0.3, 2), 1)
    ranges = dict.fromkeys(states, (-mp.inf, mp.inf)) | {"u": (-1, 1), "k": (least, round(least + 0.7, 1))}
    walls = {}
    for x in states:
        if rng.random() < 0.2:
            ranges[x] = rng.choice([(0, mp.inf), (-2, 3)])
            walls[x] = f"in [{ranges[x][0]}, {float(ranges[x][1])}] {rng.choice(['', 'clipped'])}"
    if len(states) == 1:
        candidates = ["abs(x)", "x^2", "1 + x^4"]
    else:
        candidates = [
            "sqrt(x^2 + 2*y^2)",
            "x^2 + x*y + y^2",
            "abs(x) + 2*abs(y)",
            "max(abs(x), abs(y))",
            "x^4 + y^2",
        ]
    return Case(
        states,
        ranges,
        walls,
        rng.choice(["0.01", "0.05", "0.1", "0.5"]),
        [drift(x) for x in states],
        [rng.choice(["0.5", "0.5", "k", f"1 + {term(0.05)}"]) for _ in states],
        f"{term(0.3)} + {term(0.1)} - 0.1*u^2",
        rng.choice([None, None, None, *candidates]),
    )


def generate_fixed(seed):
    """The same kinds of equation on a fixed clock, with policies of every strength and some next states."""
    case, rng = generate(seed), random.Random(-seed - 1)
    case = replace(case, clock="fixed", eps=rng.choice(["0.01", "0.05", "0.2", "0.5", "1.0"]))
    if rng.random() < 0.2:
        case.drift[0] += f" - {rng.choice(['0.5*x^3', 'x*abs(x)', '30*x'])}"
    if len(case.states) == 2 and rng.random() < 0.25:
        case.jumping = ("y",)
    if rng.random() < 0.6:
        strength = rng.choice([0.5, 2, 4 / float(case.eps)])
        feedback = " + ".join(f"({strength * rng.uniform(-1, 0.2):.2f})*{x}" for x in case.states)
        shape = rng.choice(["Z", "Z", "Z", "Z + 0.5", "2*tanh(Z)", "Z + 0.3*sin(x)", "sign(Z)"])
        case.policy = shape.replace("Z", feedback)
    if rng.random() < (0.6 if case.policy else 0.1):
        case.ranges["u"] = (-mp.inf, mp.inf)
    return case
