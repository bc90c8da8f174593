"""Where the states go in a closed loop, some of whose modes may never settle."""

from functools import cached_property

import numpy as np
from scipy import linalg

from ofusym.planning.lq.equations import stationary_covariance, transition
from ofusym.planning.lq.subspaces import NEGLIGIBLE, Precision, complement, growth, spectrum

_DEVIATIONS = 4
_SAMPLES = 32  # of a run: they miss under 1% of an oscillation's peak


class ClosedLoop:
    """x moves at the rate A x + offset, with noise. It is drawn to `rest` plus the span of `lasting`."""

    def __init__(
        self,
        dynamics: np.ndarray,
        offset: np.ndarray,
        spread: np.ndarray,
        eps: float,
        rest: np.ndarray,
        lasting: np.ndarray,
        units: np.ndarray,
    ) -> None:
        self._dynamics, self._offset, self._spread, self._eps = dynamics, offset, spread, eps
        self._rest, self._lasting, self._units = rest, np.linalg.qr(lasting)[0], units

    @cached_property
    def _projector(self) -> np.ndarray:
        """Onto the lasting modes, along those that decay."""
        lasting, others, a = self._lasting, complement(self._lasting), self._dynamics
        if not (lasting.size and others.size):
            return lasting @ lasting.T
        blocks = lasting.T @ a @ lasting, -others.T @ a @ others, lasting.T @ a @ others
        return lasting @ (lasting.T + linalg.solve_sylvester(*blocks) @ others.T)

    @cached_property
    def _settling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states that settle, rows that measure them from rest given the others, and their covariance.

        The others are those that take the greatest part in the lasting modes, such as a set point.
        """
        parts, is_free = self._projector, np.zeros(len(self._rest), dtype=bool)
        for _ in range(self._lasting.shape[1]):
            state = np.abs(parts.diagonal()).argmax()
            parts = parts - np.outer(parts[:, state], parts[state]) / parts[state, state]
            is_free[state] = True
        settling = np.flatnonzero(~is_free)
        rows = np.eye(len(is_free))[settling]
        rows[:, is_free] = -self._lasting[settling] @ np.linalg.inv(self._lasting[is_free])
        closed, spread = rows @ self._dynamics[:, settling], rows @ self._spread @ rows.T
        return settling, rows, stationary_covariance(closed, spread, self._eps) if len(rows) else spread

    def density(self, states: np.ndarray) -> np.ndarray:
        """Of the states that settle, given those that do not. Zero off the set that the noise reaches."""
        settling, rows, covariance = self._settling
        offsets, scales = (
            rows @ (states / self._units - self._rest[:, None]),
            np.sqrt(np.abs(covariance.diagonal())),
        )
        scales[scales <= NEGLIGIBLE * scales.max(initial=0)] = 1
        variances, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
        is_spread, along = variances > NEGLIGIBLE, axes.T @ (offsets / scales[:, None])
        stretch = np.linalg.qr(self._units[settling] * scales[:, None] * axes[:, is_spread])[1].diagonal()
        logs = -(along[is_spread] ** 2 / variances[is_spread, None]).sum(axis=0) / 2
        logs -= np.log(2 * np.pi * variances[is_spread] * stretch**2).sum() / 2
        return np.exp(logs) * (np.abs(along[~is_spread]) <= NEGLIGIBLE**0.5).all(axis=0)

    def box(self, start: np.ndarray, precision: Precision) -> np.ndarray:
        """Some standard deviations about a settled run, over a few time constants or the longest period."""
        (settling, _, settled), n = self._settling, len(start)
        covariance = np.zeros((n, n))
        covariance[np.ix_(settling, settling)] = settled
        mean = np.append(self._rest + self._projector @ (start - self._rest), 1)
        dynamics = np.pad(np.column_stack([self._dynamics, self._offset]), [(0, 1), (0, 0)])
        duration = self._duration(precision) if self._lasting.size else 0.0
        step, spread = transition(dynamics, np.pad(self._spread, (0, 1)), self._eps, duration / _SAMPLES)
        ends = []
        for _ in range(1 + _SAMPLES * (duration > 0)):
            reach = _DEVIATIONS * np.sqrt(np.maximum(covariance.diagonal(), 0))
            ends += [mean[:n] - reach, mean[:n] + reach]
            mean, covariance = step @ mean, step[:n, :n] @ covariance @ step[:n, :n].T + spread[:n, :n]
        return np.column_stack([np.fmin.reduce(ends), np.fmax.reduce(ends)])

    def _duration(self, precision: Precision) -> float:
        rates, trends = spectrum(np.linalg.eigvals(self._dynamics), self._eps, precision)
        # A marginal mode slower than this may be a zero that rounding has split.
        is_moving = (trends != 0) | (np.abs(rates) > precision.size * precision.error**0.5)
        slowest = np.abs(rates[is_moving]).min(initial=precision.size)
        # Two periods, since `transition` rounds a time down by up to half; or three e-folds of growth.
        return 4 * np.pi / max(slowest, 4 * growth(rates, self._eps).max())
