"""Symmetric matrices of rationals: definiteness, decided exactly."""

from collections.abc import Mapping

import numpy as np
from flint import fmpq, fmpq_mat, fmpz_mat

from ofusym.proof.arithmetic.intervals import to_float
from ofusym.proof.budget import tick

Entries = Mapping[tuple[int, int], fmpq]
SMALL = 16


def dense(entries: Entries, rows: int, columns: int | None = None) -> fmpq_mat:
    matrix = fmpq_mat(rows, rows if columns is None else columns)
    for position, value in entries.items():
        matrix[position] = value
    return matrix


def sparse(matrix: fmpq_mat) -> dict[tuple[int, int], fmpq]:
    return {(i, j): value for i, row in enumerate(matrix.tolist()) for j, value in enumerate(row) if value}


def identity(size: int) -> fmpq_mat:
    return dense({(i, i): fmpq(1) for i in range(size)}, size)


def floats(matrix: fmpq_mat) -> np.ndarray:
    tick()
    values = [to_float(value) if value else 0.0 for value in matrix.entries()]
    return np.array(values).reshape(matrix.nrows(), matrix.ncols())


def is_semidefinite(matrix: fmpq_mat) -> bool:
    """No eigenvalue is negative exactly when det(t + matrix) has no negative coefficient."""
    if matrix.nrows() > SMALL:
        return is_definite(matrix)
    return all(coefficient >= 0 for coefficient in (-matrix).charpoly().coeffs())


def is_definite(matrix: fmpq_mat) -> bool:
    tick()
    size, whole = matrix.nrows(), matrix.numer_denom()[0]
    if size > SMALL:
        return _is_congruent_to_dominant(whole, floats(matrix))
    # Without row swaps, the pivots of a fraction-free elimination are the leading minors.
    swaps, _, _, upper = whole.fflu()
    return swaps.is_one() and all(upper[i, i] > 0 for i in range(size))


def _is_congruent_to_dominant(matrix: fmpz_mat, rough: np.ndarray) -> bool:
    """Floats propose a change of basis; the exact result must have a dominant positive diagonal."""
    try:
        basis = np.linalg.inv(np.linalg.cholesky(rough))
    except np.linalg.LinAlgError:
        return False
    if not np.isfinite(basis).all():
        return False
    change = fmpz_mat(np.rint(basis / abs(basis).max() * 2**60).astype(np.int64).tolist())
    half = change * matrix
    tick()
    rows = (half * change.transpose()).tolist()
    return all(2 * row[i] > sum(map(abs, row)) for i, row in enumerate(rows))
