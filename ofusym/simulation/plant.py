"""The true plant: the only place where the true parameters drive anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ofusym.errors import Place
from ofusym.language import Model
from ofusym.runtime.jit import Routine
from ofusym.runtime.system import System
from ofusym.runtime.tape import Interpreted
from ofusym.runtime.tiles import LANES, Controller
from ofusym.runtime.transitions import Transitions
from ofusym.simulation.loops import advance_many, advance_one, fill_with_normals
from ofusym.simulation.streams import Purpose, Schedule

_NO_DATA = np.empty(0)
# Enough work for each call to hide Python's overhead, and little enough to stay in cache.
_VALUES_A_CALL = 2**16
_DRAWS_A_LANE = 2**14
# A few tenths of a second on a tape, after which Python can act on Ctrl-C.
_WORDS_A_CALL = 10**8


@dataclass(frozen=True)
class Stretch:
    """Consecutive events of one run."""

    transitions: Transitions
    rewards: np.ndarray
    total: float  # of the rewards, added in order to the total that `preview` was given
    broken_state: int | None  # the state that the event after these would make NaN or infinite
    broken_value: float = 0.0


class Plant:
    """One run. `preview` shows what a policy would do next, and `accept` makes some of it happen.

    An agent can so be shown many events at once and still re-plan at the very event it chooses.
    """

    def __init__(self, system: System, theta: np.ndarray, schedule: Schedule, run: int) -> None:
        self._system, self._theta = system, theta
        self._rng = schedule.stream(run, Purpose.NOISE)
        self._unused_noise = np.empty((0, system.draws))
        self._tile = _tile(system)
        self.longest_stretch = max(
            LANES, min(_VALUES_A_CALL * LANES // len(self._tile), _most_events(system, system.code.run()))
        )
        self.state = system.states.start.copy()
        self.events, self.horizon_events = 0, schedule.events(run)

    @property
    def remaining(self) -> int:
        return self.horizon_events - self.events

    def preview(self, policy: Controller | np.ndarray | None, count: int, total: float = 0.0) -> Stretch:
        """The policy is a controller, the actions themselves, or None for the system's own feedback."""
        system = self._system
        if (missing := count - len(self._unused_noise)) > 0:
            fresh = np.empty((missing, system.draws))
            fill_with_normals(self._rng, fresh.reshape(-1))
            self._unused_noise = np.concatenate([self._unused_noise, fresh]) if missing < count else fresh
        n = len(system.states)
        transitions = Transitions(np.empty((2 * n + len(system.actions) + 1, count)), n)
        states, actions, next_states = transitions.states, transitions.actions, transitions.next_states
        transitions.steps[:] = system.eps
        if isinstance(policy, np.ndarray):
            actions[:] = policy
        rewards = np.empty(count)
        code = _code(system, system.code.run(), None if isinstance(policy, np.ndarray) else policy)
        inputs = self._theta, system.numbers, self._tile, self.state, self._unused_noise
        sound, total = advance_one(*code, *inputs, states, actions, next_states, rewards, total)
        if sound == count:
            return Stretch(transitions, rewards, total, None)
        broken = int(np.argmin(np.isfinite(next_states[:, sound])))
        return Stretch(
            transitions.take(slice(sound)), rewards[:sound], total, broken, next_states[broken, sound]
        )

    def accept(self, stretch: Stretch, count: int) -> None:
        if count:
            self.state = stretch.transitions.next_states[:, count - 1].copy()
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
    tile, totals = _tile(system), np.zeros(len(runs))
    tile.reshape(-1, LANES)[: len(system.states)] = system.states.start[:, None]
    longest = _DRAWS_A_LANE // max(system.draws, len(system.states))
    longest = max(1, min(longest, _most_events(system, system.code.step()) // len(runs)))
    # The padding keeps the rows from falling into the same cache sets.
    noise = np.empty((len(runs), min(longest, remaining.max()) * system.draws + 8))
    layout = len(system.states), len(system.actions), system.draws
    fixed = (*_code(system, system.code.step(), policy), theta, system.numbers, tile, layout, noise)
    yield 0, totals
    while (events := min(longest, int(remaining.max()))) > 0:
        for rng, row in zip(streams, noise, strict=True):
            fill_with_normals(rng, row[: events * system.draws])
        advance_many(*fixed, events, remaining, totals)
        made = np.minimum(remaining, events)
        remaining -= made
        yield int(made.sum()), totals


def _most_events(system: System, mover: Routine) -> int:
    routines = mover, system.code.kernel("reward").routine
    return _WORDS_A_CALL // (1 + sum(r.length for r in routines if isinstance(r, Interpreted)))


def _tile(system: System) -> np.ndarray:
    return np.zeros((2 * len(system.states) + len(system.actions) + system.draws + 1) * LANES)


def _code(
    system: System, mover: Routine, policy: Controller | None
) -> tuple[tuple[int, int, int], np.ndarray]:
    law, data = (policy.law.address, policy.data) if policy and policy.actions else (0, _NO_DATA)
    return (mover.address, system.code.kernel("reward").address, law), data


def describe_break(model: Model, stretch: Stretch, plant: Plant) -> str:
    """Name the event and the equation at which a run stopped. Call it after accepting the stretch."""
    assert stretch.broken_state is not None
    name, place = model.states[stretch.broken_state].name, model.equations[stretch.broken_state].place
    return describe_fault(
        model, f"the equation for '{name}'", place, stretch.broken_value, plant.events, plant.state
    )


def describe_fault(model: Model, what: str, place: Place, value: float, event: int, state: np.ndarray) -> str:
    shown = [f"{variable.name} = {x:.6g}" for variable, x in zip(model.states[:6], state, strict=False)]
    outcome = "NaN" if np.isnan(value) else "an infinite value"
    return f"at event {event + 1}, {what} ({place.file}:{place.line}) gave {outcome}, from {', '.join(shown)}"
