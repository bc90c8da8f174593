"""Witnesses against contraction, for one norm or for every V.

Suppose that V, within constant factors of a norm, contracts by κ < 1. Fix x. Then the map
z -> z + eps·(f(x + z) - f(x)) draws every z to zero at the rate κ, so I + eps·∂f/∂x has a bounded
norm and a spectral radius of at most κ. A jump, an unbounded slope, or eigenvalues that reach or
approach the unit circle therefore rule out every V. So does a product of such matrices that grows,
if they share their parameters: V may differ from one plant to another, as a run never changes them.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.language.calculus import Degree
from ofusym.language.functions import Cos, Sin
from ofusym.proof import continuity, verdicts
from ofusym.proof.arithmetic import intervals, paths
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, symbols
from ofusym.proof.arithmetic.evaluation import at_point, constant_range
from ofusym.proof.arithmetic.intervals import to_float
from ofusym.proof.arithmetic.sampling import Sampler, Score
from ofusym.proof.arithmetic.space import Point, approximate
from ofusym.proof.budget import tick
from ofusym.proof.matrices import spectra
from ofusym.proof.matrices.family import Matrix, sampled
from ofusym.proof.matrices.norms import Norm
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, refuted

_SWITCHED = 6  # states
NO_NORM = "so no V can contract"


class Expansion:
    """For Euler's step."""

    def __init__(self, system: System, jacobian: Matrix) -> None:
        self._system, self._jacobian, self._size = system, jacobian, len(system.states)
        self._sampler = Sampler(system.space, system.drift.expressions, system.states)
        waves = (node for node in nodes(*jacobian.values()) if isinstance(node, Sin | Cos))
        self._waves = [wave for wave in waves if Degree(symbols(wave))(wave.args[0]) <= 1]
        self._step = constant_range(system.eps)
        self._count = max(8, min(400, 400_000 // self._size**2))

    def _slopes(self, rows: np.ndarray) -> np.ndarray:
        return sampled(self._jacobian, self._size, self._sampler, rows)

    def _moves(self, rows: np.ndarray) -> np.ndarray:
        """The step's Jacobian at each row, in floats."""
        return np.eye(self._size) + to_float(self._system.step) * self._slopes(rows)

    def _worst(self, measure: Score) -> np.ndarray:
        """The rows at which a measure of the step's Jacobian seems to reach one."""
        rounds = 8 if self._size < 4 else 20
        rows, scores = self._sampler.climb(lambda rows: measure(self._moves(rows)), self._count, rounds)
        return rows[scores > 1 - 1e-12]

    def of_norm(self, norm: Norm) -> Iterator[Verdict]:
        """Pairs of states that one step does not bring closer."""
        idle = set(self._sampler.variables) - symbols(*self._jacobian.values())
        plain = {x: self._system.space.axes[x].typical()[1] for x in idle}
        for found in self._sampler.rounded(self._worst(norm.gains)):
            point = found | plain
            move = self._moves(np.array([[approximate(v) for v in point.values()]]))[0]
            yield from self._beside(norm, point, move)

    def _beside(self, norm: Norm, point: Point, move: np.ndarray) -> Iterator[Verdict]:
        for other in self._neighbours(point, norm.stretched(move)):
            if (factor := self._stretch(norm, point, other)) >= 1:
                claim = f"one step multiplies V by {verdicts.at_least(factor, 6):g} for the difference {{}}"
                yield refuted(claim, verdicts.between(point, other))

    def _neighbours(self, point: Point, direction: np.ndarray) -> Iterator[Point]:
        axes, direction = self._system.space.axes, direction / abs(direction).max()
        for digits, shift in ((2, 0), (2, 2), (5, 4), (5, 7), (9, 10)):
            for side in (1, -1):
                offsets = (side * sp.Rational(f"{value:.{digits}f}") / 10**shift for value in direction)
                moved = {x: point[x] + offset for x, offset in zip(self._system.states, offsets, strict=True)}
                if all(axes[x].contains(value) for x, value in moved.items()):
                    yield point | moved

    def _stretch(self, norm: Norm, a: Point, b: Point) -> fmpq:
        """A lower bound on the factor by which one step multiplies the distance."""
        first, second = Rewrite(a), Rewrite(b)
        after = norm.powered([first(mean) - second(mean) for mean in self._system.mean.values()])
        factor = constant_range(after) / constant_range(
            norm.powered([a[x] - b[x] for x in self._system.states])
        )
        return (factor if norm.power == 1 else intervals.sqrt(factor)).low

    def _bounds_at(self, point: Point) -> spectra.Bounds:
        """The Jacobian at a point and at the smooth points beside it, with sin(π) and the like exact."""
        rewrite = Rewrite(point)
        known = point | {wave: rewrite(wave) for wave in self._waves}
        values = at_point(known, both_sides=True)
        return {position: values(entry) for position, entry in self._jacobian.items()}

    def by_switching(self) -> Iterator[Verdict]:
        """Two Jacobians that each shrink differences, but not when they take turns."""
        if not 1 < self._size <= _SWITCHED:
            return
        parameters = {parameter.symbol for parameter in self._system.model.parameters}
        is_constant = np.array([x in parameters for x in self._sampler.variables])
        rows = self._sampler.draw(400)
        if not is_constant.any():
            yield from self._turns(self._extremes(rows))
            return
        for plant in np.unique(self._extremes(rows) * is_constant, axis=0):
            yield from self._turns(self._extremes(np.where(is_constant, plant, rows)))

    def _extremes(self, rows: np.ndarray) -> np.ndarray:
        """A few rows whose Jacobians lie far apart."""
        directions = self._sampler.random.normal(size=(self._size**2, 8))
        along = self._moves(rows).reshape(len(rows), -1) @ directions
        return rows[np.unique([along.argmax(axis=0), along.argmin(axis=0)])[:10]]

    def _turn_moves(self, rows: np.ndarray) -> np.ndarray:
        return self._moves(rows)

    def _turn_bounds(self, point: Point) -> spectra.Bounds:
        return self._bounds_at(point)

    def _turns(self, rows: np.ndarray) -> Iterator[Verdict]:
        moves, points = self._turn_moves(rows), [self._sampler.exact(row, 6) for row in rows]
        speed = abs(np.linalg.eigvals(moves) - 1).max()
        for first, second, counts in spectra.unstable_turns(moves, speed):
            a, b = points[first], points[second]
            if spectra.turns_grow(self._turn_bounds(a), self._turn_bounds(b), counts, self._size, self._step):
                claim = f"small differences grow when turns of {counts[0]} and {counts[1]} steps alternate"
                yield refuted(f"{claim} {{}}, {NO_NORM}", verdicts.between(a, b), True)

    def _persists(self, bounds: spectra.Bounds) -> bool:
        return spectra.steps_persist(bounds, self._size, self._step)

    def of_every_norm(self) -> Iterator[Verdict]:
        if self._size <= spectra.LARGEST:
            yield from self._at_points()
            yield from self._in_limits()

    def _suspects(self, entries: list[sp.Expr]) -> Iterator[Point]:
        worst = self._worst(lambda moves: abs(np.linalg.eigvals(moves)).max(axis=1))
        yield from self._sampler.rounded(worst)
        yield from (point for point, _ in islice(paths.special_points(entries, self._system.space), 40))

    def _at_points(self) -> Iterator[Verdict]:
        entries = list(self._jacobian.values())
        used = symbols(*entries)
        for point in self._suspects(entries):
            if self._persists(self._bounds_at(point)):
                yield persistence({x: value for x, value in point.items() if x in used})

    def _in_limits(self) -> Iterator[Verdict]:
        candidates = paths.candidates(list(self._jacobian.values()), self._system.space)
        for path in islice(candidates, 400 // self._size**2 + 4):
            tick()
            tail = path.tail(both_sides=True)
            limits = {position: tail(entry).limit for position, entry in self._jacobian.items()}
            if all(limit.is_finite for limit in limits.values()) and self._persists(limits):
                claim = f"the pull between nearby states fails {{}}, {NO_NORM}"
                yield refuted(claim, verdicts.along(path), True)


def persistence(point: Point) -> Verdict:
    return refuted(f"some small differences do not shrink {{}}, {NO_NORM}", verdicts.at(point), True)


def around_circle(system: System, x: sp.Symbol) -> Verdict:
    """The two ends of a periodic range are one state, and the drift either agrees there or tears it apart."""
    axis = system.space.axes[x]
    change, pairs = continuity.seam_ends(system.velocity[x], x, system.space)
    for a, b in pairs:
        turns = abs(at_point(a)(change * system.eps / (axis.high - axis.low)))
        if turns.is_zero:
            claim = f"{x.name} is periodic: a whole turn {{}} stays a whole turn, {NO_NORM}"
            return refuted(claim, verdicts.between(a, b), True)
        if turns.is_finite and turns.low.ceil() > turns.high.floor():
            claim = f"the drift of {x.name} tears neighbours apart at its seam, {{}}, {NO_NORM}"
            return refuted(claim, verdicts.between(a, b), True)
    return verdicts.undecided(f"{x.name} is periodic, and its drift may wrap the circle onto a point")
