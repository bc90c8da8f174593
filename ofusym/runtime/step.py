"""What every stage knows of one step. Only `codegen` knows how the equations lead to it.

A step of length h from x is Gaussian, and then meets the walls:

    x' = wall(x + h*drift + sqrt(h)*noise @ xi), paying h*reward

These quantities are the step's own, so they need not be those of the equations.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ofusym.runtime.kernels import Code, Kernel
from ofusym.runtime.records import Rows

# A conditional variance below this share of the plain one is rounding error: there is no noise left.
RANK_TOLERANCE = 1e-13
MOMENTS = ("drift", "covariance", "drift/parameters", "covariance/parameters")


class Sampler(NamedTuple):
    """The step at one theta, for `tiles.call(address, count, tile, theta, numbers, ...)`.

    On a tile of `Rows`, `move` fills the next states from the states, the actions and the draws.
    """

    move: int
    move_numbers: np.ndarray
    reward: int
    reward_numbers: np.ndarray
    theta: np.ndarray
    work: int  # as for a kernel


class Step(Code, Protocol):
    rows: Rows

    def moments(self, has_slopes: bool) -> Kernel:
        """The MOMENTS of records, each with its own duration. Without `has_slopes`, it may stop after two."""

    def averaged(self, slopes: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For linear equations with these df/dx and S S', stacked on a last axis.

        Gives the matrices that turn the equations' drift into the step's, and the step's covariances.
        """

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        """If `is_sequential`, lane k + 1 starts where lane k ends, and `move` is a stepping loop.

        The rows of the inputs are not carried so: the caller fills them in every lane.
        """

    def texts(self) -> list[str]:
        """The generated functions behind it, for people to read."""


class Equations(Step, Protocol):
    """The equations as they are written, whose own step is Euler's."""

    def shortened(self, length: float) -> Step:
        """One whose sampler takes Euler steps of this length, on the way to the diffusive limit."""
