"""The course of the modes that no action moves and that never die out: set points, seasons, trends."""

import numpy as np

from ofusym.planning.lq.equations import transition
from ofusym.planning.lq.subspaces import Precision, kernel, spectrum

# Rounding splits a trend's one eigenvector into two, some 1e-8 apart. Closer than this, they are one.
_PARALLEL = 1e-6
# In time constants: long enough for a trend to dominate, too short for a split eigenvalue to show.
_LONG = 1e6


class Exosystem:
    """w moves at the rate S w, with noise of covariance `spread`, from `start`."""

    def __init__(
        self, dynamics: np.ndarray, spread: np.ndarray, start: np.ndarray, eps: float, precision: Precision
    ) -> None:
        self._dynamics, self._spread, self._start, self._eps = dynamics, spread, start, eps
        self._precision = precision
        self._spectrum = rates, trends = spectrum(np.linalg.eigvals(dynamics), eps, precision)
        distinct = np.unique(rates[trends == 0])
        spaces = [kernel(dynamics - rate * np.eye(len(start)), precision.floor) for rate in distinct]
        self._modes, own = np.hstack(spaces), np.repeat(distinct, [space.shape[1] for space in spaces])
        self._coordinates = np.linalg.pinv(self._modes, _PARALLEL)
        # The rate at which the product of two modes turns; each may be a floor or two out. If it turns at
        # all, its mean is zero.
        self._beats = own.conj()[:, None] + own + eps * np.outer(own.conj(), own)
        self._is_steady = np.abs(self._beats) <= 4 * precision.floor

    @property
    def is_bounded(self) -> bool:
        """Whether the run is a sum of constants and oscillations."""
        rest = self._start - self._modes @ (self._coordinates @ self._start)
        is_in_modes = np.linalg.norm(rest) <= 10 * self._precision.of_size(1).floor * np.linalg.norm(
            self._start
        )
        return bool(is_in_modes and not self._spread.any())

    def second_moment(self, departures: np.ndarray) -> np.ndarray:
        """The mean of w w' along bounded runs, whose starts scatter by a unit draw times each column."""
        weights = self._coordinates @ np.column_stack([self._start, departures])
        return (self._modes.conj() @ (self._is_steady * (weights.conj() @ weights.T)) @ self._modes.T).real

    def swing(self, form: np.ndarray) -> np.ndarray:
        """The quadratic form, of mean zero, that sums what is to come of w'(form)w beyond its mean."""
        products = self._modes.conj().T @ form @ self._modes
        sums = np.divide(-products, self._beats, out=np.zeros_like(self._beats), where=~self._is_steady)
        return (self._coordinates.conj().T @ sums @ self._coordinates).real

    @property
    def late_growth(self) -> np.ndarray:
        """How E w w' changes late in an unbounded run."""
        rates, trends = self._spectrum
        # Twenty time constants of a growing mode dominate, and do not overflow.
        time = min([_LONG / self._precision.size, *(20 / np.abs(rates[trends > 0]))])
        step, spread = transition(self._dynamics, self._spread, self._eps, time)
        moment = step @ np.outer(self._start, self._start) @ step.T + spread
        return step @ moment @ step.T + spread - moment
