"""One run under `clock events`, with the services of `Plant`."""

import math

import numpy as np

from ofusym.errors import ModelError
from ofusym.runtime.events.waits import LIMIT
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, doubles
from ofusym.simulation import faults
from ofusym.simulation.events import loops
from ofusym.simulation.events.pace import Pace
from ofusym.simulation.plant import Stretch, first_state
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Schedule
from ofusym.simulation.wiring import Wiring

_VALUES_A_CALL = 2**16
# A few tenths of a second, after which Python can act on Ctrl-C.
QUICK_STEPS_A_CALL, FOLLOWED_STEPS_A_CALL = 2**21, 2**14
_NO_TABLE = np.empty((0, 0))


def event_tile(system: System) -> np.ndarray:
    step = system.event_step
    tile = np.zeros((step.tile_rows, LANES))
    tile[step.rows.draws + LIMIT] = math.inf
    return tile


class EventPlant:
    """A step ends at an event, or with none at the horizon, the `alarm` or a change of a replayed input.

    Its reward is all that it pays: the integral over the wait, and the event's lump.
    """

    def __init__(
        self, system: System, theta: np.ndarray, schedule: Schedule, run: int, replay: Replay | None = None
    ) -> None:
        self._system, self._step, self._theta = system, system.event_step, doubles(theta)
        self._waits = self._step.waits(self._theta, True, has_course=not self._step.has_closed_form)
        self._wiring, self._tile = Wiring(system, theta, self._step.rows), event_tile(system)
        self._key, self._replay, self._pace = schedule.keys([run])[0], replay, Pace(system, schedule.horizon)
        self._refusal: ModelError | None = None
        self.longest_stretch = max(LANES, min(_VALUES_A_CALL // self._step.rows.draws, FOLLOWED_STEPS_A_CALL))
        self.events, self.time, self.horizon = 0, 0.0, schedule.horizon
        self.alarm = math.inf
        self.state = first_state(system, theta, schedule, run, replay)

    @property
    def remaining(self) -> int:
        """The steps that may be asked for at once. It is positive until the horizon is reached."""
        return self._pace.next_look - self.events if self.time < self.horizon else 0

    @property
    def progress(self) -> float:
        return self.time / self.horizon

    @property
    def observation(self) -> np.ndarray:
        return np.delete(self.state, self._system.states.hidden)

    def resume(self, state: np.ndarray, time: float, key: int) -> None:
        """Go on from elsewhere, with other noise."""
        self.state, self.time, self.events, self._key = state.copy(), time, 0, np.uint64(key)

    def _advance(
        self, policy: Controller | np.ndarray | None, count: int, total: float, table: np.ndarray
    ) -> tuple[int, float, float, ModelError | None]:
        """The steps made, the time and the total after them, and what is wrong with the next."""
        if self._refusal:
            return 0, self.time, total, self._refusal
        deadline = min(
            self.horizon, self.alarm, self._replay.next_change(self.time) if self._replay else math.inf
        )
        while True:
            clock, self._tile[: len(self.state)] = np.array([deadline, self.time, total]), self.state[:, None]
            code = self._waits.address, self._tile, *self._wiring.laws(policy)
            made, status = loops.advance_one(*code, self._key, self.events, count, clock, table)
            if status != loops.NEEDS_COURSE:
                break
            self._waits = self._step.waits(self._theta, True, has_course=True)
        refusal = (
            faults.of_wait(self._system, self._tile[:, 0], self._theta) if status == loops.BROKEN else None
        )
        return made, float(clock[1]), float(clock[2]), refusal

    def preview(self, policy: Controller | np.ndarray | None, count: int, total: float = 0.0) -> Stretch:
        """It may show fewer steps than `count`."""
        system, rows, count = self._system, self._step.rows, min(count, self.remaining)
        table = np.zeros((rows.draws + 2, count))
        if isinstance(policy, np.ndarray):
            table[rows.actions : rows.outcomes] = policy[:, :count]
        made, _, total, refusal = self._advance(policy, count, total, table)
        table = doubles(table[:, :made])
        seen = actual = Records(table[: rows.draws], rows)
        if hidden := system.states.hidden:
            before, after = (
                np.delete(states, hidden, axis=0) for states in (actual.states, actual.next_states)
            )
            seen = Records.of(system.rows, before, actual.given, after, actual.durations)
            seen.begins[:, :1] = self.events == 0
        controller = policy if isinstance(policy, Controller) else None
        broken = 0 if refusal else None
        return Stretch(seen, actual, controller, table[-2], total, broken, math.nan, refusal, table[-1])

    def accept(self, stretch: Stretch, count: int) -> None:
        stretch.remind(count)
        if count:
            assert stretch.ends is not None
            self._reach(stretch.actual.next_states[:, count - 1], count, float(stretch.ends[count - 1]))

    def skip(self, policy: Controller | None, total: float) -> tuple[float, ModelError | None]:
        """Make many steps and keep no record of them. The controller must have no memory."""
        is_quick = not (self._waits.course.given() or self._wiring.law(policy)[0])
        count = min(self.remaining, QUICK_STEPS_A_CALL if is_quick else FOLLOWED_STEPS_A_CALL)
        made, time, total, refusal = self._advance(policy, count, total, _NO_TABLE)
        if made:
            self._reach(self._tile[: len(self.state), 0], made, time)
        return total, refusal

    def _reach(self, state: np.ndarray, steps: int, time: float) -> None:
        self.state, self.events, self.time = state.copy(), self.events + steps, time
        if self._replay:
            self.state[self._system.states.inputs] = self._replay.held_at(time)
        if self.events == self._pace.next_look:
            explodes, is_endless = self._pace.look(time)
            if explodes or is_endless:
                self._refusal = faults.of_pace(self._system, self.state, self._theta, time, bool(explodes))
