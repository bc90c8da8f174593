"""A model as the numerical stages see it: arrays and compiled kernels, with no SymPy and no truth.

    x' = wall(x + eps*drift + sqrt(eps)*noise @ xi), paying eps*reward

A quantity is named by a string: "drift" (states), "noise" (states by draws) or "reward" (a scalar),
followed by any derivatives, each of which adds an axis: "drift/parameters", "noise/states",
"reward/actions/actions". Kernels compute only the entries that are not identically zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ofusym.runtime.jit import Routine
from ofusym.runtime.tiles import evaluate


@dataclass(frozen=True, eq=False)
class Box:
    names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class States(Box):
    walls: np.ndarray  # the codes in `runtime.walls`; FREE when both ends are infinite
    start: np.ndarray


@dataclass(frozen=True, eq=False)
class Actions(Box):
    choices: tuple[np.ndarray | None, ...]  # increasing; None for an interval


@dataclass(frozen=True, eq=False)
class Block:
    """Where a kernel puts one quantity: tile row `row + k` holds the entry with index `entries[k]`."""

    row: int
    shape: tuple[int, ...]
    entries: np.ndarray  # in lexicographic order; "drift" and "reward" list every entry


@dataclass(frozen=True, eq=False)
class Kernel:
    """Several quantities computed together, sharing their common subexpressions.

    Compiled code runs it with `tiles.call(kernel.address, count, tile, theta, system.numbers)`.
    """

    routine: Routine
    blocks: Mapping[str, Block]
    inputs: int
    rows: int  # of the whole tile, inputs included
    numbers: np.ndarray

    @property
    def address(self) -> int:
        return self.routine.address

    def packed(self, states: Any, actions: Any, theta: Any) -> np.ndarray:
        """The output rows at many points. States and actions have one column for each point."""
        return evaluate(self.routine, self.rows - self.inputs, states, actions, theta, self.numbers)

    def __call__(self, states: Any, actions: Any, theta: Any) -> tuple[np.ndarray, ...]:
        """Each quantity as a dense array whose last axis runs over the points."""
        packed, dense = self.packed(states, actions, theta), []
        for block in self.blocks.values():
            rows = packed[block.row - self.inputs :][: len(block.entries)]
            dense.append(scatter(rows, block.shape, block.entries))
        return tuple(dense)


def scatter(rows: np.ndarray, shape: tuple[int, ...], entries: np.ndarray) -> np.ndarray:
    """The dense array of a given shape whose listed entries are `rows`."""
    if len(entries) == np.prod(shape):
        return rows.reshape(shape + rows.shape[1:])
    dense = np.zeros(shape + rows.shape[1:])
    if len(entries):
        dense[tuple(entries.T)] = rows
    return dense


class Code(Protocol):
    """The compiler's services. A group is "states", "actions" or "parameters"."""

    def kernel(self, *quantities: str) -> Kernel:
        """Each combination is compiled on first use, in a few tenths of a second, and cached."""

    def value(self, quantity: str, state: Any, action: Any, theta: Any) -> np.ndarray:
        """One dense quantity at one point, interpreted: nothing is compiled."""

    def entries(self, quantity: str) -> np.ndarray:
        """The indices of the entries that a kernel would compute."""

    def degree(self, quantity: str, *groups: str) -> float:
        """A bound on the joint polynomial degree: 0 if independent of them, inf if not polynomial."""

    def mentions(self, quantity: str, group: str) -> np.ndarray:
        """For each of `entries(quantity)` and each variable of the group, whether it occurs there."""

    def has_kinks(self, quantity: str, group: str) -> bool:
        """Whether the group occurs inside abs, sign, min, max, clip or the test of a where."""

    def step(self) -> Routine:
        """A kernel that makes one event in each lane. Rows: states, actions, draws, next states.

        There is at least one row for draws, so that the "reward" kernel can follow on the same tile.
        """

    def run(self) -> Routine:
        """A stepping loop on the same rows: lane k + 1 starts where lane k ends."""


@dataclass(frozen=True, eq=False)
class System:
    file: str
    states: States
    actions: Actions
    parameters: Box
    draws: int
    eps: float
    is_poisson: bool
    is_map: bool  # some equation, as `next` gives, holds only for a step of eps
    numbers: np.ndarray
    code: Code

    @cached_property
    def has_additive_noise(self) -> bool:
        return self.code.degree("noise", "states", "actions") == 0

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """Affine drift, quadratic reward and additive noise, with no bound on any state or action."""
        ends = np.concatenate([self.states.low, self.states.high, self.actions.low, self.actions.high])
        return (
            bool(np.isinf(ends).all())
            and self.has_additive_noise
            and self.code.degree("drift", "states", "actions") <= 1
            and self.code.degree("reward", "states", "actions") <= 2
        )
