"""Ranks, reachable subspaces and invariant subspaces. A subspace is a matrix of orthonormal columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

# The least share of a matrix that counts: five digits above the rounding of one number.
NEGLIGIBLE = 1e-11
# Errors compound more slowly than their bound does, and a link this strong is surely meant.
_MOST_ERROR = 1e-8
_WIDEST_SPLIT = 1e-3  # of an eigenvalue by rounding: enough for a chain of five integrators


class Precision(NamedTuple):
    """Of the numbers behind a matrix. One that is all rounding error does not show that by itself."""

    size: float = 1.0
    error: float = 1e-14  # as a share of `size`

    @property
    def floor(self) -> float:
        return self.size * max(NEGLIGIBLE, 10 * self.error)

    def after(self, weakest: float) -> "Precision":
        """Once a direction this short has been scaled up to length one, and its error with it."""
        return Precision(self.size, min(self.error * max(self.size / weakest, 1), _MOST_ERROR))

    def of_size(self, size: float) -> "Precision":
        return Precision(size, self.error)


class Spectrum(NamedTuple):
    rates: np.ndarray  # the eigenvalues
    trends: np.ndarray  # -1 for a mode that decays, 0 for a marginal one, 1 for one that grows


def kernel(rows: np.ndarray, floor: float) -> np.ndarray:
    if not rows.size:
        return np.eye(rows.shape[1])
    _, values, directions = np.linalg.svd(rows)
    return directions[np.count_nonzero(values > floor) :].conj().T


def complement(subspace: np.ndarray) -> np.ndarray:
    return kernel(subspace.T, 0.5)


def beyond(subspace: np.ndarray, columns: np.ndarray, precision: Precision) -> tuple[np.ndarray, Precision]:
    """What the columns add to a subspace. It only combines columns, so a row of zeros stays exactly zero."""
    added, weakest = _remainder(subspace, columns, precision.floor)
    # A short remainder is not quite orthogonal after one pass.
    return _remainder(subspace, added, 0.5)[0], precision.after(weakest)


def _remainder(subspace: np.ndarray, columns: np.ndarray, floor: float) -> tuple[np.ndarray, float]:
    if not columns.size:
        return columns, np.inf
    columns = columns - subspace @ (subspace.T @ columns)
    _, values, mixing = np.linalg.svd(columns, full_matrices=False)
    values = values[values > floor]
    return columns @ mixing[: len(values)].T / values, values.min(initial=np.inf)


def reachable(dynamics: np.ndarray, inputs: np.ndarray, precision: Precision) -> np.ndarray:
    """The smallest invariant subspace that holds the inputs' columns."""
    found, stair = inputs[:, :0], inputs
    while stair.size and found.shape[1] < len(found):
        added, precision = beyond(found, stair, precision)
        found, stair = np.hstack([found, added]), dynamics @ added
    return found


def spectrum(rates: np.ndarray, eps: float, precision: Precision) -> Spectrum:
    """Rounding splits k equal eigenvalues by its k-th root, but spares their mean, which so decides."""
    counts = np.arange(1, len(rates) + 1)
    neighbours = rates[np.abs(rates[:, None] - rates).argsort(axis=1)]
    means = neighbours.cumsum(axis=1) / counts
    radii = precision.size * np.minimum(precision.error ** (1 / counts), _WIDEST_SPLIT)
    is_marginal = (np.abs(neighbours - means) <= radii) & (np.abs(growth(means, eps)) <= precision.floor)
    return Spectrum(
        means[counts - 1, is_marginal.argmax(axis=1)],
        np.where(is_marginal.any(axis=1), 0, np.sign(growth(rates, eps))),
    )


def growth(rates: np.ndarray, eps: float) -> np.ndarray:
    """Half the relative rate at which the square of each mode grows."""
    return rates.real + eps * np.abs(rates) ** 2 / 2


def invariant(
    dynamics: np.ndarray, eps: float, precision: Precision, choose: Callable[[Spectrum], np.ndarray]
) -> np.ndarray:
    """The invariant subspace of the chosen modes."""
    if not dynamics.size:
        return dynamics
    form, _, real, imaginary, basis, _, failed = lapack.dgees(lambda *_: 0, dynamics)
    is_chosen = choose(spectrum(real + 1j * imaginary, eps, precision))
    _, basis, _, _, count, _, _, failed_to_order = lapack.dtrsen(is_chosen, form, basis, job="N")
    if failed or failed_to_order:
        raise linalg.LinAlgError("the model's modes are too close to tell apart")
    return basis[:, :count]
