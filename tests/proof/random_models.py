"""Random one- and two-state models, and an audit of their verdicts that shares no code with the prover.

The audit evaluates the model's text with mpmath. To run it on many models:

    python tests/proof/random_models.py 1000
"""

import random
import re
import sys
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import product

import mpmath

import ofusym

mp = mpmath.mp.clone()
mp.dps = 120
SLACK = 1 + mp.mpf(10) ** -12  # the verdicts' constants are decimals, read here from floats
TINY = mp.mpf(10) ** -40
HERMITE = [(0, mp.mpf(2) / 3), (mp.sqrt(3), mp.mpf(1) / 6), (-mp.sqrt(3), mp.mpf(1) / 6)]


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


@cache
def compiled(text):
    exact = re.sub(r"(?<![\w.])\d+\.\d+(e-?\d+)?", lambda match: f"number('{match[0]}')", text)
    return compile(exact.replace("^", "**"), "<formula>", "eval")


def value(text, point):
    return mp.mpf(eval(compiled(text), NAMES, point))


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

    def text(self):
        lines = [f"state {x} {self.walls.get(x, '')} = 0" for x in self.states]
        lines += [
            f"{kind} {name} in {list(self.ranges[name])}" for kind, name in (("action", "u"), ("param", "k"))
        ]
        for i, (x, f, s) in enumerate(zip(self.states, self.drift, self.noise, strict=True)):
            lines.append(f"d({x}) = ({f})*dt + ({s})*dW{i}")
        lines += [f"clock euler({self.eps})", f"reward = {self.reward}"]
        return "\n".join(lines + [f"lyapunov = {self.lyapunov}"] * bool(self.lyapunov))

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


def exact(number):
    fraction = Fraction(repr(float(number)))
    simple = fraction.limit_denominator(10**5)
    fraction = simple if float(simple) == float(number) else fraction
    return mp.mpf(fraction.numerator) / fraction.denominator


def modes(matrix):
    return [matrix[0, 0]] if matrix.rows == 1 else mp.eig(matrix, left=False, right=False)


def largest_mode(matrix):
    return max(map(abs, modes(matrix)))


