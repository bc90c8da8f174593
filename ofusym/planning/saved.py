"""Reading a saved plan, which nothing vouches for."""

from collections.abc import Mapping

import numpy as np


def read(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A private copy of one saved array."""
    if name not in arrays:
        raise ValueError(f"the saved plan has no {name!r}")
    array = np.asarray(arrays[name])
    if array.shape != shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"the saved plan's {name!r} is not a finite array of shape {shape}")
    return np.array(array, dtype=float, order="C")
