"""The expected regret of each event of a long episode with one state.

While a policy is fixed, the gap max Q - Q(played) is a function of the state alone, and a table of
it is ten times quicker than two evaluations of Q. Wherever the table is not smooth, as where either
policy switches, the gap is worked out in full.
"""

import numpy as np

from ofusym.planning import Plan
from ofusym.runtime.jit import compiled
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import Controller

POINTS = 8192
# The most that a second difference may be: of the gap itself, and of the range of an action.
_GAP_BEND, _ACTION_BEND = 4e-3, 1e-4


class GapTable:
    def __init__(self, optimum: Plan, policy: Controller) -> None:
        self.policy, self._optimum = policy, optimum
        ((self._low, high),) = optimum.box.values()
        self._spacing = (high - self._low) / (POINTS - 1)
        points = np.linspace(self._low, high, POINTS)[None]
        played = policy(points)
        gaps = optimum.gaps(points, played)
        actions = np.vstack([played, optimum.controller(points)])
        is_rough = np.abs(np.diff(gaps, 2)) > _GAP_BEND * gaps[1:-1] + 1e-15 * gaps.max()
        bends = np.abs(np.diff(actions, 2))
        is_rough |= (bends > _ACTION_BEND * np.ptp(actions, axis=1)[:, None]).any(axis=0)
        self._table = np.where(np.pad(is_rough, 1, constant_values=True), np.nan, gaps)

    def __call__(self, played: Records) -> np.ndarray:
        gaps = np.empty(played.size)
        _look_up(self._table, self._low, self._spacing, played.states[0], gaps)
        if (unknown := np.flatnonzero(np.isnan(gaps))).size:
            gaps[unknown] = self._optimum.gaps(played.states[:, unknown], played.actions[:, unknown])
        return gaps


@compiled
def _look_up(table: np.ndarray, low: float, spacing: float, states: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(states)):
        position = min(max((states[k] - low) / spacing, 0.0), len(table) - 1.5)
        cell = int(position)
        out[k] = table[cell] + (position - cell) * (table[cell + 1] - table[cell])
