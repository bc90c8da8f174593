"""Rigorous evidence that every matrix within some bounds has a mode that does not decay."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
from flint import arb, arb_mat, fmpq_mat

from ofusym.proof.arithmetic import exact
from ofusym.proof.arithmetic.intervals import ZERO, Interval, total
from ofusym.proof.budget import tick

Bounds = Mapping[tuple[int, int], Interval]
LARGEST = 60  # states


def balls(matrix: Bounds, size: int) -> arb_mat:
    enclosure = arb_mat(size, size)
    for position, values in matrix.items():
        enclosure[position] = values.ball()
    return enclosure


def points(matrix: Bounds, size: int) -> fmpq_mat | None:
    """The one matrix within the bounds, if they are that tight."""
    if not all(values.is_point for values in matrix.values()):
        return None
    return exact.dense({position: values.low for position, values in matrix.items()}, size)


def is_singular(matrix: Bounds, size: int) -> bool:
    nonzero = [position for position, values in matrix.items() if not values.is_zero]
    if any(len({position[side] for position in nonzero}) < size for side in (0, 1)):
        return True
    return (known := points(matrix, size)) is not None and known.det() == 0


def _move(matrix: Bounds, size: int, step: Interval) -> arb_mat:
    return arb_mat(exact.identity(size)) + balls(matrix, size) * step.ball()


def _has_growing_power(move: arb_mat) -> bool:
    """If no eigenvalue exceeded one in size, no power's trace would exceed the dimension."""
    for _ in range(48):
        tick()
        trace = abs(move.trace())
        if trace > move.nrows() or not trace.is_finite():
            return bool(trace > move.nrows())
        move = move * move
    return False


def steps_grow(matrix: Bounds, size: int, step: Interval) -> bool:
    """Whether I + step·A has an eigenvalue above one in size."""
    return _has_growing_power(_move(matrix, size, step))


def unstable_turns(moves: np.ndarray, speed: float) -> Iterator[tuple[int, int, tuple[int, int]]]:
    """In floats: two of the matrices, and a power of each, whose product seems to grow."""
    counts = np.unique((np.geomspace(0.2, 12, 9) / max(speed, 1e-6)).round().clip(1)).astype(int).tolist()
    powers = np.array([np.linalg.matrix_power(moves, count) for count in counts]).swapaxes(0, 1)
    for first, second in combinations(range(len(moves)), 2):
        tick()
        products = np.nan_to_num(powers[first][:, None] @ powers[second][None, :])
        radii = abs(np.linalg.eigvals(products)).max(axis=-1)
        if radii.max() > 1:
            i, j = np.unravel_index(radii.argmax(), radii.shape)
            yield first, second, (counts[i], counts[j])


def turns_grow(first: Bounds, second: Bounds, counts: tuple[int, int], size: int, step: Interval) -> bool:
    return _has_growing_power(_move(first, size, step) ** counts[0] * _move(second, size, step) ** counts[1])


def flow_grows(matrix: Bounds, size: int) -> bool:
    """Whether A has an eigenvalue with a positive real part."""
    largest = max((values.size for values in matrix.values()), default=0)
    return bool(largest) and _has_growing_power((balls(matrix, size) / arb(largest * size)).exp())


def flow_persists(matrix: Bounds, size: int) -> bool:
    """Whether A has an eigenvalue whose real part is not negative."""
    trace = total(matrix.get((i, i), ZERO) for i in range(size))
    if trace.low >= 0 or is_singular(matrix, size) or flow_grows(matrix, size):
        return True
    # If every mode decayed, the characteristic polynomial would have only positive coefficients.
    return (known := points(matrix, size)) is not None and min(known.charpoly().coeffs()) <= 0


def steps_persist(matrix: Bounds, size: int, step: Interval) -> bool:
    """Whether I + step·A has an eigenvalue of at least one in size."""
    if steps_grow(matrix, size, step) or is_singular(matrix, size):
        return True
    if not step.is_point or (known := points(matrix, size)) is None:
        return False
    one = exact.identity(size)
    move = one + known * step.low
    return bool((one - move).det() <= 0 or (one + move).det() <= 0 or abs(move.det()) >= 1)
