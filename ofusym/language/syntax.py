"""Text to syntax trees, one for each statement."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import lark

from ofusym.errors import ModelError, Place
from ofusym.language import hints, limits

Node = Any  # a lark.Tree; its children are trees, tokens and None
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Statement:
    """A statement's text without comments, and where it starts."""

    file: str
    first_line: int
    lines: tuple[str, ...]
    start: str = "statement"

    def place(self, node: Node = None) -> Place:
        """The place of a tree or token of this statement, or of the statement itself."""
        if node is None:
            return self._place(1, len(self.lines[0]) - len(self.lines[0].lstrip()) + 1)
        position = node.meta if isinstance(node, lark.Tree) else node
        return self._place(position.line, position.column)

    def _place(self, line: int, column: int) -> Place:
        return Place(self.file, self.first_line + line - 1, column, self.lines[line - 1])

    @cached_property
    def tree(self) -> Node:
        try:
            tree = _parser().parse("\n".join(self.lines), start=self.start)
        except lark.UnexpectedInput as error:
            raise self._explain(error) from None
        if _depth(tree) > limits.EXPRESSION_DEPTH:
            raise too_deep(self.place())
        return tree

    def _explain(self, error: lark.UnexpectedInput) -> ModelError:
        text = "\n".join(self.lines)
        word = re.findall(r"\w+|\S|$", text)[0]
        keyword = word.lower() if self.start == "statement" else None
        if keyword is not None and keyword not in hints.KEYWORDS:
            message = f"a statement cannot start with {word[:40]!r}"
            return ModelError(message, self.place(), hints.for_start(text, word))
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            end = self._place(len(self.lines), len(self.lines[-1].rstrip()) + 1)
            return ModelError("the statement ends too soon", end, hints.for_end(text, keyword))
        at = error.pos_in_stream or 0
        follows_operand = "TIMES" in getattr(error, "expected", ())
        cure = hints.for_intruder(text[:at].rstrip(), text[at:], keyword, follows_operand)
        found = str(token or text[at])
        return ModelError(f"unexpected {found[:40]!r}", self._place(error.line, error.column), cure)


def too_deep(place: Place) -> ModelError:
    return ModelError(f"the expression nests deeper than the limit of {limits.EXPRESSION_DEPTH}", place)


def statements(text: str, file: str) -> Iterator[Statement]:
    """Split at each line break that is outside brackets."""
    pending: list[str] = []
    open_brackets: list[tuple[str, Place]] = []
    for number, full_line in enumerate(re.split(r"\r*\n|\r", text), start=1):
        line = full_line.partition("#")[0]
        for bracket in re.finditer(r"[][(){}]", line):
            _track(open_brackets, bracket[0], Place(file, number, bracket.end(), line))
        if pending or line.strip().strip(";"):
            pending.append(line if open_brackets else line.rstrip().removesuffix(";"))
        if pending and not open_brackets:
            yield Statement(file, number - len(pending) + 1, tuple(pending))
            pending = []
    if open_brackets:
        opener, place = open_brackets[-1]
        raise ModelError(f"'{opener}' is never closed", place, f"add the missing '{_CLOSERS[opener]}'")


def _track(open_brackets: list[tuple[str, Place]], bracket: str, place: Place) -> None:
    if bracket in _CLOSERS:
        open_brackets.append((bracket, place))
        if len(open_brackets) > limits.BRACKET_DEPTH:
            raise ModelError(f"brackets nest deeper than the limit of {limits.BRACKET_DEPTH}", place)
    elif not open_brackets:
        raise ModelError(f"'{bracket}' closes nothing", place, "remove it, or add the opening bracket")
    elif _CLOSERS[(opener := open_brackets.pop()[0])] != bracket:
        raise ModelError(f"'{bracket}' does not match '{opener}'", place, f"close with '{_CLOSERS[opener]}'")


def _depth(tree: Node) -> int:
    depth, level = 0, [tree]
    while level:
        depth += 1
        level = [child for node in level for child in node.children if isinstance(child, lark.Tree)]
    return depth


@cache
def _parser() -> lark.Lark:
    # A wheel carries the grammar beside this file; a checkout keeps it in grammars/.
    grammar = Path(__file__).with_name("ofu.lark")
    if not grammar.exists():
        grammar = Path(__file__).parents[2] / "grammars" / "ofu.lark"
    starts = ["statement", "policy"]
    return lark.Lark(grammar.read_text("utf-8"), parser="lalr", start=starts, propagate_positions=True)
