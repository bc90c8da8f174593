"""Tests verdicts on Euler's step against the model's text, evaluated with mpmath."""

import random
import re
from fractions import Fraction
from itertools import product

from proof.formulas import mp, value

SLACK = 1 + mp.mpf(10) ** -12  # the verdicts' constants are decimals, read here from floats
TINY = mp.mpf(10) ** -40
HERMITE = [(0, mp.mpf(2) / 3), (mp.sqrt(3), mp.mpf(1) / 6), (-mp.sqrt(3), mp.mpf(1) / 6)]


def exact(number):
    fraction = Fraction(repr(float(number)))
    simple = fraction.limit_denominator(10**5)
    fraction = simple if float(simple) == float(number) else fraction
    return mp.mpf(fraction.numerator) / fraction.denominator


def modes(matrix):
    return [matrix[0, 0]] if matrix.rows == 1 else mp.eig(matrix, left=False, right=False)


def largest_mode(matrix):
    return max(map(abs, modes(matrix)))


class EulerAudit:
    def __init__(self, case, samples):
        self.case, self.samples, self.rng = case, samples, random.Random(1)
        self.eps = mp.mpf(case.eps)
        case.ranges["k"] = tuple(map(exact, case.ranges["k"]))

    def conditions(self, verdicts):
        """The names of those that this audit can test."""
        return list(verdicts)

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
