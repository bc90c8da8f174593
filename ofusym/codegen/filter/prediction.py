"""How an estimate moves through a step: at once, by a matrix exponential, or in Runge-Kutta substeps."""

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


class Substep:
    """The classical fourth-order method. To compile less, one kernel with `weights` serves all stages."""

    def __init__(self, variables: Variables, length: sp.Expr, present: Estimate, trial: Estimate) -> None:
        self._variables, self._length, self._present, self._trial = variables, length, present, trial
        assert variables.flow
        self._moving = list(variables.flow.present)
        self.weights = sp.symbols("#is_first #of_rate #of_total #in_total #in_defect")
        # Sums over the stages so far: for each moment, for each moving mean, and the fastest rate squared.
        self.sums = sp.symbols(f"#sum:{len(variables.extended) + len(self._moving) + 1}")

    def stage(self, sheet: Sheet, at_start: Estimate) -> tuple[list[sp.Expr], list[sp.Expr]]:
        """The next point, which after the last stage is the trial, and the new sums."""
        layout, let = self._variables.extended, sheet.let
        is_first, of_rate, of_total, in_total, in_defect = self.weights
        moments, trial = layout.flat(self._present), layout.flat(self._trial)
        point = layout.of([let(fn.Where(is_first, *pair)) for pair in zip(moments, trial, strict=True)])
        *sums, fastest = (let(fn.Where(is_first, 0, own)) for own in self.sums)
        drifts, slopes, spreads = rates_at(self._variables, point, at_start)
        slopes = {pair: let(slope) for pair, slope in slopes.items()}
        rates = layout.flat(_changes(sheet, self._variables, point, Rates(drifts, slopes, spreads)))
        near, far = let(self._length * of_rate), let(self._length * of_total)
        reached = [
            let(own + far * total) + near * rate
            for own, total, rate in zip(moments, sums, rates, strict=False)
        ]
        totals = [total + in_total * rate for total, rate in zip(sums, rates, strict=False)]
        totals += [
            own + in_defect * rates[i] for i, own in zip(self._moving, sums[len(rates) :], strict=True)
        ]
        for i in self._moving:
            loops = (own * slopes.get((k, i), 0) for (j, k), own in slopes.items() if j == i)
            fastest = let(fn.Max(sheet.sum(fn.Abs(loop) for loop in loops if loop != 0), fastest))
        return reached, [*totals, fastest]

    def measures(self, sheet: Sheet) -> tuple[sp.Expr, sp.Expr]:
        """The trial's error and its stiffness, squared, over their limits."""
        errors = []
        for i, defect in zip(self._moving, self.sums[len(self._variables.extended) :], strict=False):
            before, after = self._present.mean[i], self._trial.mean[i]
            allowed = exactly(_OF_DEVIATION) ** 2 * fn.Abs(self._trial.covariance(i, i)) + _TINY
            allowed += exactly(_OF_MOVE) ** 2 * (after - before) ** 2 + exactly(_OF_STATE) ** 2 * before**2
            errors.append(sheet.let(self._length * defect) ** 2 / sheet.let(allowed))
        return sp.Add(*errors), self.sums[-1] * self._length**2 / exactly(_LONGEST) ** 2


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
