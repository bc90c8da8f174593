"""A hash of what a custom strategy does, so that an edited one never inherits the old one's runs.

It covers the user's own code and the values that it refers to, but not where that code stands in a
file or a notebook. Installed libraries count by name only.
"""

import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ofusym.agents.strategy import Strategy

_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_DEEPEST = 40
_CLASS_LINE = "__firstlineno__"
Parts = Callable[[Any], list[Any]]


def fingerprint(agent: str | Strategy) -> str | None:
    """None for a built-in agent."""
    return _hash(agent, _parts_without_lines)


def format_1_fingerprint(agent: str | Strategy) -> str | None:
    """The same, except that from Python 3.13 on it may take in the line on which a class starts."""
    return _hash(agent, _parts)


def _hash(agent: str | Strategy, parts: Parts) -> str | None:
    if isinstance(agent, str):
        return None
    return hashlib.sha256("".join(map(repr, _pieces(agent, parts, {}, 0))).encode()).hexdigest()


def _pieces(value: Any, parts: Parts, seen: dict[int, Any], depth: int) -> Iterator[object]:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        yield value
    elif isinstance(value, ModuleType) or (isinstance(value, FunctionType | type) and _is_library(value)):
        yield value.__name__
    elif depth < _DEEPEST and id(value) not in seen:
        if not isinstance(value, tuple | frozenset):  # whether equal ones are shared is an accident
            seen[id(value)] = value
        yield type(value).__name__
        for part in parts(value):
            yield from _pieces(part, parts, seen, depth + 1)


def _is_library(value: FunctionType | type | ModuleType) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if module.partition(".")[0] in ("ofusym", *sys.stdlib_module_names):
        return True
    return module != "__main__" and str(getattr(sys.modules.get(module), "__file__", "")).startswith(
        _LIBRARIES
    )


def _parts_without_lines(value: Any) -> list[Any]:
    if isinstance(value, dict) and _CLASS_LINE in value:  # a class's namespace, held by its lazy annotations
        return []
    if isinstance(value, CodeType) and _CLASS_LINE in value.co_names:  # the body of a class
        steps = pairwise(dis.get_instructions(value))
        return [(step.opname, step.argval) for step, following in steps if following.argval != _CLASS_LINE]
    return _parts(value)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                cells.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *_named(value)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, type):
        members = [
            (name, member) for name, member in vars(value).items() if name[:2] != "__" or callable(member)
        ]
        return [*value.__bases__, *members]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, property):
        return [value.fget]
    if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:  # a cache, or Numba's
        return [value.__wrapped__ if inspect.ismemberdescriptor(wrapped) else wrapped]
    try:
        reduced = value.__reduce_ex__(4)
    except (TypeError, pickle.PicklingError):  # such as a lock or an open file
        return []
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _named(function: FunctionType) -> list[Any]:
    """The globals that it names, and what it names inside the user's own modules."""
    names: list[str] = []
    codes = [function.__code__]
    while codes:
        names += (code := codes.pop()).co_names
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    own = [module for module in found if isinstance(module, ModuleType) and not _is_library(module)]
    return found + [vars(module)[name] for module in own for name in names if name in vars(module)]