class Audit:
    def __init__(self, case, samples):
        self.case, self.samples, self.rng = case, samples, random.Random(1)
        self.eps = mp.mpf(case.eps)
        case.ranges["k"] = tuple(map(exact, case.ranges["k"]))

    def point(self, scale=None):
        rng, point = self.rng, {}
        for name, (low, high) in self.case.ranges.items():
            if mp.isfinite(high):
                point[name] = mp.mpf(rng.choice([low, high, low + (high - low) * rng.random()]))
            else:
                size = scale * rng.choice([1, 1, 1e-3]) if scale else rng.choice([0.1, 1, 1, 3, 3, 30, 1e6])
                drawn = mp.mpf(rng.gauss(0, 1)) * size
                point[name] = abs(drawn) if low == 0 else drawn
        return point

    def pairs(self):
        for _ in range(self.samples):
            a, gap = self.point(), self.rng.choice([1e-9, 1e-3, 0.3, 3])
            change = mp.matrix(
                [gap * self.rng.choice([self.rng.gauss(0, 1), 1, -1]) for _ in self.case.states]
            )
            if self.case.inside(b := self.case.moved(a, change)):
                yield a, b, change

    def at(self, witness, t=None, other=False):
        point = {
            name: mp.mpf(max(low, 0) if name != "k" else low) for name, (low, _) in self.case.ranges.items()
        }
        point |= {name: exact(number) for name, number in (witness.other if other else witness.point).items()}
        for name, speed in (witness.speed or {}).items():
            point[name] += exact(speed) * mp.mpf(t) ** witness.power[name]
        assert self.case.inside(point)
        return point

    def slopes(self, texts, point):
        """Differences into the range, just beside the point."""
        inward = {x: -1 if point[x] >= self.case.ranges[x][1] else 1 for x in self.case.states}
        base = point | {x: point[x] + TINY * side * (1 + i) for i, (x, side) in enumerate(inward.items())}
        step = TINY**2
        return mp.matrix(
            [
                [(value(text, base | {x: base[x] + step}) - value(text, base)) / step for x in inward]
                for text in texts
            ]
        )

    def is_undefined(self, texts, witness):
        a = self.at(witness)
        try:
            before = [value(text, a) for text in texts]
        except ZeroDivisionError:
            return True
        if witness.kind == "point":
            return max(map(abs, before)) > 1 / TINY  # a pole that binary fractions just miss
        after = [value(text, self.at(witness, other=True)) for text in texts]
        return max(map(abs, before + after)) > 3

    def is_unbounded(self, size, witness):
        far = max(size(self.at(witness, 10**24 + shift)) for shift in range(4))
        return far > 1.5 * min(size(self.at(witness, 10**8 + shift)) for shift in range(4))

    def is_irregular(self, texts, verdict):
        witness = verdict.witness
        if "undefined" in verdict.reason:
            return self.is_undefined(texts, witness)
        if witness.kind != "pair":
            return self.is_unbounded(lambda point: mp.mnorm(self.slopes(texts, point), 1), witness)
        a, b = self.at(witness), self.at(witness, other=True)

        def change(p, q):
            return max(abs(value(text, p) - value(text, q)) for text in texts)

        for _ in range(80):
            middle = {name: (a[name] + b[name]) / 2 for name in a}
            a, b = (a, middle) if change(a, middle) > change(middle, b) else (middle, b)
        return change(a, b) > 1e-9

    def lipschitz(self, texts, verdict):
        if verdict.is_refuted:
            return self.is_irregular(texts, verdict)
        return all(
            mp.norm([value(text, a) - value(text, b) for text in texts])
            <= SLACK * verdict.constants.lipschitz * mp.norm(change) + TINY
            for a, b, change in self.pairs()
        )

    def dynamics_lipschitz(self, verdict):
        case = self.case
        grows_linearly = verdict.is_refuted or all(
            mp.norm(case.f(a))
            <= SLACK * verdict.constants.growth * (1 + mp.norm([a[x] for x in case.states]))
            for a, _, _ in self.pairs()
        )
        return grows_linearly and self.lipschitz(case.drift, verdict)

    def reward_lipschitz(self, verdict):
        return self.lipschitz([self.case.reward], verdict)

    def within(self, texts, verdict):
        if verdict.is_proved:
            low, high = verdict.constants.low - 1e-12, verdict.constants.high + 1e-12
            return all(
                low <= value(text, self.point()) <= high for text in texts for _ in range(self.samples)
            )
        if "undefined" in verdict.reason:
            return self.is_undefined(texts, verdict.witness)
        return self.is_unbounded(
            lambda point: max(abs(value(text, point)) for text in texts), verdict.witness
        )

    def reward_bounded(self, verdict):
        return self.within([self.case.reward], verdict)

    def noise(self, verdict):
        scales, witness = self.case.noise, verdict.witness
        if "vanishes" not in verdict.reason:
            return self.within([f"({text})^2" for text in scales], verdict)
        a = self.at(witness, 10**24)
        if witness.kind == "pair":
            return any(value(text, a) * value(text, self.at(witness, other=True)) < 0 for text in scales)
        return min(abs(value(text, a)) for text in scales) < 1e-10

    def stretch(self, lyapunov, a, b, eps):
        case = self.case
        before = mp.matrix([a[x] - b[x] for x in case.states])
        after = before + eps * (case.f(a) - case.f(b))
        sizes = [value(lyapunov, dict(zip(case.states, z, strict=True))) for z in (after, before)]
        is_square = "^2" in lyapunov and "sqrt" not in lyapunov
        return mp.sqrt(sizes[0] / sizes[1]) if is_square else sizes[0] / sizes[1]

    def contraction(self, verdict):
        case, witness = self.case, verdict.witness
        lyapunov = (verdict.lyapunov or f"={case.lyapunov}").partition("=")[2].strip()
        if verdict.lyapunov or verdict.is_proved:
            bound = SLACK - self.eps * (verdict.rate or 0)
            if any(self.stretch(lyapunov, a, b, self.eps) > bound for a, b, _ in self.pairs()):
                return False
        if verdict.is_proved:
            return all(self.stretch(lyapunov, a, b, verdict.largest_step) < 1 for a, b, _ in self.pairs())
        if "multiplies" in verdict.reason:
            return (
                self.stretch(case.lyapunov, self.at(witness), self.at(witness, other=True), self.eps) * SLACK
                >= 1
            )
        if "turns" in verdict.reason:
            first, second = map(int, re.findall(r"\d+", verdict.reason)[:2])
            return (
                largest_mode(
                    self.move(self.at(witness)) ** first * self.move(self.at(witness, other=True)) ** second
                )
                > 1
            )
        if "do not shrink" not in verdict.reason and "pull" not in verdict.reason:
            return self.is_irregular(case.drift, verdict)
        return largest_mode(self.move(self.at(witness, 10**24))) * SLACK >= 1

    def move(self, point):
        return mp.eye(len(self.case.states)) + self.eps * self.slopes(self.case.drift, point)

    def walled(self, x, position):
        low, high = self.case.ranges[x]
        if "clipped" in self.case.walls.get(x, ""):
            return min(max(position, low), high)
        if mp.isfinite(high):
            return high - abs((position - low) % (2 * (high - low)) - (high - low))
        return abs(position) if low == 0 else position

    def relative_change(self, lyapunov, point, in_limit):
        """(E V(x')/V(x) - 1)/step, by a quadrature that is exact up to degree five."""
        case, step = self.case, TINY**2 if in_limit else self.eps
        drift, scales, total = case.f(point), [value(text, point) for text in case.noise], 0
        for draws in product(HERMITE, repeat=len(scales)):
            kicks = mp.matrix([scale * node for scale, (node, _) in zip(scales, draws, strict=True)])
            after = case.moved(point, step * drift + mp.sqrt(step) * kicks)
            after |= {} if in_limit else {x: self.walled(x, after[x]) for x in case.states}
            total += mp.fprod(weight for _, weight in draws) * value(lyapunov, after)
        return (total / value(lyapunov, point) - 1) / step

    def drift(self, verdict, in_limit=False):
        case, witness = self.case, verdict.witness
        lyapunov = (verdict.lyapunov or f"={case.lyapunov}").partition("=")[2].strip()
        if "every state is bounded" in verdict.reason:
            return all(mp.isfinite(case.ranges[x][1]) for x in case.states)
        if verdict.lyapunov or verdict.is_proved:
            far = (self.point(1e15) for _ in range(self.samples // 8))
            if any(self.relative_change(lyapunov, point, in_limit) >= -(verdict.rate or 0) for point in far):
                return False
        if verdict.is_proved:
            return True
        if "does not fall" in verdict.reason:
            # Far enough for any bounded term to vanish, and just off any corner of V.
            point = self.at(witness, 10**12)
            return (
                self.relative_change(
                    case.lyapunov, case.moved(point, [1e-9, 3e-9][: len(case.states)]), in_limit
                )
                > -1e-4
            )
        return self.escapes(verdict, in_limit)

    def escapes(self, verdict, in_limit):
        case, witness = self.case, verdict.witness
        point = self.at(witness, 10**12)
        if witness.kind == "ray":
            ((x, side),) = witness.speed.items()
            push = case.f(point)[case.states.index(x)]
            return (
                push * side >= 0
                if "nothing pulls" in verdict.reason
                else abs(1 + self.eps * push / point[x]) > 1
            )
        # A growing mode of the drift's secants far out.
        point |= {x: mp.mpf(10**12) * (1 + i) for i, x in enumerate(case.states) if x not in case.walls}
        free = [i for i, x in enumerate(case.states) if x not in case.walls]
        columns = [
            (case.f(point | {case.states[j]: 2 * point[case.states[j]]}) - case.f(point))
            / point[case.states[j]]
            for j in free
        ]
        matrix = mp.matrix([[column[i] for column in columns] for i in free])
        return any(mp.re(mode) > 0 if in_limit else abs(1 + self.eps * mode) > 1 for mode in modes(matrix))

    def limit_drift(self, verdict):
        return self.drift(verdict, in_limit=True)


def audit(seed, samples):
    """The verdicts for one random model, and the names of those that the audit contradicts."""
    case = generate(seed)
    conditions = ofusym.check(ofusym.parse(case.text()), timeout=60).conditions
    auditor = Audit(case, samples)
    decided = {name: verdict for name, verdict in conditions.items() if verdict.status != "undecided"}
    return conditions, [name for name, verdict in decided.items() if not getattr(auditor, name)(verdict)]


if __name__ == "__main__":
    tally = Counter()
    for seed in range(int(sys.argv[1])):
        conditions, contradicted = audit(seed, samples=200)
        tally.update((name, verdict.status) for name, verdict in conditions.items())
        for name in contradicted:
            tally[name, "contradicted"] += 1
            print(f"seed {seed}: {name} {conditions[name]}", flush=True)
    for (name, status), count in sorted(tally.items()):
        print(f"{name:<20}{status:<14}{count}")
