"""The structs through which Python describes a scheme to compiled code."""

import numpy as np

from ofusym.runtime.projection import Projection
from ofusym.runtime.structs import Doubles, Integers, Struct


class Axis(Struct):
    origin: float = 0
    per_unit: float = 0
    size: int = 0  # of the array that is read
    stride: int = 0
    low_end: int = 0
    high_end: int = 0
    add_wall: int = 0  # an address, if either end is a wall
    is_monotone: bool = False
    is_exact: bool = False  # every step ends on a node
    noise_from: int = 0  # the entries of the noise that belong to it
    noise_to: int = 0
    averaged: float = 0  # the variance that the table already holds, in cells
    fold: int = 0  # the wall that first folds the mean into the next two, in cells
    fold_low: float = 0
    fold_high: float = 0


class Scan(Struct):
    count: int
    candidates: Doubles
    borrows: bool  # the neighbours' actions
    rounds: int  # of polishing
    limits: Doubles
    step: Doubles
    face_count: int
    faces: Integers
    along_faces: int  # an address, or 0 if there are none
    projection: Projection


class Quadratic(Struct):
    add: int  # an address, or 0
    centre: Doubles
    slope: Doubles
    curvature: Doubles
    weights: Doubles  # of each product of two entries of the noise


class Pair(Struct):
    """Two entries of the noise with one draw, and the row of their mixed difference."""

    left: int
    right: int
    row: int
    per_area: float


class Setup(Struct):
    kernel: int  # an address, like the next three
    score: int
    fill: int
    contract: int
    states: int
    actions: int
    entries: int  # of the noise
    value: int  # the first tile row after the kernel's own
    eps: float
    numbers: Doubles
    menu: Scan
    shape: Quadratic
    axes: list[Axis]
    pair_count: int
    pairs: list[Pair]
    order: int  # of the series in the covariances
    averaged: Doubles  # the covariances that the table already holds, in cells


class Stencil(Struct):
    """The weights of `count` consecutive nodes follow it."""

    first: int
    count: int


HEADER = Stencil.type.size // 8  # in doubles
as_setup, as_stencil = Setup.viewer(), Stencil.viewer()

# What policy iteration finds, then the settings that it reads and updates.
_PROGRESS = (
    "gain",
    "scale",
    "residual",
    "shortfall",
    "defect",
    "damping",
    "easing",
    "tolerance",
    "slack",
    "floor",
)
PROGRESS = np.dtype([(name, float) for name in _PROGRESS])


def headers(stencils: np.ndarray) -> np.ndarray:
    """A view of `first` and `count`, for stencils that are stored one a row."""
    return stencils[:, :HEADER].view(np.int64).T
