"""Syntax trees to arrays of terms. A scalar is an array with no axes."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np
import sympy as sp

from ofusym.errors import ModelError
from ofusym.language import functions as fn
from ofusym.language import hints, limits, terms
from ofusym.language.calculus import value_of
from ofusym.language.scope import Scope, Shape, array_of, describe
from ofusym.language.syntax import Node, Statement, too_deep
from ofusym.language.terms import Term
from ofusym.results import counted


def name_of(token: Node) -> str:
    """One spelling for names that look the same, whichever way an editor stores their accents."""
    return unicodedata.normalize("NFC", str(token))


class Expressions:
    """Builds the expressions of one statement. `noise` is the shape that a dW takes at that point."""

    def __init__(self, scope: Scope, statement: Statement) -> None:
        self.scope, self.place = scope, statement.place
        self._open_branches = 0

    def error(self, node: Node, message: str, cure: str | None = None) -> ModelError:
        return ModelError(message, self.place(node), cure)

    def build(self, node: Node, noise: Shape = ()) -> np.ndarray:
        self.scope.nesting += 1
        if self.scope.nesting > 2 * limits.EXPRESSION_DEPTH:
            raise too_deep(self.place(node))
        value = getattr(self, f"_{node.data}")(node, noise)
        self.scope.nesting -= 1
        return value

    def constant(self, node: Node, shape: Shape | None = None) -> np.ndarray:
        """Exact values; a scalar fills the shape asked for."""
        if (literal := self._literal(node)) is not None:
            exact = array_of((), lambda _: literal)
        elif node.data == "array":
            exact = self._stack(node, [self.constant(child) for child in node.children])
        else:
            value, place = self.build(node), self.place(node)
            self.scope.spend(value.size, place)
            exact = array_of(value.shape, lambda index: self.scope.exact(value[index].expression, place))
        return exact if shape is None else self.fit(exact, shape, node)

    def scalar(self, node: Node) -> sp.Expr:
        return self.constant(node, ()).item()

    def whole_number(self, node: Node) -> int:
        value = value_of(self.scalar(node))
        if not value.is_integer():
            raise self.error(node, f"expected a whole number, not {value:g}")
        return int(value)

    def fit(self, value: np.ndarray, shape: Shape, node: Node) -> np.ndarray:
        if value.shape not in ((), shape):
            message = f"this is {describe(value.shape)}, where {describe(shape)} is needed"
            cure = None if shape else "declare a vector as x[3]; reduce one with sum, norm, @ or [0]"
            raise self.error(node, message, cure)
        return np.broadcast_to(value, shape)

    def select(self, value: np.ndarray, indices: Node) -> np.ndarray:
        if len(indices.children) > value.ndim:
            raise self.error(indices, f"too many indices for {describe(value.shape)}")
        for child in indices.children:
            if not 0 <= (position := self.whole_number(child)) < len(value):
                cure = f"indices run from 0 to {len(value) - 1}"
                raise self.error(child, f"index {position} is out of range", cure)
            value = value[position, ...]
        return value

    def _each(self, node: Node, operation: Callable[..., Term], *operands: np.ndarray) -> np.ndarray:
        shapes = list(dict.fromkeys(operand.shape for operand in operands if operand.ndim))
        if len(shapes) > 1:
            message = f"cannot combine {describe(shapes[0])} with {describe(shapes[1])}"
            raise self.error(node, message, "operators act entry by entry; @ multiplies matrices")
        shape = shapes[0] if shapes else ()
        self.scope.spend(math.prod(shape) * max(1, len(operands) - 1), self.place(node))
        return array_of(
            shape, lambda index: self._admit(node, operation(*(x[index if x.ndim else ()] for x in operands)))
        )

    def _admit(self, node: Node, term: Term) -> Term:
        self.scope.admit(term, self.place(node), may_be_unused=self._open_branches > 0)
        return term

    def _literal(self, node: Node) -> sp.Rational | None:
        if node.data == "signed" and node.children[1].data == "number":
            return sp.Mul(-1 if node.children[0].type == "MINUS" else 1, self._literal(node.children[1]))
        if node.data != "number":
            return None
        text = node.children[0].replace("−", "-").lower()
        if len(text) > limits.NUMBER_DIGITS or abs(int(text.partition("e")[2] or 0)) > limits.NUMBER_DIGITS:
            raise self.error(node, f"a number has a limit of {limits.NUMBER_DIGITS} digits")
        if math.isinf(float(text)):
            raise self.error(node, "this number is beyond the limit of 1.8e308")
        return sp.Rational(*Fraction(text).as_integer_ratio())

    def _number(self, node: Node, noise: Shape) -> np.ndarray:
        return np.array(self.scope.number(self._literal(node)))

    def _name(self, node: Node, noise: Shape) -> np.ndarray:
        name, scope = name_of(node.children[0]), self.scope
        if name.startswith("dW"):
            return array_of(noise, lambda index: scope.draw(name, index, self.place(node)))
        if name in scope.noisy_lets:
            return scope.noisy_lets[name](noise)
        if name in scope.values:
            return scope.values[name]
        if name in fn.FUNCTION_NAMES:
            raise self.error(node, f"'{name}' is a function", f"write {name}(...)")
        cure = hints.for_name(name, [*scope.values, *scope.noisy_lets, "dW"])
        raise self.error(node, f"unknown name '{name[:60]}'", cure)

    def _array(self, node: Node, noise: Shape) -> np.ndarray:
        zero = np.array(Term(sp.S.Zero))
        rows = [zero if self._literal(row) == 0 else self.build(row, noise[1:]) for row in node.children]
        return self._stack(node, rows)

    def _stack(self, node: Node, rows: Sequence[np.ndarray]) -> np.ndarray:
        for child, row in zip(node.children, rows, strict=True):
            if row.shape != rows[0].shape:
                message = f"this entry is {describe(row.shape)}, but the first is {describe(rows[0].shape)}"
                raise self.error(child, message)
        self.check_size((len(rows), *rows[0].shape), node)
        return np.stack(rows)

    def check_size(self, shape: Shape, node: Node) -> None:
        if len(shape) > 2:
            raise self.error(node, "an array has at most two axes")
        if math.prod(shape) > limits.ARRAY_ENTRIES:
            raise self.error(node, f"an array has a limit of {limits.ARRAY_ENTRIES} entries")

    def _index(self, node: Node, noise: Shape) -> np.ndarray:
        base, indices = node.children
        if base.data == "name" and base.children[0].startswith("dW"):
            index = tuple(self.whole_number(child) for child in indices.children)
            return np.array(self.scope.draw(name_of(base.children[0]), index, self.place(node)))
        return self.select(self.build(base, noise), indices)

    def _signed(self, node: Node, noise: Shape) -> np.ndarray:
        if self._literal(node) is not None:
            return self._number(node, noise)
        sign, operand = node.children
        value = self.build(operand, noise)
        return self._each(node, terms.negate, value) if sign.type == "MINUS" else value

    def _sum(self, node: Node, noise: Shape) -> np.ndarray:
        parts = [self.build(node.children[0], noise)]
        for sign, child in zip(node.children[1::2], node.children[2::2], strict=True):
            value = self.build(child, noise)
            parts.append(self._each(child, terms.negate, value) if sign.type == "MINUS" else value)
        return self._each(node, terms.add, *parts)

    def _product(self, node: Node, noise: Shape) -> np.ndarray:
        factors = [self.build(node.children[0], noise)]
        for operator, child in zip(node.children[1::2], node.children[2::2], strict=True):
            if operator.type == "AT":
                left = self._each(operator, terms.multiply, *factors) if factors[1:] else factors[0]
                factors = [self._matrix_product(operator, left, self.build(child, left.shape[-1:]))]
            elif operator.type == "OVER":
                invert = partial(terms.whole_power, exponent=-1)
                factors.append(self._each(operator, invert, self.build(child, noise)))
            else:
                factors.append(self.build(child, noise))
        return self._each(node, terms.multiply, *factors) if factors[1:] else factors[0]

    def _matrix_product(self, node: Node, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not left.ndim or left.shape[-1:] != right.shape[:1]:
            message = f"cannot multiply {describe(left.shape)} by {describe(right.shape)} with @"
            raise self.error(node, message, "the inner sizes must agree; use * for scalars")
        shape, rows = left.shape[:-1] + right.shape[1:], left.ndim - 1
        self.check_size(shape, node)
        self.scope.spend(math.prod(shape) * len(right), self.place(node))

        def entry(index: Shape) -> Term:
            products = map(terms.multiply, left[index[:rows]], right.T[index[rows:]])
            return self._admit(node, terms.add(*products))

        return array_of(shape, entry)

    def _power(self, node: Node, noise: Shape) -> np.ndarray:
        def power(base: Term, exponent: Term) -> Term:
            if self.scope.extent(exponent.expression).is_constant:
                exact = self.scope.exact(exponent.expression, self.place(node))
                varies = not self.scope.extent(base.expression).is_constant
                if exact.is_Integer and (varies or abs(exact) <= limits.DEGREE):
                    return terms.whole_power(base, int(exact))
            return terms.real_power(base, exponent)

        return self._each(node, power, *(self.build(child, noise) for child in node.children))

    def _comparison(self, node: Node, noise: Shape) -> np.ndarray:
        raise self.error(node, "a comparison is not a number", "write where(a < b, 1, 0)")

    def _call(self, node: Node, noise: Shape) -> np.ndarray:
        token, *arguments = node.children
        name = token.lower()
        if name not in fn.FUNCTION_NAMES:
            cure = hints.for_function(name)
            if name_of(token) in self.scope.values:
                cure = f"to multiply, write {token}*(...)"
            raise self.error(node, f"unknown function '{token[:60]}'", cure)
        needed = {"where": 3, "clip": 3, "atan2": 2}.get(name, 1)
        takes_more = name in ("min", "max") or (name == "norm" and len(arguments) == 2)
        if len(arguments) < needed or (len(arguments) > needed and not takes_more):
            message = f"{name} takes {counted(needed, 'argument')}, not {len(arguments)}"
            raise self.error(node, message)
        if name == "where":
            return self._where(node, noise)
        if name == "norm":
            return self._norm(node, noise)
        values = [self.build(argument, noise) for argument in arguments]
        if name in fn.ELEMENTWISE:
            return self._each(node, partial(terms.apply, fn.ELEMENTWISE[name]), *values)
        if name == "clip":
            return self.clip(node, *values)
        reducer = terms.add if name == "sum" else partial(terms.extreme, fn.Min if name == "min" else fn.Max)
        return self._each(node, reducer, *values) if values[1:] else self._reduce(node, reducer, values[0])

    def clip(self, node: Node, value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        raised = self._each(node, partial(terms.extreme, fn.Max), value, low)
        return self._each(node, partial(terms.extreme, fn.Min), raised, high)

    def difference(self, node: Node, larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
        return self._each(node, lambda a, b: terms.add(a, terms.negate(b)), larger, smaller)

    def _reduce(self, node: Node, reducer: Callable[..., Term], value: np.ndarray) -> np.ndarray:
        self.scope.spend(value.size, self.place(node))
        return np.array(self._admit(node, reducer(*value.flat)))

    def _norm(self, node: Node, noise: Shape) -> np.ndarray:
        value = self.build(node.children[1], noise)
        order = self.scalar(node.children[2]) if node.children[2:] else 2
        if order not in (1, 2, sp.oo):
            raise self.error(node.children[2], "the order of a norm is 1, 2 or inf")
        if order == 2 and value.size > 1:
            squares = self._each(node, partial(terms.whole_power, exponent=2), value)
            return self._each(node, terms.root_of_squares, self._reduce(node, terms.add, squares))
        reducer = terms.add if order == 1 else partial(terms.extreme, fn.Max)
        return self._reduce(node, reducer, self._each(node, partial(terms.apply, fn.Abs), value))

    def _where(self, node: Node, noise: Shape) -> np.ndarray:
        _, test, *branches = node.children
        if test.data != "comparison":
            cure = "write where(a < b, p, q), with <, <=, > or >="
            raise self.error(test, "the first argument of where must be a comparison", cure)
        sides = [self.build(child, noise) for child in test.children[::2]]
        self._open_branches += 1
        value, otherwise = (self.build(branch, noise) for branch in branches)
        self._open_branches -= 1
        for left, relation, right in zip(sides, test.children[1::2], sides[1:], strict=False):
            # `a <= b` is the negation of `a > b`, so it swaps the branches.
            larger, smaller = (left, right) if relation in (">", "<=", "≤") else (right, left)
            margin = self.difference(test, larger, smaller)
            order = (value, otherwise) if relation in ("<", ">") else (otherwise, value)
            value = self._each(node, terms.where, margin, *order)
        return value
