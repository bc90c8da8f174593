"""Witnesses against contraction, for one norm or for every V.

Suppose that V, within constant factors of a norm, contracts by κ < 1. Fix x. Then the map
z -> z + eps·(f(x + z) - f(x)) draws every z to zero at the rate κ, so I + eps·∂f/∂x has a bounded
norm and a spectral radius of at most κ. A jump, an unbounded slope, or eigenvalues that reach or
approach the unit circle therefore rule out every V. So does a product of such matrices that grows,
if they share their parameters: V may differ from one plant to another, as a run never changes them.
"""

from collections.abc import Iterator
from itertools import chain, islice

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
_NO_NORM = "so no V can contract"


class Expansion:
    def __init__(self, system: System, jacobian: Matrix) -> None:
        self._system, self._jacobian, self._size = system, jacobian, len(system.states)
        self._sampler = Sampler(system.space, system.drift.expressions, system.states)
        waves = (node for node in nodes(*jacobian.values()) if isinstance(node, Sin | Cos))
        self._waves = [wave for wave in waves if Degree(symbols(wave))(wave.args[0]) <= 1]
        self._count = max(8, min(400, 400_000 // self._size**2))

    def _moves(self, rows: np.ndarray) -> np.ndarray:
        slopes = sampled(self._jacobian, self._size, self._sampler, rows)
        return np.eye(self._size) + to_float(self._system.step) * slopes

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
            direction = norm.stretched(self._moves(np.array([[approximate(v) for v in point.values()]]))[0])
            for other in self._neighbours(point, direction / abs(direction).max()):
                if (factor := self._stretch(norm, point, other)) >= 1:
                    claim = (
                        f"one step multiplies V by {verdicts.at_least(factor, 6):g} for the difference {{}}"
                    )
                    yield refuted(claim, verdicts.between(point, other))

    def _neighbours(self, point: Point, direction: np.ndarray) -> Iterator[Point]:
        axes = self._system.space.axes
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

    def _turns(self, rows: np.ndarray) -> Iterator[Verdict]:
        moves, points = self._moves(rows), [self._sampler.exact(row, 6) for row in rows]
        speed = abs(np.linalg.eigvals(moves) - 1).max()
        for first, second, counts in spectra.unstable_turns(moves, speed):
            a, b, step = points[first], points[second], constant_range(self._system.eps)
            if spectra.turns_grow(self._bounds_at(a), self._bounds_at(b), counts, self._size, step):
                claim = f"small differences grow when turns of {counts[0]} and {counts[1]} steps alternate"
                yield refuted(f"{claim} {{}}, {_NO_NORM}", verdicts.between(a, b), True)

    def of_every_norm(self) -> Iterator[Verdict]:
        if self._size > spectra.LARGEST:
            return
        space, step = self._system.space, constant_range(self._system.eps)
        entries = list(self._jacobian.values())
        used = symbols(*entries)
        worst = self._worst(lambda moves: abs(np.linalg.eigvals(moves)).max(axis=1))
        special = (point for point, _ in islice(paths.special_points(entries, space), 40))
        for point in chain(self._sampler.rounded(worst), special):
            if spectra.steps_persist(self._bounds_at(point), self._size, step):
                witness = verdicts.at({x: value for x, value in point.items() if x in used})
                yield refuted(f"some small differences do not shrink {{}}, {_NO_NORM}", witness, True)
        for path in islice(paths.candidates(entries, space), 400 // self._size**2 + 4):
            tick()
            tail = path.tail(both_sides=True)
            limits = {position: tail(entry).limit for position, entry in self._jacobian.items()}
            if all(limit.is_finite for limit in limits.values()) and spectra.steps_persist(
                limits, self._size, step
            ):
                yield refuted(
                    f"the pull between nearby states fails {{}}, {_NO_NORM}", verdicts.along(path), True
                )


def around_circle(system: System, x: sp.Symbol) -> Verdict:
    """The two ends of a periodic range are one state, and the drift either agrees there or tears it apart."""
    axis = system.space.axes[x]
    change, pairs = continuity.seam_ends(system.velocity[x], x, system.space)
    for a, b in pairs:
        turns = abs(at_point(a)(change * system.eps / (axis.high - axis.low)))
        if turns.is_zero:
            claim = f"{x.name} is periodic: a whole turn {{}} stays a whole turn, {_NO_NORM}"
            return refuted(claim, verdicts.between(a, b), True)
        if turns.is_finite and turns.low.ceil() > turns.high.floor():
            claim = f"the drift of {x.name} tears neighbours apart at its seam, {{}}, {_NO_NORM}"
            return refuted(claim, verdicts.between(a, b), True)
    return verdicts.undecided(f"{x.name} is periodic, and its drift may wrap the circle onto a point")
