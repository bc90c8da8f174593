"""The index tables that tell the compiled likelihood where a model's quantities are."""

from typing import NamedTuple

import numpy as np

from ofusym.runtime.system import Kernel, System
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED

QUANTITIES = ("drift", "noise", "drift/parameters", "noise/parameters")
# The columns of `Layout.equations`.
STATE, FIRST_SLOPE, END_SLOPE, EXACT_CHANNEL = range(4)
# A conditional variance below this share of the plain one is rounding error: the equation is exact.
RANK_TOLERANCE = 1e-14


class Layout(NamedTuple):
    """Only equations that can tell something about the parameters are listed."""

    address: int
    inputs: int  # states and actions
    has_unknown_noise: bool
    equations: np.ndarray
    slopes: np.ndarray  # for each parameter in each equation: parameter, tile row of the drift's slope or 0
    scales: np.ndarray  # for each entry of S: equation, draw, tile row
    scale_slopes: np.ndarray  # for each derivative of one: index in `scales`, index in `slopes`, tile row
    numbers: np.ndarray


class Structure(NamedTuple):
    layout: Layout
    tile_rows: int
    channels: int
    # For each equation: kind, low, high, and one over a typical size of its noise, which orders
    # correlated equations; with zeros there they keep a fixed order. None if all are free.
    walls: np.ndarray | None
    correlated_draws: int | None  # the number of draws, or None if no two equations share one


def structure_of(system: System, is_unweighted: bool) -> Structure:
    """`is_unweighted` ignores the model's noise and walls, which gives plain least squares."""
    kernel = system.code.kernel(*QUANTITIES)
    drift_slopes, scales, scale_slopes = (
        _rows(kernel, name) for name in (QUANTITIES[2], "noise", QUANTITIES[3])
    )
    if is_unweighted:
        scales, scale_slopes = {}, {}
    mentioned = system.code.mentions("drift", "parameters")
    if scales:
        for (state, _), found in zip(scales, system.code.mentions("noise", "parameters"), strict=True):
            mentioned[state] |= found
    is_correlated = len({draw for _, draw in scales}) < len(scales)
    if is_correlated:
        mentioned[sorted({state for state, _ in scales})] = mentioned.any(axis=0)
    states = np.flatnonzero(mentioned.any(axis=1))
    equation_of = {state: index for index, state in enumerate(states.tolist())}
    slope_of = {(state, j): index for index, (state, j) in enumerate(np.argwhere(mentioned).tolist())}
    scale_of = {key: index for index, key in enumerate(key for key in scales if key[0] in equation_of)}

    ends = mentioned[states].sum(axis=1).cumsum()
    may_be_exact = np.zeros(len(states), bool) if is_unweighted else _may_be_exact(system)[states]
    channels = np.where(may_be_exact, may_be_exact.cumsum(), 0)
    box = system.states
    # What one wall hides of a shared draw adds to the variance at another, by an amount that theta moves.
    has_doubts = is_correlated and np.isin(box.walls[states], (CLIPPED, MIRRORED)).sum() > 1
    layout = Layout(
        address=kernel.address,
        inputs=kernel.inputs,
        has_unknown_noise=bool(
            has_doubts or (not is_unweighted and system.code.degree("noise", "parameters") > 0)
        ),
        equations=_table(np.column_stack([states, ends - mentioned[states].sum(axis=1), ends, channels]), 4),
        slopes=_table([(j, drift_slopes.get((state, j), 0)) for state, j in slope_of], 2),
        scales=_table([(equation_of[state], draw, scales[state, draw]) for state, draw in scale_of], 3),
        scale_slopes=_table(
            [
                (scale_of[state, draw], slope_of[state, j], row)
                for (state, draw, j), row in scale_slopes.items()
            ],
            3,
        ),
        numbers=system.numbers,
    )
    has_walls = not is_unweighted and (box.walls[states] != FREE).any()
    sizes = np.linalg.norm(_typical_noise(system), axis=1) if has_doubts else np.ones(len(box))
    sizes = np.where((sizes > 0) & np.isfinite(sizes), sizes, 1.0)
    walls = np.column_stack([box.walls, box.low, box.high, 1 / sizes])[states] if has_walls else None
    return Structure(
        layout, kernel.rows, 1 + may_be_exact.sum(), walls, system.draws if is_correlated else None
    )


def _may_be_exact(system: System) -> np.ndarray:
    """The equations that have no noise of their own, at least at some states."""
    states = len(system.states)
    if not system.has_additive_noise:
        return np.ones(states, bool)
    scale = _typical_noise(system)
    lengths = np.linalg.norm(scale, axis=1)
    noisy = scale[lengths > 0] / lengths[lengths > 0, None]
    is_singular = len(noisy) and np.linalg.eigvalsh(noisy @ noisy.T)[0] < 100 * RANK_TOLERANCE
    return np.ones(states, bool) if is_singular else ~(lengths > 0)


def _typical_noise(system: System) -> np.ndarray:
    """S at the start, and at an arbitrary interior theta, where no entry vanishes by coincidence."""
    box = system.parameters
    theta = box.low + (box.high - box.low) * np.random.default_rng(0).uniform(0.3, 0.7, len(box))
    return system.code.value("noise", system.states.start, np.zeros(len(system.actions)), theta)


def _rows(kernel: Kernel, quantity: str) -> dict[tuple[int, ...], int]:
    block = kernel.blocks[quantity]
    return {tuple(index): block.row + position for position, index in enumerate(block.entries.tolist())}


def _table(rows: object, columns: int) -> np.ndarray:
    return np.array(rows, dtype=np.int64, order="C").reshape(-1, columns)
