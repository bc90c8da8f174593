"""The drift condition for the equation's own step: E V(x') <= exp(-c·eps)·V(x) outside some ball.

Any of these proves it:

1. LV <= -c·V outside a ball, whatever is held. Let φ be convex, constant on the ball and the identity
   further out. With noise that is bounded in between, Lφ(V) <= -c·φ(V) + b everywhere. So no path explodes
   (Khasminskii), and E V(x') <= exp(-c·eps)·V(x) plus a constant, which a slightly lower rate absorbs.
   Far out V is judged through its norm, so its corners do not matter. `walls` has the rest of the argument.
2. LV(z) <= -a·V(z) + b·V(z₀) far out, with b < a: what is held pushes less than the plant pulls.
3. Far out F is Az + Bz₀ plus less, the noise is sublinear, and that loop shrinks the norm over a step.

V can rise for a moment and still fall over a step, so only the third can refute a V.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import at_point, to_sympy
from ofusym.proof.arithmetic.intervals import decimal_below
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.budget import TooLarge
from ofusym.proof.conditions import changes, forms
from ofusym.proof.conditions.drift import Drift
from ofusym.proof.conditions.escape import strongest
from ofusym.proof.conditions.far_field import FarField
from ofusym.proof.flow import escape
from ofusym.proof.flow.expansion import rounded, stretch
from ofusym.proof.flow.hold import Hold
from ofusym.proof.flow.walls import harsh_wall
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices import loops
from ofusym.proof.matrices.norms import Norm, Quadratic
from ofusym.proof.matrices.shapes import Shape
from ofusym.proof.verdicts import Verdict, undecided

_ANY_DEGREE = 100
_PULLS = (fmpq(1, 10), fmpq(1), fmpq(1, 100), fmpq(10))  # values of (a + b)/2 to try, times the step


class FlowDrift(Drift):
    """`far` is of the equation within a step, in which what is held may take any value."""

    def __init__(self, far: FarField, hold: Hold) -> None:
        super().__init__(far, in_limit=True)
        self._hold, self._is_bare = hold, False

    def decide(self) -> Verdict:
        # A path from far out can reach any state within a step.
        if not self._hold.defined.is_proved:
            return undecided(self._hold.defined.reason)
        verdict = super().decide()
        if verdict.status != "undecided" or verdict.lyapunov:
            return verdict
        if self._harsh_wall is not None:
            return undecided(
                f"could not bound how far {self._harsh_wall.name} is carried past its wall in a step"
            )
        if self._hold.reaches_drift:
            return undecided(f"allowing for what is held over a step, {verdict.reason}")
        return verdict

    def _escape(self) -> Verdict | None:
        return strongest(escape.escapes(self._hold))

    @lazy
    def _harsh_wall(self) -> sp.Symbol | None:
        return harsh_wall(self._far)

    @lazy
    def _scales(self) -> list[sp.Expr]:
        return [scale for x in self._far.variables for scale in self._system.noise_rows[x].values()]

    @lazy
    def _generator_suffices(self) -> bool:
        is_noise_tame = all(self._far.growth.is_below(scale, _ANY_DEGREE) for scale in self._scales)
        return is_noise_tame and self._harsh_wall is None

    def _admits_exponential(self) -> bool:
        """The pull is known only far out, so a step must be all but sure to stay there."""
        system, variables = self._system, self._far.variables
        return (
            len(variables) == 1
            and self._generator_suffices
            and self._far.growth.is_below(system.velocity[variables[0]], 1)
            and all(system.domain.range(scale).is_finite for scale in self._scales)
        )

    # By the linear part.

    def _loops(self) -> Iterator[loops.Loop]:
        with suppress(TooLarge):
            if secants := self._hold.far_secants:
                yield secants
            if secants and symbols(*secants.entries).isdisjoint(secants.domain.states):
                return
        if tangents := self._hold.far_tangents:
            yield tangents

    def _norms(self) -> Iterator[tuple[Norm, fmpq]]:
        if self._generator_suffices:
            yield from super()._norms()
        for loop in self._loops():
            if found := loops.find_loop_norm(loop, self._far.walled):
                yield found.norm, loops.rate_of(found)

    def _by_families(self, shape: Shape) -> fmpq | None:
        if self._generator_suffices and (rate := super()._by_families(shape)):
            return rate
        for loop in self._loops():
            if found := loops.certify_loop(loop, shape.norm):
                return self._raised(loops.rate_of(found), shape.power)
        return None

    def _failing_ray(self, lyapunov: sp.Expr, shape: Shape | None) -> Path | None:
        """Far out V(x')/V(x) tends in probability to a power of the stretch, so Fatou's lemma applies."""
        if shape is None or (loop := escape.constant_far_loop(self._hold)) is None:
            return None
        axes, variables = self._system.space.axes, self._far.variables
        for point, move in escape.worst_points(loop, shape.norm.gains):
            direction = shape.norm.stretched(move)
            for i in self._far.walled:
                direction[i] = np.copysign(direction[i], axes[variables[i]].open_sides[0])
            for speeds in (rounded(direction, 2), rounded(direction, 6)):
                if stretch(shape.norm, loop.changes(at_point(point)), speeds) >= 1:
                    moves = {x: (to_sympy(c), 1) for x, c in zip(variables, speeds, strict=True) if c}
                    return Path(point | {x: axes[x].typical()[1] for x in variables}, moves)
        return None

    # By the generator.

    def _squared_change(self, shape: Shape) -> tuple[sp.Expr, sp.Expr] | None:
        if not isinstance(shape.norm, Quadratic) or shape.power > 2:
            return None
        square = shape.norm.powered(self._far.variables)
        return changes.generator(self._system, square), square

    def _by_form(self, shape: Shape) -> fmpq | None:
        if self._generator_suffices and (rate := super()._by_form(shape)):
            return rate
        with suppress(TooLarge):
            if self._system.copies and self._harsh_wall is None:
                return self._by_dominance(shape)
        return None

    def _by_dominance(self, shape: Shape) -> fmpq | None:
        if (squared := self._squared_change(shape)) is None:
            return None
        hold, step, (change, now) = self._hold, self._system.step, squared
        before = algebra.Rewrite(self._system.copies)(now)
        for pull in (decimal_below(share / step, 1) for share in _PULLS):
            compared = change + to_sympy(pull) * (now - before)
            if margin := forms.decay_rate(compared, now + before, hold.growth, hold.domain):
                gain = loops.dominated_gain(pull + margin, max(pull - margin, fmpq(0)), hold.step)
                if (rate := loops.exponential_rate(gain, step)) > 0:
                    return self._raised(rate, shape.power / 2)
        return None

    def _upper_bounds(
        self, lyapunov: sp.Expr, shape: Shape | None
    ) -> Iterator[tuple[sp.Expr, sp.Expr, fmpq]]:
        if not self._generator_suffices:
            return
        system, variables = self._system, self._far.variables
        if shape and isinstance(shape.norm, Quadratic):
            half = int((shape.power / 2).ceil())
            moment = shape.norm.powered(variables) ** half
            yield changes.generator(system, moment), moment, shape.power / (2 * half)
            if shape.power <= 1:
                size = shape.norm.of(variables)
                yield changes.generator(system, size), size, shape.power
        is_plain = shape or self._is_polynomial(lyapunov)
        if is_plain and symbols(lyapunov).isdisjoint(system.walls) and self._is_smooth(lyapunov):
            yield changes.generator(system, lyapunov), lyapunov, fmpq(1)
