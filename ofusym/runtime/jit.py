"""The decorators for all compiled code. None uses full fastmath, which would delete the checks for NaN."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
from numba import types

from ofusym.runtime.cache import ContentCache
from ofusym.runtime.compiling import Compiler

_DOUBLES = types.CPointer(types.float64)
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# By address, so that export can follow a call. Compiled code is never unloaded, so none is used twice.
ROUTINES: dict[int, "Routine"] = {}


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(error_model="numpy", pipeline_class=Compiler, **options)(function)
    dispatcher._cache = ContentCache(function)
    return dispatcher


def compiled(function: Callable[..., Any]) -> Any:
    """For a function that Python calls. It releases the GIL."""
    return _dispatcher(function, nogil=True, no_cfunc_wrapper=True)


def internal(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls: quicker to compile, but Python must not call it."""
    return _dispatcher(function, **_NO_WRAPPERS)


def inlined(function: Callable[..., Any]) -> Any:
    """Like `internal`, and always inlined, so that the loop around it can be vectorised."""
    return _dispatcher(function, forceinline=True, **_NO_WRAPPERS)


def reordered(function: Callable[..., Any]) -> Any:
    """Like `internal`, but sums may be taken in any order, which lets them be vectorised."""
    return _dispatcher(function, fastmath={"reassoc"}, **_NO_WRAPPERS)


def for_types_of(function: Any, *arguments: Any) -> Callable[..., Any]:
    """A compiled function that skips finding its arguments' types, which can take longer than one step."""
    return function.compile(tuple(map(numba.typeof, arguments)))


class Routine:
    """A function with a C signature, compiled when its address is first needed.

    Compiled code reaches it with `tiles.call(address, ...)`, and so serves every model unchanged.
    """

    work = 0  # operations for each lane, where they are too many to ignore

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        self._dispatcher = _dispatcher(function, no_cpython_wrapper=True)

    @cached_property
    def address(self) -> int:
        ROUTINES[address := self._compiled()] = self
        return address

    def _compiled(self) -> int:
        self._dispatcher.compile(types.void(*self.arguments))
        result = self._dispatcher.overloads[self.arguments]
        return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def kernel(function: Callable[..., None]) -> Routine:
    """For `function(count, tile, theta, numbers)`, which fills the output rows of `count` lanes."""
    return Routine(function, types.int64, _DOUBLES, _DOUBLES, _DOUBLES)


def control_law(function: Callable[..., None]) -> Routine:
    """For `function(count, tile, data)`, which fills the action rows of `count` lanes from the states."""
    return Routine(function, types.int64, _DOUBLES, _DOUBLES)


def stepping_loop(function: Callable[..., None]) -> Routine:
    """For `function(count, tile, theta, numbers, law, law_data)`, where `law` is a control law or 0."""
    return Routine(function, types.int64, _DOUBLES, _DOUBLES, _DOUBLES, types.int64, _DOUBLES)
