"""Pickling controllers for a process of our own. Their addresses would mean nothing there."""

import io
import sys
from typing import Any

import cloudpickle
import numpy as np

from ofusym.runtime.jit import ROUTINES, Routine
from ofusym.runtime.structs import Struct


def dumps(value: Any) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Struct):
            given = value.given().items()
            return _struct, (type(value), {k: ROUTINES.get(v, v) if type(v) is int else v for k, v in given})
        if isinstance(value, np.ndarray) and (struct := Struct.behind(value)):
            return Struct.as_doubles, (struct,)
        if isinstance(value, Routine):
            return getattr(value, "recipe", None) or _by_name(value)
        return super().reducer_override(value)


def _struct(kind: type[Struct], fields: dict[str, Any]) -> Struct:
    return kind(**{name: v.address if isinstance(v, Routine) else v for name, v in fields.items()})


def _by_name(routine: Routine) -> tuple[Any, ...]:
    module = sys.modules[routine.function.__module__]
    return getattr, (module, next(name for name, value in vars(module).items() if value is routine))
