"""Locking a folder, and reading and writing its records."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ofusym.errors import ModelError, Place
from ofusym.experiments.storage.records import Record
from ofusym.files import replacing

MANIFEST, SWEEP_MANIFEST, RESULTS, REPORT = "experiment.json", "sweep.json", "results.json", "report.html"
ELSEWHERE = "give --out another folder"
_LOCK = ".ofusym.lock"


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """It is made if it does not exist."""
    from filelock import FileLock, Timeout

    place, lock = Place(str(root)), FileLock(root / _LOCK)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        cure = f"wait for it to end, or {ELSEWHERE}"
        raise ModelError("another command is writing to this folder", place, cure) from None
    except OSError as error:
        raise ModelError(f"cannot use this as a folder: {error.strerror or error}", place) from None
    try:
        yield
    finally:
        lock.release()


def holds(root: Path, manifest: str, what: str, written: tuple[str, ...]) -> bool:
    """Whether the manifest is there. Without one, none of the files that would be `written` may be."""
    # A racing command writes its manifest first, so that is looked for last.
    present = [name for name in written if os.path.lexists(root / name)]
    if os.path.lexists(root / manifest):
        return True
    if present:
        message = f"this folder holds no {what}, and its {', '.join(present)} would be replaced"
        raise ModelError(message, Place(str(root)), ELSEWHERE)
    return False


@contextmanager
def reading(path: Path, what: str, cure: str) -> Iterator[Record]:
    """Whatever is missing or malformed in the record is blamed on the file."""
    try:
        yield json.loads(path.read_bytes())
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read {what}: {error.strerror}", Place(str(path))) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"not {what}, or a damaged one ({error})", Place(str(path)), cure) from None


def require_format(record: Record, name: str, version: int, path: Path) -> None:
    if record["format"] != name:
        raise ValueError("it holds something else")
    if record["version"] > version:
        message = f"this {name} has format {record['version']}, and this ofusym reads up to {version}"
        raise ModelError(message, Place(str(path)), "upgrade ofusym")


def write_json(path: Path, record: Record, indent: int | None = None) -> None:
    write_text(path, json.dumps(record, indent=indent, allow_nan=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace", newline="")
