"""The true plant: the only place where the true parameters drive anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.language import Model
from ofusym.runtime.records import Records
from ofusym.runtime.sensing import Listening
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation import faults
from ofusym.simulation.loops import advance_many, advance_one, fill_with_normals
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Purpose, Schedule
from ofusym.simulation.wiring import Wiring

# Enough work for each call to hide Python's overhead, and little enough to stay in cache.
_VALUES_A_CALL = 2**16
_DRAWS_A_LANE = 2**14
# A few tenths of a second of a slow step, after which Python can act on Ctrl-C.
_WORK_A_CALL = 10**8


@dataclass(frozen=True)
class Stretch:
    """Consecutive events of one run."""

    records: Records  # of what is visible
    actual: Records  # of all the states; the same unless some are hidden or read by sensors
    controller: Controller | None
    rewards: np.ndarray
    total: float  # of the rewards, added in order to the total that `preview` was given
    broken_state: int | None  # the state that the event after these would make NaN or infinite
    broken_value: float = 0.0
    refusal: ModelError | None = None  # if the cause lies in the limits, a law or a rate
    ends: np.ndarray | None = None  # under `clock events`, the time at the end of each step

    def remind(self, count: int) -> None:
        """Move the controller's memory on over the first few steps."""
        if isinstance(self.controller, Listening):
            self.controller.witness(self.records.table[:, :count].T, self.records.rows)
        elif self.controller and self.controller.memory:
            self.controller.follow(self.records.states[:, :count])


