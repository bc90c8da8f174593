"""A second search for the best action, which fails in other ways than the solver's own.

That one scans a lattice and then moves one action at a time. This one draws from the whole range, and then
moves all the actions at once in random directions, so it can follow a ridge that lies along no axis.
"""

from collections.abc import Callable

import numpy as np

from ofusym.runtime.system import Actions, System

_DRAWS = 8  # for each state in each round
# Of each action's scale, round by round. At 0, the states try each other's best finds.
_REACHES = 1.0, 1.0, 0.3, 0.0, 0.1, 0.1, 0.03, 0.01, 0.003


def advantages(
    worth: Callable[[np.ndarray, np.ndarray], np.ndarray],
    system: System,
    scales: np.ndarray,
    states: np.ndarray,
    played: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """At each state, how much more than the action played the best one found is worth."""
    own, limits = worth(states, played), system.actions
    best, top, points = played, own, np.arange(len(own))
    repeated = np.tile(states, _DRAWS)
    for reach in _REACHES:
        moves = reach * scales[:, None, None] * rng.uniform(-1, 1, (len(limits), _DRAWS, len(own)))
        tried = best[:, None] + moves
        if not reach:
            # A narrow hill that one state's draws have hit is likely to be at the others too.
            tried[:] = best[:, np.resize(np.argsort(np.nan_to_num(own - top)), _DRAWS), None]
        tried = admissible(limits, tried)
        if system.constraints:
            tried = system.constraints.nearest(repeated, tried.reshape(len(limits), -1)).reshape(tried.shape)
        values = worth(repeated, tried.reshape(len(limits), -1)).reshape(_DRAWS, -1)
        values = np.where(np.isfinite(values + tried[0]), values, -np.inf)
        winners = values.argmax(0)
        is_better = values[winners, points] > top
        best = np.where(is_better, tried[:, winners, points], best)
        top = np.where(is_better, values[winners, points], top)
    return np.nan_to_num(top - own, posinf=0.0)


def admissible(limits: Actions, actions: np.ndarray) -> np.ndarray:
    for row, low, high, choices in zip(actions, limits.low, limits.high, limits.choices, strict=True):
        if choices is None:
            row[:] = row.clip(low, high)
        else:
            row[:] = choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, row)]
    return actions
