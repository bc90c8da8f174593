"""The compiled loops that feed noise to a model's stepping code and collect what comes out."""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.records import Rows
from ofusym.runtime.step import Sampler
from ofusym.runtime.tiles import LANES, at, call, clear, copy, load, store


@compiled
def fill_with_normals(rng: np.random.Generator, out: np.ndarray) -> None:
    """Twice as quick as NumPy's own loop."""
    for position in range(len(out)):
        out[position] = rng.standard_normal()


@inlined
def _gather(target: Any, source: Any, stride: int, count: int) -> None:
    for position in range(count):
        target[position] = source[position * stride]


@inlined
def pay(sampler: Sampler, rows: Rows, tile: np.ndarray, count: int) -> None:
    """Put the rewards in the first row of the draws: zeros, if the sampler has no address for them."""
    if sampler.reward:
        call(sampler.reward, count, tile, sampler.theta, sampler.reward_numbers)
    else:
        clear(at(tile, rows.draws * LANES), count)


@compiled
def advance_one(
    sampler: Sampler,
    rows: Rows,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    start: np.ndarray,
    noise: np.ndarray,
    table: np.ndarray,
    rewards: np.ndarray,
    total: float,
) -> tuple[int, float]:
    """Fill records along one run, stopping after a state that is not finite.

    `start` holds the states but for the inputs, which are read from the table.
    With no law, so are the actions. Returns the number of sound steps, and `total` plus their rewards.
    """
    steps, draws = len(rewards), noise.shape[1]
    for first in range(0, steps, LANES):
        count = min(LANES, steps - first)
        for i in range(len(start)):
            tile[i, 0] = table[rows.next_states + i, first - 1] if first else start[i]
        load(tile, len(start), table[len(start) : rows.next_states], first, count)
        for j in range(draws):
            _gather(at(tile, (rows.draws + j) * LANES), at(noise, first * draws + j), draws, count)
        if law and not len(start):  # with no state to carry, `move` is a plain kernel
            call(law, count, tile, law_data)
        call(sampler.move, count, tile, sampler.theta, sampler.move_numbers, law, law_data)
        store(tile, 0, table[: rows.duration], first, count)
        call(sampler.reward, count, tile, sampler.theta, sampler.reward_numbers)
        sound = count
        for row in range(rows.next_states, rows.duration):
            moved, limit = at(tile, row * LANES), sound
            for lane in range(limit):
                sound = min(sound, lane if not abs(moved[lane]) < np.inf else limit)
        paid = at(tile, rows.draws * LANES)
        copy(at(rewards, first), paid, count)
        for lane in range(sound):
            total += paid[lane]
        if sound < count:
            return first + sound, total
    return steps, total


@compiled
def advance_many(
    sampler: Sampler,
    rows: Rows,
    tile: np.ndarray,
    law: int,
    law_data: np.ndarray,
    noise: np.ndarray,
    steps: int,
    remaining: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Step a run in each lane, adding its first `remaining` rewards to its total.

    A run whose state stops being finite stands still, and its total becomes NaN.
    """
    lanes, draws, paid = len(totals), rows.end - rows.draws, at(tile, rows.draws * LANES)
    for step in range(steps):
        for j in range(draws):
            _gather(at(paid, j * LANES), at(noise, step * draws + j), noise.shape[1], lanes)
        if law:
            call(law, lanes, tile, law_data)
        call(sampler.move, lanes, tile, sampler.theta, sampler.move_numbers)
        pay(sampler, rows, tile, lanes)
        for i in range(rows.actions):
            state, moved = at(tile, i * LANES), at(tile, (rows.next_states + i) * LANES)
            for lane in range(lanes):
                is_finite = abs(moved[lane]) < np.inf
                state[lane] = select(is_finite, moved[lane], state[lane])
                paid[lane] = select(is_finite, paid[lane], np.nan)
        for lane in range(lanes):
            totals[lane] += select(step < remaining[lane], paid[lane], 0.0)
