"""Witnesses against the contraction of the equation itself.

With nothing held, fix x. If V falls at the rate c at every instant, then z' = f(x + z) - f(x) draws z to
zero at that rate, so every eigenvalue of ∂f/∂x has a real part of -c at most, and no succession of such
flows grows.

With something held, the same argument bounds the eigenvalues of the whole step's Jacobian. That is
enclosed over a box which is proved to hold the path, unless the slopes are the same all along it.
"""

from collections.abc import Iterator

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.proof import verdicts
from ofusym.proof.arithmetic import intervals
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import Box, Enclosure, constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import ONE, ZERO, between, exactly, from_float, to_float, total
from ofusym.proof.arithmetic.sampling import Sampler, Score
from ofusym.proof.arithmetic.space import Point
from ofusym.proof.conditions.expansion import Expansion, persistence
from ofusym.proof.flow.hold import Hold
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices import spectra
from ofusym.proof.matrices.loops import Loop
from ofusym.proof.matrices.norms import Norm, Quadratic
from ofusym.proof.matrices.transitions import float_responses, response
from ofusym.proof.verdicts import Verdict, refuted

_INSTANT = 1e-6  # of the fastest time scale
_BACK = sp.Rational(1, 10**20)
_WIDENINGS = 12
_NEARNESS = 0.01  # how much a search prefers a short path


class FlowExpansion(Expansion):
    def _moves(self, rows: np.ndarray) -> np.ndarray:
        slopes = self._slopes(rows)
        return np.eye(self._size) + _INSTANT * slopes / (1 + abs(slopes).max(axis=(1, 2), keepdims=True))

    def _beside(self, norm: Norm, point: Point, move: np.ndarray) -> Iterator[Verdict]:
        direction = norm.stretched(move)
        # A little way along the flow, the difference is off any corner of V.
        onward = direction + 1e-3 / _INSTANT * (move @ direction - direction)
        for other in (*self._neighbours(point, direction), *self._neighbours(point, onward)):
            if self._fails_to_fall(norm, point, other):
                yield refuted("V does not fall for the difference {}", verdicts.between(point, other))

    def _fails_to_fall(self, norm: Norm, a: Point, b: Point) -> bool:
        """By convexity V goes on rising if it has just risen. For a square, a central difference is exact."""
        first, second = Rewrite(a), Rewrite(b)
        parts = [(a[x] - b[x], first(f) - second(f)) for x, f in self._system.velocity.items()]
        ahead = _BACK if isinstance(norm, Quadratic) else 0
        after, before = (norm.powered([z + time * speed for z, speed in parts]) for time in (ahead, -_BACK))
        return bool(constant_range(after - before).low >= 0)

    def _persists(self, bounds: spectra.Bounds) -> bool:
        return spectra.flow_persists(bounds, self._size)

    def _turn_moves(self, rows: np.ndarray) -> np.ndarray:
        slopes = self._slopes(rows)
        return np.eye(self._size) + float_responses(slopes, slopes, to_float(self._step.high))

    def _turn_bounds(self, point: Point) -> spectra.Bounds:
        slopes = self._bounds_at(point)
        return {
            p: change / self._step for p, change in response(slopes, slopes, self._size, self._step).items()
        }


def stretch(norm: Norm, changes: spectra.Bounds, direction: list[fmpq]) -> fmpq:
    """A lower bound on the factor by which I + changes lengthens a vector."""
    names = [sp.Dummy() for _ in direction]
    after = {
        name: total(
            [
                exactly(direction[i]),
                *(changes.get((i, j), ZERO) * exactly(c) for j, c in enumerate(direction)),
            ]
        )
        for i, name in enumerate(names)
    }
    factor = Enclosure(after)(norm.powered(names)) / constant_range(
        norm.powered(list(map(to_sympy, direction)))
    )
    return (factor if norm.power == 1 else intervals.sqrt(factor)).low


def rounded(direction: np.ndarray, digits: int) -> list[fmpq]:
    unit = 10**digits
    return [from_float(round(unit * value / abs(direction).max())) / unit for value in direction]


