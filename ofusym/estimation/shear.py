"""Coordinates in which the information keeps its weak directions.

In a*x + c, with x at a level of 1e9 times its spread, the slopes in a and in c are proportional to nine
digits. Their products then agree to eighteen, and all that tells a from c is rounded away. So the slope in
one is freed of its multiple of the other before they are multiplied, as centring x would do.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# In units of a parameter's range. With less information, its rounding is small beside what the range says.
SHARP = 1e10
# A slope with less than this share of its square to itself has lost half its digits.
_OWN_SHARE = 1e-8


@dataclass(frozen=True, eq=False)
class Shear:
    """A step s in theta is the step `forward @ s` in the new coordinates. Volumes are kept."""

    forward: np.ndarray

    @cached_property
    def backward(self) -> np.ndarray:
        """No coordinate both gives and takes, so the inverse only changes signs."""
        return 2 * np.eye(len(self.forward)) - self.forward


def shear_for(information: np.ndarray, widths: np.ndarray) -> Shear | None:
    """None if rounding hides nothing. Elimination picks the strongest slopes, which the others repeat."""
    scaled = information * np.outer(widths, widths)
    sizes = scaled.diagonal()
    if np.count_nonzero(sizes > SHARP) < 2:
        return None
    left, pivots = scaled.copy(), np.empty(0, int)
    while (own := left.diagonal() * (left.diagonal() > _OWN_SHARE * sizes)).max() > _OWN_SHARE * SHARP:
        pivots = np.append(pivots, pivot := own.argmax())
        left -= np.outer(left[pivot], left[pivot] / left[pivot, pivot])
    repeats = np.setdiff1d(np.flatnonzero(sizes > SHARP), pivots)
    if not len(repeats):
        return None
    scale, forward = np.sqrt(information.diagonal()[pivots])[:, None], np.eye(len(widths))
    among, across = information[np.ix_(pivots, pivots)], information[np.ix_(pivots, repeats)]
    forward[np.ix_(pivots, repeats)] = np.linalg.solve(among / scale / scale.T, across / scale) / scale
    return Shear(forward)