class Plant:
    """One run. `preview` shows what a policy would do next, and `accept` makes some of it happen.

    An agent can so be shown many events at once and still re-plan at the very event it chooses.
    """

    def __init__(
        self, system: System, theta: np.ndarray, schedule: Schedule, run: int, replay: Replay | None = None
    ) -> None:
        """Without a `replay`, the inputs keep their declared values."""
        step = ((replay and system.ramped) or system).step
        self._system, self._sampler, self._replay = system, step.sampler(theta, is_sequential=True), replay
        self._wiring = Wiring(system, theta, step.rows)
        self._rng = schedule.stream(run, Purpose.NOISE)
        self._unused_noise = np.empty((0, self._wiring.draws))
        self._tile = self._wiring.rows.tile()
        most = min(_VALUES_A_CALL // (len(self._tile) - 1), _WORK_A_CALL // (1 + self._sampler.work))
        self.longest_stretch = max(LANES, most)
        self.events, self.horizon_events = 0, schedule.events(run)
        self.state = first_state(system, theta, schedule, run, replay)

    @property
    def remaining(self) -> int:
        return self.horizon_events - self.events

    @property
    def time(self) -> float:
        return self.events * self._system.eps

    @property
    def progress(self) -> float:
        return self.events / max(1, self.horizon_events)

    @property
    def observation(self) -> np.ndarray:
        """What is visible now."""
        return self._observed(self.state[:, None])[:, 0]

    def preview(self, policy: Controller | np.ndarray | None, count: int, total: float = 0.0) -> Stretch:
        """The policy is a controller, the actions themselves, or None for the system's own feedback."""
        system, before, rewards = self._system, total, np.empty(count)
        records, controller = (
            self._prepared(policy, count),
            policy if isinstance(policy, Controller) else None,
        )
        code = self._sampler, self._wiring.rows, self._tile, *self._wiring.law(policy)
        inputs, start = system.states.inputs, self.state[: system.states.inputs.start]
        next_inputs = records.next_states[inputs] if inputs else None
        sound, total = advance_one(*code, start, self._noise(count), records.table, rewards, total)
        if inputs:
            records.next_states[inputs] = next_inputs
            given = records.given[: len(system.idle)]
            records = Records.of(system.step.rows, records.states, given, records.next_states, system.eps)
        if system.outcomes:
            records = Records(records.table, system.actual_rows)
        # A test in the equations can swallow the NaN that stands for no action, or for no outcome.
        checked = (
            records.given[: 1 if system.constraints else 0, : sound + 1],
            records.outcomes[:, : sound + 1],
        )
        if (system.constraints or system.outcomes) and (
            is_stuck := ~np.isfinite(np.vstack(checked)).all(0)
        ).any():
            sound = int(is_stuck.argmax())
            refusal, made = self._refusal(records.states[:, sound], records.given[:, sound]), rewards[:sound]
            return Stretch(
                *self._views(records, sound), controller, made, before + made.sum(), 0, np.nan, refusal
            )
        if sound == count:
            return Stretch(*self._views(records, count), controller, rewards, total, None)
        reached = records.next_states[:, sound]
        broken = self._culprit(records.states[:, sound], records.given[:, sound], reached)
        return Stretch(
            *self._views(records, sound), controller, rewards[:sound], total, broken, reached[broken]
        )

    def _refusal(self, state: np.ndarray, given: np.ndarray) -> ModelError | None:
        system, point = self._system, (state, given, self._sampler.theta)
        if system.constraints and np.isnan(given[0]):
            return system.constraints.refusal(state)
        return faults.of_draws(system, *point) or faults.of_rates(system, *point)

    def _noise(self, count: int) -> np.ndarray:
        """The draws of at least so many steps from now, one a row."""
        if (missing := count - len(self._unused_noise)) > 0:
            fresh = np.empty((missing, self._wiring.draws))
            fill_with_normals(self._rng, fresh.reshape(-1))
            self._unused_noise = np.concatenate([self._unused_noise, fresh]) if missing < count else fresh
        return self._unused_noise

    def _prepared(self, policy: Controller | np.ndarray | None, count: int) -> Records:
        """Records that hold what is known before the steps are made."""
        system, inputs, actions = self._system, self._system.states.inputs, len(self._system.actions)
        records = Records.empty(self._wiring.rows, count)
        records.durations[:] = system.eps
        if isinstance(policy, np.ndarray):
            records.actions[:actions] = policy
        if self._replay:
            course = self._replay.at(self.events + np.arange(count + 1), system.eps)
            records.states[inputs], records.next_states[inputs] = course[:, :-1], course[:, 1:]
            if system.ramped:
                records.actions[len(system.idle) :] = (
                    np.diff(course[self._replay.is_interpolated]) / system.eps
                )
        elif inputs:
            records.states[inputs] = records.next_states[inputs] = self.state[inputs, None]
        return records

    def _observed(self, states: np.ndarray) -> np.ndarray:
        """For the states of consecutive steps from now."""
        count, first = states.shape[1], self._wiring.draws - len(self._system.sensors)
        return self._system.observed(states, self._noise(count)[:count, first:].T, self._sampler.theta)

    def _views(self, actual: Records, count: int) -> tuple[Records, Records]:
        """The first few records as they are seen, and as they are."""
        system, actual = self._system, actual if count == actual.size else actual.take(slice(count))
        if not system.is_filtered:
            return actual, actual
        seen = self._observed(np.hstack([self.state[:, None], actual.next_states]))
        records = Records.of(system.rows, seen[:, :-1], actual.given, seen[:, 1:], system.eps)
        records.begins[:, :1] = self.events == 0
        return records, actual

    def _culprit(self, state: np.ndarray, action: np.ndarray, reached: np.ndarray) -> int:
        """Equations that are followed fail together, so the blame goes to the one that moved fastest."""
        drift, noise = (
            self._system.equations.value(q, state, action, self._sampler.theta) for q in ("drift", "noise")
        )
        with np.errstate(all="ignore"):
            speeds = np.nan_to_num(np.abs(drift) + np.abs(noise).sum(axis=1), nan=np.inf, posinf=np.inf)
        return int(np.where(np.isfinite(reached), -1.0, speeds).argmax())

    def accept(self, stretch: Stretch, count: int) -> None:
        """The controller's memory moves on only now, by what it really saw."""
        if count:
            self.state = stretch.actual.next_states[:, count - 1].copy()
        stretch.remind(count)
        self._unused_noise = self._unused_noise[count:]
        self.events += count


def first_state(
    system: System, theta: np.ndarray, schedule: Schedule, run: int, replay: Replay | None = None
) -> np.ndarray:
    state = system.states.start.copy()
    if replay:
        state[system.states.inputs] = replay.values[:, 0]
    if not system.states.hidden:
        return state
    return system.start(theta, schedule.stream(run, Purpose.START).standard_normal(len(state)), state)


def side_by_side(
    system: System, theta: np.ndarray, schedule: Schedule, runs: Sequence[int], policy: Controller | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Up to LANES runs in vector registers, with the same bits as a `Plant` with no replay gives for each.

    Yields, as it goes, the events just made and each run's total reward so far.
    """
    streams = [schedule.stream(run, Purpose.NOISE) for run in runs]
    remaining = np.array([schedule.events(run) for run in runs])
    sampler, wiring = system.step.sampler(theta, is_sequential=False), Wiring(system, theta, system.step.rows)
    rows, draws = wiring.rows, wiring.draws
    tile, totals = rows.tile(), np.zeros(len(runs))
    tile[: rows.actions, : len(runs)] = np.transpose(
        [first_state(system, theta, schedule, run) for run in runs]
    )
    longest = _DRAWS_A_LANE // max(draws, len(system.states))
    longest = max(1, min(longest, _WORK_A_CALL // (1 + sampler.work) // len(runs)))
    # The padding keeps the rows from falling into the same cache sets.
    noise = np.empty((len(runs), min(longest, remaining.max()) * draws + 8))
    fixed = sampler, rows, tile, *wiring.law(policy), noise
    yield 0, totals
    while (events := min(longest, int(remaining.max()))) > 0:
        for rng, row in zip(streams, noise, strict=True):
            fill_with_normals(rng, row[: events * draws])
        advance_many(*fixed, events, remaining, totals)
        made = np.minimum(remaining, events)
        remaining -= made
        yield int(made.sum()), totals


def describe_break(model: Model, stretch: Stretch, plant: Any) -> str:
    """Name the event and the equation at which a run stopped. Call it after accepting the stretch."""
    assert stretch.broken_state is not None
    if (refusal := stretch.refusal) and refusal.place:
        return describe_refusal(refusal, plant.events)
    name, place = model.states[stretch.broken_state].name, model.equations[stretch.broken_state].place
    return describe_fault(
        model, f"the equation for '{name}'", place, stretch.broken_value, plant.events, plant.state
    )


def describe_refusal(refusal: ModelError, event: int) -> str:
    place = refusal.place
    line = f" ({place.file}:{place.line})" if place and place.line else ""
    return f"at event {event + 1}, {refusal.message}{line}"


def describe_fault(model: Model, what: str, place: Place, value: float, event: int, state: np.ndarray) -> str:
    shown = [f"{variable.name} = {x:.6g}" for variable, x in zip(model.states[:6], state, strict=False)]
    origin = f", from {', '.join(shown)}" if shown else ""
    outcome = "NaN" if np.isnan(value) else "an infinite value"
    return f"at event {event + 1}, {what} ({place.file}:{place.line}) gave {outcome}{origin}"
