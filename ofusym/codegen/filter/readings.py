"""The filter's first estimate, and what each reading does to it."""

import math

import sympy as sp

from ofusym.codegen.filter.estimate import Estimate, Sheet
from ofusym.codegen.filter.variables import Variables
from ofusym.codegen.flow.closure import Averaged
from ofusym.codegen.flow.series import exactly
from ofusym.codegen.quantities import mentioned
from ofusym.language import functions as fn
from ofusym.language.calculus import Substitution
from ofusym.runtime.step import RANK_TOLERANCE

# The spread of an unknown start, in units of the model's noise and of the first readings. Where the model
# is linear in it, any more would cost digits. Otherwise the first tangents must not throw it far.
_DIFFUSE, _MODERATE = (10**6, 100), (100, 3)
# Keeps A, which dies away, from the subnormal numbers that slow a processor down.
_LEAST_VAGUE = sp.Rational(1, 10**60)
_LEAST_DOUBT = sp.Rational(1, 100)  # of a step's variance; a sensor that is any noisier is treated exactly


def first_estimate(variables: Variables, sheet: Sheet) -> Estimate:
    model, count = variables.model, len(variables.symbols)
    mean, lower, vague = list(variables.defaults), {}, {}
    for i, value in _shown(variables).items():
        mean[i] = sheet.let(fn.Where(_is_read(value), value, mean[i]))
    known = Substitution(dict(zip(variables.symbols, mean, strict=True)))
    for i, state in enumerate(model.states):
        if state.prior:
            mean[i] = sheet.let(known(state.prior.mean.expression))
            lower[i, i] = known(state.prior.deviation.expression) ** 2
    squares = [fn.ZeroIfNan(value) ** 2 for value in variables.visible[: variables.readings]]
    level = sheet.let(fn.Sqrt(sp.Add(*squares) / max(1, len(squares))))
    for c, i in enumerate(variables.unknown):
        centre = mean[i] if i < variables.seen else _centre(variables, i, level)
        mean[i] = sheet.let(fn.Where(variables.has_origins, variables.origins[2 * c], centre))
    at_start = Substitution(dict(zip(variables.symbols, mean, strict=True)))
    for j, i in variables.read_directly.items():
        lower[i, i] = lower.get((i, i), 0) + at_start(_least_doubt(variables, j, i))
    variances = [model.eps * spread for (i, k), spread in variables.spreads().items() if i == k]
    variances += variables.levels or [sensor.law.deviation.expression**2 for sensor in model.sensors]
    noise = sheet.let(fn.ZeroIfNan(fn.Sqrt(at_start(sp.Add(*variances)))))
    for c, i in enumerate(variables.unknown):
        spread = fn.Where(
            variables.has_origins, variables.origins[2 * c + 1], _spread(variables, i, level, noise)
        )
        vague[i, c] = vague[count + c, c] = sheet.let(spread)
    return Estimate([*mean, *(mean[i] for i in variables.unknown)], lower, vague)


def _least_doubt(variables: Variables, sensor: int, i: int) -> sp.Expr:
    """The variance to give an exact start that a parameter can match to its first reading.

    Otherwise the likelihood would grow without bound as the sensor's noise goes to zero.
    """
    prior, law = variables.model.states[i].prior, variables.model.sensors[sensor].law
    quantities, spread = variables.code.quantities, variables.spreads().get((i, i))
    if prior is None or prior.deviation.expression != 0 or spread is None:
        return sp.S.Zero
    means, deviation = [prior.mean.expression, law.mean.expression], law.deviation.expression
    if not all(mentioned(part, quantities.groups["parameters"]).any() for part in (means, [deviation])):
        return sp.S.Zero
    own = deviation / quantities["reading/states"].entries[sensor, i]
    return fn.ZeroIfNan(fn.Max(_LEAST_DOUBT * variables.model.eps * spread - own**2, 0))


def _ends(variables: Variables, i: int) -> tuple[sp.Expr | None, sp.Expr | None]:
    """None for one that is infinite."""
    code = variables.code
    _, low, high = code.walls.get(variables.symbols[i], (None, None, None))
    low, high = (end if end is not None and math.isfinite(code.values[end]) else None for end in (low, high))
    return low, high


def _centre(variables: Variables, i: int, level: sp.Expr) -> sp.Expr:
    """With no range, the size of the readings is a better guess than 0, where roots and logs fail."""
    low, high = _ends(variables, i)
    if low is None:
        return level if high is None else high - level
    return low + level if high is None else (low + high) / 2


def _spread(variables: Variables, i: int, level: sp.Expr, noise: sp.Expr) -> sp.Expr:
    low, high = _ends(variables, i)
    is_diffuse = variables.is_linear_in[i] or i < variables.seen or i in variables.read_directly.values()
    if not is_diffuse and low is not None and high is not None:
        return (high - low) / 2
    of_noise, of_level = _DIFFUSE if is_diffuse else _MODERATE
    return of_noise * noise + of_level * level


def _shown(variables: Variables) -> dict[int, sp.Symbol]:
    """The row of each seen state and each input."""
    rows = [*variables.visible[: variables.seen], *variables.visible[variables.readings :]]
    return dict(zip([*range(variables.seen), *variables.inputs], rows, strict=True))


def _is_read(value: sp.Expr) -> sp.Expr:
    """1, or 0 for NaN."""
    return fn.ZeroIfNan(fn.Sign(fn.Abs(value) + 1))


