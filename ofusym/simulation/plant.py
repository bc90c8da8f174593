"""The true plant: the only place where the true parameters drive anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.language import Model
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.loops import advance_many, advance_one, fill_with_normals
from ofusym.simulation.streams import Purpose, Schedule

_NO_DATA = np.empty(0)
# Enough work for each call to hide Python's overhead, and little enough to stay in cache.
_VALUES_A_CALL = 2**16
_DRAWS_A_LANE = 2**14
# A few tenths of a second of a slow step, after which Python can act on Ctrl-C.
_WORK_A_CALL = 10**8


@dataclass(frozen=True)
class Stretch:
    """Consecutive events of one run."""

    records: Records
    controller: Controller | None
    rewards: np.ndarray
    total: float  # of the rewards, added in order to the total that `preview` was given
    broken_state: int | None  # the state that the event after these would make NaN or infinite
    broken_value: float = 0.0
    refusal: ModelError | None = None  # if the cause is that the limits allow no action


class Plant:
    """One run. `preview` shows what a policy would do next, and `accept` makes some of it happen.

    An agent can so be shown many events at once and still re-plan at the very event it chooses.
    """

    def __init__(self, system: System, theta: np.ndarray, schedule: Schedule, run: int) -> None:
        self._system, self._sampler = system, system.step.sampler(theta, is_sequential=True)
        self._unplanned = system.constraints.after_formula(theta) if system.constraints else None
        self._rng = schedule.stream(run, Purpose.NOISE)
        self._unused_noise = np.empty((0, system.draws))
        self._tile = system.step.rows.tile()
        most = min(_VALUES_A_CALL // (len(self._tile) - 1), _WORK_A_CALL // (1 + self._sampler.work))
        self.longest_stretch = max(LANES, most)
        self.state = system.states.start.copy()
        self.events, self.horizon_events = 0, schedule.events(run)

    @property
    def remaining(self) -> int:
        return self.horizon_events - self.events

    def preview(self, policy: Controller | np.ndarray | None, count: int, total: float = 0.0) -> Stretch:
        """The policy is a controller, the actions themselves, or None for the system's own feedback."""
        system, before = self._system, total
        if (missing := count - len(self._unused_noise)) > 0:
            fresh = np.empty((missing, system.draws))
            fill_with_normals(self._rng, fresh.reshape(-1))
            self._unused_noise = np.concatenate([self._unused_noise, fresh]) if missing < count else fresh
        records, rewards = Records.empty(system.step.rows, count), np.empty(count)
        records.durations[:] = system.eps
        if isinstance(policy, np.ndarray):
            records.actions[:], policy = policy, None
        code = self._sampler, records.rows, self._tile, *_law(policy or self._unplanned)
        sound, total = advance_one(*code, self.state, self._unused_noise, records.table, rewards, total)
        # A test in the equations can swallow the NaN that stands for no action.
        if system.constraints and (is_stuck := np.isnan(records.actions[0, : sound + 1])).any():
            sound = int(is_stuck.argmax())
            refusal, made = system.constraints.refusal(records.states[:, sound]), rewards[:sound]
            return Stretch(records.take(slice(sound)), policy, made, before + made.sum(), 0, np.nan, refusal)
        if sound == count:
            return Stretch(records, policy, rewards, total, None)
        reached = records.next_states[:, sound]
        broken = self._culprit(records.states[:, sound], records.actions[:, sound], reached)
        return Stretch(records.take(slice(sound)), policy, rewards[:sound], total, broken, reached[broken])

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
            self.state = stretch.records.next_states[:, count - 1].copy()
        if stretch.controller and stretch.controller.memory:
            stretch.controller.follow(stretch.records.states[:, :count])
        self._unused_noise = self._unused_noise[count:]
        self.events += count


def side_by_side(
    system: System, theta: np.ndarray, schedule: Schedule, runs: Sequence[int], policy: Controller | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Up to LANES runs in vector registers, with the same bits as a `Plant` gives for each.

    Yields, as it goes, the events just made and each run's total reward so far.
    """
    streams = [schedule.stream(run, Purpose.NOISE) for run in runs]
    remaining = np.array([schedule.events(run) for run in runs])
    sampler, rows = system.step.sampler(theta, is_sequential=False), system.step.rows
    tile, totals = rows.tile(), np.zeros(len(runs))
    tile[: rows.actions] = system.states.start[:, None]
    longest = _DRAWS_A_LANE // max(system.draws, len(system.states))
    longest = max(1, min(longest, _WORK_A_CALL // (1 + sampler.work) // len(runs)))
    # The padding keeps the rows from falling into the same cache sets.
    noise = np.empty((len(runs), min(longest, remaining.max()) * system.draws + 8))
    fixed = sampler, rows, tile, *_law(policy), noise
    yield 0, totals
    while (events := min(longest, int(remaining.max()))) > 0:
        for rng, row in zip(streams, noise, strict=True):
            fill_with_normals(rng, row[: events * system.draws])
        advance_many(*fixed, events, remaining, totals)
        made = np.minimum(remaining, events)
        remaining -= made
        yield int(made.sum()), totals


def _law(policy: Controller | None) -> tuple[int, np.ndarray]:
    return (policy.law.address, policy.started().data) if policy and policy.actions else (0, _NO_DATA)


def describe_break(model: Model, stretch: Stretch, plant: Plant) -> str:
    """Name the event and the equation at which a run stopped. Call it after accepting the stretch."""
    assert stretch.broken_state is not None
    if (refusal := stretch.refusal) and refusal.place:
        return f"at event {plant.events + 1}, {refusal.message} ({refusal.place.file}:{refusal.place.line})"
    name, place = model.states[stretch.broken_state].name, model.equations[stretch.broken_state].place
    return describe_fault(
        model, f"the equation for '{name}'", place, stretch.broken_value, plant.events, plant.state
    )


def describe_fault(model: Model, what: str, place: Place, value: float, event: int, state: np.ndarray) -> str:
    shown = [f"{variable.name} = {x:.6g}" for variable, x in zip(model.states[:6], state, strict=False)]
    outcome = "NaN" if np.isnan(value) else "an infinite value"
    return f"at event {event + 1}, {what} ({place.file}:{place.line}) gave {outcome}, from {', '.join(shown)}"
