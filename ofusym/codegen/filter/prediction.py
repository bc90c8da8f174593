"""How an estimate moves through a step: at once, by a matrix exponential, or in Runge-Kutta substeps."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import sympy as sp

from ofusym.codegen.filter.estimate import Estimate, Matrix, Sheet, transformed, unchanged
from ofusym.codegen.filter.variables import Variables
from ofusym.codegen.flow.closure import Averaged
from ofusym.codegen.flow.series import exactly
from ofusym.codegen.quantities import nodes
from ofusym.language import functions as fn

# A substep's estimated error may be these shares of the state's deviation, of its move and of its size.
# The estimate is of lower order than the method, whose true error is some twenty times less.
_OF_DEVIATION, _OF_MOVE, _OF_STATE = 2e-3, 1e-4, 1e-13
# A substep times the fastest rate. The covariance moves twice as fast, and is then right to a thousandth.
_LONGEST = 0.35
_TINY = sp.Rational(1, 10**300)


class Rates(NamedTuple):
    drifts: dict[int, sp.Expr]
    slopes: Matrix
    spreads: Matrix


def stepped(variables: Variables, sheet: Sheet, before: Estimate) -> Estimate:
    """Euler's step, or a map."""
    average, time = variables.tangent(before), variables.duration
    images = [
        average(state + time * equation.drift if equation.is_differential else equation.mean)
        for state, equation in zip(variables.symbols, variables.model.equations, strict=True)
    ]
    images += [unchanged(before, i) for i in range(len(images), variables.layout.size)]
    added = {pair: time * average(spread).mean for pair, spread in variables.spreads().items()}
    return closed(variables, sheet, transformed(sheet, variables.layout, before, images, added))


def opened(variables: Variables, sheet: Sheet, before: Estimate) -> Estimate:
    """With the next values of the held states, whose equations are read at the start of the step."""
    average, equations = variables.tangent(before), variables.model.equations
    images = [unchanged(before, i) for i in range(variables.layout.size)]
    images += [average(equations[i].mean) for i in variables.pending]
    return transformed(sheet, variables.extended, before, images, {})


def closed(variables: Variables, sheet: Sheet, estimate: Estimate) -> Estimate:
    """The held states take their next values, and the walls act."""
    layout, code = variables.layout, variables.code
    images = [unchanged(estimate, variables.pending.get(i, i)) for i in range(layout.size)]
    average, added = variables.tangent(estimate), dict[tuple[int, int], sp.Expr]()
    for i, (state, symbol) in enumerate(zip(variables.model.states, variables.symbols, strict=True)):
        if symbol not in code.walls:
            continue
        wall, low, high = code.walls[symbol]
        if state.wall == "periodic" or i not in variables.uncertain:
            images[i] = images[i]._replace(mean=wall(images[i].mean, low, high))
        elif (
            i >= variables.seen or variables.is_free
        ):  # the reading of a seen state is compared with its free step
            for side, end in ((-1, low), (1, high)):
                if np.isfinite(code.values[end]):
                    (mean, slopes), rest = average.walled(images[i], side, end, state.wall == "mirrored")
                    images[i] = Averaged(sheet.let(mean), {k: sheet.let(own) for k, own in slopes.items()})
                    added[i, i] = added.get((i, i), 0) + rest
    return transformed(sheet, layout, estimate, images, added)


def rates_at(variables: Variables, estimate: Estimate, at_start: Estimate) -> Rates:
    flow, place = variables.flow, variables.pending
    assert flow
    moving = {symbol: unchanged(estimate, i) for i, symbol in flow.present.items()}
    moving |= {variables.symbols[i]: Averaged(at_start.mean[i], {}) for i in flow.present}
    average = variables.tangent(estimate, moving)
    drifts = {i: average(flow.drifts[i]) for i in flow.present}
    slopes = {(i, k): slope for i, drift in drifts.items() for k, slope in drift.slopes.items() if slope != 0}
    spreads = {}
    for pair, spread in ({} if variables.is_free else flow.spreads).items():
        k, i = sorted(place.get(own, own) for own in pair)
        spreads[i, k] = average(spread).mean
    return Rates({i: drift.mean for i, drift in drifts.items()}, slopes, spreads)


def is_uniform(variables: Variables, rates: Rates) -> bool:
    """Linear, with J and S depending on theta alone."""
    steady = {*variables.code.quantities.groups["parameters"], *variables.code.values}
    used = nodes([*rates.slopes.values(), *rates.spreads.values()])
    is_linear = bool(variables.flow and variables.flow.is_linear)
    return is_linear and all(node in steady for node in used if node.is_Symbol)


