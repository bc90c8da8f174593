"""Contraction of the equation itself, between paths that stay within the ranges.

With nothing held, V(x - y) must fall at the rate c at every instant. For a norm that is μ(∂f/∂x) <= -c,
where the logarithmic norm μ(A) is at most (‖I + tA‖ - 1)/t for any t > 0: a certificate at a tiny step.
Lowering a diagonal entry cannot raise μ in a norm that ignores the sign of that coordinate, so damping
without bound, as in -x³, is replaced by its weakest value.

With something held, a whole step must multiply V(x - y) by exp(-c·eps) at most. The difference of two
paths obeys δ' = A·δ + B·δ(0), with A and B averages of the slopes of F in z and in z₀. That is bounded
in `loops`; or else μ(A) <= -a and ‖B‖ < a suffice, however stiff or steep A is. For one state
with A <= a, δ lies between the solutions of δ' = a·δ + B·δ(0) from zero and from δ(0), or between one of
them and zero, so there B may be a strong feedback.
"""

import sympy as sp
from flint import fmpq

from ofusym.proof import continuity, verdicts
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import to_sympy
from ofusym.proof.arithmetic.intervals import LIMIT, ONE, decimal_above, decimal_below, exactly
from ofusym.proof.conditions.contraction import Contraction
from ofusym.proof.conditions.expansion import NO_NORM, Expansion
from ofusym.proof.flow.expansion import FlowExpansion, HeldExpansion
from ofusym.proof.flow.hold import Hold
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices import loops, spectra
from ofusym.proof.matrices.certificates import Certificate, certify, tiny_step
from ofusym.proof.matrices.family import Family, Matrix
from ofusym.proof.matrices.norms import Norm, euclidean
from ofusym.proof.matrices.search import find_norm
from ofusym.proof.matrices.transitions import response
from ofusym.proof.regularity import Domain
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, first_failure, refuted, undecided


class _LogNorm:
    """Proofs that μ(A) <= -c, for a matrix whose diagonal need not be bounded below."""

    def __init__(self, matrix: Matrix, size: int, domain: Domain) -> None:
        self._steep = [i for i in range(size) if not domain.range(matrix.get((i, i), sp.S.Zero)).is_finite]
        weakest = {(i, i): _weakest(matrix[i, i], domain) for i in self._steep}
        self._family = Family({**matrix, **weakest}, size, domain)

    def certify(self, norm: Norm) -> Certificate | None:
        if not all(norm.ignores_sign(i) for i in self._steep):
            return None
        return certify(self._family, norm, tiny_step(self._family))

    def search(self, walled: list[int]) -> Certificate | None:
        return find_norm(self._family, tiny_step(self._family), {*walled, *self._steep})


def _weakest(entry: sp.Expr, domain: Domain) -> sp.Expr:
    """With the unbounded terms at their supremum, if they have one."""
    steep = sp.Add(*(term for term in sp.Add.make_args(entry) if not domain.range(term).is_finite))
    top = domain.supremum(steep)
    return entry - steep + to_sympy(decimal_above(top, 10)) if top < LIMIT else entry


def _around_circle(system: System) -> Verdict | None:
    """If the equations cannot tell the two ends of a periodic range apart, paths from them stay apart."""
    for x in system.domain.periodic:
        readings = [x, system.copies[x]] if system.copies else [x]
        seams = (
            continuity.across_seam(name, f, reading, system.space)
            for name, f in system.drift.named.items()
            for reading in readings
        )
        if not first_failure(seams):
            axis = system.space.axes[x]
            claim = f"{x.name} is periodic: a whole turn {{}} stays a whole turn, {NO_NORM}"
            return refuted(claim, verdicts.between({x: axis.low}, {x: axis.high}), True)
    return None


class FlowContraction(Contraction):
    @lazy
    def _log_norm(self) -> _LogNorm:
        return _LogNorm(self._jacobian, len(self._system.states), self._system.domain)

    def _on_circle(self) -> Verdict | None:
        return _around_circle(self._system)

    def _flaw(self) -> Verdict | None:
        drift = self._system.drift
        if not drift.defined.is_proved:
            return drift.defined
        if periodic := self._system.domain.periodic:
            return undecided(f"{periodic[0].name} is periodic, and the equations may differ at its two ends")
        return self._roughness()

    def _roughness(self) -> Verdict | None:
        """A jump that draws states together does no harm, so none refutes."""
        continuous = self._system.drift.continuous
        return (
            None
            if continuous.is_proved
            else undecided(f"a proof needs a continuous drift: {continuous.reason}")
        )

    def _certify(self, norm: Norm) -> Certificate | None:
        return self._log_norm.certify(norm)

    def _search(self, walled: list[int]) -> Certificate | None:
        return self._log_norm.search(walled)

    def _has_largest_step(self) -> bool:
        return False

    @lazy
    def _expansion(self) -> Expansion:
        return FlowExpansion(self._system, self._jacobian)


