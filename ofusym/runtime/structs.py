"""Named fields that Python fills and compiled code reads, with one signature for all models.

    class Table(Struct):
        size: int
        values: Doubles   # compiled code sees a pointer, as it does for Integers
        axes: list[Axis]  # a pointer to other structs: table.axes[k].origin

A `Routine` declares such an argument as `Table.type`. Its caller passes `table.address` to `tiles.call`,
or the struct itself if it is compiled code that already holds one. `Table.viewer()` makes a compiled
function that turns an address into the struct.
"""

import operator
from typing import Annotated, Any, ClassVar, dataclass_transform, get_args, get_origin

import numpy as np
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

Doubles = Annotated[np.ndarray, types.float64]
Integers = Annotated[np.ndarray, types.int64]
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
    """Every field takes eight bytes. An instance keeps alive what it points to, and is filled only once."""

    type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        fields = [
            (name, {"type": _numba_type(annotation), "offset": 8 * position})
            for position, (name, annotation) in enumerate(cls.__annotations__.items())
        ]
        cls.type = _Record(fields, 8 * len(fields), aligned=True)

    @classmethod
    def viewer(cls) -> Any:
        kind = cls.type

        @intrinsic
        def view(typing: Any, address: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return builder.inttoptr(values[0], context.get_value_type(kind))

            return kind(types.int64), lower

        return view

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)
        self._targets: list[np.ndarray] = []
        self._words = np.array(
            [self._word(fields[name], self.type.typeof(name)) for name in self.type.fields]
        )
        self.address: int = self._words.ctypes.data

    def _word(self, value: Any, kind: Any) -> np.int64:
        if kind == types.float64:
            return np.float64(value).view(np.int64)
        if kind == types.int64:
            return np.int64(value)
        if isinstance(kind.dtype, types.Record):
            value = np.array([struct._words for struct in value])
        elif value.dtype != kind.dtype.name or not value.flags.c_contiguous:
            raise TypeError(f"a struct points only to contiguous arrays of {kind.dtype}")
        self._targets.append(value)
        return np.int64(value.ctypes.data)


def _numba_type(annotation: Any) -> Any:
    if get_origin(annotation) is list:
        return _Records(get_args(annotation)[0].type)
    if get_origin(annotation) is Annotated:
        return types.CPointer(get_args(annotation)[1])
    return _SCALARS[annotation]