class Exact:
    """For uniform equations: what `runtime.flow.exponential` takes, and the use of what it gives."""

    def __init__(self, variables: Variables, rates: Rates) -> None:
        self._variables = variables
        involved = {*rates.drifts, *(i for pair in (*rates.slopes, *rates.spreads) for i in pair)}
        self._places = {i: place for place, i in enumerate(sorted(involved))}
        self.order = order = len(involved)
        self.symbols = sp.symbols(f"#matrix:{5 * order**2}")
        both = {**rates.spreads, **{(k, i): spread for (i, k), spread in rates.spreads.items()}}
        self.given = {
            self._entry(which, *pair): variables.duration * value
            for which, matrix in enumerate((rates.slopes, both))
            for pair, value in matrix.items()
        }
        self._feels = {i: {i} for i in involved}
        for _ in involved:
            for i, k in rates.slopes:
                self._feels[i] |= self._feels[k]

    def _entry(self, matrix: int, i: int, k: int) -> sp.Symbol:
        return self.symbols[(matrix * self.order + self._places[i]) * self.order + self._places[k]]

    def moved(self, sheet: Sheet, before: Estimate, at_start: Estimate) -> Estimate:
        variables, layout = self._variables, self._variables.extended
        drifts = rates_at(variables, before, at_start).drifts
        shifts = {k: sheet.let(variables.duration * drift) for k, drift in drifts.items()}
        images = [unchanged(before, i) for i in range(layout.size)]
        for i in drifts:
            felt = sorted(self._feels[i])
            shift = sheet.sum(self._entry(2, i, k) * shifts.get(k, 0) for k in felt)
            images[i] = Averaged(
                before.mean[i] + shift, {k: self._entry(3, i, k) + int(i == k) for k in felt}
            )
        added = {(i, k): self._entry(4, i, k) for i, k in layout.pairs if {i, k} <= self._places.keys()}
        return transformed(sheet, layout, before, images, added)


def substep(
    variables: Variables, sheet: Sheet, present: Estimate, at_start: Estimate, length: sp.Expr
) -> tuple[Estimate, sp.Expr, sp.Expr]:
    """The classical fourth-order trial. Also its error and its stiffness, squared, over their limits."""
    layout, let = variables.extended, sheet.let
    moments, half, sixth = layout.flat(present), let(length / 2), let(length / 6)
    stages: list[list[sp.Expr]] = []
    speeds, point = [sp.S.Zero], present
    for reach in (half, half, length, None):
        drifts, slopes, spreads = rates_at(variables, point, at_start)
        slopes = {pair: let(slope) for pair, slope in slopes.items()}
        stages.append(layout.flat(_changes(sheet, variables, point, Rates(drifts, slopes, spreads))))
        if len(stages) in (1, 4):
            loops = (
                [
                    fn.Abs(own * slopes.get((k, i), 0))
                    for (j, k), own in slopes.items()
                    if j == i and (k, i) in slopes
                ]
                for i in drifts
            )
            speeds += map(sheet.sum, loops)
        if reach is not None:
            point = layout.of(
                [let(moment + reach * rate) for moment, rate in zip(moments, stages[-1], strict=True)]
            )
    moves = [let(sixth * let(a + d + 2 * let(b + c))) for a, b, c, d in zip(*stages, strict=True)]
    trial = layout.of([let(moment + move) for moment, move in zip(moments, moves, strict=True)])
    errors = []
    for i in drifts:
        allowed = exactly(_OF_DEVIATION) ** 2 * fn.Abs(trial.covariance(i, i)) + _TINY
        allowed += exactly(_OF_MOVE) ** 2 * moves[i] ** 2 + exactly(_OF_STATE) ** 2 * moments[i] ** 2
        errors.append(let(sixth * let(stages[0][i] + stages[3][i] - 2 * stages[2][i])) ** 2 / let(allowed))
    fastest = reduce(lambda a, b: let(fn.Max(a, b)), [speed for speed in speeds if speed != 0] or speeds)
    return trial, sp.Add(*errors), fastest * length**2 / exactly(_LONGEST) ** 2


def _changes(sheet: Sheet, variables: Variables, point: Estimate, rates: Rates) -> Estimate:
    """m' = f, P' = J P + P J' + S S' and A' = J A."""
    layout = variables.extended
    rows: dict[int, dict[int, sp.Expr]] = {i: {} for i in range(layout.size)}
    for (i, k), slope in rates.slopes.items():
        rows[i][k] = slope

    def pull(i: int, k: int) -> list[sp.Expr]:
        return [slope * point.covariance(j, k) for j, slope in rows[i].items()]

    return Estimate(
        [sheet.let(rates.drifts.get(i, 0)) for i in rows],
        {
            (i, k): sheet.sum([*pull(i, k), *pull(k, i), rates.spreads.get((i, k), 0)])
            for i, k in layout.pairs
        },
        {
            (i, c): sheet.sum(slope * point.vague.get((j, c), 0) for j, slope in rows[i].items())
            for i, c in layout.columns
        },
    )
