"""The compiled loops that run a model from event to event.

Each draw is a hash of the run's key and its own position (SplitMix64). So there is no generator to keep,
a preview needs no store of unused noise, and the draws of many lanes are made in vector registers.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime.elementary import cos, log
from ofusym.runtime.events.waits import EXPONENTIALS, LIMIT, NO_EVENT, PAID, PICK, Waits
from ofusym.runtime.intrinsics import from_bits
from ofusym.runtime.jit import compiled, inlined, internal
from ofusym.runtime.tiles import LANES, at, call, copy, load, store

SOUND, BROKEN, NEEDS_COURSE = range(3)
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ONE = 0x3FF0000000000000  # the bits of 1.0
_as_waits = Waits.viewer()


@inlined
def _uniform(key: Any) -> float:
    """Never 0 or 1."""
    bits = (key ^ (key >> np.uint64(30))) * _MIXERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MIXERS[1]
    bits ^= bits >> np.uint64(31)
    return from_bits(np.int64(bits >> np.uint64(12)) | _ONE) - (1 - 2.0**-53)


@inlined
def _stride(waits: Any) -> Any:
    """From the key of one step to that of the next."""
    return _STRIDE * np.uint64(waits.end - waits.draws - PICK + 2 * waits.normals)


@internal
def _fill_noise(waits: Any, tile: Any, keys: Any, count: int) -> None:
    picks, offset = at(tile, (waits.draws + PICK) * LANES), _STRIDE
    for lane in range(count):
        picks[lane] = _uniform(keys[lane])
    for row in range(waits.draws + EXPONENTIALS, waits.end + waits.normals):
        draws = at(tile, row * LANES)
        for lane in range(count):
            draws[lane] = -log(_uniform(keys[lane] + offset))
        offset += _STRIDE
        if row >= waits.end:  # Box and Muller's normal
            for lane in range(count):
                draws[lane] = math.sqrt(2 * draws[lane]) * cos(2 * math.pi * _uniform(keys[lane] + offset))
            offset += _STRIDE


@internal
def _finish(waits: Any, step: Any, left: float) -> int:
    """Make a step that has no closed form, or cut one short that would outlast the time `left`."""
    limit, pick = at(step, (waits.draws + LIMIT) * LANES), at(step, (waits.draws + PICK) * LANES)
    duration, course = at(step, waits.duration * LANES), waits.course
    if not np.isnan(step[waits.next_states * LANES]):
        limit[0], pick[0] = left, NO_EVENT
        call(waits.quick, 1, step, waits.theta, waits.numbers, 0, waits.numbers)
        limit[0], duration[0] = math.inf, left
        return SOUND
    if not course.follow:
        return NEEDS_COURSE
    duration[0] = left
    call(course.follow, course, step, waits.theta, 1)
    if np.isnan(duration[0]):
        return BROKEN
    if duration[0] >= left:
        pick[0] = NO_EVENT
    call(course.end, 1, step, waits.theta, course.numbers)
    return SOUND


@inlined
def _is_finite(waits: Any, tile: Any, count: int) -> bool:
    """The actions, the outcomes, the next states and the pay of some lanes."""
    is_broken = False
    for row in range(waits.states, waits.duration + 1):
        values = at(tile, (row if row < waits.duration else waits.draws + PAID) * LANES)
        for lane in range(count):
            is_broken |= not abs(values[lane]) < math.inf
    return not is_broken


@internal
def _run_tile(
    waits: Any, tile: Any, law: int, law_data: Any, count: int, deadline: float, ends: Any, time: float
) -> tuple[Any, Any]:
    """Consecutive steps, until the deadline. Gives the number of sound ones, and why there are no more."""
    moved, durations = at(tile, waits.next_states * LANES), at(tile, waits.duration * LANES)
    lane, status = np.int64(0), np.int64(SOUND)
    while lane < count and time < deadline:
        for i in range(waits.carried if lane else 0):
            tile[i * LANES + lane] = moved[i * LANES + lane - 1]
        if waits.carried or not lane:
            if law and not waits.carried:
                call(law, count, tile, law_data)
            call(waits.quick, count - lane, at(tile, lane), waits.theta, waits.numbers, law, law_data)
        while lane < count and time + durations[lane] < deadline and not np.isnan(moved[lane]):
            time += durations[lane]
            ends[lane], lane = time, lane + 1
        if lane < count:
            status = _finish(waits, at(tile, lane), deadline - time)
            if status != SOUND:
                break
            time = deadline if durations[lane] >= deadline - time else min(time + durations[lane], deadline)
            ends[lane], lane = time, lane + 1
    if not _is_finite(waits, tile, lane):
        for sound in range(lane):
            if not _is_finite(waits, at(tile, sound), 1):
                return sound, BROKEN
    return lane, status


@compiled
def advance_one(
    address: int,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    after: int,
    after_data: np.ndarray,
    key: Any,
    first_step: int,
    steps: int,
    clock: np.ndarray,
    table: np.ndarray,
) -> tuple[Any, Any]:
    """Run from the states in the tile's first lane, and leave the last there, or the step that broke.

    `clock` holds the deadline, the time and the total pay. A `table` that is not empty gives the actions,
    and takes the records, each followed by its pay and by the time at its end. A law that comes `after`
    each step makes them go one at a time, since a tile's later lanes may be worked out twice.
    """
    waits = _as_waits(address)
    keys, ends, stride = np.empty(LANES, np.uint64), np.empty(LANES), _stride(waits)
    paid, made, status = at(tile, (waits.draws + PAID) * LANES), np.int64(0), np.int64(SOUND)
    while made < steps and clock[1] < clock[0] and status == SOUND:
        count = min(1 if after else LANES, steps - int(made))
        for lane in range(count):
            keys[lane] = key + stride * np.uint64(first_step + made + lane)
        _fill_noise(waits, at(tile, 0), at(keys, 0), count)
        if table.size:
            load(tile, waits.states, table[waits.states : waits.next_states], made, count)
        count, status = _run_tile(
            waits, at(tile, 0), law, at(law_data, 0), count, clock[0], at(ends, 0), clock[1]
        )
        if after and count:
            call(after, 1, tile, after_data)
        total = clock[2]
        for lane in range(count):
            total += paid[lane]
        if table.size:
            store(tile, 0, table[:-1], made, count)
            copy(at(table, table.size - table.shape[1] + made), at(ends, 0), count)
        if count:
            clock[1], clock[2], made = ends[count - 1], total, made + count
        if status == BROKEN:
            for row in range(len(tile)):
                tile[row, 0] = tile[row, count]
        elif count:
            for i in range(waits.carried):
                tile[i, 0] = tile[waits.next_states + i, count - 1]
    keys[0] = 0  # Numba frees an array after its last use, and pointers do not count
    return made, status


@compiled
def advance_many(
    address: int,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    keys: np.ndarray,
    steps: int,
    deadline: float,
    times: np.ndarray,
    totals: np.ndarray,
) -> tuple[int, int]:
    """Step a run in each lane, until one reaches the deadline or breaks, which makes its total NaN."""
    waits, lanes = _as_waits(address), len(keys)
    moved, durations = at(tile, waits.next_states * LANES), at(tile, waits.duration * LANES)
    paid, stride = at(tile, (waits.draws + PAID) * LANES), _stride(waits)
    for step in range(steps):
        _fill_noise(waits, at(tile, 0), at(keys, 0), lanes)
        if law:
            call(law, lanes, tile, law_data)
        call(waits.quick, lanes, tile, waits.theta, waits.numbers)
        is_unusual, has_ended = False, False
        for lane in range(lanes):
            is_unusual |= np.isnan(moved[lane]) | (not times[lane] + durations[lane] < deadline)
        for lane in range(lanes if is_unusual else 0):
            if np.isnan(moved[lane]) or not times[lane] + durations[lane] < deadline:
                status = _finish(waits, at(tile, lane), deadline - times[lane])
                if status == NEEDS_COURSE:
                    return step, status
                paid[lane] = np.nan if status == BROKEN else paid[lane]
                if not durations[lane] < deadline - times[lane]:
                    durations[lane], has_ended = np.inf, True
        if not _is_finite(waits, at(tile, 0), lanes):
            has_ended = True
            for lane in range(lanes):
                paid[lane] = paid[lane] if _is_finite(waits, at(tile, lane), 1) else np.nan
        for lane in range(lanes):
            times[lane] = min(times[lane] + durations[lane], deadline)
            totals[lane] += paid[lane]
            keys[lane] += stride
        for i in range(waits.carried):
            copy(at(tile, i * LANES), at(moved, i * LANES), lanes)
        if has_ended:
            return step + 1, SOUND
    return steps, SOUND


@compiled
def single_steps(
    address: int,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    states: np.ndarray,
    noise: np.ndarray,
    longest: float,
    out: np.ndarray,
) -> int:
    """One from each column of `states` and `noise`. `out` takes the next states, the wait and the pay."""
    waits = _as_waits(address)
    moved, durations = at(tile, waits.next_states * LANES), at(tile, waits.duration * LANES)
    for first in range(0, states.shape[1], LANES):
        count = min(LANES, states.shape[1] - first)
        load(tile, 0, states, first, count)
        load(tile, waits.draws + PICK, noise, first, count)
        if law:
            call(law, count, tile, law_data)
        call(waits.quick, count, tile, waits.theta, waits.numbers)
        for lane in range(count):
            is_unusual = np.isnan(moved[lane]) or not durations[lane] < longest
            if is_unusual and _finish(waits, at(tile, lane), longest) == NEEDS_COURSE:
                return NEEDS_COURSE
        store(tile, waits.next_states, out[:-1], first, count)
        store(tile, waits.draws + PAID, out[-1:], first, count)
    return SOUND