class HeldContraction(FlowContraction):
    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.system)
        self._hold = hold

    @lazy
    def _loop(self) -> loops.Loop:
        return self._hold.tangents(self._system.states)

    @lazy
    def _log_norm(self) -> _LogNorm:
        return _LogNorm(self._loop.live, self._loop.size, self._loop.domain)

    def _on_circle(self) -> Verdict | None:
        return _around_circle(self._hold.within)

    def _roughness(self) -> Verdict | None:
        hold = self._hold
        if not hold.within.drift.defined.is_proved:
            return undecided(f"a step may fail on its way: {hold.within.drift.defined.reason}")
        if hold.drift.continuous.is_proved:
            return None
        if self._system.drift.continuous.is_refuted and self._passes_on_jumps():
            return self._system.drift.continuous
        return super()._roughness() or undecided(
            "could not show that the drift is continuous in what is held"
        )

    def _passes_on_jumps(self) -> bool:
        """Whether a jump in f must be one in the step: F is g(z) + k(z₀), and no k is lost on the way."""
        hold, loop = self._hold, self._loop
        if not hold.within.drift.continuous.is_proved or not self._system.walls.keys().isdisjoint(
            hold.flowing
        ):
            return False
        if not symbols(*loop.live.values()).isdisjoint(hold.within.copies.values()):
            return False
        if loop.size == 1 and not first_failure(hold.within.drift.regularity()):
            return True
        slopes = {position: loop.domain.range(entry) for position, entry in loop.live.items()}
        integral = response(slopes, {(i, i): ONE for i in range(loop.size)}, loop.size, loop.step)
        return bool(spectra.balls(integral, loop.size).det() != 0)

    def _certify(self, norm: Norm) -> Certificate | None:
        proofs = filter(None, (loops.certify_loop(self._loop, norm), self._by_comparison(norm)))
        best = max(proofs, key=lambda proof: proof.rate, default=None)
        return best or self._by_dominance(self._log_norm.certify(norm))

    def _search(self, walled: list[int]) -> Certificate | None:
        if self._loop.size == 1:
            return self._certify(euclidean(1))
        return loops.find_loop_norm(self._loop, walled) or self._by_dominance(self._log_norm.search(walled))

    def _by_comparison(self, norm: Norm) -> Certificate | None:
        loop = self._loop
        if loop.size > 1:
            return None
        weakest = exactly(loop.domain.supremum(loop.live.get((0, 0), sp.S.Zero)))
        held = loop.domain.range(loop.held.get((0, 0), sp.S.Zero))
        integral = response({(0, 0): weakest}, {(0, 0): ONE}, 1, loop.step)[0, 0]
        return self._with_gain(
            norm, max((ONE + (weakest + held) * integral).high, (-held * integral).high, fmpq(0))
        )

    def _by_dominance(self, plant: Certificate | None) -> Certificate | None:
        """From a proof that the plant contracts, if what is held pushes less than the plant pulls."""
        loop = self._loop
        if plant is None or not (held := Family(loop.held, loop.size, loop.domain)).is_bounded:
            return None
        if (push := loops.Sizes(held, plant.norm).largest(held.ranges)) >= plant.rate:
            return None
        return self._with_gain(plant.norm, loops.dominated_gain(plant.rate, push, loop.step))

    def _with_gain(self, norm: Norm, gain: fmpq) -> Certificate | None:
        step = self._system.step
        return Certificate(norm, step, (1 - gain) / step, ()) if gain < 1 else None

    def _stated_rate(self, certificate: Certificate) -> fmpq:
        return decimal_below(loops.rate_of(certificate), 4)

    def _obstacle(self) -> str:
        if not all(family.is_bounded for family in self._loop.families):
            return (
                "the drift has slopes without bound, so the effect of holding for a step could not be bounded"
            )
        return f"{super()._obstacle()}, once the effect of holding for a step is allowed for"

    @lazy
    def _expansion(self) -> Expansion:
        return HeldExpansion(self._hold, self._loop)
