"""The `~ normal(mean, sd)` of a sensor or of a hidden state's start."""

from typing import Any

import numpy as np
import sympy as sp

from ofusym.language.calculus import value_of
from ofusym.language.expressions import Expressions
from ofusym.language.model import Formula, Normal
from ofusym.language.scope import Shape, array_of
from ofusym.language.syntax import Node

_FORM = "write normal(mean, standard deviation)"
_OF_A_START = ("state", "input", "parameter")


def normal(reader: Expressions, law: Node, shape: Shape, kinds: tuple[str, ...], what: str) -> np.ndarray:
    """A `Normal` for each entry. Its arguments may hold only these kinds of variable."""
    word, *arguments = law.children
    if word.lower() != "normal":
        raise reader.error(word, f"the law of {what} must be normal, not '{word[:60]}'", _FORM)
    if len(arguments) != 2:
        raise reader.error(law, f"normal takes 2 arguments, not {len(arguments)}", _FORM)
    means, deviations = (formulas(reader, node, shape, kinds, what) for node in arguments)
    for deviation in deviations.flat:
        is_constant = reader.scope.extent(deviation.expression).is_constant
        if is_constant and value_of(reader.scope.exact(deviation.expression, deviation.place)) < 0:
            raise reader.error(arguments[1], "a standard deviation cannot be negative")
    return array_of(shape, lambda index: Normal(means[index], deviations[index]))


def prior(reader: Expressions, start: Node, shape: Shape, given: np.ndarray) -> np.ndarray:
    """A `Normal` for each entry of a hidden state. A `given` value, from --set, replaces its mean."""
    place = reader.place(start)
    if start.data == "law":
        laws = normal(reader, start, shape, _OF_A_START, "a start")
    else:
        means = formulas(reader, start, shape, _OF_A_START, "a start")
        laws = array_of(shape, lambda index: Normal(means[index], Formula(sp.S.Zero, (), place)))

    def overridden(law: Any, value: Any) -> Normal:
        if value is None:
            return law
        return Normal(Formula(reader.scope.number(value).expression, (), place), law.deviation)

    return array_of(shape, lambda index: overridden(laws[index], given[index]))


def formulas(reader: Expressions, node: Node, shape: Shape, kinds: tuple[str, ...], what: str) -> np.ndarray:
    terms, place = reader.fit(reader.build(node, shape), shape, node), reader.place(node)
    for term in terms.flat:
        if term.expression in (sp.oo, -sp.oo):
            raise reader.error(node, "this is never finite")
        reader.scope.allow(term.expression, kinds, what, place)
    return array_of(shape, lambda index: Formula(terms[index].expression, terms[index].requirements, place))
