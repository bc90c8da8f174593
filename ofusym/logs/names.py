"""Which column of a log holds what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.results import unused_name
from ofusym.runtime.system import System

# Keys for the bookkeeping columns. No variable can have such a name.
TIME, RUN = "<time>", "<run>"
_TIME_LIKE = re.compile(r"t\b|time|date|.*\btime\b|elapsed")


def plain(header: str) -> str:
    """A header without the differences that people do not mean: letter case, spaces, Unicode forms."""
    return "".join(unicodedata.normalize("NFKC", header).casefold().split())


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class Wanted:
    headers: Mapping[str, str]  # by variable, TIME and RUN
    optional: frozenset[str]

    @classmethod
    def of(cls, system: System, time: str | None, column: Mapping[str, str] | None) -> "Wanted":
        names = [*system.states.names, *system.actions.names]
        headers = {name: name for name in names}
        bookkeeping = {TIME: unused_name("time", names), RUN: unused_name("run", names)}
        given = {} if time is None else {TIME: str(time)}
        for name, header in (column or {}).items():
            entries = [entry for entry in names if name in (entry, entry.partition("[")[0])]
            headers.update({entry: f"{header}{entry.removeprefix(name)}" for entry in entries})
            if not entries and f"<{name}>" in bookkeeping:
                given.setdefault(f"<{name}>", str(header))
            elif not entries:
                cure = did_you_mean(str(name), names) or f"the states and actions are: {listed(names)}"
                raise ModelError(f"--column names {name!r}, which is no state or action", cure=cure)
        taken = set(map(plain, headers.values()))
        defaults = {key: h for key, h in bookkeeping.items() if key not in given and h not in taken}
        return cls({**headers, **defaults, **given}, frozenset(defaults))

    def positions(self, headers: Sequence[str], place: Place) -> dict[str, int]:
        """An exact match wins, so that a log may have both `T` and `t`."""
        exact, loose = [header.strip() for header in headers], list(map(plain, headers))
        claimed, found, missing = set(self.headers.values()), {}, []
        for key, wanted in self.headers.items():
            matches = [i for i, header in enumerate(exact) if header == wanted.strip()]
            likeness = plain(wanted)
            matches = matches or [i for i, h in enumerate(loose) if h == likeness and exact[i] not in claimed]
            if len(matches) > 1:
                message = f"columns {matches[0] + 1} and {matches[1] + 1} are both named {wanted!r}"
                raise ModelError(message, place, "rename one of them")
            if matches:
                found[key] = matches[0]
            elif key not in self.optional:
                missing.append(key)
        if missing:
            raise self._missing(missing, exact, place)
        return found

    def _missing(self, keys: list[str], headers: list[str], place: Place) -> ModelError:
        wanted = [self.headers[key] for key in keys]
        near = [h for h in headers if plain(h).startswith(plain(wanted[0]))]
        header = near[0] if len(near) == 1 else "HEADER"
        option = f'--time "{header}"' if keys[0] == TIME else f'--column {keys[0].strip("<>")}="{header}"'
        shown = listed([repr(header[:40]) for header in headers if header], 20)
        cure = f"its columns are: {shown or 'none'}\nsay which one to use with {option}"
        return ModelError(f"the log has no column {listed(list(map(repr, wanted)))}", place, cure)


def unused_time_column(headers: Sequence[str], positions: Mapping[str, int]) -> list[str]:
    """A warning, when the log seems to have time stamps that nobody pointed to."""
    unused = [h.strip() for i, h in enumerate(headers) if i not in positions.values()]
    likely = [] if TIME in positions else [h for h in unused if _TIME_LIKE.match(h.lower())]
    if not likely:
        return []
    advice = f'if {likely[0]!r} holds the times, pass --time "{likely[0]}"'
    return [f"no column is named time, so each row counts as one step of the clock; {advice}"]
