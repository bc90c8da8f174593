"""Machine code on disk, keyed by content.

Numba's own cache misses a changed callee in another file, trusts truncated entries and shares an
index between racing processes. Here each function and signature is one file, named by a hash of
all that went into it, checksummed and renamed into place. A bad or missing entry is compiled again.
"""

import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import compiler, event, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

import ofusym
from ofusym.errors import ModelError
from ofusym.files import replacing

_TOOLCHAIN = (ofusym.__version__, sys.version, numba.__version__, llvmlite.__version__, np.__version__)
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Generated modules have no file; each keeps its text under this name.
SOURCE = "__source__"
_FRAMEWORK = __file__, *(str(Path(__file__).with_name(name)) for name in ("jit.py", "compiling.py"))
_sources: WeakKeyDictionary[Callable[..., Any], str] = WeakKeyDictionary()


def folder() -> Path | None:
    """The folder for compiled code, or None if there is none that only this user can write to."""
    path = Path(os.environ.get("OFUSYM_CACHE") or platformdirs.user_cache_dir("ofusym")) / "compiled"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    # Loading an entry runs it, so anyone who can write here could run code as this user.
    shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared else path


class ContentCache(NullCache):
    """Stands in for the cache of one Numba dispatcher."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        _note_sources(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (path := self._path(signature, context.codegen())) is None:
            return None
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        # Numba would load all its typing rules here, which only compiling needs.
        rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.codegen)
        if path is None or result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        with suppress(ModelError), replacing(path, durable=False) as temporary:
            temporary.write_bytes(hashlib.sha256(payload).digest() + payload)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        parts = (_TOOLCHAIN, settings, codegen.magic_tuple(), signature, _fingerprint(self._function))
        key = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
        return (home := folder()) and home / f"{self._function.__name__}-{key}"


def _note_sources(function: Any) -> None:
    """Called at import: by the first compile, an upgrade may have put other code in the files."""
    _sources[function] = function.__globals__.get(SOURCE) or _file_hash(function.__code__.co_filename)
    # Intrinsics pass through no decorator of ours, so their files are hashed when they are first named.
    intrinsics = [value._defn for _, value in _visible(function) if hasattr(value, "_defn")]
    for path in (*_FRAMEWORK, *(intrinsic.__code__.co_filename for intrinsic in intrinsics)):
        _first_hash(path)


def _fingerprint(root: Callable[..., Any]) -> list[str]:
    """The source of every file that the function's code comes from, and the constants it freezes."""
    parts = set(map(_first_hash, _FRAMEWORK))
    pending: list[Any] = [root]
    seen = {root}
    while pending:
        function = pending.pop()
        parts.add(_sources.get(function) or _first_hash(function.__code__.co_filename))
        for name, value in _visible(function):
            callee = getattr(value, "py_func", None) or getattr(value, "_defn", None)
            if callee is None:
                parts.add(f"{name} = {value.tolist() if isinstance(value, np.ndarray) else value!r}")
            elif callee not in seen:
                seen.add(callee)
                pending.append(callee)
    return [root.__module__, root.__qualname__, *sorted(parts)]


def _visible(function: Any) -> Iterator[tuple[str, Any]]:
    """The compiled functions and constants that a function names, directly or through a module."""
    names, found = set(_names(function.__code__)), []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found.append((name, cell.cell_contents))
    found += [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    for _, module in list(found):
        if inspect.ismodule(module) and module.__name__.startswith("ofusym"):
            found += [(name, getattr(module, name)) for name in names if hasattr(module, name)]
    for name, value in found:
        is_constant = isinstance(value, int | float | tuple | np.ndarray)
        if is_constant or hasattr(value, "py_func") or hasattr(value, "_defn"):
            yield name, value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _file_hash(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


_first_hash = cache(_file_hash)


@contextmanager
def on_compile(report: Callable[[bool], None]) -> Iterator[None]:
    """Call `report(True)` when compiling starts and `report(False)` when it stops. Cache hits are silent."""

    class Listener(event.Listener):
        depth = 0

        def on_start(self, _: Any) -> None:
            self.depth += 1
            report(True)

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            report(self.depth > 0)

    with event.install_listener("numba:compile", Listener()):
        yield
