"""Which column of a log holds what."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.results import unused_name
from ofusym.runtime.system import System

# Keys for the bookkeeping columns. No variable can have such a name.
TIME, RUN, EVENT = "<time>", "<run>", "<event>"
# Brackets that hold only digits are an entry of a vector.
_UNIT = re.compile(r"[\s_,/]*(?:\((?!\d+\)).*\)|\[(?!\d+\])[^\[]*\]|°\s?\w|℃|%)\s*$")


def plain(header: str) -> str:
    """A header without the differences that people do not mean: letter case, spaces, Unicode forms."""
    return "".join(unicodedata.normalize("NFKC", header).casefold().split())


def without_unit(header: str) -> str:
    return _UNIT.sub("", header)


def is_value_name(header: str) -> bool:
    """Whether a log with one reading a row would keep its readings here."""
    return plain(header).endswith("value") or plain(header) in ("val", "reading", "state")


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class Wanted:
    headers: Mapping[str, str]  # by variable, TIME and RUN
    optional: frozenset[str]

    @classmethod
    def of(cls, system: System, time: str | None, column: Mapping[str, str] | None) -> "Wanted":
        outcomes = system.outcomes.names[: system.outcomes.events.start if system.is_event_driven else None]
        names = [*system.visible.names, *system.actions.names, *outcomes]
        headers = {name: name for name in names}
        bookkeeping = {TIME: unused_name("time", names), RUN: unused_name("run", names)}
        bookkeeping |= {EVENT: unused_name("event", names)} if system.is_event_driven else {}
        given = {} if time is None else {TIME: str(time)}
        for name, header in (column or {}).items():
            entries = [entry for entry in names if name in (entry, entry.partition("[")[0])]
            headers.update({entry: f"{header}{entry.removeprefix(name)}" for entry in entries})
            if not entries and f"<{name}>" in bookkeeping:
                given.setdefault(f"<{name}>", str(header))
            elif not entries:
                cure = did_you_mean(str(name), names) or f"a log of this model holds: {listed(names)}"
                raise ModelError(
                    f"--column names {name!r}, which is no state, sensor, input, action or outcome", cure=cure
                )
        taken = set(map(plain, headers.values()))
        defaults = {key: h for key, h in bookkeeping.items() if key not in given and h not in taken}
        optional = defaults.keys() - ({EVENT} if len(system.outcomes.events) > 1 else set())
        return cls({**headers, **defaults, **given}, frozenset(optional))

    def sparing(self, keys: Iterable[str]) -> "Wanted":
        return Wanted(self.headers, self.optional.union(keys))

    def only(self, *keys: str) -> "Wanted":
        return Wanted({key: header for key, header in self.headers.items() if key in keys}, self.optional)

    def matches(self, headers: Sequence[str], place: Place) -> dict[str, int]:
        """An exact match wins, so that a log may have both `T` and `t`. One but for a unit comes last."""
        exact, claimed, found = [header.strip() for header in headers], set(self.headers.values()), {}
        loose = [None if header in claimed else plain(header) for header in exact]
        bare = [None if header in claimed else plain(without_unit(header)) for header in exact]
        for key, wanted in self.headers.items():
            tiers: list[tuple[Sequence[str | None], str]] = [(exact, wanted.strip()), (loose, plain(wanted))]
            if key not in self.optional or key not in (TIME, RUN, EVENT):
                tiers.append((bare, plain(wanted)))
            by_tier = ([i for i, name in enumerate(names) if name == sought] for names, sought in tiers)
            matches = next(filter(None, by_tier), [])
            if len(matches) > 1:
                message = f"columns {matches[0] + 1} and {matches[1] + 1} are both named {wanted!r}"
                raise ModelError(message, place, "rename one of them")
            if matches:
                found[key] = matches[0]
        return found

    def positions(self, headers: Sequence[str], place: Place) -> dict[str, int]:
        found = self.matches(headers, place)
        if missing := [key for key in self.headers if key not in found and key not in self.optional]:
            raise self.missing(missing, headers, place)
        return found

    def missing(self, keys: list[str], headers: Sequence[str], place: Place) -> ModelError:
        headers = [header.strip() for header in headers]
        wanted = [self.headers[key] for key in keys]
        near = [h for h in headers if plain(h).startswith(plain(wanted[0]))]
        header = near[0] if len(near) == 1 else "HEADER"
        option = f'--time "{header}"' if keys[0] == TIME else f'--column {keys[0].strip("<>")}="{header}"'
        shown = listed([repr(header[:40]) for header in headers if header], 20)
        cure = f"its columns are: {shown or 'none'}\nsay which one to use with {option}"
        return ModelError(f"the log has no column {listed(list(map(repr, wanted)))}", place, cure)
