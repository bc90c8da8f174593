"""Direct solves on a grid whose axes are all exact, where a policy leads from each node to just one other.

Long cycles and resets have eigenvalues all round the unit circle, on which GMRES crawls.
"""

from typing import Any

import numpy as np

from ofusym.planning.grid.schemes.scheme import Generator

_LEAST_SHIFT = 1e-12  # of the rate of steps; much less would be lost in rounding, and leave G singular


class Successors:
    def __init__(self, generator: Generator, size: int, eps: float) -> None:
        self._nodes, self._rate = np.arange(size), 1 / eps
        self._next = self._nodes + np.rint(eps * generator(self._nodes.astype(float))).astype(int)

    def factored(self, shift: float) -> Any:
        """Of shift - G."""
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        nodes, shift = self._nodes, max(shift, _LEAST_SHIFT * self._rate)
        entries = np.repeat([shift + self._rate, -self._rate], len(nodes))
        return splu(csc_array((entries, (np.tile(nodes, 2), np.concatenate([nodes, self._next])))))
