"""Units in which a model's coefficients are near one, so that no rank depends on the user's units."""

from typing import NamedTuple

import numpy as np

_FURTHEST = 150  # e-folds: a product of four units is still a double


class Units(NamedTuple):
    variables: np.ndarray  # of each state, then each action
    rate: float


def natural_units(drift: np.ndarray, hessian: np.ndarray) -> Units:
    """Least squares on the logarithms of the entries that are not zero, as in Curtis and Reid's scaling."""
    time = len(hessian)
    normal, right = np.zeros((time + 1, time + 1)), np.zeros(time + 1)
    # An entry scales by these powers of the units of its row, of its column and of the rate.
    for matrix, powers in (drift, np.array([-1.0, 1.0, -1.0])), (hessian, np.array([1.0, 1.0, 0.0])):
        rows, columns = np.nonzero(np.isfinite(matrix) & (matrix != 0))
        unknowns = np.column_stack([rows, columns, np.full(len(rows), time)])
        np.add.at(normal, (unknowns[:, :, None], unknowns[:, None]), np.outer(powers, powers))
        np.add.at(right, unknowns, np.outer(-np.log(np.abs(matrix[rows, columns])), powers))
    units = np.exp(np.linalg.lstsq(normal, right, rcond=1e-12)[0].clip(-_FURTHEST, _FURTHEST))
    return Units(units[:time], float(units[time]))
