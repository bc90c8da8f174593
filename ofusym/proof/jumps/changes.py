"""The expected change of a function of the state in unit time: by the generator, or over one step.

Walls are left out. An outcome that enters as a polynomial is averaged by its moments. Any other stays as a
variable, so that what is proved holds for each of its values.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import sympy as sp
from sympy.functions.combinatorial.numbers import stirling

from ofusym.language import functions as fn
from ofusym.language.calculus import Degree
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import to_sympy
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.budget import GaveUp, tick
from ofusym.proof.jumps.process import Process
from ofusym.proof.lazy import lazy


class Variate(NamedTuple):
    symbol: sp.Symbol
    law: str
    arguments: tuple[sp.Expr, ...]


def moment(law: str, arguments: tuple[sp.Expr, ...], k: int) -> sp.Expr:
    a, b = arguments[0], arguments[-1]
    if law == "normal":
        terms = (
            math.comb(k, j) * math.prod(range(1, j, 2)) * b**j * a ** (k - j) for j in range(0, k + 1, 2)
        )
        return sp.Add(*terms)
    if law == "lognormal":
        return fn.Exp(k * a + k * k * b**2 / 2) if k else sp.S.One
    if law == "uniform":
        return sp.Add(*(a**j * b ** (k - j) for j in range(k + 1))) / (k + 1)
    if law in ("exponential", "gamma"):
        return b**k * sp.Mul(*((a if law == "gamma" else 1) + j for j in range(k)))
    # The factorial moments of a count are plain products.
    falling = (a**j if law == "poisson" else b**j * sp.Mul(*(a - i for i in range(j))) for j in range(k + 1))
    return sp.Add(*(stirling(k, j) * term for j, term in enumerate(falling)))


def mean(expression: sp.Expr, variates: list[Variate]) -> sp.Expr:
    """The variates are in the order in which they are drawn."""
    left: set[sp.Symbol] = set()  # those on which a variate that stays depends
    for x, law, arguments in reversed(variates):
        if x not in symbols(expression) and x not in left:
            continue
        if x in left or (law != "bernoulli" and Degree([x])(expression) == math.inf):
            left |= symbols(*arguments)
        elif law == "bernoulli":
            no, yes = (Rewrite({x: value})(expression) for value in (sp.S.Zero, sp.S.One))
            expression = no + arguments[0] * (yes - no)
        else:
            by_power = defaultdict(list)
            for monomial, coefficient in algebra.expand(expression).items():
                tick()
                k = algebra.powers(monomial).get(x, 0)
                by_power[k].append(to_sympy(coefficient) * monomial / x**k)
            expression = sp.Add(
                *(sp.Add(*terms) * moment(law, arguments, k) for k, terms in by_power.items())
            )
    return Rewrite({})(expression)


class Changes:
    """`in_limit`, the actions change at every instant and the counts come one at a time."""

    def __init__(self, process: Process, in_limit: bool) -> None:
        self.process, self._in_limit = process, in_limit
        self._uses_generator = in_limit or process.is_event_driven
        exact = process.exact
        self._draws = [
            Variate(draw.symbol, draw.law, tuple(exact(own.expression) for own in draw.arguments))
            for draw in process.written.randoms
        ]

    @lazy
    def is_followed(self) -> bool:
        """Whether a step is other than Euler's."""
        process = self.process
        if self._uses_generator or process.written.clock != "fixed":
            return False
        written = (
            part for x in process.flowing for part in (*process.noise_rows[x].values(), process.velocity[x])
        )
        return not symbols(*written).isdisjoint(process.flowing)

    def of(self, function: sp.Expr) -> sp.Expr:
        change = self._generator(function) if self._uses_generator else self._over_step(function)
        return algebra.if_small(algebra.expanded, change, change)

    def variance(self, linear: sp.Expr) -> sp.Expr:
        """At least that which a linear function of the state gains in unit time."""
        if self._uses_generator:
            return self.of(linear**2) - 2 * linear * self.of(linear)
        if self.is_followed and len(symbols(linear)) > 1 and any(self.process.noise_rows.values()):
            raise GaveUp("the covariances of a followed step are not known")
        return self.of(linear**2) - 2 * linear * self.of(linear) - self.process.eps * self.of(linear) ** 2

    def _jumps(self) -> list[dict[sp.Symbol, sp.Expr]]:
        process, counts = self.process, [event.symbol for event in self.process.written.events]
        if process.is_event_driven:
            return [{process.states[i]: c for i, c in effect.changes.items()} for effect in process.effects]
        jumps = [process.exact(equation.jump) for equation in process.written.equations]
        alone = (Rewrite({other: sp.Integer(other == count) for other in counts}) for count in counts)
        return [dict(zip(process.states, map(only, jumps), strict=True)) for only in alone]

    def _generator(self, function: sp.Expr) -> sp.Expr:
        process, slopes, terms = self.process, Slopes(self.process.states), []
        pairs = zip(process.states, process.written.equations, strict=True)
        drifts, rows = {x: process.exact(equation.drift) for x, equation in pairs}, process.noise_rows
        # Draws are held through a wait. So if the wait depends on them, or they on it, they are not averaged.
        is_held = not self._in_limit and not (
            symbols(*drifts.values()).isdisjoint(process.outcomes)
            and symbols(*(part for draw in self._draws for part in draw.arguments)).isdisjoint(
                process.flowing
            )
        )
        for x, slope in slopes(function).items():
            terms.append(drifts[x] * slope)
            for y, curvature in slopes(slope).items():
                terms += [rows[x][k] * rows[y][k] * curvature / 2 for k in rows[x].keys() & rows[y].keys()]
        for effect, jump in zip(process.effects, self._jumps(), strict=True):
            terms.append(effect.rate * (Rewrite({x: x + c for x, c in jump.items()})(function) - function))
        return sp.Add(*terms) if is_held else mean(sp.Add(*terms), self._draws)

    @lazy
    def _step(self) -> tuple[dict[sp.Symbol, sp.Expr], list[Variate]]:
        """The next states, and all that is drawn."""
        process, eps = self.process, self.process.eps
        noises = [sp.Dummy() for _ in process.model.draws]
        variates = self._draws + [Variate(z, "normal", (sp.S.Zero, sp.S.One)) for z in noises]
        for event, effect in zip(process.written.events, process.effects, strict=True):
            variates.append(Variate(event.symbol, "poisson", (eps * effect.rate,)))
        landing = {}
        for x in process.states:
            span, variance = self._spans(x) if self.is_followed and x in process.flowing else (eps, eps)
            noise = sp.Add(*(scale * noises[k] for k, scale in process.noise_rows[x].items()))
            landing[x] = x + span * process.velocity[x] + fn.Sqrt(variance) * noise
        return landing, variates

    def _spans(self, x: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
        """For dx = (slope*x + rest)*dt + S*dW: what multiplies the first drift, and S^2, over a step."""
        process = self.process
        slopes = Slopes(process.flowing)(process.velocity[x])
        slope = slopes.get(x, sp.S.Zero)
        fixed = symbols(slope, *process.noise_rows[x].values()).isdisjoint(
            [*process.flowing, *process.outcomes]
        )
        is_affine = Degree(process.flowing)(process.velocity[x]) <= 1 and not slopes.keys() - {x}
        if not (fixed and is_affine and (slope == 0 or process.domain.range(slope).sign)):
            raise GaveUp("on a fixed clock, only states that each decay by themselves can be followed")
        if slope == 0:
            return process.eps, process.eps
        return (fn.Exp(slope * process.eps) - 1) / slope, (fn.Exp(2 * slope * process.eps) - 1) / (2 * slope)

    def _over_step(self, function: sp.Expr) -> sp.Expr:
        landing, variates = self._step
        change = mean(Rewrite(landing)(function) - function, variates) / self.process.eps
        if not symbols(change) <= self.process.space.axes.keys():
            raise GaveUp("the noise can be averaged only over a polynomial V")
        return change
