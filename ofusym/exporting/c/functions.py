"""Python's functions in C, one copy for each combination of their arguments' kinds."""

import ast
import linecache
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ofusym.exporting.c.expressions import Expressions, Translation, identifier
from ofusym.exporting.c.unit import Unit
from ofusym.exporting.c.values import (
    BOOLEAN,
    INTEGER,
    REAL,
    SUM,
    VOID,
    Kind,
    Untranslatable,
    Value,
    can_unite,
    comment,
    literal,
    widest,
)
from ofusym.runtime.cache import SOURCE

_RESULT = "return"  # its place among the kinds of the variables


def completed(unit: Unit, entry: str) -> str:
    """The entry's code, after that of every routine that the unit's data refer to."""
    names = []
    for routine in unit.routines:
        kinds = (*map(unit.kind_of, routine.arguments), *(v.kind for v in unit.last_arguments(routine)))
        names.append(translated(unit, routine.function, kinds).name)
    return unit.text(entry, names)


def translated(unit: Unit, function: Any, arguments: tuple[Kind, ...]) -> Translation:
    if (function, arguments) not in unit.functions:
        tree = _tree_of(function)
        names = [argument.arg for argument in tree.args.args]
        kinds, before = dict(zip(names, arguments, strict=True)), None
        while kinds != before:  # a variable may begin whole, and become real further on
            before, body = dict(kinds), _Body(unit, function, tree, kinds)
            lines = body.block(tree.body)
        unit.functions[function, arguments] = body.defined(names, lines)
    return unit.functions[function, arguments]


def _tree_of(function: Any) -> ast.FunctionDef:
    code = function.__code__
    source = function.__globals__.get(SOURCE) or "".join(linecache.getlines(code.co_filename))
    return _functions_in(source)[code.co_firstlineno]


@cache
def _functions_in(source: str) -> dict[int, ast.FunctionDef]:
    found = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {min([node.lineno, *(line.lineno for line in node.decorator_list)]): node for node in found}


