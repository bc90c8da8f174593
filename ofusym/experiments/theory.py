"""The regret theorem's quantities, for the family eps*f(., ., theta) on the ball that a run visited."""

import math

import numpy as np

from ofusym.agents.regularity import regularity
from ofusym.experiments.results import Theory
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.simulation.recording import Trajectory

_COUNTED_POINTS = 256


def theory_of(
    system: System, trajectory: Trajectory, estimate: np.ndarray, radius: float, events: int, delta: float
) -> Theory:
    constants, horizon = regularity(system, radius), max(1, events) * system.eps
    # With no noise, the paper's resolution would be zero.
    resolution = constants.resolution(system.eps, events) or system.eps / max(1, events)
    log_covering = constants.log_covering(resolution)
    counted, bound = _eluder_count(system, trajectory, estimate, resolution), None
    if system.step.degree("drift", "parameters") <= 1:
        bound = _eluder_bound(len(estimate), math.hypot(*constants.sensitivities), resolution)
    shape = math.sqrt(counted * log_covering * horizon * max(1.0, math.log(horizon / delta)))
    return Theory(radius, resolution, log_covering, counted, bound, shape)


def _eluder_bound(size: int, sensitivity: float, resolution: float) -> float:
    """With V = resolution²/size + sum J'J in units of the ranges, each independent event has leverage of
    at least 1/2 and so multiplies det V by 3/2; yet det V is at most (trace V/size)^size."""
    count = 1.0
    for _ in range(30):
        growth = np.logaddexp(0, math.log(count) + 2 * math.log(max(sensitivity / resolution, 1e-100)))
        count = max(1.0, size * growth / math.log(1.5))
    return math.ceil(count) if size else 0


def _eluder_count(system: System, trajectory: Trajectory, estimate: np.ndarray, resolution: float) -> int:
    """The length of a greedy sequence of visited points, each poorly predicted by those before it."""
    kept = slice(None, None, 1 + len(trajectory.times) // _COUNTED_POINTS)
    states, actions = trajectory.states[kept].T, trajectory.actions[kept].T
    records = Records.of(system.step.rows, states, actions, states, system.eps)
    _, _, slopes, _ = system.step.moments(has_slopes=True)(records.table, estimate)
    width = system.parameters.high - system.parameters.low
    # Each row is whitened against all the points chosen so far, so its squared length is its leverage.
    rows = np.nan_to_num(slopes.transpose(2, 0, 1) * (width * system.eps / resolution), posinf=0, neginf=0)
    rows, count = rows.clip(-1e100, 1e100), 0
    while (surprising := np.flatnonzero(np.einsum("kij,kij->k", rows, rows) > 1)).size:
        _, sizes, directions = np.linalg.svd(rows[surprising[0]], full_matrices=False)
        rows = rows[surprising[0] + 1 :]
        flat = rows.reshape(-1, len(width))
        flat = flat - (flat @ directions.T * (1 - 1 / np.hypot(1, sizes))) @ directions
        rows, count = flat.reshape(rows.shape), count + 1
    return count
