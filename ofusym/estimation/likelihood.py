"""L(theta), the negative log-likelihood of transitions, with its gradient and Gauss-Newton curvature."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.estimation.layout import structure_of
from ofusym.estimation.sums import COUNT, GRADIENT, LOSS, Work, add_sums
from ofusym.estimation.terms import TERM_ROWS
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, doubles

MOST_PARAMETERS = 400
_NOTHING = np.empty(0)
# Bounds the time of one compiled call, so that Ctrl-C is heard.
_WORK_A_CALL = 2**26
# Zero noise is a different model, so a parameter of the noise keeps this share of its range from the ends.
_NOISE_MARGIN = 1e-6


class Expansion(NamedTuple):
    """A function to second order at a point."""

    loss: float
    gradient: np.ndarray
    information: np.ndarray

    @classmethod
    def zero(cls, size: int) -> "Expansion":
        return cls(0.0, np.zeros(size), np.zeros((size, size)))

    def times(self, factor: float) -> "Expansion":
        return Expansion(factor * self.loss, factor * self.gradient, factor * self.information)

    def plus(self, other: "Expansion") -> "Expansion":
        return Expansion(
            self.loss + other.loss, self.gradient + other.gradient, self.information + other.information
        )

    def of(self, free: np.ndarray) -> "Expansion":
        """As a function of some parameters, with the others held."""
        return Expansion(self.loss, self.gradient[free], self.information[np.ix_(free, free)])

    def moved(self, step: np.ndarray) -> "Expansion":
        """The same quadratic, about another point."""
        change = self.information @ step
        return Expansion(
            self.loss + step @ (self.gradient + 0.5 * change), self.gradient + change, self.information
        )


class Likelihood:
    """Holds scratch space, so each thread needs its own. `is_unweighted` gives plain least squares."""

    def __init__(
        self, system: System, is_unweighted: bool = False, noise_margin: float = _NOISE_MARGIN
    ) -> None:
        if (count := len(system.parameters)) > MOST_PARAMETERS:
            message = f"the model has {count} parameters, and estimation has a limit of {MOST_PARAMETERS}"
            raise ModelError(message, Place(system.file), "make the known ones 'const'")
        self.system, self.is_unweighted = system, is_unweighted
        structure = structure_of(system, is_unweighted)
        layout, box = structure.layout, system.parameters
        self.channels, self.parameters = int(structure.channels), len(box)
        self.width = GRADIENT + len(box) * (1 + len(box))
        self.is_gaussian = structure.walls is None and not layout.has_unknown_noise
        self.is_quadratic = self.is_gaussian and system.code.degree("drift", "parameters") <= 1
        self.is_in_noise = system.code.mentions("noise", "parameters").any(axis=0)
        margin = noise_margin * (box.high - box.low) * self.is_in_noise
        self.low, self.high = box.low + margin, box.high - margin
        rows = len(layout.equations) + len(layout.slopes)
        moments, reference = np.zeros((2, 2, rows, LANES))
        directions = np.zeros((2 * len(box), LANES))
        work = Work(
            np.zeros(structure.tile_rows * LANES),
            moments,
            reference,
            np.zeros((TERM_ROWS, LANES)),
            directions,
        )
        self.arguments = layout, structure.walls, structure.correlated_draws, work
        self.stride = LANES * (1 + _WORK_A_CALL // (LANES * (structure.tile_rows + rows * len(box))))

    @cached_property
    def is_kinked(self) -> bool:
        return any(self.system.code.has_kinks(quantity, "parameters") for quantity in ("drift", "noise"))

    @cached_property
    def nonlinear_parameters(self) -> np.ndarray:
        """Those in which the drift is not affine, even with the others held."""
        code = self.system.code
        entries = code.entries("drift/parameters")
        in_own_slope = code.mentions("drift/parameters", "parameters")[np.arange(len(entries)), entries[:, 1]]
        if code.has_kinks("drift", "parameters"):
            return np.flatnonzero(code.mentions("drift", "parameters").any(axis=0))
        return np.unique(entries[in_own_slope, 1])

    def sums(
        self,
        table: np.ndarray,
        thetas: np.ndarray,
        span: range | None = None,
        *,
        slopes: bool = True,
        weights: np.ndarray = _NOTHING,
        reference: np.ndarray = _NOTHING,
    ) -> np.ndarray:
        """For each row of `thetas`, the sums by channel over some columns of a `Transitions` table."""
        thetas = doubles(thetas)
        span = range(table.shape[1]) if span is None else span
        sums = np.zeros((len(thetas), self.channels, self.width if slopes else GRADIENT))
        stride = max(LANES, self.stride // max(1, len(thetas)))
        for first in span[::stride]:
            add_sums(
                *self.arguments,
                table,
                first,
                min(first + stride, span.stop),
                weights,
                reference,
                thetas,
                sums,
            )
        return sums

    def expansion(self, channel: np.ndarray) -> Expansion:
        """Unpack one channel's sums, or a weighted sum of channels. Where undefined, the loss is infinite."""
        size = self.parameters
        if not np.isfinite(channel).all():
            return Expansion.zero(size)._replace(loss=np.inf)
        lower = channel[GRADIENT + size :].reshape(size, size)
        information = lower + lower.T
        information.flat[:: size + 1] *= 0.5
        return Expansion(float(channel[LOSS]), channel[GRADIENT : GRADIENT + size], information)

    def moved(self, sums: np.ndarray, step: np.ndarray) -> np.ndarray:
        """A quadratic loss's sums, about another point."""
        moved = sums.copy()
        for channel in moved:
            channel[LOSS], channel[GRADIENT : GRADIENT + len(step)], _ = self.expansion(channel).moved(step)
        return moved

    def channel_weights(self, sums: np.ndarray, resolution: float) -> np.ndarray:
        """One over the variance to assume for each exact channel.

        That is the residuals' own, or if more, the variance from moving each parameter by
        `resolution` times its range: an exact equation then counts heavily, but not infinitely.
        """
        weights = np.ones(self.channels)
        for c in range(1, self.channels):
            loss, _, information = self.expansion(sums[c])
            spread = resolution**2 * information.diagonal() @ (self.high - self.low) ** 2
            weights[c] = sums[c, COUNT] / max(2 * loss, spread) if spread > 0 else 0.0
        return weights
