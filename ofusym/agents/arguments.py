"""The numbers that a plant's loop passes in, checked at little cost."""

from math import isfinite
from typing import Any

import numpy as np

from ofusym.errors import ModelError
from ofusym.runtime.system import Box, States

_DOUBLE = np.dtype(float)


class Vector:
    """An argument that holds one number for each of some variables."""

    def __init__(self, variables: Box) -> None:
        self._names, self._shape = variables.names, (len(variables),)
        self._whole = variables.whole if isinstance(variables, States) else []

    def checked(self, what: str, given: Any) -> list[float]:
        is_usual = type(given) is np.ndarray and given.dtype is _DOUBLE and given.shape == self._shape
        numbers = (given if is_usual else self._array(what, given)).tolist()
        if not isfinite(sum(numbers)) and not all(map(isfinite, numbers)):
            raise ModelError(f"{what} must be finite, not {numbers}")
        for k in self._whole:
            if numbers[k] % 1:
                raise ModelError(f"in {what}, '{self._names[k]}' must be a whole number, not {numbers[k]}")
        return numbers

    def _array(self, what: str, given: Any) -> np.ndarray:
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.asarray(None)
        if values.ndim > 1 or values.size != len(self._names) or values.dtype.kind not in "fiub":
            expected = f"a 1-D array of {len(self._names)} numbers ({', '.join(self._names[:8])})"
            raise ModelError(f"{what} must be {expected}, not {given!r}")
        return values if values.ndim else values[None]
