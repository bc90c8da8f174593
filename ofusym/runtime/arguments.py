"""The numbers that a plant's loop passes in, checked at little cost."""

from dataclasses import dataclass
from math import isfinite, isinf, isnan
from typing import Any

import numpy as np

from ofusym.errors import ModelError
from ofusym.runtime.system import Box, States

_DOUBLE = np.dtype(float)


@dataclass(frozen=True, slots=True)
class Vector:
    """An argument that holds one number for each of some variables."""

    _names: tuple[str, ...]
    _shape: tuple[int]
    _whole: list[int]
    _may_lack: bool  # NaN then stands for a missing reading

    @classmethod
    def of(cls, variables: Box, rows: range, may_lack: bool = False) -> "Vector":
        whole = variables.whole if isinstance(variables, States) else []
        own = [k - rows.start for k in whole if k in rows]
        return cls(variables.names[rows.start : rows.stop], (len(rows),), own, may_lack)

    def checked(self, what: str, given: Any) -> list[float]:
        is_usual = type(given) is np.ndarray and given.dtype is _DOUBLE and given.shape == self._shape
        numbers = (given if is_usual else self._array(what, given)).tolist()
        if not isfinite(sum(numbers)) and any(isinf(x) or (isnan(x) and not self._may_lack) for x in numbers):
            raise ModelError(f"{what} must be finite, not {numbers}")
        for k in self._whole:
            if numbers[k] % 1 > 0:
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
