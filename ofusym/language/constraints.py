"""The `limit` statements, as formulas that allowed actions keep at or above zero."""

from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from ofusym.errors import ModelError
from ofusym.language import limits
from ofusym.language.expressions import Expressions
from ofusym.language.model import Formula
from ofusym.language.scope import Scope
from ofusym.language.syntax import Node, Statement

_FORM = "write limit u + v <= 1, with <=, >= or ="


def constraints(scope: Scope, statements: Sequence[Statement]) -> tuple[Formula, ...]:
    found = []
    for statement in statements:
        place = statement.place()
        for slacks in _slacks(Expressions(scope, statement), *statement.tree.children):
            for term in slacks.flat:
                if term.expression is sp.oo:
                    continue
                scope.allow(term.expression, ("state", "input", "action"), "a limit", place)
                if not any(scope.kinds.get(symbol) == "action" for symbol in term.expression.free_symbols):
                    cure = "a state is kept in by its range, as in: state x in [0, 1]"
                    raise ModelError("each comparison in a limit must hold an action", place, cure)
                found.append(Formula(term.expression, term.requirements, place))
        if len(found) > limits.VARIABLES:
            raise ModelError(f"more than {limits.VARIABLES} comparisons in limits", place)
    return tuple(found)


def _slacks(reader: Expressions, node: Node, equal: Node) -> Iterator[np.ndarray]:
    if equal is not None:
        left, right = reader.build(node), reader.build(equal)
        yield from (reader.difference(node, left, right), reader.difference(node, right, left))
        return
    if node.data != "comparison":
        raise reader.error(node, "a limit must be a comparison", _FORM)
    sides = [reader.build(child) for child in node.children[::2]]
    for left, relation, right in zip(sides, node.children[1::2], sides[1:], strict=False):
        if relation in ("<", ">"):
            raise reader.error(
                relation, "a limit must include its edge, where the best action often is", _FORM
            )
        larger, smaller = (left, right) if relation in (">=", "≥") else (right, left)
        yield reader.difference(node, larger, smaller)
