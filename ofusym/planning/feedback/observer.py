"""A policy behind the model's filter. Its memory is the filter's own tile, and a few more rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.planning.feedback.memory import Remembering
from ofusym.runtime import filtering
from ofusym.runtime.filtering import Stages
from ofusym.runtime.jit import Routine, compiled, internal
from ofusym.runtime.records import Rows
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, at, call, copy

# A reading is skipped beyond so many deviations, times the square of one more than those just skipped. So a
# false one does no harm, and a filter that has lost track is not locked out.
_SURPRISE = 7.0
_CERTAIN = 1e100  # the doubt in a reading that repeats a skipped one exactly, as a stuck sensor's does
# The rows after the filter's. The last has one for each reading: its value if it was skipped, or else NaN.
_PHASE, _SKIPS, _SKIPPED = range(3)
_UNSTARTED, _PREDICTED, _READ = range(3)  # the last: the prior has taken in the present readings already


class Observer(Struct):
    stages: Stages
    states: int
    readings: int
    actions: int
    moments: int
    law: int  # the address of the policy, on all the states
    data: Doubles


class _Run(Struct):
    observer: Observer
    memory: Doubles


@internal
def _take_in(observer: Any, count: int, visible: Any, memory: Any) -> None:
    """Fill the posterior. The prior stays, so this may be repeated with other readings."""
    rows = observer.stages.rows
    own = at(memory, rows.end * LANES)
    for row in range(rows.actions):
        copy(at(memory, row * LANES), at(visible, row * LANES), count)
    for lane in range(count):
        total = 0.0
        for row in range(rows.prior, rows.prior + observer.moments):
            total += memory[row * LANES + lane]
        if own[_PHASE * LANES + lane] == _UNSTARTED or not math.isfinite(total):
            filtering.start(observer.stages, np.int64(1), at(memory, lane))
            own[_PHASE * LANES + lane] = _PREDICTED
        for row in range(observer.readings if own[_PHASE * LANES + lane] == _READ else 0):
            memory[row * LANES + lane] = math.nan
        limit = _SURPRISE * (1.0 + own[_SKIPS * LANES + lane]) ** 2
        for j in range(observer.readings):
            is_stuck = memory[j * LANES + lane] == own[(_SKIPPED + j) * LANES + lane]
            memory[(rows.doubts + j) * LANES + lane] = _CERTAIN if is_stuck else 1.0 / limit**2
    filtering.update(observer.stages, count, memory)


@internal
def _note_skips(observer: Any, memory: Any) -> None:
    """For one lane, after its update."""
    rows, is_surprised, has_skipped = observer.stages.rows, False, False
    own = at(memory, rows.end * LANES)
    for j in range(observer.readings):
        reading, variance = memory[j * LANES], memory[(rows.variances + j) * LANES]
        doubt, error = memory[(rows.doubts + j) * LANES], reading - memory[(rows.predicted + j) * LANES]
        square = error * error / variance if variance > 0.0 else 0.0
        is_surprised |= square > _SURPRISE**2
        has_skipped |= doubt * square > 1.0 and doubt < _CERTAIN
        own[(_SKIPPED + j) * LANES] = reading if doubt * square > 1.0 else math.nan
    own[_SKIPS * LANES] = own[_SKIPS * LANES] + has_skipped if is_surprised else 0.0


@internal
def _move_on(observer: Any, count: int, actions: Any, memory: Any) -> None:
    rows = observer.stages.rows
    for lane in range(count):
        _note_skips(observer, at(memory, lane))
        memory[(rows.end + _PHASE) * LANES + lane] = _PREDICTED
    for j in range(observer.actions):
        copy(at(memory, (rows.actions + j) * LANES), at(actions, j * LANES), count)
    filtering.predict(observer.stages, count, memory)


@internal
def _decide(observer: Any, count: int, tile: Any, memory: Any) -> None:
    rows, d = observer.stages.rows, observer.states
    _take_in(observer, count, tile, memory)
    believed = np.empty((d + observer.actions) * LANES)
    for i in range(d):
        copy(at(believed, i * LANES), at(memory, (rows.posterior + i) * LANES), count)
    call(observer.law, count, at(believed, 0), observer.data)
    for j in range(observer.actions):
        copy(at(tile, (rows.actions + j) * LANES), at(believed, (d + j) * LANES), count)
    believed[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


@internal
def control(observer: Any, count: int, tile: Any, memory: Any) -> None:
    """One step: read, choose the actions, and predict what they lead to."""
    _decide(observer, count, tile, memory)
    _move_on(observer, count, at(tile, observer.stages.rows.actions * LANES), memory)


def _controlled(count: int, tile: Any, run: Any) -> None:
    control(run.observer, count, tile, run.memory)


controlled = Routine(_controlled, INTEGER, DOUBLES, _Run.type)
_as_run = _Run.viewer()


@compiled
def _choose(address: int, tile: np.ndarray) -> None:
    run = _as_run(address)
    _decide(run.observer, np.int64(1), at(tile, 0), run.memory)


@compiled
def _witness(address: int, steps: np.ndarray, rows: Rows) -> None:
    run, tile = _as_run(address), np.empty(rows.duration * LANES)
    observer, one = run.observer, np.int64(1)
    for step in range(len(steps)):
        for row in range(rows.duration):
            tile[row * LANES] = steps[step, row]
        if steps[step, rows.duration + 1] > 0.0:  # a run begins
            run.memory[(observer.stages.rows.end + _PHASE) * LANES] = _UNSTARTED
        _take_in(observer, one, at(tile, 0), run.memory)
        run.memory[observer.stages.rows.duration * LANES] = steps[step, rows.duration]
        _move_on(observer, one, at(tile, rows.actions * LANES), run.memory)
        _take_in(observer, one, at(tile, rows.next_states * LANES), run.memory)
    tile[0] = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Observed(Remembering):
    """As a control law it assumes that its own actions are played. `choose` and `witness` do not."""

    @classmethod
    def of(cls, system: System, theta: np.ndarray, policy: Controller) -> "Observed":
        found = system.filter
        observer = Observer(
            stages=found.stages,
            states=found.states,
            readings=found.readings,
            actions=policy.actions,
            moments=found.moments,
            law=policy.law.address,
            data=policy.data,
        )
        skipped = np.full((found.readings, LANES), np.nan)
        memory = np.vstack([found.tile(theta, system.eps), np.zeros((_SKIPPED, LANES)), skipped])
        run, first = _Run(observer=observer, memory=memory), memory[:, 0].copy()
        return cls(
            controlled, run.as_doubles(), policy.actions, len(memory), policy=policy, first=first, run=run
        )

    def resumed(self, moments: np.ndarray) -> "Observed":
        """From an estimate that has taken in the present readings."""
        memory, rows = self.first.copy(), self.run.observer.stages.rows
        for row in (rows.prior, rows.posterior):
            memory[row : row + len(moments)] = moments
        memory[rows.end + _PHASE] = _READ
        return self.with_memory(memory[:, None])

    @property
    def states(self) -> np.ndarray | None:
        """Their means, after the latest readings; None before any."""
        observer, memory = self.run.observer, self.run.memory[:, 0]
        rows = observer.stages.rows
        is_started = memory[rows.end + _PHASE] != _UNSTARTED
        return memory[rows.posterior :][: observer.states].copy() if is_started else None

    def choose(self, tile: np.ndarray) -> None:
        """Fill the actions of the first lane. No time passes."""
        _choose(self.run.address, tile)

    def witness(self, steps: np.ndarray, rows: Rows) -> None:
        """Follow these records, one a row."""
        _witness(self.run.address, steps, rows)
