"""Writing results so that a failure never damages what is already on disk."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path

from ofusym.errors import ModelError, Place

PathLike = str | os.PathLike[str]

_unfinished: set[Path] = set()


@contextmanager
def replacing(path: PathLike, durable: bool = True, size: float = 1) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` once the block succeeds.

    The file is created on entry: enter before long work, and a bad path is reported at once, as is a
    disk without room for `size` bytes.
    """
    try:
        target = Path(os.path.realpath(path))
        _require_writable(target, size, Place(str(path)))
        temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
        _unfinished.add(temporary)
        try:
            temporary.touch(mode=target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
            yield temporary
            if durable:
                with temporary.open("ab") as written:
                    os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
            _unfinished.discard(temporary)
    except OSError as error:
        raise ModelError(f"cannot write here: {error.strerror or error}", Place(str(path))) from None


def _require_writable(target: Path, size: float, place: Place) -> None:
    if target.exists() and not target.is_file():
        raise ModelError("cannot write here: it is not a regular file", place, "name a file, such as out.csv")
    if target.suffix.lower() == ".ofu":
        raise ModelError("a result is never written to an .ofu file", place, "choose another name")
    if not target.parent.is_dir():
        raise ModelError("cannot write here: there is no such folder", place, f"create {target.parent} first")
    disk = shutil.disk_usage(target.parent)
    if disk.total and disk.free < size:  # some network drives report no sizes
        cure = f"this needs {size / 1e6:,.0f} MB or more, and {disk.free / 1e6:,.0f} MB are free"
        message = "cannot write here: the disk has too little room"
        raise ModelError(message, place, cure if size > 1e6 else None)


def discard_unfinished() -> None:
    """Remove the temporary files of a process that must end without unwinding."""
    for temporary in _unfinished.copy():
        with suppress(OSError):
            temporary.unlink()


def require_distinct(**paths: PathLike | None) -> None:
    """No two may name one file, by whatever link or spelling, or writing one would destroy the other."""
    given = [(role, path) for role, path in paths.items() if path is not None]
    for (role, path), (other_role, other) in combinations(given, 2):
        is_same = os.path.realpath(path) == os.path.realpath(other)
        with suppress(OSError):
            is_same = is_same or os.path.samefile(path, other)
        if is_same:
            message = f"this file is given both as the {role} and as the {other_role}"
            raise ModelError(message, Place(str(other)), f"choose another name for the {other_role}")
