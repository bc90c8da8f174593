"""Writing results so that a failure never damages what is already on disk."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ofusym.errors import ModelError, Place

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` once the block succeeds.

    The file is created on entry: enter before long work, and a bad path is reported at once.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ModelError("cannot write here: it is not a regular file", Place(str(path)))
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        temporary.touch(mode=target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
        try:
            yield temporary
            if durable:
                with temporary.open("ab") as written:
                    os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write here: {error.strerror or error}", Place(str(path))) from None
