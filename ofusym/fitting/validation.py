"""How well the fitted model predicts another log."""

from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood.innovations import Innovations
from ofusym.fitting.filtered.optimum import first_levels
from ofusym.fitting.filtered.starts import settled
from ofusym.fitting.report import Errors
from ofusym.logs import Log
from ofusym.runtime.system import System


class Prediction(NamedTuple):
    """Of one sensor or seen state, at each moment of the log."""

    name: str
    logged: np.ndarray
    free_run: np.ndarray
    errors: Errors


def predictions(system: System, log: Log, theta: np.ndarray) -> list[Prediction]:
    table, free = log.records.table, Innovations(system, is_free=True)
    with np.errstate(invalid="ignore", over="ignore"):
        free = free.with_settings(levels=first_levels(log.records, free.filter.readings))
        run = settled(free, table, theta, 0.0).trace(table, theta)
        one_step = Innovations(system)
        if not one_step.filter.is_exact:
            one_step = settled(one_step, table, theta)
        step, found = one_step.trace(table, theta), []
        for j in free.states.tolist():
            errors = (
                _size(step.observed[j, step.ends], step.means[j, step.ends]),
                _size(run.observed[j], run.means[j]),
            )
            found.append(Prediction(system.visible.names[j], run.observed[j], run.means[j], Errors(*errors)))
    return found


def _size(logged: np.ndarray, predicted: np.ndarray) -> float:
    """The root mean square error; infinite if the model ran away."""
    errors = np.nan_to_num(logged - predicted, nan=np.inf, posinf=np.inf)[~np.isnan(logged)]
    return float(np.sqrt(np.mean(errors**2))) if len(errors) else np.nan
