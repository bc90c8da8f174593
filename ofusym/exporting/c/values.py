"""The types of the C that is written, and pieces of its code."""

import math
from dataclasses import dataclass
from typing import NamedTuple

LOOSE, SUM, PRODUCT, ATOM = range(4)  # how tightly a piece of code binds


class Untranslatable(Exception):
    """A routine uses more of Python than is translated, which is a bug in ofusym."""


@dataclass(frozen=True)
class Kind:
    name: str  # as C spells it
    item: "Kind | None" = None  # of a pointer
    parts: tuple["Kind", ...] = ()  # of a tuple
    fields: tuple[tuple[str, "Kind"], ...] = ()  # of a struct

    @property
    def pointer(self) -> "Kind":
        return Kind(f"{self.name} *", self)

    @property
    def is_uniform(self) -> bool:
        """Such a tuple is an array, and can be indexed by a variable."""
        return len(set(self.parts)) == 1

    def declaring(self, name: str) -> str:
        return f"{self.name}{'' if self.item else ' '}{name}"


VOID, BOOLEAN, WORD, INTEGER, REAL = map(Kind, ("void", "_Bool", "long", "integer", "double"))
_WIDENING = BOOLEAN, WORD, INTEGER, REAL


def can_unite(*kinds: Kind) -> bool:
    return len(set(kinds)) == 1 or set(kinds) <= set(_WIDENING)


def widest(*kinds: Kind) -> Kind:
    """The kind that holds a value of any of these."""
    if not can_unite(*kinds):
        raise Untranslatable(f"one value is of the kinds {sorted(kind.name for kind in kinds)}")
    return kinds[0] if len(set(kinds)) == 1 else max(kinds, key=_WIDENING.index)


class Value(NamedTuple):
    code: str
    kind: Kind
    binding: int = ATOM
    shape: tuple[int, ...] = ()  # of a constant table

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"

    def cast(self, kind: Kind) -> "Value":
        return self if kind == self.kind else Value(f"({kind.name}){self.within(ATOM)}", kind, PRODUCT)

    def part(self, index: int) -> "Value":
        member = f"item[{index}]" if self.kind.is_uniform else f"item{index}"
        return Value(f"{self.within(ATOM)}.{member}", self.kind.parts[index])


def literal(number: float) -> Value:
    """It reads back as the same bits."""
    if isinstance(number, bool):
        return Value(str(int(number)), BOOLEAN)
    kind, binding = INTEGER if isinstance(number, int) else REAL, PRODUCT if number < 0 else ATOM
    if math.isfinite(number):
        return Value(repr(number), kind, binding)
    return Value("NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY", kind, binding)


def comment(text: str) -> str:
    """Whatever the text, it stays a comment: `?` could begin a trigraph, and a backslash could join lines."""
    plain = "".join(c if (" " <= c <= "~" and c not in "?\\") or c == "\n" else "_" for c in text)
    return (
        "/* "
        + plain.replace("*/", "* /").replace("/*", "/ *").replace("\n", "\n   ").replace("   \n", "\n")
        + " */"
    )
