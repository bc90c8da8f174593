"""Tests verdicts on a fixed clock against integrations of the equation."""

import re
from itertools import product

import numpy as np
from proof.euler_audit import HERMITE, TINY, EulerAudit, largest_mode, modes
from proof.formulas import float_value, mp, value
from proof.integration import adaptive_path, noisy_shifts, precise_shift

FAR = 10**10
ROOM = 1e-7  # for the error of an integration


class FlowAudit(EulerAudit):
    def __init__(self, case, samples):
        super().__init__(case, samples)
        self.closed = EulerAudit(case.closed(), samples)
        self.is_held = bool(case.policy or case.jumping)

    def conditions(self, verdicts):
        if self.case.policy or self.case.is_action_bounded():
            return ["contraction", "drift", "limit_drift"]
        return ["contraction", "drift"]

    def judged(self, verdict):
        return (verdict.lyapunov or f"={self.case.lyapunov}").partition("=")[2].strip()

    def size(self, lyapunov, z):
        size = value(lyapunov, dict(zip(self.case.states, map(mp.mpf, z), strict=True)))
        return mp.sqrt(size) if "^2" in lyapunov and "sqrt" not in lyapunov else size

    def shift_inside(self, start):
        """None for a path that leaves the ranges."""
        case, path = self.case, adaptive_path(self.case, start)
        if path is None:
            return None
        path_inside = path * [x not in case.jumping for x in case.states]
        ends = (path_inside.min(axis=0), path_inside.max(axis=0))
        return mp.matrix(path[-1]) if all(case.inside(case.moved(start, end)) for end in ends) else None

    def step_jacobian(self, point):
        case, size = self.case, len(self.case.states)
        inward = [-1 if point[x] >= case.ranges[x][1] else 1 for x in case.states]
        base = case.moved(point, [TINY * side * (1 + i) for i, side in enumerate(inward)])
        return self.secants(base, TINY**2, range(size))

    def secants(self, base, gap, indices):
        case, shift = self.case, precise_shift(self.case, base)
        starts = (base | {case.states[j]: base[case.states[j]] + gap} for j in indices)
        columns = [(precise_shift(case, start) - shift) / gap for start in starts]
        return mp.eye(len(columns)) + mp.matrix([[column[i] for column in columns] for i in indices])

    def shrinks(self, lyapunov, rate):
        for a, b, change in self.pairs():
            scale = max(1, *(abs(a[x]) for x in self.case.states))
            if mp.norm(change) < 1e-4 * scale:
                continue
            shifts = [self.shift_inside(start) for start in (a, b)]
            if any(shift is None for shift in shifts):
                continue
            factor = self.size(lyapunov, change + shifts[1] - shifts[0]) / self.size(lyapunov, change)
            if factor > mp.exp(-rate * self.eps) + 10 * ROOM:
                return False
        return True

    def contraction(self, verdict):
        case, witness, reason = self.case, verdict.witness, verdict.reason
        if (verdict.lyapunov or verdict.is_proved) and not self.shrinks(
            self.judged(verdict), verdict.rate or 0
        ):
            return False
        if verdict.is_proved:
            return verdict.largest_step is None
        if "undefined" in reason:
            return self.closed.is_undefined(self.closed.case.drift, witness)
        a = self.at(witness, 10**24)
        b = witness.other and self.at(witness, other=True)
        if "jumps" in reason:
            return self.step_jumps(a, b)
        if "does not fall" in reason:
            gap, f = mp.matrix([a[x] - b[x] for x in case.states]), self.closed.case.f
            return (
                self.size(case.lyapunov, gap + TINY * (f(a) - f(b)))
                >= self.size(case.lyapunov, gap) - TINY**2
            )
        if "turns" in reason:
            counts = map(int, re.findall(r"\d+", reason)[:2])
            first, second = (
                mp.expm(n * self.eps * self.slopes(case.drift, p))
                for n, p in zip(counts, (a, b), strict=True)
            )
            return a["k"] == b["k"] and largest_mode(first * second) > 1
        if "multiplies" in reason:
            return self.gain(case.lyapunov, self.step_jacobian(a)) >= 1 - ROOM
        if self.is_held:
            return largest_mode(self.step_jacobian(a)) >= 1 - ROOM
        return max(map(mp.re, modes(self.slopes(case.drift, a)))) >= -1e-10

    def gain(self, lyapunov, matrix):
        angles = (mp.pi * k / 720 for k in range(720 if matrix.rows == 2 else 1))
        vectors = [mp.matrix([mp.cos(angle), mp.sin(angle)][: matrix.rows]) for angle in angles]
        return max(self.size(lyapunov, matrix * z) / self.size(lyapunov, z) for z in vectors)

    def step_jumps(self, a, b):
        def change(p, q):
            return mp.norm(self.closed.case.f(p) - self.closed.case.f(q))

        for _ in range(80):
            middle = {name: (a[name] + b[name]) / 2 for name in a}
            a, b = (a, middle) if change(a, middle) > change(middle, b) else (middle, b)
        return mp.norm(precise_shift(self.case, a) - precise_shift(self.case, b)) > 1e-9

    def landed(self, start, shift):
        after = self.case.moved(start, map(mp.mpf, shift))
        return after | {x: self.walled(x, after[x]) for x in self.case.states}

    def expected_factor(self, lyapunov, start):
        """Bounds on E V(x')/V(x), or None if the step cannot be integrated."""
        case, before = self.case, value(lyapunov, start)
        scales = [value(text, start) for text in self.closed.case.noise]
        if max(map(abs, scales)) > 1e-3 * max(abs(start[x]) for x in case.states):
            shifts = noisy_shifts(case, start)
            if not np.isfinite(shifts).all():
                return None
            landings = [self.landed(start, shift) for shift in shifts.T]
            after = float_value(lyapunov, {x: np.array([float(p[x]) for p in landings]) for x in case.states})
            mean, error = after.mean() / before, 5 * after.std() / before / len(after) ** 0.5
            return mean - error - 0.01, mean + error + 0.01
        if (path := adaptive_path(case, start)) is None:
            return None
        # Noise this weak has no time to act on the drift.
        total = 0
        for draws in product(HERMITE, repeat=len(scales)):
            kicks = [mp.sqrt(self.eps) * scale * node for scale, (node, _) in zip(scales, draws, strict=True)]
            after = self.landed(start, mp.matrix(path[-1]) + mp.matrix(kicks))
            total += mp.fprod(weight for _, weight in draws) * value(lyapunov, after)
        return total / before - ROOM, total / before + ROOM

    def drift(self, verdict):
        case, witness = self.case, verdict.witness
        if "every state is bounded" in verdict.reason:
            return all(mp.isfinite(case.ranges[x][1]) for x in case.states)
        if verdict.lyapunov or verdict.is_proved:
            starts = (self.point(FAR) for _ in range(self.samples // 4))
            factors = (self.expected_factor(self.judged(verdict), start) for start in starts)
            if any(factor[0] > mp.exp(-(verdict.rate or 0) * self.eps) for factor in filter(None, factors)):
                return False
        if verdict.is_proved:
            return True
        if "does not fall" in verdict.reason:
            return self.expected_factor(case.lyapunov, self.at(witness, FAR))[1] > 1 - 1e-4
        if "tend to infinity" in verdict.reason:
            return value(case.lyapunov, self.at(witness, FAR)) < 1000
        return self.leaves(verdict)

    def leaves(self, verdict):
        case, witness, reason = self.case, verdict.witness, verdict.reason
        start = self.at(witness, FAR)
        if "growing mode" in reason:
            free = [i for i, x in enumerate(case.states) if not mp.isfinite(case.ranges[x][1])]
            far = start | {case.states[i]: mp.mpf(FAR) ** 2 * (1 + i) for i in free}
            return largest_mode(self.secants(far, mp.mpf(FAR) ** 2, free)) > 1
        if "ever further" in reason:
            return abs(adaptive_path(case, start)[-1]).max() > FAR**0.5
        ((x, side),) = witness.speed.items()
        if "outdo" in reason:
            paths = (
                adaptive_path(case, start | {x: mp.mpf(side * 1000), "u": u}) for u in (FAR**2, -(FAR**2))
            )
            return any(path is None or side * path[-1, case.states.index(x)] > 1000 for path in paths)
        if (path := adaptive_path(case, start)) is None:  # it explodes
            return side * self.closed.case.f(start)[case.states.index(x)] >= 0
        shift = path[-1, case.states.index(x)]
        return side * shift >= -ROOM if "nothing pulls" in reason else abs(start[x] + shift) > abs(start[x])

    def limit_drift(self, verdict):
        return self.closed.limit_drift(verdict)
