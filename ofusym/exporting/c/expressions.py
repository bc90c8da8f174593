"""Python's expressions in C, with the meaning that Numba gives them."""

import ast
import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ofusym.exporting.c.unit import Unit
from ofusym.exporting.c.values import (
    ATOM,
    BOOLEAN,
    INTEGER,
    LOOSE,
    PRODUCT,
    REAL,
    SUM,
    VOID,
    Kind,
    Untranslatable,
    Value,
    literal,
    widest,
)
from ofusym.runtime import elementary, intrinsics, tiles

_ARITHMETIC = {ast.Add: ("+", SUM), ast.Sub: ("-", SUM), ast.Mult: ("*", PRODUCT), ast.Div: ("/", PRODUCT)}
_BITWISE = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_CASTS = {int: INTEGER, np.int64: INTEGER, float: REAL, np.float64: REAL, bool: BOOLEAN, np.bool_: BOOLEAN}
_TESTS = "isnan", "isinf", "isfinite"
_IN_MATH_H = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "exp", "expm1", "log"),
    *("log1p", "sqrt", "hypot", "copysign", "floor", "ceil", "rint", "erf", "erfc", "lgamma", *_TESTS),
)
# Our own exp and the like differ from the library's only in being vectorisable.
_LIBRARY = {
    getattr(module, name): name
    for module in (math, np, elementary)
    for name in _IN_MATH_H
    if hasattr(module, name)
}
_RESERVED = (
    "auto case char const default do double enum extern float goto inline int long register restrict short "
    "signed sizeof static struct switch typedef union unsigned void volatile integer fabs pow"
)


class Translation(NamedTuple):
    name: str
    kind: Kind  # of its result
    rooms: tuple[Kind, ...]  # structs that it fills and returns, for which its caller passes the room


def _least(a: float, b: float) -> float:
    return b if b < a else a


def _most(a: float, b: float) -> float:
    return b if b > a else a


def identifier(name: str) -> str:
    return f"{name}_" if name in _RESERVED.split() or name in _IN_MATH_H else name


