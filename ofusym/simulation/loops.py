"""The compiled loops that feed noise to a model's stepping code and collect what comes out."""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.tiles import LANES, at, call, copy, load, store


@compiled
def fill_with_normals(rng: np.random.Generator, out: np.ndarray) -> None:
    """Twice as quick as NumPy's own loop."""
    for position in range(len(out)):
        out[position] = rng.standard_normal()


@inlined
def _gather(target: Any, source: Any, stride: int, count: int) -> None:
    for position in range(count):
        target[position] = source[position * stride]


@compiled
def advance_one(
    addresses: tuple[int, int, int],
    law_data: np.ndarray,
    theta: np.ndarray,
    numbers: np.ndarray,
    tile: np.ndarray,
    start: np.ndarray,
    noise: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    next_states: np.ndarray,
    rewards: np.ndarray,
    total: float,
) -> tuple[int, float]:
    """Fill the arrays along one run, stopping after a state that is not finite.

    With no law, `actions` is read. Returns the number of sound events, and `total` plus their rewards.
    """
    run, reward, law = addresses
    n, events = states.shape
    draws, draw_row = noise.shape[1], n + len(actions)
    next_row = draw_row + max(1, draws)
    for first in range(0, events, LANES):
        count = min(LANES, events - first)
        for i in range(n):
            tile[i * LANES] = next_states[i, first - 1] if first else start[i]
        load(tile, n, actions, first, count)
        for j in range(draws):
            _gather(at(tile, (draw_row + j) * LANES), at(noise, first * draws + j), draws, count)
        call(run, count, tile, theta, numbers, law, law_data)
        store(tile, 0, states, first, count)
        store(tile, n, actions, first, count)
        store(tile, next_row, next_states, first, count)
        call(reward, count, tile, theta, numbers)
        sound = count
        for i in range(n):
            moved, limit = at(tile, (next_row + i) * LANES), sound
            for lane in range(limit):
                sound = min(sound, lane if moved[lane] - moved[lane] else limit)
        paid = at(tile, draw_row * LANES)
        copy(at(rewards, first), paid, count)
        for lane in range(sound):
            total += paid[lane]
        if sound < count:
            return first + sound, total
    return events, total


@compiled
def advance_many(
    addresses: tuple[int, int, int],
    law_data: np.ndarray,
    theta: np.ndarray,
    numbers: np.ndarray,
    tile: np.ndarray,
    layout: tuple[int, int, int],
    noise: np.ndarray,
    events: int,
    remaining: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Step a run in each lane, adding its first `remaining` rewards to its total.

    A run whose state stops being finite stands still, and its total becomes NaN.
    """
    step, reward, law = addresses
    n, m, draws = layout
    lanes = len(totals)
    paid = at(tile, (n + m) * LANES)
    for event in range(events):
        if law:
            call(law, lanes, tile, law_data)
        for j in range(draws):
            _gather(at(paid, j * LANES), at(noise, event * draws + j), noise.shape[1], lanes)
        call(step, lanes, tile, theta, numbers)
        call(reward, lanes, tile, theta, numbers)
        for i in range(n):
            state, moved = at(tile, i * LANES), at(paid, (max(1, draws) + i) * LANES)
            for lane in range(lanes):
                fault = moved[lane] - moved[lane]
                state[lane] = select(fault == 0.0, moved[lane], state[lane])
                paid[lane] += fault
        for lane in range(lanes):
            totals[lane] += select(event < remaining[lane], paid[lane], 0.0)
