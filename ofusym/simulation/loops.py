"""The compiled loops that feed noise to a model's stepping code and collect what comes out."""

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import LANES, at, call, load, store


@compiled
def fill_with_normals(rng: np.random.Generator, out: np.ndarray) -> None:
    """Twice as quick as NumPy's own loop."""
    for position in range(len(out)):
        out[position] = rng.standard_normal()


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
    draw_row = n + len(actions)
    next_row = draw_row + max(1, noise.shape[1])
    for first in range(0, events, LANES):
        count = min(LANES, events - first)
        for i in range(n):
            tile[i * LANES] = next_states[i, first - 1] if first else start[i]
        load(tile, n, actions, first, count)
        for j in range(noise.shape[1]):
            for lane in range(count):
                tile[(draw_row + j) * LANES + lane] = noise[first + lane, j]
        call(run, count, tile, theta, numbers, law, law_data)
        store(tile, 0, states, first, count)
        store(tile, n, actions, first, count)
        store(tile, next_row, next_states, first, count)
        call(reward, count, tile, theta, numbers)
        for lane in range(count):
            rewards[first + lane] = tile[draw_row * LANES + lane]
            for i in range(n):
                if not abs(next_states[i, first + lane]) < np.inf:
                    return first + lane, total
            total += rewards[first + lane]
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
            drawn = at(paid, j * LANES)
            for lane in range(lanes):
                drawn[lane] = noise[lane, event * draws + j]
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
