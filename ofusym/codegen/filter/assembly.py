"""The filter's tile, and its stages as programs on that tile."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.filter import prediction
from ofusym.codegen.filter.estimate import Estimate, Layout, Sheet
from ofusym.codegen.filter.readings import Update, first_estimate
from ofusym.codegen.filter.variables import Variables
from ofusym.codegen.recorder import operations
from ofusym.codegen.source import Output, Program, Writer
from ofusym.language import Model
from ofusym.language.calculus import value_of
from ofusym.language.ramps import ramped
from ofusym.runtime import filtering
from ofusym.runtime.filtering import Filter, FilterRows, Stages
from ofusym.runtime.flow import exponential

_MOST_WORK = 10**6
# Times the usual size of a compiled kernel: a filter runs in few lanes, where the interpreter is slowest.
_LENIENCE = 3


def filter_of(model: Model, is_free: bool, frees_starts: bool) -> Filter:
    followed = ramped(model) or model
    variables = Variables(followed, EquationCode(followed), is_free, frees_starts)
    tile, layout = _Tile(variables, len(model.actions)), variables.layout
    prior, posterior = tile.estimate("prior", layout), tile.estimate("posterior", layout)
    moving = _prediction(variables, tile, prior, posterior)
    first = layout.flat(first_estimate(variables, sheet := Sheet()))
    start = tile.kernel("start", sheet, prior=first, solved_for=[sp.S.Zero])
    new = Update(variables, sheet := Sheet(), prior)
    outputs = {"predicted": new.predicted, "variances": new.variances, "posterior": layout.flat(new.estimate)}
    stages = Stages(
        rows=FilterRows(**tile.rows, end=tile.end),
        numbers=tile.numbers,
        start=start,
        update=tile.kernel("update", sheet, None, (), **outputs),
        patience=filtering.PATIENCE,
        group=1,
        tableau=filtering.TABLEAU,
        **moving,
    )
    readings = range(variables.readings)
    return Filter(
        stages,
        states=len(model.states),
        readings=variables.readings,
        unknown=np.array(variables.unknown, dtype=np.int64),
        pairs=np.array(layout.pairs, dtype=np.int64).reshape(-1, 2),
        columns=np.array(layout.columns, dtype=np.int64).reshape(-1, 2),
        blind=_blind(variables),
        is_scored=np.array([j >= variables.seen or j in variables.simulated for j in readings], bool),
        is_exact=all(variables.is_linear_in[i] for i in variables.uncertain),
        thresholds=variables.thresholds(),
        work=tile.work,
    )


def _blind(variables: Variables) -> np.ndarray:
    """Each reading after the first settles at least one more start, if any can."""
    unknown = set(variables.unknown)
    indirect = len(unknown - set(variables.read_directly.values()))
    counts = [indirect and indirect + 1] * variables.seen
    counts += [min(len(unknown), indirect + 1)] * len(variables.model.sensors)
    return np.array(counts, float) * (not variables.is_free)


def _prediction(variables: Variables, tile: "_Tile", prior: Estimate, posterior: Estimate) -> dict:
    """The fields of `Stages` that say how to predict."""
    layout, extended, sheet = variables.layout, variables.extended, Sheet()
    if not variables.flow:
        after = prediction.stepped(variables, sheet, posterior)
        return {"move": tile.kernel("move", sheet, prior=layout.flat(after))}
    opened = prediction.opened(variables, sheet, posterior)
    if prediction.is_uniform(variables, rates := prediction.rates_at(variables, opened, posterior)):
        exact = prediction.Exact(variables, rates)
        tile.add("matrices", exact.symbols)
        after = prediction.closed(variables, sheet, exact.moved(sheet, opened, posterior))
        return {
            "integrate": filtering.follow_exactly.address,
            "propagate": exponential.propagate.address,
            "order": exact.order,
            "linearise": tile.kernel("linearise", Sheet(), exact.given),
            "move": tile.kernel("move", sheet, prior=layout.flat(after)),
        }
    fields: dict = {"integrate": filtering.follow.address, "moments": len(extended), "longest": 1.0}
    # From an exact reading, noise reaches a state through so many others too late for one substep to show it.
    if (depth := variables.flow.depths[: variables.seen].max(initial=0)) > 1:
        fields["longest"] = 0.5 / depth
    present, tile.rows["present"], tile.rows["trial"] = posterior, tile.rows["posterior"], tile.rows["prior"]
    trial = prior
    if variables.pending:
        present = tile.estimate("present", extended)
        fields["open"] = tile.kernel("open", sheet, present=extended.flat(opened))
    if variables.pending or variables.code.walls:
        trial = tile.estimate("trial", extended)
        after = prediction.closed(variables, sheet := Sheet(), trial)
        fields["close"] = tile.kernel("close", sheet, prior=layout.flat(after))
    (length,) = tile.add("length", 1)
    substep = prediction.Substep(variables, length, present, trial)
    for name, symbols in (("remaining", 1), ("error", 1), ("stiffness", 1), ("sums", substep.sums)):
        tile.add(name, symbols)
    error, stiffness = substep.measures(sheet := Sheet())
    fields["measure"] = tile.kernel("measure", sheet, error=[error], stiffness=[stiffness])
    reached, sums = substep.stage(sheet := Sheet(), posterior)
    return fields | {"move": tile.kernel("stage", sheet, weights=substep.weights, trial=reached, sums=sums)}


class _Tile:
    def __init__(self, variables: Variables, actions: int) -> None:
        code, (_, moves, parameters) = variables.code, variables.code.quantities.groups.values()
        self.rows: dict[str, int] = {}
        self._inputs = {symbol: row for row, symbol in enumerate(variables.visible)}
        self.end, self.work = len(variables.visible), 0
        self.add("actions", moves[:actions])
        self.add("slopes", moves[actions:])
        self.add("duration", [variables.duration])
        self.add("theta", parameters)
        self.add("doubts", variables.doubts)
        self.add("origins", variables.origins)
        self.add("has_origins", [variables.has_origins])
        self.add("levels", variables.levels)
        self.add("predicted", variables.readings)
        self.add("variances", variables.readings)
        self.add("solved_for", 1)
        self._numbers = [*code.values, *variables.defaults]
        self.numbers = np.append(code.numbers, [value_of(state.start) for state in variables.model.states])

    def add(self, name: str, symbols: Sequence[sp.Symbol] | int) -> Sequence[sp.Symbol]:
        """Rows for these symbols, or for so many new ones."""
        symbols = sp.symbols(f"#{name}:{symbols}") if isinstance(symbols, int) else symbols
        self._inputs |= {symbol: row for row, symbol in enumerate(symbols, self.end)}
        self.rows[name], self.end = self.end, self.end + len(symbols)
        return symbols

    def estimate(self, name: str, layout: Layout) -> Estimate:
        return layout.of(self.add(name, len(layout)))

    def kernel(
        self,
        name: str,
        sheet: Sheet,
        cells: Mapping[sp.Symbol, sp.Expr] | None = None,
        weights: Sequence[sp.Symbol] = (),
        **parts: Sequence[sp.Expr],
    ) -> int:
        """The address of one that fills these cells and parts of the tile. `weights` stand for theta."""
        outputs = [Output(self._inputs[symbol], value, "entry") for symbol, value in (cells or {}).items()]
        for part, values in parts.items():
            outputs += [
                Output(self.rows[part] + k, sp.S(value), f"{part}[{k}]") for k, value in enumerate(values)
            ]
        steps = sheet.behind([output.expression for output in outputs])
        program = Program(f"filter_{name}", self._inputs, outputs, values=steps)
        self.work += operations(program.expressions, _MOST_WORK)
        writer = Writer(weights, self._numbers, r=list(self._inputs), v=list(steps))
        return writer.routine(program, _LENIENCE).address
