"""What every stage knows of one step. Only `codegen` knows how the equations lead to it.

A step of length h from x is Gaussian, and then meets the walls:

    x' = wall(x + h*drift + sqrt(h)*noise @ xi), paying h*reward

These quantities are the step's own, so they need not be those of the equations.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ofusym.runtime.kernels import Code, Kernel
from ofusym.runtime.records import Rows


class Sampler(NamedTuple):
    """The step at one theta, for `tiles.call(address, count, tile, theta, numbers, ...)`.

    On a tile of `Rows`, `move` fills the next states from the states, the actions and the draws.
    """

    move: int
    reward: int
    theta: np.ndarray
    numbers: np.ndarray
    work: int  # roughly the operations in one step, if it is slow enough to keep Ctrl-C waiting


class Step(Code, Protocol):
    rows: Rows

    def moments(self, has_slopes: bool) -> Kernel:
        """Reads records, each with its own duration.

        It gives "drift" and "covariance", and at least if `has_slopes`, their derivatives in the parameters.
        """

    def sampler(self, theta: np.ndarray, is_sequential: bool) -> Sampler:
        """If `is_sequential`, lane k + 1 starts where lane k ends, and `move` is a stepping loop."""
