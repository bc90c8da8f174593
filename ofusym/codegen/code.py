"""The compiler's services to the numerical stages; `runtime.system.Code` describes each."""

import hashlib
import sys
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from ofusym.codegen.quantities import Quantities, nodes
from ofusym.codegen.source import Writer, imports_for
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Evaluator
from ofusym.runtime.cache import SOURCE
from ofusym.runtime.jit import Routine
from ofusym.runtime.system import Block, Kernel, scatter
from ofusym.runtime.tape import Interpreted


class GeneratedCode:
    def __init__(self, quantities: Quantities, writer: Writer) -> None:
        self._quantities, self._writer = quantities, writer
        self.numbers = np.array(list(writer.numbers.values()), dtype=float)
        self._kernels: dict[tuple[str, ...], Kernel] = {}
        self._stepping = cache(self._stepping_routine)

    def kernel(self, *quantities: str) -> Kernel:
        if quantities not in self._kernels:
            groups = self._quantities.groups
            row = inputs = len(groups["states"]) + len(groups["actions"])
            blocks = {}
            for name in quantities:
                blocks[name] = Block(row, self._quantities[name].shape, self.entries(name))
                row += len(blocks[name].entries)
            tape = self._writer.kernel_tape(quantities)
            routine = _interpreted(tape) if tape else _routine(self._writer.kernel("quantities", quantities))
            self._kernels[quantities] = Kernel(routine, blocks, inputs, row, self.numbers)
        return self._kernels[quantities]

    def value(self, quantity: str, state: Any, action: Any, theta: Any) -> np.ndarray:
        point = dict(self._writer.numbers)
        for symbols, values in zip(self._quantities.groups.values(), (state, action, theta), strict=True):
            point.update(zip(symbols, map(float, values), strict=True))
        plain, found = Evaluator(point), self._quantities[quantity]
        rows = np.array([plain(expression) for expression in found.entries.values()], dtype=float)
        return scatter(rows, found.shape, self.entries(quantity))

    def entries(self, quantity: str) -> np.ndarray:
        found = self._quantities[quantity]
        return np.array(list(found.entries), dtype=np.int64).reshape(len(found.entries), len(found.shape))

    def degree(self, quantity: str, *groups: str) -> float:
        degree = Degree([symbol for group in groups for symbol in self._quantities.groups[group]])
        return max(map(degree, self._quantities[quantity].entries.values()), default=0)

    def mentions(self, quantity: str, group: str) -> np.ndarray:
        symbols, entries = self._quantities.groups[group], self._quantities[quantity].entries
        column = {symbol: position for position, symbol in enumerate(symbols)}
        table = np.zeros((len(entries), len(symbols)), dtype=bool)
        for row, expression in zip(table, entries.values(), strict=True):
            row[[column[node] for node in nodes([expression]) if node in column]] = True
        return table

    def has_kinks(self, quantity: str, group: str) -> bool:
        degree = Degree(self._quantities.groups[group])
        return any(
            degree(node.args[0] if isinstance(node, fn.Where) else node) > 0
            for node in nodes(self._quantities[quantity].entries.values())
            if isinstance(node, fn.Abs | fn.Sign | fn.Min | fn.Max | fn.Where)
        )

    def step(self) -> Routine:
        return self._stepping(False)

    def run(self) -> Routine:
        return self._stepping(True)

    def _stepping_routine(self, is_sequential: bool) -> Routine:
        tape = self._writer.stepping_tape(is_sequential)
        return _interpreted(tape) if tape else _routine(self._writer.stepping(is_sequential))


# Like compiled code, a tape is kept for good, since its address may outlive the model.
_interpreted = cache(Interpreted)


@cache
def _routine(function: str) -> Routine:
    """Load generated text. The module is named by its content, since Numba's symbols are global."""
    source = imports_for(function) + function
    module = ModuleType(f"ofusym_generated_{hashlib.sha256(source.encode()).hexdigest()[:24]}")
    sys.modules[module.__name__] = module
    setattr(module, SOURCE, source)
    exec(compile(source, "<generated>", "exec"), vars(module))
    return next(value for value in vars(module).values() if isinstance(value, Routine))
