"""Actions spread over their ranges, to be tried."""

import math

import numpy as np

from ofusym.planning.grid.mesh import lattice
from ofusym.runtime.system import Actions


def idle(actions: Actions) -> np.ndarray:
    """The admissible action nearest to zero."""
    nearest = np.clip(0.0, actions.low, actions.high)
    for action, choices in enumerate(actions.choices):
        if choices is not None:
            nearest[action] = choices[np.abs(choices).argmin()]
    return nearest


def sample(actions: Actions, scales: np.ndarray, most: int) -> np.ndarray:
    """About `most` actions from all over their range, one column each."""
    count = max(3, int(most ** (1 / max(len(scales), 1)))) | 1
    values = [v[:: max((len(v) - 1) // (count - 1), 1)] for v in spanning(actions, scales, count)]
    if math.prod(map(len, values)) <= 3 * most:
        return np.column_stack([idle(actions), lattice(values)])
    return each_alone(actions, values)


def spanning(actions: Actions, scales: np.ndarray, count: int) -> list[np.ndarray]:
    """For each action, its choices or about `count` values across its range."""
    found = []
    for low, high, choices, scale in zip(actions.low, actions.high, actions.choices, scales, strict=True):
        if choices is not None:
            found.append(choices)
        elif math.isfinite(high - low):
            found.append(np.linspace(low, high, count))
        else:
            spread = scale / 4 * np.sinh(math.asinh(4.0 * count) * (np.arange(count) * 2 / (count - 1) - 1))
            found.append((min(max(0.0, low), high) + spread).clip(low, high))
    return found


def one_at_a_time(values: list[np.ndarray]) -> np.ndarray:
    """Candidates that set one action each, one a row; NaN leaves the others as they are."""
    rows = np.full((sum(map(len, values)), len(values)), np.nan)
    columns = np.repeat(np.arange(len(values)), list(map(len, values)))
    rows[np.arange(len(rows)), columns] = np.concatenate(values)
    return rows


def each_alone(actions: Actions, values: list[np.ndarray]) -> np.ndarray:
    """The same as columns, with the other actions idle."""
    trials = one_at_a_time(values).T
    return np.where(np.isnan(trials), idle(actions)[:, None], trials)
