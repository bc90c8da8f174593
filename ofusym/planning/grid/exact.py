"""Exact axes: a node for each value of a state that keeps to a lattice, so that nothing is interpolated."""

from collections.abc import Mapping

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.grid.mesh import Grid
from ofusym.runtime.lattice import Lattice
from ofusym.runtime.system import System
from ofusym.runtime.walls import CLIPPED, FREE, PERIODIC

Lattices = Mapping[int, Lattice]  # by axis

# The combinations of values that leave the largest grid enough nodes for 0, 1, 2 and 3 other axes.
_MOST_COMBINATIONS = (250_000, 2000, 400, 50)
_FIRST_REACH = 16  # values on each side of the start; they are cheap, and a small box can hide a better cycle
_ROUNDING = 1e-6  # of a cell


def lattices_of(system: System, equation: str) -> Lattices:
    """As the step shrinks to nothing, so does the spacing of a state that was not declared whole."""
    states = system.states
    if equation == "jump":
        return {k: lattice for k, lattice in enumerate(states.lattices) if lattice}
    if states.is_whole.any():
        message = f"the whole-number state '{states.names[states.is_whole.argmax()]}' has no diffusive limit"
        raise ModelError(message, Place(system.file), "use the jump equation")
    return {}


def first_reach(lattices: Lattices, dimension: int) -> np.ndarray:
    """The least distance from the start that the first box should hold."""
    return np.array([_FIRST_REACH * lattices[k].spacing if k in lattices else 0.0 for k in range(dimension)])


def placed(grid: Grid, box: np.ndarray, lattices: Lattices, walls: np.ndarray) -> Grid:
    """The grid with as many exact axes as it can afford. They hold the values in `box`."""
    spans = {k: _span(lattice, box[k], walls[k]) for k, lattice in lattices.items()}
    spans = _affordable(spans, len(grid.shape))
    box, ends, is_cut, values = grid.box.copy(), grid.ends.copy(), grid.is_cut.copy(), {}
    for k, span in spans.items():
        lattice = lattices[k]
        is_cut[k] = span != [lattice.first, lattice.last]
        ends[k] = np.where(is_cut[k], FREE, CLIPPED if walls[k] == FREE else walls[k])
        box[k] = lattice.value(span + np.isin(ends[k], (FREE, PERIODIC)) * [-0.5, 0.5])
        values[k] = lattice.value(np.arange(span[0], span[1] + 1))
    return Grid(box, ends, is_cut, grid.shape, values)


def _span(lattice: Lattice, ends: np.ndarray, wall: int) -> np.ndarray:
    """The first and last index in a range: at least two, and all of a circle."""
    if wall == PERIODIC:
        return np.array([lattice.first, lattice.last])
    low, high = lattice.position(ends)
    first = np.clip(np.ceil(low - _ROUNDING), lattice.first, lattice.last - 1)
    return np.array([first, np.clip(np.floor(high + _ROUNDING), first + 1, lattice.last)])


def _affordable(spans: Mapping[int, np.ndarray], dimension: int) -> dict[int, np.ndarray]:
    """The axes with the most values give way first, since interpolation suits those best."""
    counts = {k: span[1] - span[0] + 1 for k, span in spans.items()}
    kept = sorted(counts, key=counts.__getitem__)
    while kept and np.prod([counts[k] for k in kept]) > _MOST_COMBINATIONS[dimension - len(kept)]:
        kept.pop()
    return {k: spans[k] for k in sorted(kept)}
