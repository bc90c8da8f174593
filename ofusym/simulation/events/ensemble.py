"""Many runs under `clock events`, side by side in vector registers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ofusym.runtime.events.waits import PICK
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, doubles
from ofusym.simulation.events import loops
from ofusym.simulation.events.pace import Pace
from ofusym.simulation.events.plant import FOLLOWED_STEPS_A_CALL, QUICK_STEPS_A_CALL, event_tile
from ofusym.simulation.plant import first_state
from ofusym.simulation.streams import Schedule
from ofusym.simulation.wiring import Wiring


class EventEnsemble:
    """Up to LANES runs, one for each column of `starts` and each key, under a controller with no memory.

    Each has the same bits as an `EventPlant` with its key. One that breaks stops, with a total of NaN.
    """

    def __init__(
        self,
        system: System,
        theta: np.ndarray,
        policy: Controller | None,
        starts: np.ndarray,
        keys: np.ndarray,
    ) -> None:
        self._step, self._theta, self._tile = system.event_step, doubles(theta), event_tile(system)
        self._waits = self._step.waits(self._theta, False, has_course=not self._step.has_closed_form)
        self._law, self._keys = Wiring(system, theta, self._step.rows).law(policy), keys.astype(np.uint64)
        self.states = np.array(np.broadcast_to(starts, (len(starts), len(keys))), float)
        self.times, self.totals, self.events = (
            np.zeros(len(keys)),
            np.zeros(len(keys)),
            np.zeros(len(keys), int),
        )

    def live(self, deadline: float) -> np.ndarray:
        return np.flatnonzero((self.times < deadline) & ~np.isnan(self.totals))

    def advance(self, steps: int, deadline: float = math.inf) -> None:
        """So many more steps of each run, or fewer if it reaches the deadline, which cuts a wait short."""
        while steps > 0 and len(live := self.live(deadline)):
            is_quick = not (self._waits.course.given() or self._law[0])
            most = (QUICK_STEPS_A_CALL if is_quick else FOLLOWED_STEPS_A_CALL) // LANES
            keys, times, totals = self._keys[live], self.times[live], self.totals[live]
            lanes = self._tile[: len(self.states), : len(live)]
            lanes[:] = self.states[:, live]
            code = self._waits.address, self._tile, *self._law
            made, status = loops.advance_many(*code, keys, min(steps, most), deadline, times, totals)
            self._keys[live], self.times[live], self.totals[live] = keys, times, totals
            self.states[:, live], steps = lanes, steps - made
            self.events[live] += made
            if status == loops.NEEDS_COURSE:
                self._waits = self._step.waits(self._theta, False, has_course=True)

    @property
    def draws(self) -> int:
        """The random numbers of a step."""
        return self._waits.end + self._waits.normals - self._waits.draws - PICK

    def step_from(
        self, states: np.ndarray, uniforms: np.ndarray, longest: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the pay and the waits of single steps, one a column. The runs do not move."""
        from scipy.special import ndtri

        pick, exponentials, normals = np.split(uniforms, [1, self.draws - self._waits.normals])
        noise, out = (
            np.vstack([pick, -np.log(exponentials), ndtri(normals)]),
            np.empty((len(states) + 2, pick.size)),
        )
        given = self._tile, *self._law, doubles(states), noise, longest, out
        while loops.single_steps(self._waits.address, *given) == loops.NEEDS_COURSE:
            self._waits = self._step.waits(self._theta, False, has_course=True)
        return out[:-2], out[-1], out[-2]


def to_horizon(
    system: System, theta: np.ndarray, schedule: Schedule, runs: Sequence[int], policy: Controller | None
) -> Iterator[EventEnsemble]:
    """Yields the runs as they go. One whose events seem to explode gets a total of NaN."""
    starts = np.transpose([first_state(system, theta, schedule, run) for run in runs])
    ensemble = EventEnsemble(system, theta, policy, starts, schedule.keys(runs))
    pace, made = Pace(system, schedule.horizon), 0
    steps = pace.next_look
    while len(ensemble.live(schedule.horizon)):
        ensemble.advance(steps, schedule.horizon)
        if (made := made + steps) == pace.next_look:
            ensemble.totals[np.logical_or(*pace.look(ensemble.times))] = np.nan
        yield ensemble
