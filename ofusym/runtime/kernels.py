"""Quantities of a model, and the compiled kernels that work them out.

A quantity is named by a string: "drift" (states), "noise" (states by draws), "covariance" (the lower
triangle of noise @ noise.T) or "reward" (a scalar), followed by any derivatives, each of which adds an
axis: "drift/parameters", "reward/actions/actions". Kernels compute only the entries that can be non-zero.

The equations also have "limit", a vector that allowed actions keep at or above zero, and "ridge": the same,
followed by whatever is zero on a kink that runs across several continuous actions. "reading" and
"reading_noise" are the sensors' means and deviations; "start" and "start_noise" are those of the hidden
states whose start is declared. "argument" lists the affine functions of the states that enter through
something non-linear.

"law" has the two arguments of each draw, and "rate" and "pays" an entry for each event. Under
`clock events`, "jump" (events by states) is what each event adds before any wall, and a rate is zero where
its event cannot happen.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ofusym.runtime.jit import Routine
from ofusym.runtime.tiles import evaluate


@dataclass(frozen=True, eq=False)
class Block:
    """Where a kernel puts one quantity: tile row `row + k` holds the entry with index `entries[k]`."""

    row: int
    shape: tuple[int, ...]
    entries: np.ndarray  # in lexicographic order; "drift" and "reward" list every entry

    def rows(self) -> dict[tuple[int, ...], int]:
        return {tuple(index): row for row, index in enumerate(self.entries.tolist(), self.row)}


@dataclass(frozen=True, eq=False)
class Kernel:
    """Several quantities computed together, sharing their common subexpressions.

    Compiled code runs it with `tiles.call(kernel.address, count, tile, theta, kernel.numbers)`.
    """

    routine: Routine
    blocks: Mapping[str, Block]
    inputs: int  # rows: the states and the actions, or a whole record
    rows: int  # of the whole tile, inputs included
    numbers: np.ndarray
    work: int  # roughly the operations for each point, if they are enough to keep Ctrl-C waiting

    @property
    def address(self) -> int:
        return self.routine.address

    def packed(self, *arguments: Any) -> np.ndarray:
        """The output rows at many points, from tables of the input rows and then theta."""
        *inputs, theta = arguments
        return evaluate(self.routine, self.rows - self.inputs, inputs, theta, self.numbers)

    def __call__(self, *arguments: Any) -> tuple[np.ndarray, ...]:
        """Each quantity as a dense array whose last axis runs over the points."""
        packed = self.packed(*arguments)
        return tuple(
            scatter(packed[block.row - self.inputs :][: len(block.entries)], block.shape, block.entries)
            for block in self.blocks.values()
        )


def scatter(rows: np.ndarray, shape: tuple[int, ...], entries: np.ndarray) -> np.ndarray:
    """The dense array of a given shape whose listed entries are `rows`."""
    if len(entries) == math.prod(shape):
        return rows.reshape(shape + rows.shape[1:])
    dense = np.zeros(shape + rows.shape[1:])
    if len(entries):
        dense[tuple(entries.T)] = rows
    return dense


class Code(Hashable, Protocol):
    """A set of quantities. A group is "states", "actions" or "parameters"."""

    def kernel(self, *quantities: str, reads_records: bool = False) -> Kernel:
        """Each combination is compiled on first use, in a few tenths of a second, and cached."""

    def value(self, quantity: str, state: Any, action: Any, theta: Any) -> np.ndarray:
        """One dense quantity at one point."""

    def entries(self, quantity: str) -> np.ndarray:
        """The indices of the entries that a kernel would compute."""

    def degree(self, quantity: str, *groups: str) -> float:
        """A bound on the joint polynomial degree: 0 if independent of them, inf if not polynomial."""

    def mentions(self, quantity: str, group: str) -> np.ndarray:
        """For each of `entries(quantity)` and each variable of the group, whether it occurs there."""

    def has_kinks(self, quantity: str, group: str) -> bool:
        """Whether the group occurs inside abs, sign, min, max, clip or the test of a where."""
