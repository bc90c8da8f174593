"""One C file: its types, its data and its functions, each defined before it is used."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from ofusym.exporting.c.values import INTEGER, REAL, WORD, Kind, Value, literal
from ofusym.runtime.jit import ROUTINES, Routine
from ofusym.runtime.structs import Struct
from ofusym.runtime.tape import Interpreted

_SCALARS = {"int32": WORD, "int64": INTEGER, "float64": REAL}
_WIDTH = 110
_BASICS = {
    "integer": "typedef long long integer;",
    "remainder_of": "static integer remainder_of(integer a, integer b) { return (a % b + b) % b; }",
    "floor_of": "static integer floor_of(integer a, integer b) { return (a - remainder_of(a, b)) / b; }",
}


class Unit:
    """An address becomes a routine's number, and a call by address a switch on it."""

    def __init__(self) -> None:
        self.definitions = dict(_BASICS)
        self.routines: list[Routine] = []
        self.functions: dict[tuple[Any, tuple[Kind, ...]], Any] = {}  # those translated, by their arguments
        self._kinds: dict[Any, Kind] = {}
        self._data: dict[int, tuple[Any, Value]] = {}  # by identity, so each entry keeps its object alive
        self._switches: dict[str, list[Kind]] = {}

    def new_name(self, stem: str) -> str:
        names = (stem, *(f"{stem}_{k}" for k in range(2, len(self.definitions) + 3)))
        return next(name for name in names if name not in self.definitions)

    def kind_of(self, declared: Any) -> Kind:
        """From Numba's type. As there, a struct is handled through its address."""
        if isinstance(declared, types.Record):
            return self._struct(declared).pointer
        if isinstance(declared, types.CPointer):
            item = self.kind_of(declared.dtype)
            return item if item.item else item.pointer
        return _SCALARS[declared.name]

    def _struct(self, record: Any) -> Kind:
        if record not in self._kinds:
            fields = tuple(
                (name, self._struct(own) if isinstance(own, types.Record) else self.kind_of(own))
                for name, own in record.members
            )
            name = self.new_name(next(c.__name__ for c in Struct.__subclasses__() if c.type == record))
            members = "".join(f"    {kind.declaring(field)};\n" for field, kind in fields)
            self.definitions[name] = f"typedef struct {{\n{members}}} {name};"
            self._kinds[record] = Kind(name, fields=fields)
        return self._kinds[record]

    def tuple_of(self, parts: tuple[Kind, ...]) -> Kind:
        if parts not in self._kinds:
            self._kinds[parts] = kind = Kind(self.new_name("Tuple"), parts=parts)
            members = [part.declaring(f"item{k}") for k, part in enumerate(parts)]
            if kind.is_uniform:
                members = [parts[0].declaring(f"item[{len(parts)}]")]
            self.definitions[kind.name] = f"typedef struct {{ {'; '.join(members)}; }} {kind.name};"
        return self._kinds[parts]

    def data(self, held: Any, stem: str) -> Value:
        """A pointer to a constant copy of a table, a struct or a list of structs, and of their data."""
        if id(held) not in self._data:
            self._data[id(held)] = held, self._new_data(held, stem)
        return self._data[id(held)][1]

    def _new_data(self, held: Any, stem: str) -> Value:
        if isinstance(held, np.ndarray) and (struct := Struct.behind(held)):
            return self.data(struct, stem)
        shape: tuple[int, ...] = ()
        if isinstance(held, Struct | list):
            structs = held if isinstance(held, list) else [held]
            kind, entries = self._struct(structs[0].type), list(map(self._initialiser, structs))
        else:
            array = np.asarray(held)
            kind, shape = _SCALARS[array.dtype.name], array.shape
            entries = [literal(number).code for number in array.ravel().tolist()] or ["0"]
        name = self.new_name(f"the_{stem.strip('_').lower()}")
        body = _wrapped(entries)
        self.definitions[name] = f"static const {kind.name} {name}[] = {{\n{body}\n}};"
        return Value(name, kind).cast(kind.pointer)._replace(shape=shape)

    def _initialiser(self, struct: Struct) -> str:
        entries = []
        for name, value in struct.given().items():
            if isinstance(value, Struct):
                code = self._initialiser(value)
            elif isinstance(value, np.ndarray | list):
                # Doubles may stand for a struct, which only the routine that is called with them reads.
                declared = self.kind_of(struct.type.typeof(name))
                code = self.data(value, name).cast(declared).code if len(value) else "0"
            elif struct.type.typeof(name) == types.float64:
                code = literal(float(value)).code
            else:
                code = str(self.number(ROUTINES[value]) if value in ROUTINES else int(value))
            entries.append(f".{name} = {code}")
        return f"{{{', '.join(entries) or 0}}}"

    def number(self, routine: Routine) -> int:
        if routine not in self.routines:
            self.routines.append(routine)
        return 1 + self.routines.index(routine)

    def switch(self, kinds: Sequence[Kind]) -> str:
        """The function that calls any routine with such arguments."""
        name, passed = _switch_for(kinds)
        if name not in self._switches:
            self._switches[name], self.definitions[name] = passed, f"{_switch_head(name, passed)};"
        return name

    def last_arguments(self, routine: Routine) -> list[Value]:
        """Those that an interpreted kernel adds to its caller's."""
        if not isinstance(routine, Interpreted):
            return []
        no_law = [literal(0), Value("0", REAL.pointer)][len(routine.arguments) - 4 :]
        return [*no_law, *(self.data(array, "tape") for array in routine.tape)]

    def text(self, entry: str, functions: Sequence[str]) -> str:
        """Only what `entry` needs. `functions` names the translation of each routine."""
        bodies = {name: self._switch_body(name, functions) for name in self._switches}
        needed: set[str] = set()
        pending = [entry]
        while pending:
            named = set(re.findall(r"\b[A-Za-z_]\w*", pending.pop())) & self.definitions.keys() - needed
            needed |= named
            pending += [self.definitions[name] + bodies.get(name, "") for name in named]
        parts = [text for name, text in [*self.definitions.items(), *bodies.items()] if name in needed]
        return "\n\n".join([*parts, entry])

    def _switch_body(self, name: str, functions: Sequence[str]) -> str:
        own, cases = [f"a{k}" for k in range(len(self._switches[name]))], ""
        for number, (routine, function) in enumerate(zip(self.routines, functions, strict=True), 1):
            if _switch_for([self.kind_of(declared) for declared in routine.arguments])[0] == name:
                arguments = ", ".join([*own, *(value.code for value in self.last_arguments(routine))])
                cases += f"    case {number}: {function}({arguments}); break;\n"
        cases = cases or f"    default: {' '.join(f'(void){argument};' for argument in own)}\n"
        return f"{_switch_head(name, self._switches[name])} {{\n    switch (routine) {{\n{cases}    }}\n}}"


def _switch_for(kinds: Sequence[Kind]) -> tuple[str, list[Kind]]:
    passed = [Kind("void").pointer if kind.item else REAL if kind == REAL else INTEGER for kind in kinds]
    return "call_" + "".join("p" if kind.item else kind.name[0] for kind in passed), passed


def _switch_head(name: str, passed: Sequence[Kind]) -> str:
    arguments = ", ".join(kind.declaring(f"a{k}") for k, kind in enumerate(passed))
    return f"static void {name}(integer routine, {arguments})"


def _wrapped(entries: list[str]) -> str:
    """A table may hold a million numbers, on which `textwrap` would take many seconds."""
    if (count := _WIDTH // (2 + max(map(len, entries)))) < 2:
        return textwrap.fill(", ".join(entries), _WIDTH, initial_indent="    ", subsequent_indent="    ")
    return ",\n".join("    " + ", ".join(entries[k : k + count]) for k in range(0, len(entries), count))
