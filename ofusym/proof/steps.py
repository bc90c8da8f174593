"""The one place that knows what a step is, and so which arguments judge it."""

from abc import ABC, abstractmethod

from ofusym.proof.conditions.contraction import Contraction
from ofusym.proof.conditions.drift import Drift
from ofusym.proof.conditions.far_field import FarField
from ofusym.proof.conditions.radius import radius
from ofusym.proof.flow.contraction import FlowContraction, HeldContraction
from ofusym.proof.flow.drift import FlowDrift
from ofusym.proof.flow.hold import Hold
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices.norms import Quadratic
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict


class Steps(ABC):
    success: str  # what the theorem's five conditions amount to

    def __init__(self, system: System, contraction: Contraction) -> None:
        self._system, self._contraction = system, contraction
        self._far = FarField(system, contraction)

    def decide_contraction(self) -> Verdict:
        return self._contraction.decide()

    def walls_stretch(self) -> bool:
        """Whether the walls can undo the contraction that was proved."""
        certificate = self._contraction.certificate
        return bool(certificate and not self._contraction.survives_walls(certificate.norm))

    def limit_drift(self) -> Verdict:
        return Drift(self._far, in_limit=True).decide()

    @abstractmethod
    def drift(self) -> Verdict: ...

    @abstractmethod
    def defined(self) -> Verdict:
        """Whether every step can be taken."""

    @abstractmethod
    def radius(self, horizon: float, delta: float) -> float | None: ...


class EulerSteps(Steps):
    """x + eps·f + sqrt(eps)·S·ξ, which is also what `next` means."""

    success = "the regret theorem applies"

    def __init__(self, system: System) -> None:
        super().__init__(system, Contraction(system))

    def drift(self) -> Verdict:
        return Drift(self._far, in_limit=False).decide()

    def defined(self) -> Verdict:
        return self._system.defined

    def radius(self, horizon: float, delta: float) -> float | None:
        certificate = self._contraction.certificate
        if certificate is None or self.walls_stretch():
            return None
        return radius(self._system, certificate, horizon, delta)


class FlowSteps(Steps):
    """The equation, followed for the time eps with the actions and the `next` states held."""

    # The theorem itself is about Euler's steps.
    success = "the equation meets the regret theorem's five conditions"

    def __init__(self, system: System) -> None:
        super().__init__(system, FlowContraction(system))
        self._hold = Hold(system)

    def decide_contraction(self) -> Verdict:
        # The far field keeps the contraction of the loop with nothing held, which is the limit's.
        if self._hold.reaches_drift:
            self._contraction = self._held_contraction
        return super().decide_contraction()

    @lazy
    def _held_contraction(self) -> Contraction:
        return HeldContraction(self._hold)

    @lazy
    def _far_within_step(self) -> FarField:
        within = self._hold.within
        return self._far if within is self._system else FarField(within, FlowContraction(within))

    def drift(self) -> Verdict:
        return FlowDrift(self._far_within_step, self._hold).decide()

    def defined(self) -> Verdict:
        return self._hold.defined

    def radius(self, horizon: float, delta: float) -> float | None:
        certificate = self._contraction.certificate
        if certificate is None or not isinstance(certificate.norm, Quadratic):
            return None
        if self._system.walls or self._hold.reaches_drift:
            return None
        return radius(self._hold.within, certificate, horizon, delta)


def steps_of(system: System) -> Steps:
    model = system.model
    is_followed = model.clock == "fixed" and any(equation.is_differential for equation in model.equations)
    return FlowSteps(system) if is_followed else EulerSteps(system)
