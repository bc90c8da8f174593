"""The dynamics far out, as families of matrices."""

from collections.abc import Iterator

import sympy as sp

from ofusym.proof.budget import TooLarge
from ofusym.proof.conditions.contraction import Contraction
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices.family import Family, Matrix, jacobian
from ofusym.proof.matrices.shapes import Growth
from ofusym.proof.system import System
from ofusym.proof.verdicts import first_failure


class FarField:
    """What the two conditions share: the dynamics far out."""

    def __init__(self, system: System, contraction: Contraction) -> None:
        self.system, self.contraction = system, contraction

    @lazy
    def variables(self) -> list[sp.Symbol]:
        return self.system.domain.unbounded

    @lazy
    def walled(self) -> list[int]:
        return [i for i, x in enumerate(self.variables) if x in self.system.walls]

    @lazy
    def growth(self) -> Growth:
        return Growth(self.system.domain, self.variables)

    @lazy
    def _is_noise_sublinear(self) -> bool:
        rows = self.system.noise_rows
        return all(self.growth.is_below(scale, 1) for x in self.variables for scale in rows[x].values())

    @lazy
    def linear(self) -> Matrix | None:
        if not self._is_noise_sublinear:
            return None
        try:
            return self.growth.linear_part([self.system.velocity[x] for x in self.variables])
        except TooLarge:
            return None

    @lazy
    def _secants(self) -> Family | None:
        return None if self.linear is None else Family(self.linear, len(self.variables), self.system.domain)

    @lazy
    def has_tangents(self) -> bool:
        """Whether f is an average of its Jacobians times x, plus a bounded part, with sublinear noise."""
        system = self.system
        if not self._is_noise_sublinear or first_failure(system.drift.regularity()):
            return False
        return all(system.domain.range(f).is_finite for f in system.at_start)

    @lazy
    def _tangents(self) -> Family | None:
        system, variables = self.system, self.variables
        if not self.has_tangents:
            return None
        if len(variables) == len(system.states):
            return self.contraction.family
        gradients = (system.domain.slopes(system.velocity[x]) for x in variables)
        return Family(jacobian(gradients, variables), len(variables), system.domain)

    def families(self) -> Iterator[Family]:
        if self._secants and self._secants.is_bounded:
            yield self._secants
        if self._tangents and self._tangents.is_bounded:
            yield self._tangents