class HeldExpansion(Expansion):
    def __init__(self, hold: Hold, loop: Loop) -> None:
        system = hold.system
        self._hold, self._loop = hold, loop
        # A stands in the columns after those of A + B.
        live = {(i, loop.size + j): entry for (i, j), entry in loop.live.items()}
        super().__init__(system, hold.at_start({**loop.closed, **live}))
        self._sampler = Sampler(
            system.space, [*system.drift.expressions, *self._jacobian.values()], system.states
        )
        parts = hold.at_start(loop.live), hold.at_start(loop.held)
        self._at_start = Loop(*parts, loop.size, system.domain, hold.flowing, loop.step)
        self._walled = [x for x in hold.flowing if x in system.walls]

    @lazy
    def _is_same_all_along(self) -> bool:
        return not self._walled and symbols(*self._loop.entries).isdisjoint(self._hold.flowing)

    def _moves(self, rows: np.ndarray) -> np.ndarray:
        changes = self._at_start.float_changes(self._sampler, rows)
        if self._is_same_all_along:
            return np.eye(self._size) + changes
        # Only a path that stays near its start, and clear of the walls, can be verified.
        system, flowing = self._system, self._hold.flowing
        starts = self._sampler.values(flowing, rows)
        shifts = to_float(self._step.high) * self._sampler.values([system.velocity[x] for x in flowing], rows)
        low, high = np.array([system.space.axes[x].floats for x in flowing]).T
        ends = np.array([starts, starts + 2 * shifts])
        is_clear = ((low < ends) & (ends < high)).all(axis=(0, 2))
        moves = np.eye(self._size) + changes / (1 + _NEARNESS * abs(shifts).sum(axis=1))[:, None, None]
        return np.where(is_clear[:, None, None], moves, 0)

    def _worst(self, measure: Score) -> np.ndarray:
        """The search ends on the edge of a plateau, which is a kink, so look to either side of it too."""
        best = super()._worst(measure)[:1]
        weights = [(1 + i) * (x in self._system.states) for i, x in enumerate(self._sampler.variables)]
        nudge = 1e-3 * np.maximum(abs(best), 1) * weights
        return np.vstack([best, best + nudge, best - nudge])

    def _path(self, point: Point) -> Box | None:
        """A box that holds the step's path from a point, by Picard's test."""
        within, flowing = self._hold.within, self._hold.flowing
        start = {x: constant_range(value) for x, value in point.items()}
        start |= {within.copies[x]: start[x] for x in within.states}
        if self._is_same_all_along:
            return start
        box, times = start, ZERO | self._step
        for _ in range(_WIDENINGS):
            values = Enclosure(box, both_sides=True)
            reached = {x: start[x] + times * values(within.velocity[x]) for x in flowing}
            if not all(reached[x].is_finite for x in flowing) or not self._is_clear(reached):
                return None
            if all(box[x].low <= reached[x].low and reached[x].high <= box[x].high for x in flowing):
                return start | reached
            box = start | {x: start[x] + (reached[x] - start[x]) * between(0, fmpq(5, 4)) for x in flowing}
        return None

    def _is_clear(self, box: Box) -> bool:
        ranges = self._system.space.box
        return all(ranges[x].low < box[x].low and box[x].high < ranges[x].high for x in self._walled)

    def _changes_at(self, point: Point) -> spectra.Bounds | None:
        box = self._path(point)
        return None if box is None else self._loop.changes(Enclosure(box, both_sides=True))

    def _named(self, point: Point) -> Point:
        if not self._is_same_all_along:
            return point
        used = symbols(*self._jacobian.values())
        return {x: value for x, value in point.items() if x in used}

    def of_every_norm(self) -> Iterator[Verdict]:
        # A path that crosses a jump does not obey the equation of the slopes.
        if self._hold.within.drift.continuous.is_proved:
            yield from super().of_every_norm()

    def of_norm(self, norm: Norm) -> Iterator[Verdict]:
        if not self._hold.within.drift.continuous.is_proved:
            return
        for point in self._sampler.rounded(self._worst(norm.gains)):
            if (changes := self._changes_at(point)) is None:
                continue
            middle = np.eye(self._size)
            for position, values in changes.items():
                middle[position] += to_float(values.middle)
            if (factor := stretch(norm, changes, rounded(norm.stretched(middle), 9))) >= 1:
                claim = f"one step multiplies V by {verdicts.at_least(factor, 6):g} for a small difference"
                yield refuted(claim + " {}", verdicts.at(self._named(point)))

    def by_switching(self) -> Iterator[Verdict]:
        return iter(())

    def _at_points(self) -> Iterator[Verdict]:
        if self._is_same_all_along:
            yield from super()._at_points()
            return
        plain = {x: self._system.space.axes[x].typical()[0] for x in self._sampler.variables}
        for found in self._suspects(list(self._jacobian.values())):
            changes = self._changes_at(point := plain | found)
            if changes is not None and spectra.steps_persist(changes, self._size, ONE):
                yield persistence(point)

    def _in_limits(self) -> Iterator[Verdict]:
        if self._is_same_all_along:
            yield from super()._in_limits()

    def _persists(self, bounds: spectra.Bounds) -> bool:
        """For slopes that are the same all along the step."""
        size = self._size
        closed = {(i, j): values for (i, j), values in bounds.items() if j < size}
        live = {(i, j - size): values for (i, j), values in bounds.items() if j >= size}
        changes = response(live, closed, size, self._step)
        return spectra.is_singular(closed, size) or spectra.steps_persist(changes, size, ONE)
