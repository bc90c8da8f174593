"""Many runs of the plant from chosen states, which can be looked at as they go."""

import numpy as np

from ofusym.runtime.jit import compiled
from ofusym.runtime.records import Rows
from ofusym.runtime.step import Sampler
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, call, doubles, load, store
from ofusym.simulation.loops import advance_many, pay
from ofusym.simulation.wiring import Wiring

_STEPS_A_CALL = 256  # so that the noise stays in cache, and Ctrl-C is seen


class Ensemble:
    """LANES runs under one controller, from `starts`: one column for all, or one for each.

    Unless it `is_paid`, every reward is zero, since they can cost more to work out than the steps do.
    """

    def __init__(
        self,
        system: System,
        theta: np.ndarray,
        controller: Controller,
        starts: np.ndarray,
        rng: np.random.Generator,
        is_paid: bool = True,
    ) -> None:
        wiring = Wiring(system, theta, system.step.rows)
        self._rows, self._rng, self._law = wiring.rows, rng, wiring.law(controller)
        self._sampler = system.step.sampler(theta, is_sequential=False)
        if not is_paid:
            self._sampler = self._sampler._replace(reward=0)
        self._tile = self._rows.tile()
        self._tile[: self._rows.actions] = starts
        self.work, self.draws = self._sampler.work, self._rows.end - self._rows.draws

    @property
    def states(self) -> np.ndarray:
        return self._tile[: self._rows.actions].copy()

    def advance(self, steps: int) -> np.ndarray:
        """Each run's total reward over some more steps; NaN if its state stopped being finite."""
        rows, totals = self._rows, np.zeros(LANES)
        for first in range(0, steps, _STEPS_A_CALL):
            count = min(_STEPS_A_CALL, steps - first)
            # Our quicker loop for normals takes longer to compile than it saves in a hundred checks.
            noise = self._rng.standard_normal((LANES, count * (rows.end - rows.draws) + 1))
            remaining = np.full(LANES, count)
            advance_many(self._sampler, rows, self._tile, *self._law, noise, count, remaining, totals)
        return totals

    def step_from(
        self, states: np.ndarray, actions: np.ndarray | None, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states and the rewards of single steps, one a column. The runs do not move.

        With no `actions`, the controller chooses them, and any outcomes are drawn.
        """
        outcomes = np.empty((len(states) + 1, states.shape[1]))
        points, (law, data) = doubles(states if actions is None else np.vstack([states, actions])), self._law
        code = self._sampler, self._rows, self._rows.tile(), law if actions is None else 0, data
        _single_steps(*code, points, doubles(draws), outcomes)
        return outcomes[:-1], outcomes[-1]


@compiled
def _single_steps(
    sampler: Sampler,
    rows: Rows,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    points: np.ndarray,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, points.shape[1], LANES):
        count = min(LANES, points.shape[1] - first)
        load(tile, 0, points, first, count)
        load(tile, rows.draws, draws, first, count)
        if law:
            call(law, count, tile, law_data)
        call(sampler.move, count, tile, sampler.theta, sampler.move_numbers)
        pay(sampler, rows, tile, count)
        store(tile, rows.next_states, out[:-1], first, count)
        store(tile, rows.draws, out[-1:], first, count)
