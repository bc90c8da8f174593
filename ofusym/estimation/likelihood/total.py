"""L(theta), the negative log-likelihood of records, with its gradient and Gauss-Newton curvature."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.estimation.likelihood.channel import COUNT, GRADIENT, LOSS, Batch, Channel, Channels, add_sums
from ofusym.estimation.likelihood.coordinates import Coordinates
from ofusym.estimation.likelihood.gaussian import GaussianSteps
from ofusym.estimation.likelihood.innovations import Innovations
from ofusym.estimation.likelihood.outcomes import OutcomeTerms
from ofusym.estimation.quadratic import Expansion
from ofusym.estimation.shear import Shear
from ofusym.runtime.jit import Routine
from ofusym.runtime.laws import LOGNORMAL, NORMAL, UNIFORM
from ofusym.runtime.structs import Struct
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, doubles

MOST_PARAMETERS = 400
_NOTHING = np.empty(0)
# Bounds the time of one compiled call, so that Ctrl-C is heard.
_WORK_A_CALL = 2**26
# Zero noise is a different model, so a parameter of the noise keeps this share of its range from the ends.
_NOISE_MARGIN = 1e-6


class Gauge(NamedTuple):
    is_surprised: bool  # by a term whose loss is more than its part allows
    misfit: float  # half the sum of the squared scores, or its like at a wall


class Density(Protocol):
    """What makes a channel."""

    routine: Routine  # takes `data` and a Batch
    data: Struct

    def start(self, thetas: np.ndarray) -> np.ndarray:
        """What it carries into the first record, a row for each theta."""


def require_estimable(system: System) -> None:
    if (count := len(system.parameters)) > MOST_PARAMETERS:
        message = f"the model has {count} parameters, and estimation has a limit of {MOST_PARAMETERS}"
        raise ModelError(message, Place(system.file), "make the known ones 'const'")


class Likelihood:
    """Holds scratch space, so each thread needs its own. `is_unweighted` gives plain least squares."""

    def __init__(
        self,
        system: System,
        is_unweighted: bool = False,
        noise_margin: float = _NOISE_MARGIN,
        others: Sequence[Density] = (),
        innovations: Innovations | None = None,
        coordinates: Coordinates | None = None,
    ) -> None:
        """With `innovations`, that is the first channel, and every theta is in its coordinates.

        Other `coordinates` are only for a model with outcomes and hidden states.
        """
        require_estimable(system)
        box = system.parameters
        self.system, self.is_unweighted = system, is_unweighted
        self.coordinates = innovations.coordinates if innovations else coordinates or Coordinates.plain(box)
        self.outcomes = OutcomeTerms(system, self.coordinates) if system.outcomes else None
        self.innovations = innovations or (
            Innovations(system) if system.is_filtered and not self.outcomes else None
        )
        steps: Any = self.innovations or self.outcomes or GaussianSteps(system, is_unweighted)
        if self.outcomes and self.outcomes.gaussian:
            others = [self.outcomes.gaussian, *others]
        self.steps = steps  # the first channel
        self.parts, self.parameters, self.width = steps.parts, len(box), GRADIENT + len(box) * (1 + len(box))
        self.is_gaussian = not (others or steps.has_walls or steps.has_unknown_noise)
        self.is_quadratic = self.is_gaussian and system.step.degree("drift", "parameters") <= 1
        drift, covariance = (
            system.step.degree(name, "states", "actions") for name in ("drift", "covariance")
        )
        self.is_linear_in_records = (
            not (others or self.innovations or self.outcomes or steps.has_walls)
            and drift <= 1
            and covariance == 0
        )
        self.is_in_noise = system.parameters_in("noise", "reading_noise", "start_noise")
        if self.outcomes:
            self.is_in_noise[self.outcomes.in_argument((NORMAL, LOGNORMAL), slice(1, 2))] = True
        margin = noise_margin * (box.high - box.low) * self.is_in_noise
        self.low, self.high = self.coordinates.of(box.low + margin), self.coordinates.of(box.high - margin)
        self.stride = LANES * (1 + _WORK_A_CALL // (LANES * steps.work))
        self._densities: list[Density] = [steps, *others]
        self.shear: Shear | None = None  # the coordinates of the information in all sums
        self._link()

    def _link(self) -> None:
        carried = np.cumsum([0, *(density.start(self.low[None]).shape[1] for density in self._densities)])
        members = [
            Channel(add=density.routine.address, data=density.data.address, carry=first)
            for density, first in zip(self._densities, carried, strict=False)
        ]
        self.has_memory = bool(carried[-1])
        self._channels = Channels(
            size=len(members), members=members, batch=Batch.blank(), ones=np.ones(LANES)
        )
        self.address = self._channels.address

    def with_settings(self, **changes: Any) -> "Likelihood":
        """Of its filter."""
        if not self.innovations:
            return self
        twin = copy.copy(self)
        twin.steps = twin.innovations = self.steps.with_settings(**changes)
        twin._densities = [twin.steps, *self._densities[1:]]
        twin._link()
        return twin

    def shear_as(self, shear: Shear | None) -> bool:
        """Whether it took on these coordinates, in which earlier sums mean nothing."""
        if not shear or len(self._densities) > 1 or not isinstance(self.steps, GaussianSteps):
            return False
        self.shear = shear
        self._densities = [self.steps.sheared(shear)]
        self._link()
        return True

    @cached_property
    def edge_parameters(self) -> np.ndarray:
        """Those that move the ends of a uniform law, where the loss becomes infinite."""
        return self.outcomes.in_argument((UNIFORM,)) if self.outcomes else np.empty(0, int)

    @cached_property
    def is_kinked(self) -> bool:
        return len(self.edge_parameters) > 0 or any(
            self.system.equations.has_kinks(quantity, "parameters")
            for quantity in ("drift", "noise", "reading", "law", "rate", "jump")
        )

    @cached_property
    def nonlinear_parameters(self) -> np.ndarray:
        """Those in which the drift is not affine, even with the others held."""
        code = self.system.equations
        if self.innovations:
            return np.flatnonzero(self.system.parameters_in("drift", "reading", "start"))
        if self.outcomes:
            return np.flatnonzero(
                self.system.parameters_in("drift", "start", "law", "rate", "jump") & ~self.is_in_noise
            )
        entries = code.entries("drift/parameters")
        in_own_slope = code.mentions("drift/parameters", "parameters")[np.arange(len(entries)), entries[:, 1]]
        if code.has_kinks("drift", "parameters"):
            return np.flatnonzero(code.mentions("drift", "parameters").any(axis=0))
        return np.unique(entries[in_own_slope, 1])

    def start(self, thetas: np.ndarray) -> np.ndarray:
        """The carry before any record, a row for each theta."""
        if not self.has_memory:
            return np.empty((len(thetas), 0))
        return doubles(np.hstack([density.start(thetas) for density in self._densities]))

    def sums(
        self,
        table: np.ndarray,
        thetas: np.ndarray,
        span: range | None = None,
        *,
        slopes: bool = True,
        weights: np.ndarray = _NOTHING,
        reference: np.ndarray | None = None,
        carry: np.ndarray | None = None,
    ) -> np.ndarray:
        """For each row of `thetas`, the sums by part over some columns of a table of records.

        Given a `reference`, the loss is the divergence from it. A `carry` is moved on over the span.
        """
        span = range(table.shape[1]) if span is None else span
        sums = np.zeros((len(thetas), self.parts, self.width if slopes else GRADIENT))
        thetas = doubles(thetas if reference is None else np.concatenate([reference[None], thetas]))
        if self.innovations and len(self._densities) == 1 and reference is None:
            self.innovations.add_sums(table, span, weights, thetas, carry, sums)
            return sums
        carry = self.start(thetas) if carry is None else carry
        stride = max(LANES, self.stride // max(1, len(sums)))
        for first in span[::stride]:
            last = min(first + stride, span.stop)
            add_sums(
                self.address,
                table,
                first,
                last,
                weights,
                reference is not None,
                thetas,
                carry,
                sums,
                _NOTHING,
            )
        return sums

    def gauge(
        self,
        table: np.ndarray,
        theta: np.ndarray,
        allowed: np.ndarray,
        size: int = 1,
        weights: np.ndarray = _NOTHING,
        carry: np.ndarray | None = None,
    ) -> Gauge:
        """Over the first few records."""
        thetas, sums = doubles(theta[None]), np.zeros((1, self.parts, GRADIENT))
        carry = self.start(thetas) if carry is None else carry
        return Gauge(*add_sums(self.address, table, 0, size, weights, False, thetas, carry, sums, allowed))

    def expansion(self, part: np.ndarray) -> Expansion:
        """Unpack one part's sums, or a weighted sum of parts. Where undefined, the loss is infinite."""
        size = self.parameters
        if not np.isfinite(part).all():
            return Expansion.zero(size)._replace(loss=np.inf)
        lower = part[GRADIENT + size :].reshape(size, size)
        matrix = lower + lower.T
        matrix.flat[:: size + 1] *= 0.5
        return Expansion(float(part[LOSS]), part[GRADIENT : GRADIENT + size], matrix, self.shear)

    def part_weights(self, sums: np.ndarray, resolution: float) -> np.ndarray:
        """One over the variance to assume for each exact part.

        That is the residuals' own, or if more, the variance from moving each parameter by
        `resolution` times its range: an exact equation then counts heavily, but not infinitely.
        """
        weights = np.ones(self.parts)
        for c in range(1, self.parts):
            at = self.expansion(sums[c])
            spread = resolution**2 * at.information.diagonal() @ (self.high - self.low) ** 2
            weights[c] = sums[c, COUNT] / max(2 * at.loss, spread) if spread > 0 else 0.0
        return weights
