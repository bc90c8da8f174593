"""A policy's table where steps are dear: searched on a coarser lattice, and in full only where it bends."""

from collections.abc import Callable, Sequence

import numpy as np

from ofusym.planning.grid.schemes.scheme import Field

_WIDEST_STRIDE = 4  # a sixteenth of the points, with two states; the bends then cost more than the rest
# Of an action's scale: how far a node may lie from the chord of its neighbours. Between nodes the action
# is then off by a quarter of that, and a smooth policy loses about the square.
_STRAIGHT = 5e-4

Search = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from points and guesses to the best actions


def tabulated(
    field: Field, points: np.ndarray, shape: list[int], guesses: np.ndarray, search: Search
) -> np.ndarray:
    """The best actions at the points of a lattice. The coarser one is never coarser than the field's grid."""
    problem, grid = field.scheme.problem, field.grid
    strides = np.where(grid.is_exact, 1, np.clip((np.array(shape) - 1) // grid.cells, 1, _WIDEST_STRIDE))
    # An action that rests on a kink or a limit loses in proportion to its error. A step smooths the drift's.
    is_smooth = not (problem.system.equations.has_kinks("reward", "actions") or problem.system.constraints)
    if not (problem.is_followed and is_smooth and len(shape) > 1 and len(guesses) and strides.max() > 1):
        return search(points, guesses)
    kept = [np.append(np.arange(0, n - 1, stride), n - 1) for n, stride in zip(shape, strides, strict=True)]
    picked = np.ravel_multi_index(np.ix_(*kept), shape).ravel()
    coarse = search(points[:, picked], guesses[:, picked]).reshape(len(guesses), *map(len, kept))
    allowed = _STRAIGHT * field.scheme.menu.scales * problem.form.is_continuous
    is_bent = np.zeros(coarse.shape[1:], bool)
    for k in np.flatnonzero(strides > 1).tolist():
        is_bent |= _bends(coarse, kept[k], k, allowed)
    actions = _filled(coarse, kept).reshape(guesses.shape)
    doubtful = np.flatnonzero(_filled(is_bent[None].astype(float), kept))
    actions[:, doubtful] = search(points[:, doubtful], guesses[:, doubtful])
    return actions


def _bends(actions: np.ndarray, places: np.ndarray, k: int, allowed: np.ndarray) -> np.ndarray:
    """Along axis k. A finite action is allowed nothing, and bends wherever it changes."""
    values = np.moveaxis(actions, (0, k + 1), (-2, -1))
    before, own, after = values[..., :-2], values[..., 1:-1], values[..., 2:]
    chords = before + (after - before) * (places[1:-1] - places[:-2]) / (places[2:] - places[:-2])
    is_bent = ~(np.abs(own - chords) <= allowed[:, None]) | ((allowed[:, None] == 0) & (before != after))
    padding = [(0, 0)] * (values.ndim - 2) + [(1, 1)]
    return np.moveaxis(np.pad(is_bent.any(-2), padding), -1, k)


def _filled(values: np.ndarray, kept: Sequence[np.ndarray]) -> np.ndarray:
    """Linear between the kept places along each axis, and exact where two neighbours are equal."""
    for axis, places in enumerate(kept, 1):
        positions = np.interp(np.arange(places[-1] + 1), places, np.arange(len(places)))
        cells, parts = positions.astype(int), (positions % 1).reshape(-1, *[1] * (len(kept) - axis))
        low, high = values.take(cells, axis), values.take(cells + 1, axis, mode="clip")
        values = low + parts * (high - low)
    return values
