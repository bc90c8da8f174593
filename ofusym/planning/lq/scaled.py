"""A linear-quadratic model in units that bring its coefficients near one, where ranks can be judged."""

from typing import NamedTuple

import numpy as np

from ofusym.planning.lq.equations import NoOptimum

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


class Scaled(NamedTuple):
    """In natural units, on (x, u, 1): the drift's rows, the cost's form, and the noise's covariance."""

    drift: np.ndarray
    cost: np.ndarray
    spread: np.ndarray
    units: Units
    eps: float

    @classmethod
    def of(cls, parts: list[np.ndarray], units: Units, eps: float) -> "Scaled":
        drift, offset, hessian, slope, level, spread = parts
        states, variables = units.variables[: len(drift), None], np.append(units.variables, 1)
        cost = np.vstack([np.column_stack([hessian, slope]), np.append(slope, 2 * level)])
        drift, cost = np.column_stack([drift, offset]), cost * np.outer(variables, variables) / -2
        scaled = drift * variables / states, cost, spread / (states * states.T)
        if not all(np.isfinite(part).all() for part in scaled):
            raise NoOptimum("the model's coefficients are not finite")
        return cls(*scaled, units, eps)
