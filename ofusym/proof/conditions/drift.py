"""The drift conditions: V -> ∞, and outside some ball V falls at a rate c, by steps or in the limit.

Only the unbounded states matter, since the walls keep the others within a constant. A V that grows
like a power of a norm is judged through that norm, by the first of these that applies:

1. Far out f is A·x plus less, and the noise is sublinear: every I + eps·A shrinks the norm.
2. The change in the squared norm is a quadratic form plus less: that form is negative.
3. The leading coefficients of the change are negative on every cone.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.language.calculus import Degree
from ofusym.proof import verdicts
from ofusym.proof.arithmetic import algebra, intervals
from ofusym.proof.arithmetic.algebra import Rewrite, nodes, symbols
from ofusym.proof.arithmetic.intervals import ONE, exactly
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.budget import TooLarge, optional
from ofusym.proof.conditions import changes, cones, exponential, forms
from ofusym.proof.conditions.contraction import line_to_paste
from ofusym.proof.conditions.escape import escapes, strongest
from ofusym.proof.conditions.far_field import FarField
from ofusym.proof.matrices.certificates import certify, tiny_step
from ofusym.proof.matrices.family import Family
from ofusym.proof.matrices.norms import Norm, Quadratic, euclidean
from ofusym.proof.matrices.search import find_norm
from ofusym.proof.matrices.shapes import Shape
from ofusym.proof.verdicts import Verdict, proved, refuted, undecided

_SLACK = fmpq(95, 100)  # leaves room for the terms of lower order
_KINKS = (fn.Abs, fn.Min, fn.Max, fn.Where, fn.Sign, fn.Atan2, fn.Sqrt, fn.Power, fn.Asin, fn.Acos)


class Drift:
    """One of the two conditions."""

    def __init__(self, far: FarField, in_limit: bool) -> None:
        self._far, self._system, self._in_limit = far, far.system, in_limit
        # The bare inequality in the generator needs V's second derivatives, and ignores the walls.
        self._is_bare = in_limit

    def decide(self) -> Verdict:
        system = self._system
        for part in (system.drift, system.noise):
            if not part.is_defined_far_out or not (self._far.variables or part.defined.is_proved):
                return undecided(part.defined.reason)
        if not self._far.variables:
            return proved("every state is bounded")
        if system.lyapunov is None:
            found = self._quick_find() or self._escape() or self._slow_find()
            return found or undecided(
                "found no V that works, and no proof that none does; add a 'lyapunov' line"
            )
        verdict = self._judge(system.lyapunov.expressions[0], system.lyapunov.defined)
        if verdict.is_proved:
            return verdict
        with optional():
            if escape := self._escape():
                if verdict.is_refuted:
                    return replace(verdict, for_every_lyapunov=True, diverges=escape.diverges)
                return escape
            if found := self._quick_find() or self._slow_find():
                return replace(verdict, lyapunov=found.lyapunov)
        return verdict

    def _escape(self) -> Verdict | None:
        return strongest(escapes(self._system, self._far.linear, self._in_limit))

    def _proved(self, rate: fmpq) -> Verdict:
        """`rate` is a supremum of the rates that hold."""
        shown = verdicts.at_least(_SLACK * min(rate, 1 / self._system.step), 2)
        return proved(f"far out, V falls at the rate {shown:g}", shown)

    def _step(self, family: Family) -> fmpq:
        return min(tiny_step(family), self._system.step) if self._in_limit else self._system.step

    def _raised(self, rate: fmpq, exponent: fmpq) -> fmpq:
        """From the rate of a function to that of its power."""
        if self._in_limit:
            return rate * exponent
        step = exactly(self._system.step)
        kept = intervals.maximum(ONE - step * exactly(rate), intervals.ZERO)
        return ((ONE - intervals.power(kept, exactly(exponent))) / step).low

    # Searching for a V.

    def _norms(self) -> Iterator[tuple[Norm, fmpq]]:
        far, known = self._far, self._far.contraction.certificate
        if known and known.norm.size == len(far.variables) and self._suits(known.norm) and far.has_tangents:
            yield known.norm, known.rate
        for family in far.families():
            if found := find_norm(family, self._step(family), far.walled, smooth=self._is_bare, polish=False):
                yield found.norm, found.rate

    def _suits(self, norm: Norm) -> bool:
        is_smooth_enough = isinstance(norm, Quadratic) or not self._is_bare
        return is_smooth_enough and all(norm.ignores_sign(i) for i in self._far.walled)

    def _quick_find(self) -> Verdict | None:
        for norm, rate in self._norms():
            return replace(self._proved(rate), lyapunov=line_to_paste(norm, self._far.variables))
        return None

    def _slow_find(self) -> Verdict | None:
        variables = self._far.variables
        for norm in self._guesses():
            shape = Shape(norm, fmpq(1), True, norm.powered(variables), 2)
            if rate := self._by_form(shape) or self._by_cones(norm.of(variables), shape):
                return replace(self._proved(rate), lyapunov=line_to_paste(norm, variables))
        if self._admits_exponential() and (found := exponential.propose(self._system)):
            line, rate = found
            return replace(
                self._proved(exponential.in_steps(self._system, rate, self._in_limit)), lyapunov=line
            )
        return None

    def _guesses(self) -> Iterator[Norm]:
        yield euclidean(len(self._far.variables))
        # Noise that grows with the state may still be weak beside the contraction.
        if (known := self._far.contraction.certificate) and known.norm.size == len(self._far.variables) > 1:
            yield from [known.norm] if isinstance(known.norm, Quadratic) and self._suits(known.norm) else []

    # Judging the model's own V.

    def _judge(self, lyapunov: sp.Expr, defined: Verdict) -> Verdict:
        domain = self._system.domain
        if not defined.is_proved:
            return undecided(defined.reason)
        if self._admits_exponential() and (rate := exponential.judge(self._system, lyapunov)):
            return self._proved(exponential.in_steps(self._system, rate, self._in_limit))
        shape = self._far.growth.shape(lyapunov)
        if shape is None and (ray := cones.stays_bounded(lyapunov, domain)):
            return refuted("V does not tend to infinity {}", verdicts.along(ray))
        if shape and not self._is_bare and not self._suits(shape.norm):
            return undecided(
                "the walls can stretch this V; use one with no cross terms in the states that have walls"
            )
        if shape and (rate := self._by_families(shape) or self._by_form(shape)):
            return self._proved(rate)
        if ray := self._failing_ray(lyapunov, shape):
            return refuted("V does not fall at any fixed rate {}", verdicts.along(ray))
        if not (shape or cones.tends_to_infinity(lyapunov, domain)):
            return undecided("could not show that V tends to infinity")
        if rate := self._by_cones(lyapunov, shape):
            return self._proved(rate)
        if self._is_bare and not self._is_smooth(shape.core if shape else lyapunov):
            return undecided("V has corners however far out, where the limit needs its second derivatives")
        return undecided("could not settle the sign of V's expected change in every direction")

    def _admits_exponential(self) -> bool:
        return True

    def _failing_ray(self, lyapunov: sp.Expr, shape: Shape | None) -> Path | None:
        bounds = self._lower_bounds(lyapunov, shape)
        return next(
            filter(None, (cones.fails_to_decay(*bound, self._system.domain) for bound in bounds)), None
        )

    def _is_polynomial(self, expression: sp.Expr) -> bool:
        return Degree(self._system.states)(expression) < 100

    def _is_smooth(self, expression: sp.Expr) -> bool:
        """Twice differentiable outside some ball."""
        domain = self._system.domain
        for node in nodes(expression):
            if isinstance(node, _KINKS) and symbols(node):
                gap = node.args[0] - node.args[1] if isinstance(node, fn.Min | fn.Max) else node.args[0]
                is_plain = not isinstance(node, fn.Asin | fn.Acos | fn.Atan2)
                if not (
                    is_plain and (domain.range(gap).sign or cones.tends_to_infinity(fn.Abs(gap), domain))
                ):
                    return False
        return True

    def _by_families(self, shape: Shape) -> fmpq | None:
        far, known = self._far, self._far.contraction.certificate
        if self._is_bare:
            # Here the derivatives of V's smaller terms count too, so there may be none but a polynomial's.
            degree = Degree(self._system.states)(shape.core)
            if degree != shape.core_power or not symbols(shape.core) <= set(far.variables):
                return None
        if known and known.norm.is_like(shape.norm) and far.has_tangents:
            return self._raised(known.rate, shape.power)
        for family in far.families():
            if found := certify(family, shape.norm, self._step(family), polish=False):
                return self._raised(found.rate, shape.power)
        return None

    def _squared_change(self, shape: Shape) -> tuple[sp.Expr, sp.Expr] | None:
        """The change per unit time of something like the squared norm, and that thing.

        By concavity, a rate for it gives one for any power of the norm up to the second.
        """
        if not isinstance(shape.norm, Quadratic) or shape.power > 2:
            return None
        if not self._in_limit:
            square = shape.norm.powered(self._far.variables)
            return changes.polynomial_change(self._system, square) / self._system.eps, square
        if shape.core_power == 2 and self._is_smooth(shape.core):
            return changes.generator(self._system, shape.core), shape.core
        return None

    def _by_form(self, shape: Shape) -> fmpq | None:
        if (squared := algebra.if_small(self._squared_change, shape, None)) is None:
            return None
        with suppress(TooLarge):
            if rate := forms.decay_rate(squared[0], squared[1], self._far.growth, self._system.domain):
                return self._raised(rate, shape.power / 2)
        return None

    def _upper_bounds(
        self, lyapunov: sp.Expr, shape: Shape | None
    ) -> Iterator[tuple[sp.Expr, sp.Expr, fmpq]]:
        """Changes per unit time, the functions that change, and the powers of those that V grows like."""
        system, variables = self._system, self._far.variables
        if shape and (squared := algebra.if_small(self._squared_change, shape, None)):
            yield squared[0], squared[1], shape.power / 2
        if self._in_limit:
            if self._is_smooth(lyapunov):
                yield changes.generator(system, lyapunov), lyapunov, fmpq(1)
        elif shape and shape.power <= 2:
            change = Rewrite({})(changes.norm_change_bound(system, shape.norm, variables))
            yield change / system.eps, shape.norm.of(variables), shape.power
            if len(variables) == 1 and shape.power <= 1 and system.noise_rows[x := variables[0]]:
                yield changes.size_change_bound(system, x) / system.eps, fn.Abs(x), shape.power
        elif shape and isinstance(shape.norm, Quadratic):
            half = int((shape.power / 2).ceil())
            moment = shape.norm.powered(variables) ** half
            yield changes.polynomial_change(system, moment) / system.eps, moment, shape.power / (2 * half)
        elif not system.walls and self._is_polynomial(lyapunov):
            yield changes.polynomial_change(system, lyapunov) / system.eps, lyapunov, fmpq(1)

    def _by_cones(self, lyapunov: sp.Expr, shape: Shape | None) -> fmpq | None:
        for change, size, exponent in self._upper_bounds(lyapunov, shape):
            if rate := cones.decay_rate(change, size, self._system.domain):
                return self._raised(rate, exponent)
        return None

    def _lower_bounds(self, lyapunov: sp.Expr, shape: Shape | None) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """Changes, and the functions that change, such that V does not fall where they do not."""
        system, variables = self._system, self._far.variables
        if self._in_limit:
            yield changes.generator(system, lyapunov), lyapunov
        elif shape and shape.power >= 1:
            size = shape.norm.powered(variables)
            yield shape.norm.powered(changes.landing(system, variables)) - size, size
            is_clipped = any(system.walls.get(x) == "clipped" for x in variables)
            if isinstance(shape.norm, Quadratic) and shape.power >= 2 and not is_clipped:
                moment = size ** int((shape.power / 2).floor())
                yield changes.polynomial_change(system, moment), moment
        elif not system.walls and self._is_polynomial(lyapunov):
            yield changes.polynomial_change(system, lyapunov), lyapunov
