"""Expressions to the instructions of `runtime.tape`, for kernels that would take too long to compile."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

import sympy as sp

from ofusym.codegen.quantities import nodes
from ofusym.language.calculus import Walk, value_of
from ofusym.language.functions import Elementary
from ofusym.runtime.tape import DOT, FIRST_FUNCTION, FUNCTIONS, LOAD, OVER, SPREAD, STORE, SUM, TIMES, Tape
from ofusym.runtime.tiles import LANES

# A few seconds of compiling. A function is inlined, and costs about as much as several operations.
MOST_COMPILED_OPERATIONS = 1_500
_FUNCTION_OPERATIONS = 5

_Instruction = tuple[int, int, tuple[int, ...]]


def operations(expressions: Sequence[sp.Expr], most: int) -> int:
    """Counting stops once it passes `most`."""
    count = len(expressions)
    for node in nodes(expressions):
        count += _FUNCTION_OPERATIONS if isinstance(node, Elementary) else max(0, len(node.args) - 1)
        if count > most:
            break
    return count


def is_too_long(expressions: Sequence[sp.Expr], lenience: int = 1) -> bool:
    return operations(expressions, most := lenience * MOST_COMPILED_OPERATIONS) > most


class Recorder(Walk[int]):
    """A value is named by an integer: its slot if it is steady, and a negative number if it needs a row."""

    def __init__(
        self,
        parameters: Sequence[sp.Symbol],
        numbers: Sequence[sp.Symbol],
        rows: Mapping[sp.Symbol, int],
        expressions: Iterable[sp.Expr],
    ) -> None:
        literals = list(dict.fromkeys([sp.S.One, *(n for n in nodes(expressions) if n.is_Rational)]))
        self._given = len(parameters), len(numbers), tuple(map(value_of, literals))
        self._known = {node: slot for slot, node in enumerate([*parameters, *numbers, *literals])}
        self._rows, self._one, self._slots = rows, self._known[sp.S.One], len(self._known)
        self._results: dict[tuple[int, tuple[int, ...]], int] = {}
        self._preamble: list[_Instruction] = []
        self._program: list[_Instruction] = []

    def define(self, symbol: sp.Symbol, expression: sp.Expr) -> None:
        self._known[symbol] = self(expression)

    def store(self, row: int, value: int) -> None:
        value = self._spread(value)
        self._program.append((STORE, row, (value,)))

    def tape(self, carried: tuple[int, int] | None = None, obeys_law: bool = False) -> Tape:
        program, slots = _allocated(self._program, self._slots, 1 if carried else LANES)
        return Tape(*self._given, slots, _words(self._preamble), _words(program), carried, obeys_law)

    def _compute(self, node: sp.Expr) -> int:
        if node.is_Symbol:
            return self._record(LOAD, (self._rows[node],), is_steady=False)
        if isinstance(node, Elementary):
            return self._operate(FIRST_FUNCTION + FUNCTIONS.index(node.label), *map(self, node.args))
        if not (node.is_Add or node.is_Mul or node.is_Pow):
            raise TypeError(f"cannot generate code for {type(node).__name__}")
        terms = sp.Add.make_args(node)
        if len(products := [term for term in terms if self._is_plain_product(term)]) < 2:
            products = []
        pairs = [self._factors(term) for term in terms if term not in products]
        if products:
            factors = tuple(self(factor) for term in products for factor in term.args)
            pairs.append((self._one, self._record(DOT, factors, is_steady=False)))
        if len(pairs) == 1 and self._one in pairs[0]:
            return self._product([*pairs[0]])
        is_steady = all(value >= 0 for _, value in pairs)
        operands = (
            v for factor, value in pairs for v in (factor, value if is_steady else self._spread(value))
        )
        return self._record(SUM, tuple(operands), is_steady)

    def _is_plain_product(self, term: sp.Expr) -> bool:
        """Of two symbols that vary by lane."""
        is_pair = term.is_Mul and len(term.args) == 2
        return is_pair and all(factor.is_Symbol and self(factor) < 0 for factor in term.args)

    def _factors(self, term: sp.Expr) -> tuple[int, int]:
        """A steady value, and another that it multiplies to give the term."""
        above: list[int] = []
        below: list[int] = []
        for factor in sp.Mul.make_args(term):
            base, exponent = factor.args if factor.is_Pow else (factor, 1)
            (above if exponent > 0 else below).append(self._power(self(base), abs(int(exponent))))
        if below:
            return self._one, self._operate(OVER, self._product(above), self._product(below))
        return self._product([v for v in above if v >= 0]), self._product([v for v in above if v < 0])

    def _product(self, factors: list[int]) -> int:
        return reduce(partial(self._operate, TIMES), [v for v in factors if v != self._one] or [self._one])

    def _power(self, base: int, exponent: int) -> int:
        if exponent == 1:
            return base
        half = self._power(base, exponent // 2)
        return self._product([half, half, base if exponent % 2 else self._one])

    def _spread(self, value: int) -> int:
        return value if value < 0 else self._record(SPREAD, (value,), is_steady=False)

    def _operate(self, operation: int, *operands: int) -> int:
        is_steady = min(operands) >= 0
        return self._record(
            operation, operands if is_steady else tuple(map(self._spread, operands)), is_steady
        )

    def _record(self, operation: int, operands: tuple[int, ...], is_steady: bool) -> int:
        if (operation, operands) not in self._results:
            target = self._slots if is_steady else -1 - len(self._program)
            self._slots += is_steady
            (self._preamble if is_steady else self._program).append((operation, target, operands))
            self._results[operation, operands] = target
        return self._results[operation, operands]


def _allocated(program: list[_Instruction], slots: int, width: int) -> tuple[list[_Instruction], int]:
    """Give each value a row, and use the row again after the value's last use."""
    last_use = {value: step for step, (_, _, operands) in enumerate(program) for value in operands}
    rows: dict[int, int] = {}
    free: list[int] = []
    placed = []
    for step, (operation, target, operands) in enumerate(program):
        if target < 0:
            if not free:
                free.append(slots)
                slots += width
            rows[target] = free.pop()
        placed.append((operation, rows.get(target, target), tuple(rows.get(v, v) for v in operands)))
        free += [rows[value] for value in dict.fromkeys(operands) if value < 0 and last_use[value] == step]
    return placed, slots


def _words(program: list[_Instruction]) -> tuple[int, ...]:
    rows = ((operation, target, len(operands), *operands) for operation, target, operands in program)
    return tuple(word for row in rows for word in row)