class _Body:
    def __init__(self, unit: Unit, function: Any, tree: ast.FunctionDef, kinds: dict[str, Kind]) -> None:
        self._unit, self._function, self._tree, self._kinds = unit, function, tree, kinds
        self._value = Expressions(unit, function, kinds, translated)
        self._counters, self._arrays = _counters(tree), set[str]()

    def defined(self, arguments: list[str], lines: list[str]) -> Translation:
        value, kinds, result = self._value, self._kinds, self._kinds.get(_RESULT, VOID)
        rooms = value.rooms if result.item and result.item.fields else {}
        passed = {identifier(name): kinds[name] for name in arguments} | rooms
        elsewhere = {*arguments, *self._counters, *self._arrays, _RESULT}
        own = {identifier(name): kind for name, kind in kinds.items() if name not in elsewhere}
        head = [f"const {v.kind.declaring(name)} = {v.code};" for name, v in value.constants.items()]
        head += [
            f"{k.declaring(name)} = {'{0}' if k.parts else 0};"
            for name, k in (own | value.temporaries).items()
        ]
        head += [f"{k.item.name} {name}[1];" for name, k in value.rooms.items() if k.item and not rooms]
        unread = kinds.keys() - _names(self._tree, ast.Load) - self._counters - {_RESULT}
        head += [f"(void){identifier(name)};" for name in sorted(unread)]
        module = "model" if SOURCE in self._function.__globals__ else self._function.__module__
        name = self._unit.new_name(f"{module.rpartition('.')[2]}__{self._tree.name.lstrip('_')}")
        signature = result.declaring(f"{name}({', '.join(k.declaring(n) for n, k in passed.items())})")
        purpose = [comment(text)] if (text := ast.get_docstring(self._tree)) else []
        self._unit.definitions[name] = "\n".join([*purpose, *_braced(f"static {signature}", head + lines)])
        return Translation(name, result, tuple(rooms.values()))

    def block(self, statements: Sequence[ast.stmt]) -> list[str]:
        return [line for statement in statements for line in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[str]:
        value = self._value
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                return []
            case ast.Break() | ast.Continue() | ast.Return(None):
                return [f"{ast.unparse(node)};"]
            case ast.Expr(call):
                return [f"{value(call).code};"]
            case ast.Return(ast.expr() as given):
                self._widen(_RESULT, (result := value(given)).kind)
                return [f"return {result.code};"]
            case ast.Assign([ast.Name(name)], ast.Call(maker, [size])) if value.static(maker) is np.empty:
                self._arrays.add(name)
                self._widen(name, REAL.pointer)
                return [f"double {identifier(name)}[{value(size).within(SUM)} + 1];"]  # C has no empty array
            case ast.Assign(targets, given):
                return list(self._assignment(targets, given))
            case ast.AugAssign(target, operator, given):
                return list(self._store(target, value.operation(operator, value(target), value(given))))
            case ast.If(test, body, otherwise):
                lines = _braced(f"if ({self._test(test)})", self.block(body))
                return [*lines[:-1], *_braced("} else", self.block(otherwise))] if otherwise else lines
            case ast.While(test, body, []):
                return _braced(f"while ({self._test(test)})", self.block(body))
            case ast.For(ast.Name() as target, values, body, []):
                return self._loop(target, values, body)
        raise Untranslatable(ast.unparse(node))

    def _test(self, node: ast.expr) -> str:
        test = self._value(node)
        return test.code if test.kind == BOOLEAN else f"{test.within(SUM)} != 0"

    def _widen(self, name: str, kind: Kind) -> None:
        self._kinds[name] = widest(self._kinds.get(name, kind), kind)

    def _store(self, target: ast.expr, given: Value) -> Iterator[str]:
        if isinstance(target, ast.Tuple):
            for index, part in enumerate(target.elts):
                yield from self._store(part, given.part(index))
            return
        if isinstance(target, ast.Name):
            name = target.id
            while not can_unite(self._kinds.get(name, given.kind), given.kind):
                name += "_again"
            self._value.renamed[target.id] = name
            self._widen(name, given.kind)
        yield f"{self._value(target).code} = {given.code};"

    def _assignment(self, targets: list[ast.expr], given: ast.expr) -> Iterator[str]:
        """Python works out the whole right side before it stores any of it."""
        first = targets[0]
        if isinstance(given, ast.Call) and self._value.static(given.func) is divmod:
            given = ast.Tuple(
                [ast.BinOp(given.args[0], op, given.args[1]) for op in (ast.FloorDiv(), ast.Mod())]
            )
        pairs = [(targets, given)]
        if len(targets) == 1 and isinstance(first, ast.Tuple) and isinstance(given, ast.Tuple):
            pairs = [([target], part) for target, part in zip(first.elts, given.elts, strict=True)]
        waiting: list[str] = []
        for position, (places, part) in enumerate(pairs):
            value, later = self._value(part), ast.Tuple([rest for _, rest in pairs[position + 1 :]])
            is_unread = not later.elts or (
                isinstance(places[0], ast.Name) and places[0].id not in _names(later, ast.Load)
            )
            if is_unread and not waiting and len(places) == 1 and not isinstance(places[0], ast.Tuple):
                yield from self._store(places[0], value)
                continue
            kept = self._value.temporary(value.kind)
            yield f"{kept.code} = {value.code};"
            waiting += [line for place in places for line in self._store(place, kept)]
        yield from waiting

    def _loop(self, target: ast.Name, values: ast.expr, body: list[ast.stmt]) -> list[str]:
        """As in Python, the ends and the step are worked out once."""
        is_counter = target.id in self._counters
        index = identifier(target.id) if is_counter else f"{target.id}_index"
        if isinstance(values, ast.Call) and self._value.static(values.func) is range:
            given, item = list(map(self._value, values.args)), Value(index, INTEGER)
        else:
            table = self._value(values)
            assert table.kind.item and not is_counter
            given, item = [literal(table.shape[0])], Value(f"({table.code})[{index}]", table.kind.item)
        start, end, *steps = given if given[1:] else (literal(0), *given)
        ends, test, move = (
            f"{index} = {start.code}, {index}_end = {end.code}",
            f"{index} < {index}_end",
            f"{index}++",
        )
        if steps:
            ends, move = f"{ends}, {index}_step = {steps[0].code}", f"{index} += {index}_step"
            test = f"{index}_step > 0 ? {test} : {index} > {index}_end"
        first = list(self._store(target, item))
        return _braced(
            f"for (integer {ends}; {test}; {move})", ([] if is_counter else first) + self.block(body)
        )


def _counters(tree: ast.FunctionDef) -> set[str]:
    """The variables that only count through ranges, and are read only within those loops."""
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For) and isinstance(node.iter, ast.Call)]
    names, proper = set[str](), set[ast.AST]()
    for loop in loops:
        assert isinstance(loop.target, ast.Name)
        names.add(name := loop.target.id)
        inside = [n for part in loop.body for n in ast.walk(part) if isinstance(n, ast.Name) and n.id == name]
        if all(isinstance(node.ctx, ast.Load) for node in inside):
            proper.update(inside, [loop.target])
    others = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in proper}
    return names - others - {argument.arg for argument in tree.args.args}


def _names(tree: ast.AST, use: type) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _braced(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]
