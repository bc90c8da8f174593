"""Keeping the cache small. Removing an entry is always safe: it is made again when it is needed."""

import re
import time
from contextlib import suppress
from pathlib import Path

DAY = 86_400
UNUSED_DAYS, MOST_BYTES = 30, 500_000_000
# An entry, or what a process that was killed left of one.
_OURS = re.compile(r"(\w+-|\.)[0-9a-f]{32}(\.json)?")


def prune(folder: Path) -> None:
    """At most once a day, remove what has long been unused, and the least recently used beyond a size."""
    stamp, now = folder / ".pruned", time.time()
    with suppress(OSError):
        if stamp.exists() and abs(now - stamp.stat().st_mtime) < DAY:
            return
        stamp.touch()
        entries = [(path, path.stat()) for path in folder.iterdir() if _OURS.fullmatch(path.name)]
        uses = [(max(status.st_atime, status.st_mtime), status.st_size, path) for path, status in entries]
        kept = 0
        for used, size, path in sorted(uses, reverse=True):
            kept += size
            if kept > MOST_BYTES or now - used > UNUSED_DAYS * DAY:
                path.unlink(missing_ok=True)
