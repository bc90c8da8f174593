"""Arrays from a saved file. Compiled code trusts their shapes, so each is checked."""

from collections.abc import Mapping

import numpy as np


def stored_array(arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """A private copy, in doubles. None stands for any length."""
    array = arrays[name]
    fits = all(n in (None, own) for n, own in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or not fits or array.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} is not an array of numbers of shape {shape}")
    return np.array(array, dtype=float, order="C")


def prefixed(owner: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{owner}.{name}": array for name, array in arrays.items()}


def within(arrays: Mapping[str, np.ndarray], owner: str) -> dict[str, np.ndarray]:
    """The reverse of `prefixed`."""
    return {
        name.removeprefix(f"{owner}."): array
        for name, array in arrays.items()
        if name.startswith(f"{owner}.")
    }
