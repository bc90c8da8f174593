"""V(x - y + eps·(f(x) - f(y))) <= (1 - eps·c)·V(x - y).

For a norm V and a continuous f on a box, that is ‖I + eps·∂f/∂x‖ <= 1 - eps·c wherever the slope exists.
"""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.arithmetic.evaluation import at_point, to_fmpq
from ofusym.proof.arithmetic.intervals import to_float
from ofusym.proof.budget import optional
from ofusym.proof.conditions.expansion import Expansion, around_circle
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices.certificates import Certificate, certify, largest_step, tiny_step
from ofusym.proof.matrices.family import Family, Matrix, jacobian
from ofusym.proof.matrices.norms import Norm, Polyhedral
from ofusym.proof.matrices.search import find_norm
from ofusym.proof.matrices.shapes import Growth, homogeneous_degree
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, first_failure, proved, undecided


def line_to_paste(norm: Norm, variables: Sequence[sp.Symbol]) -> str:
    return f"lyapunov = {norm.text([x.name for x in variables])}"


class Contraction:
    """Chooses the V to judge, and judges Euler's step in it. Other steps override the last methods."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._walled = [i for i, x in enumerate(system.states) if x in system.walls]
        # The proof, once there is one, whether in the model's own norm or in one that was found.
        self.certificate: Certificate | None = None

    @lazy
    def _jacobian(self) -> Matrix:
        return jacobian(self._system.drift.gradients, self._system.states)

    @lazy
    def family(self) -> Family:
        return Family(self._jacobian, len(self._system.states), self._system.domain)

    @lazy
    def _given(self) -> Norm | None:
        """The model's V if it is a norm, or its root if it is a norm's square."""
        system = self._system
        if (lyapunov := system.lyapunov_anywhere) is None:
            return None
        shape = Growth(system.domain, system.states, is_algebraic=True).shape(lyapunov)
        return shape.norm if shape and shape.is_pure and shape.power in (1, 2) else None

    def _may_be_another_norm(self) -> bool:
        """If so, a proof in some other norm would not be a verdict on the model's own."""
        system = self._system
        lyapunov = system.lyapunov_anywhere
        if lyapunov is None or len(system.states) == 1 or len(symbols(lyapunov)) < len(system.states):
            return False
        for x in system.states:
            forth, back = (
                at_point({y: sp.Integer(side * (y == x)) for y in system.states})(lyapunov)
                for side in (1, -1)
            )
            if forth.high <= 0 or (forth - back).sign:
                return False
        form = Growth(system.domain, system.states, is_algebraic=True).quadratic_part(lyapunov)
        if form and all(entry.is_Rational for entry in form.values()) and len(system.states) <= exact.SMALL:
            matrix = exact.dense(
                {position: to_fmpq(entry) for position, entry in form.items()}, len(system.states)
            )
            if not exact.is_definite(matrix):
                return False
        return homogeneous_degree(lyapunov) in (1, 2)

    def survives_walls(self, norm: Norm) -> bool:
        return all(norm.ignores_sign(i) for i in self._walled)

    def decide(self) -> Verdict:
        if self._system.domain.periodic and (verdict := self._on_circle()):
            return verdict
        flaw = self._flaw()
        if flaw and flaw.is_refuted:
            return replace(flaw, reason=f"{flaw.reason}, so no V can contract", for_every_lyapunov=True)
        if not flaw and (proof := self._by_proof()):
            return proof
        verdict = self._by_witness() or flaw or undecided(self._obstacle())
        return verdict if flaw else self._with_advice(verdict)

    def _by_proof(self) -> Verdict | None:
        # Splitting a family's variables is slow when it is hopeless.
        if self.family.shared and self.family.size <= 4 and self._against_every_norm:
            return None
        if self._given:
            found = self._certify(self._given)
            return self._proved(found) if found else None
        if self._may_be_another_norm() or not (found := self._found):
            return None
        return replace(self._proved(found), lyapunov=line_to_paste(found.norm, self._system.states))

    def _by_witness(self) -> Verdict | None:
        if self._given and (pair := next(self._expansion.of_norm(self._given), None)):
            with optional():
                return replace(pair, for_every_lyapunov=bool(self._against_every_norm))
            return pair
        return self._against_every_norm or next(self._expansion.by_switching(), None)

    @lazy
    def _against_every_norm(self) -> Verdict | None:
        return next(self._expansion.of_every_norm(), None)

    def _obstacle(self) -> str:
        if self._given:
            return "could neither prove that every step shrinks V, nor find two states for which one does not"
        if self._may_be_another_norm():
            return "V may be a norm, but is not quadratic, nor a sum or a maximum of one abs for each state"
        return (
            "found no quadratic, weighted l1 or weighted max norm that contracts, and no proof that none does"
        )

    @lazy
    def _found(self) -> Certificate | None:
        return self._search(self._walled) or (self._search([]) if self._walled else None)

    def _proved(self, certificate: Certificate) -> Verdict:
        self.certificate = certificate
        rate, norm = to_float(self._stated_rate(certificate)), certificate.norm
        reason = f"differences shrink at the rate {rate:g}"
        if isinstance(norm, Polyhedral):
            reason += "; V is not smooth"
        if not self.survives_walls(norm):
            reason += "; that is before the walls, which can stretch this norm"
        verdict = proved(reason, rate)
        with optional():
            return self._with_step(verdict, certificate)
        return verdict

    def _with_step(self, verdict: Verdict, certificate: Certificate) -> Verdict:
        if not self._has_largest_step():
            return verdict
        return replace(verdict, largest_step=to_float(largest_step(certificate)))

    def _with_advice(self, verdict: Verdict) -> Verdict:
        """Add another norm that works, or else a shorter step that does."""
        states = self._system.states
        with optional():
            if not verdict.for_every_lyapunov and (found := self._found):
                self.certificate = found
                return replace(verdict, lyapunov=line_to_paste(found.norm, states))
            if self._has_largest_step() and (found := self._at_shorter_step(tiny_step(self.family))):
                return self._with_step(verdict, found)
        return verdict

    def _at_shorter_step(self, step: fmpq) -> Certificate | None:
        if step >= self._system.step:
            return None
        return (
            certify(self.family, self._given, step)
            if self._given
            else find_norm(self.family, step, self._walled)
        )

    # What depends on the kind of step.

    def _on_circle(self) -> Verdict | None:
        return first_failure(around_circle(self._system, x) for x in self._system.domain.periodic)

    def _flaw(self) -> Verdict | None:
        """What bars a proof. If it is a refutation, it rules out every V."""
        return first_failure(self._system.drift.regularity())

    def _certify(self, norm: Norm) -> Certificate | None:
        return certify(self.family, norm, self._system.step)

    def _search(self, walled: list[int]) -> Certificate | None:
        return find_norm(self.family, self._system.step, walled)

    def _stated_rate(self, certificate: Certificate) -> fmpq:
        return certificate.rate

    def _has_largest_step(self) -> bool:
        return self._system.has_free_step

    @lazy
    def _expansion(self) -> Expansion:
        return Expansion(self._system, self._jacobian)
