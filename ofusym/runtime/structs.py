"""C structs with named fields, which Python fills and compiled code reads as `setup.axes[k].size`.

A struct's type does not depend on the model, so a routine that takes one is compiled once for all.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

DOUBLES, INTEGER, REAL = types.CPointer(types.float64), types.int64, types.float64
INTEGERS = types.CPointer(INTEGER)
address = ctypes.addressof


class Struct(types.Record):
    """A field is an INTEGER, a REAL, or refers to DOUBLES, INTEGERS, a struct or a `CPointer` of structs."""

    def __init__(self, **fields: Any) -> None:
        placed = [(name, {"type": kind, "offset": 8 * i}) for i, (name, kind) in enumerate(fields.items())]
        super().__init__(placed, 8 * len(fields), aligned=True)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([(name, float if kind == REAL else np.int64) for name, kind in self.members])

    def new(self, **values: Any) -> Any:
        """An instance, which keeps alive whatever it refers to. Fields that are left out are zero."""
        made = _c_type(self)()
        held: list[Any] = [values]
        made.held = held
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                held.append(np.ascontiguousarray(value, self.typeof(name).dtype.name))
                value = held[-1].ctypes.data
            elif isinstance(value, list):
                held.append((ctypes.c_int64 * len(value))(*map(address, value)))
                value = address(held[-1])
            setattr(made, name, address(value) if isinstance(value, ctypes.Structure) else value)
        return made


@cache
def _c_type(kind: Struct) -> Any:
    fields = [(name, ctypes.c_double if own == REAL else ctypes.c_int64) for name, own in kind.members]
    # A deep copy would point into the original's arrays without keeping them alive.
    return type("Struct", (ctypes.Structure,), {"_fields_": fields, "__deepcopy__": lambda self, _: self})


@register_model(Struct)
class _ByReference(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Struct) -> None:
        super().__init__(manager, kind, ir.ArrayType(ir.IntType(8), kind.size).as_pointer())


def viewer(*kind: Struct) -> Any:
    """An intrinsic for the struct at an address or pointer. `kind` is a tuple so that the cache sees it."""

    @intrinsic
    def view(typing: Any, place: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convert = builder.inttoptr if place == INTEGER else builder.bitcast
            return convert(values[0], context.get_value_type(kind[0]))

        return kind[0](place), lower

    return view


@intrinsic
def after(typing: Any, struct: Any) -> Any:
    """The doubles that follow a struct in memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.gep(values[0], [ir.IntType(64)(1)]), context.get_value_type(DOUBLES))

    return DOUBLES(struct), lower
