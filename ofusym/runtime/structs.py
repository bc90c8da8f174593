"""Named fields that Python fills and compiled code reads, with one signature for all models.

    class Table(Struct):
        size: int
        values: Doubles   # compiled code sees a pointer, as it does for Integers
        axes: list[Axis]  # a pointer to other structs: table.axes[k].origin
        menu: Menu        # another struct, held in place

A `Routine` declares such an argument as `Table.type`. Its caller passes `table.address` to `tiles.call`,
or the struct itself if it is compiled code that already holds one. `Table.viewer()` makes a compiled
function that turns an address or a pointer into the struct.
"""

import ctypes
import operator
import struct
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_args, get_origin

import numpy as np
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

Doubles = Annotated[np.ndarray, types.float64]
Integers = Annotated[np.ndarray, types.int64]
DOUBLES, INTEGER, REAL = types.CPointer(types.float64), types.int64, types.float64
_SCALARS = {int: types.int64, bool: types.int64, float: types.float64}


class _Record(types.Record):
    """Numba's own record refuses pointers, only because NumPy has no dtype for them."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


class _Records(types.CPointer):
    """Numba's own pointer would copy an item, and a record is used through its address."""


register_model(_Record)(models.RecordModel)
register_model(_Records)(models.PointerModel)


@lower_builtin(operator.getitem, _Records, types.Integer)
def _item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@dataclass_transform(kw_only_default=True)
class Struct:
    """An instance keeps alive what it points to, and is filled only once. A field left out is zero."""

    type: ClassVar[Any]
    _format: ClassVar[str]

    def __init_subclass__(cls) -> None:
        fields, size = [], 0
        for name, annotation in cls.__annotations__.items():
            kind = _numba_type(annotation)
            fields.append((name, {"type": kind, "offset": size}))
            size += getattr(kind, "size", 8)
        cls.type = _Record(fields, size, aligned=True)
        cls._format = "".join(
            f"{kind.size}s" if isinstance(kind, _Record) else "d" if kind == REAL else "q"
            for _, kind in cls.type.members
        )

    @classmethod
    def blank(cls) -> Self:
        """All zeros, for compiled code to fill in."""
        return cls()

    @classmethod
    def viewer(cls) -> Any:
        kinds = (cls.type,)  # The cache's key sees what a tuple holds.

        @intrinsic
        def view(typing: Any, place: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                convert = builder.bitcast if isinstance(place, types.CPointer) else builder.inttoptr
                return convert(values[0], context.get_value_type(kinds[0]))

            return kinds[0](place), lower

        view.struct = cls
        return view

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)
        self._targets: list[np.ndarray] = []
        words = [self._word(name, fields.get(name, 0)) for name in self.type.fields]
        self._bytes = struct.pack(self._format, *words)
        self.address = self._hold(np.frombuffer(bytearray(self._bytes)))

    def given(self) -> dict[str, Any]:
        """The fields that were not left out."""
        return {name: value for name, value in vars(self).items() if name in self.type.fields}

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)

    def as_doubles(self) -> np.ndarray:
        """To pass where doubles are expected. The array keeps the struct alive."""
        memory = (ctypes.c_double * (self.type.size // 8)).from_address(self.address)
        memory.owner = self
        return np.frombuffer(memory)

    @staticmethod
    def behind(doubles: np.ndarray) -> "Struct | None":
        """The reverse of `as_doubles`; None for an ordinary array."""
        return getattr(doubles.base, "owner", None)

    def __deepcopy__(self, memo: Any) -> "Struct":
        """A copy would point into the original's arrays without keeping them alive."""
        return self

    def _word(self, name: str, value: Any) -> Any:
        if isinstance(value, Struct):
            return value._bytes
        if isinstance(value, list):
            return self._hold(np.frombuffer(bytearray().join(item._bytes for item in value)))
        if not isinstance(value, np.ndarray):
            return value
        kind = self.type.typeof(name).dtype
        if value.dtype != kind.name or not value.flags.c_contiguous:
            raise TypeError(f"a struct points only to contiguous arrays of {kind}")
        return self._hold(value)

    def _hold(self, array: np.ndarray) -> int:
        self._targets.append(array)
        return array.ctypes.data


@intrinsic
def after(typing: Any, record: Any) -> Any:
    """The doubles that follow a struct in memory."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(
            builder.gep(values[0], [context.get_constant(INTEGER, 1)]), context.get_value_type(DOUBLES)
        )

    return DOUBLES(record), lower


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is list:
        return _Records(get_args(annotation)[0].type)
    if get_origin(annotation) is Annotated:
        return types.CPointer(get_args(annotation)[1])
    return annotation.type if issubclass(annotation, Struct) else _SCALARS[annotation]