class Update:
    """The readings are taken one at a time, which needs no matrix inverted and lets any be missing."""

    def __init__(self, variables: Variables, sheet: Sheet, prior: Estimate) -> None:
        self._variables, self._sheet, self.estimate = variables, sheet, prior
        self.predicted: list[sp.Expr] = [
            *prior.mean[: variables.seen],
            *[sp.S.Zero] * len(variables.model.sensors),
        ]
        self.variances: list[sp.Expr] = [sp.S.Zero] * variables.readings
        for i, value in _shown(variables).items():
            if i not in variables.simulated:
                self._replace(i, value, _is_read(value))
        for i in range(variables.seen):
            if i in variables.simulated:
                self._read_state(i, exactly(RANK_TOLERANCE) * prior.covariance(i, i))
        for j in range(len(variables.model.sensors)):
            self._read_sensor(j)

    def _replace(self, i: int, value: sp.Expr, is_known: sp.Expr) -> None:
        (mean, lower, vague), let = self.estimate, self._sheet.let
        is_known = let(is_known)
        self.estimate = Estimate(
            [let(fn.Where(is_known, value, own)) if k == i else own for k, own in enumerate(mean)],
            {pair: let(fn.Where(is_known, 0, own)) if i in pair else own for pair, own in lower.items()},
            {(k, c): let(fn.Where(is_known, 0, own)) if k == i else own for (k, c), own in vague.items()},
        )

    def _read_state(self, i: int, rounding: sp.Expr) -> None:
        """A reading on a clipping wall says little of the free step, and only fixes the state."""
        variables, value = self._variables, self._variables.visible[i]
        state, is_read = Averaged(self.estimate.mean[i], {i: sp.S.One}), _is_read(value)
        if variables.is_free:
            self._read(i, state, variables.levels[i], is_read, i)
            return
        is_inside = is_read
        if variables.model.states[i].wall == "clipped":
            for side, end in zip((1, -1), _ends(variables, i), strict=True):
                if end is not None:
                    is_inside = fn.Where(side * (fn.ZeroIfNan(value) - end), is_inside, 0)
        excess = self._read(i, state, sp.S.Zero, is_inside, i, rounding)
        self.variances[i] = fn.Where(is_read - is_inside, 0, self.variances[i])
        self._replace(i, value, fn.Where(self.variances[i], fn.Where(excess, 0, is_read), is_read))

    def _read_sensor(self, j: int) -> None:
        variables, row = self._variables, self._variables.seen + j
        law, average = variables.model.sensors[j].law, variables.tangent(self.estimate)
        noise = variables.levels[row] if variables.is_free else average(law.deviation.expression).mean ** 2
        image, i = average(law.mean.expression), variables.read_directly.get(j)
        self._read(row, image, noise, _is_read(variables.visible[row]), i)

    def _read(
        self,
        row: int,
        image: Averaged,
        noise: sp.Expr,
        is_read: sp.Expr,
        i: int | None,
        rounding: sp.Expr = 0,
    ) -> sp.Expr:
        """`i` is the state that it shows directly. Returns what is positive if the reading is too far out."""
        variables, sheet, (mean, lower, vague) = self._variables, self._sheet, self.estimate
        let, value = sheet.let, fn.ZeroIfNan(variables.visible[row])
        slopes, predicted = {k: let(slope) for k, slope in image.slopes.items()}, let(image.mean)
        error = value - predicted
        if i is not None and variables.model.states[i].wall == "periodic":
            wall, low, high = variables.code.walls[variables.symbols[i]]
            half = fn.Abs(slopes[i]) * (high - low) / 2
            predicted = value - (error := let(wall(error, -half, half)))
        pulls = {
            k: sheet.sum(self.estimate.covariance(k, j) * slope for j, slope in slopes.items())
            for k in sorted(variables.noisy)
        }
        sights = [
            sheet.sum(vague.get((k, c), 0) * slope for k, slope in slopes.items())
            for c in range(len(variables.unknown))
        ]
        error, own = let(error), sheet.sum([*(pulls.get(k, 0) * slope for k, slope in slopes.items()), noise])
        total = sheet.sum([own, *(sight**2 for sight in sights)])
        excess = let(variables.doubts[row] * error**2 - total)
        trust = let(fn.Where(excess, 0, is_read))
        weight = let(fn.Where(own - rounding, trust / own, 0))
        gains = {k: let(pull * weight) for k, pull in pulls.items()}
        mean = [m + gains.get(k, 0) * error for k, m in enumerate(mean)]
        lower = {(k, j): let(entry - gains[k] * pulls[j]) for (k, j), entry in lower.items()}
        if sights:  # as if the starts were known, and then Potter's square-root update for the starts
            vague = {(k, c): let(entry - gains.get(k, 0) * sights[c]) for (k, c), entry in vague.items()}
            owners = dict.fromkeys(k for k, _ in vague)
            reaches = {k: sheet.sum(vague[k, c] * sight for c, sight in enumerate(sights)) for k in owners}
            step = let(fn.Where(total, trust * error / total, 0))
            share = let(fn.Where(total, trust / (total + fn.Sqrt(total * fn.Max(own, 0))), 0))
            mean = [m + reaches.get(k, 0) * step for k, m in enumerate(mean)]
            vague = {
                (k, c): let(let(entry - reaches[k] * let(share * sights[c])) + _LEAST_VAGUE)
                for (k, c), entry in vague.items()
            }
        self.estimate = Estimate([*map(let, mean)], lower, vague)
        self.predicted[row] = predicted
        self.variances[row] = let(fn.Where(total - rounding - _LEAST_VAGUE, total, 0))
        return excess
