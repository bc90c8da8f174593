"""Which statement declares, overrides or uses each name."""

from collections.abc import Iterator, Mapping, Sequence

import lark

from ofusym.errors import ModelError, did_you_mean
from ofusym.language import hints
from ofusym.language.expressions import name_of
from ofusym.language.scope import is_reserved
from ofusym.language.syntax import Node, Statement

_SETTABLE = ("state", "hidden", "input", "param", "const")


def by_name(statements: Sequence[Statement]) -> dict[str, Statement]:
    named: dict[str, Statement] = {}
    for statement in statements:
        token, is_clock = statement.tree.children[0], statement.tree.data == "clock"
        name = "eps" if is_clock else name_of(token)
        if is_reserved(name) and not is_clock:
            cure = hints.CLOCK if name in ("dt", "eps") else "choose another name"
            raise ModelError(f"'{name[:60]}' is reserved", statement.place(token), cure)
        if name in named:
            what = "the clock" if is_clock else f"'{name[:60]}'"
            message = f"{what} is already declared on line {named[name].first_line}"
            raise ModelError(message, statement.place(token), "remove or rename one of them")
        named[name] = statement
    return named


def override_statements(
    overrides: Mapping[str, str], declared: Mapping[str, Statement]
) -> dict[str, list[tuple[Node, Statement]]]:
    """For each name: the indices, if any, and the assignment."""
    settable = {"eps", *(name for name, s in declared.items() if s.tree.data in _SETTABLE)}
    parsed: dict[str, list[tuple[Node, Statement]]] = {}
    for target, value in overrides.items():
        statement = Statement("--set", 1, (f"{target}={value}".replace("\n", " "),), start="policy")
        if len(statement.tree.children) > 1:
            raise ModelError("--set takes one assignment", statement.place(), "repeat --set for more")
        token, indices = statement.tree.children[0].children[0].children
        if (name := name_of(token)) not in settable:
            message = f"'{name}' is not a parameter, a constant, a state, an input or eps"
            cure = hints.CLOCK if name == "dt" else did_you_mean(name, settable)
            raise ModelError(message, statement.place(token), cure)
        parsed.setdefault(name, []).append((indices, statement))
    return parsed


def names_in(tree: Node) -> Iterator[str]:
    return (name_of(node.children[0]) for node in lark.Tree.find_data(tree, "name"))