class Expressions:
    """Within one function, whose variables have these kinds. It notes what else must be declared there."""

    def __init__(
        self,
        unit: Unit,
        function: Any,
        kinds: dict[str, Kind],
        translate: Callable[[Unit, Any, tuple[Kind, ...]], Translation],
    ) -> None:
        self._unit, self._kinds, self._translate = unit, kinds, translate
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self._outer = vars(builtins) | function.__globals__ | {name: c.cell_contents for name, c in cells}
        self._own = set(function.__code__.co_varnames)
        self.renamed: dict[
            str, str
        ] = {}  # each name's latest variable, as it may be a number, then a pointer
        self.constants: dict[str, Value] = {}
        self.temporaries: dict[str, Kind] = {}
        self.rooms: dict[str, Kind] = {}

    def __call__(self, node: ast.expr) -> Value:
        if (known := self.static(node)) is not None:
            return self._constant(known, node)
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise Untranslatable(ast.unparse(node))
        return method(node)

    def static(self, node: ast.expr) -> Any:
        """What a name from outside the function stands for; None for any other expression."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Attribute) and (owner := self.static(node.value)) is not None:
            return getattr(owner, node.attr)
        return self._outer[node.id] if isinstance(node, ast.Name) and node.id not in self._own else None

    def temporary(self, kind: Kind) -> Value:
        self.temporaries[name := f"kept_{len(self.temporaries)}"] = kind
        return Value(name, kind)

    def _once(self, value: Value) -> tuple[Value, Value]:
        """For the first use of a value and for later ones, since a call may change something."""
        if "(" not in value.code:
            return value, value
        kept = self.temporary(value.kind)
        return Value(f"({kept.code} = {value.code})", value.kind), kept

    def _constant(self, known: Any, node: ast.expr) -> Value:
        name = ast.unparse(node).rpartition(".")[2]
        if isinstance(known, tuple | np.ndarray):
            return self._unit.data(known, name)
        value = literal(1 if name == "LANES" else known.item() if isinstance(known, np.generic) else known)
        if not isinstance(node, ast.Name):
            return value
        self.constants[name := name.lstrip("_") + "_" * name.startswith("_")] = value  # C reserves _A to _Z
        return Value(name, value.kind)

    def _name(self, node: ast.Name) -> Value:
        name = self.renamed.get(node.id, node.id)
        return Value(identifier(name), self._kinds[name])

    def _tuple(self, node: ast.Tuple) -> Value:
        parts = list(map(self, node.elts))
        kind, listed = self._unit.tuple_of(tuple(part.kind for part in parts)), _listed(parts)
        return Value(f"({kind.name}){{{f'{{{listed}}}' if kind.is_uniform else listed}}}", kind)

    def _attribute(self, node: ast.Attribute) -> Value:
        owner = self(node.value)
        assert owner.kind.item
        return _referred(f"{owner.within(ATOM)}->{node.attr}", dict(owner.kind.item.fields)[node.attr])

    def _subscript(self, node: ast.Subscript) -> Value:
        owner = self(node.value)
        if owner.kind.is_uniform:
            return Value(f"{owner.within(ATOM)}.item[{self(node.slice).code}]", owner.kind.parts[0])
        if owner.kind.parts:
            return owner.part(self.static(node.slice))
        index, *others = map(self, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
        for other, length in zip(others, owner.shape[1:], strict=True):
            index = self.operation(ast.Add(), self.operation(ast.Mult(), index, literal(length)), other)
        assert owner.kind.item
        return _referred(f"{owner.within(ATOM)}[{index.code}]", owner.kind.item)

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        operand = self(node.operand)
        if isinstance(node.op, ast.Not) or (isinstance(node.op, ast.Invert) and operand.kind == BOOLEAN):
            return Value(f"!{operand.within(ATOM)}", BOOLEAN, LOOSE)
        sign = {ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"}[type(node.op)]
        return Value(f"{sign}{operand.within(ATOM)}", widest(operand.kind, INTEGER), PRODUCT)

    def _binop(self, node: ast.BinOp) -> Value:
        return self.operation(node.op, self(node.left), self(node.right))

    def operation(self, operator: ast.operator, left: Value, right: Value) -> Value:
        kind = widest(left.kind, right.kind, INTEGER)
        if sign := _BITWISE.get(type(operator)):
            if isinstance(operator, ast.LShift):  # C takes a literal for an int
                left = Value(f"(integer){left.within(ATOM)}", INTEGER)
            kind = widest(left.kind, right.kind)
            return Value(f"{left.within(ATOM)} {sign} {right.within(ATOM)}", kind, LOOSE)
        if isinstance(operator, ast.Pow):
            power = f"pow({_listed([left, right])})"
            return Value(power, REAL) if kind == REAL else Value(f"rint({power})", REAL).cast(INTEGER)
        if isinstance(operator, ast.FloorDiv | ast.Mod) and kind == INTEGER:
            name = "remainder_of" if isinstance(operator, ast.Mod) else "floor_of"
            return Value(f"{name}({_listed([left, right])})", INTEGER)
        if isinstance(operator, ast.Div) and kind != REAL:
            left, kind = left.cast(REAL), REAL
        sign, binding = _ARITHMETIC[type(operator)]
        return Value(f"{left.within(binding)} {sign} {right.within(binding + 1)}", kind, binding)

    def _compare(self, node: ast.Compare) -> Value:
        left, tests = self(node.left), []
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            first = later = self(operand)
            if operand is not node.comparators[-1]:
                first, later = self._once(first)
            tests.append(f"{left.within(SUM)} {_COMPARISONS[type(operator)]} {first.within(SUM)}")
            left = later
        return Value(" && ".join(tests), BOOLEAN, LOOSE)

    def _boolop(self, node: ast.BoolOp) -> Value:
        """Python gives one of the operands, and C only a truth value."""
        *operands, value = map(self, node.values)
        is_and = isinstance(node.op, ast.And)
        if all(operand.kind == BOOLEAN for operand in (*operands, value)):
            codes = (operand.within(SUM) for operand in (*operands, value))
            return Value((" && " if is_and else " || ").join(codes), BOOLEAN, LOOSE)
        for test, again in map(self._once, reversed(operands)):
            value = _either(test, value, again) if is_and else _either(test, again, value)
        return value

    def _ifexp(self, node: ast.IfExp) -> Value:
        return _either(self(node.test), self(node.body), self(node.orelse))

    def _call(self, node: ast.Call) -> Value:
        callee, arguments = self.static(node.func), list(map(self, node.args))
        if node.keywords or callee is None:
            raise Untranslatable(ast.unparse(node))
        first, others = arguments[0], arguments[1:]
        if callee in _CASTS:
            return first.cast(_CASTS[callee])
        if name := _LIBRARY.get(callee):
            return _from_library(name, arguments, is_whole=callee in (math.floor, math.ceil))
        if callee is abs:
            return _from_library("fabs", arguments, is_whole=first.kind != REAL)
        if callee is len:
            return literal((first.shape or [len(first.kind.parts)])[0])
        if callee in (min, max):
            for other in others:
                first = self._invoked(_least if callee is min else _most, [first, other])
            return first
        if callee is tiles.at:
            return Value(f"{first.within(SUM)} + {others[0].within(PRODUCT)}", first.kind, SUM)
        if callee is tiles.call:
            return Value(f"{self._unit.switch([v.kind for v in others])}({_listed(arguments)})", VOID)
        if callee is intrinsics.select:
            return _either(*arguments).cast(REAL)
        if callee is intrinsics.fma:
            return self.operation(ast.Add(), self.operation(ast.Mult(), first, others[0]), others[1])
        if struct := getattr(callee, "struct", None):  # C may not use doubles as a struct
            return self._room(self._unit.kind_of(struct.type))
        return self._invoked(callee.py_func, arguments)

    def _room(self, kind: Kind) -> Value:
        self.rooms[name := f"room_{len(self.rooms)}"] = kind
        return Value(name, kind)

    def _invoked(self, function: Any, arguments: list[Value]) -> Value:
        callee = self._translate(self._unit, function, tuple(value.kind for value in arguments))
        return Value(f"{callee.name}({_listed([*arguments, *map(self._room, callee.rooms)])})", callee.kind)


def _from_library(name: str, arguments: list[Value], is_whole: bool) -> Value:
    code = f"{name}({_listed([value.cast(REAL) for value in arguments])})"
    if name in _TESTS:  # they give any number for true
        return Value(f"{code} != 0", BOOLEAN, LOOSE)
    return Value(code, REAL).cast(INTEGER if is_whole else REAL)


def _referred(code: str, kind: Kind) -> Value:
    return Value(f"(&{code})", kind.pointer) if kind.fields else Value(code, kind)


def _either(test: Value, chosen: Value, otherwise: Value) -> Value:
    condition = test.within(SUM) if test.kind == BOOLEAN else f"{test.within(SUM)} != 0"
    code = f"{condition} ? {chosen.within(SUM)} : {otherwise.within(SUM)}"
    return Value(code, widest(chosen.kind, otherwise.kind), LOOSE)


def _listed(values: list[Value]) -> str:
    return ", ".join(value.code for value in values)
