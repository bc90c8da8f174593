"""The one exception for a user's mistake. Any other exception is a bug in ofusym."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_SHOWN_COLUMNS = 120


@dataclass(frozen=True)
class Place:
    """A position in a user's file; lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int = 1
    text: str = ""

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> list[str]:
        """The line, cut to a readable width, and a caret under the column."""
        if not self.text:
            return []
        first = max(0, self.column - _SHOWN_COLUMNS // 2) if len(self.text) > _SHOWN_COLUMNS else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : first + _SHOWN_COLUMNS])
        return [f"    {shown.rstrip()}", "    " + " " * (self.column - 1 - first) + "^"]


class ModelError(ValueError):
    """Bad input: a model, a log, an option or a saved file."""

    def __init__(self, message: str, place: Place | None = None, cure: str | None = None) -> None:
        super().__init__(message, place, cure)
        self.message, self.place, self.cure = message, place, cure

    def __str__(self) -> str:
        lines = [f"error: {self.message}"]
        if self.place:
            lines = [f"{self.place}: {lines[0]}", *self.place.excerpt()]
        return "\n".join([*lines, self.cure] if self.cure else lines)


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A cure that offers the known name nearest to a misspelt one."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower()[:100], by_lower_case)
    # Swapped letters are the commonest slip, and difflib underrates them.
    nearest.sort(key=lambda candidate: sorted(candidate) != sorted(name.lower()))
    return f"did you mean '{by_lower_case[nearest[0]]}'?" if nearest else None
