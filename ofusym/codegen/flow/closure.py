"""The mean and the slopes of an expression when the states are Gaussian.

Each is right to first order in the covariance, as the law of a step needs, and exact for sums and products
of two. A function is taken at one deviation on each side of its argument's mean, and a kink or a jump is
smoothed over its spread. Taylor's series would miss a kink, and be infinite where a tank runs dry.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import sympy as sp

from ofusym.codegen.quantities import nodes
from ofusym.language import functions as fn
from ofusym.language.calculus import Partials

# With no variance a secant still needs a width; this one keeps half of its slope's digits.
_RELATIVE_WIDTH, _LEAST_VARIANCE = sp.Rational(1, 10**8), sp.Rational(1, 10**60)
_PARTIAL = fn.Sqrt | fn.Power | fn.Log | fn.Asin | fn.Acos | fn.Tan
Slopes = Mapping[int, sp.Expr]


class Averaged(NamedTuple):
    mean: sp.Expr
    slopes: Slopes  # by state


class Closure:
    def __init__(
        self, states: Mapping[sp.Symbol, Averaged], covariance: Mapping[tuple[int, int], sp.Expr]
    ) -> None:
        """`covariance` has both triangles, and leaves out what is always zero."""
        self._known: dict[sp.Expr, Averaged] = dict(states)
        self._covariance = covariance

    def __call__(self, node: sp.Expr) -> Averaged:
        if node not in self._known:
            parts = [self(argument) for argument in node.args]
            is_constant = all(part.mean is own for part, own in zip(parts, node.args, strict=True))
            self._known[node] = Averaged(node, {}) if is_constant else self._average(node, parts)
        return self._known[node]

    def _average(self, node: sp.Expr, parts: list[Averaged]) -> Averaged:
        noisy = [part for part in parts if any((i, i) in self._covariance for i in part.slopes)]
        if node.is_Add:
            return Averaged(sp.Add(*(part.mean for part in parts)), combined(*((1, part) for part in parts)))
        if node.is_Mul:
            return reduce(self._product, parts)
        if isinstance(node, fn.Where):
            has_poles = any(_may_be_undefined(part) and self(part).slopes for part in nodes(node.args[1:]))
            return self._blend(*parts) if parts[0] in noisy and not has_poles else _choice(*parts)
        if not noisy or type(node) in fn.WALLS.values():
            return tangent(node, parts)
        if isinstance(node, fn.Max | fn.Min):
            return self._extreme(node, *parts)
        if isinstance(node, fn.Abs):
            return self(fn.Max(node.args[0], -node.args[0]))
        if isinstance(node, fn.Sign):
            return self._blend(parts[0], Averaged(sp.S.One, {}), Averaged(-sp.S.One, {}))
        if node.is_Pow and node.exp > 0:
            return self._power(parts[0], int(node.exp))
        if isinstance(node, fn.Power) and parts[1] in noisy:
            return self(fn.Exp(node.args[1] * fn.Log(node.args[0])))
        # An angle jumps by a turn, and no secant may cross that.
        return tangent(node, parts) if isinstance(node, fn.Atan2) else self._secant(node, parts)

    def _between(self, first: Averaged, second: Averaged) -> sp.Expr:
        """Their covariance."""
        return sp.Add(
            *(
                slope
                * sp.Add(
                    *(
                        self._covariance[i, k] * other
                        for k, other in second.slopes.items()
                        if (i, k) in self._covariance
                    )
                )
                for i, slope in first.slopes.items()
                if (i, i) in self._covariance
            )
        )

    def _variance(self, part: Averaged) -> sp.Expr:
        return fn.Max(self._between(part, part), _LEAST_VARIANCE)

    def _product(self, first: Averaged, second: Averaged) -> Averaged:
        mean = first.mean * second.mean + self._between(first, second)
        return Averaged(mean, combined((second.mean, first), (first.mean, second)))

    def _power(self, base: Averaged, k: int) -> Averaged:
        x, variance = base.mean, self._between(base, base)
        slope = k * x ** (k - 1) + (3 * math.comb(k, 3) * x ** (k - 3) * variance if k > 2 else 0)
        return Averaged(x**k + math.comb(k, 2) * x ** (k - 2) * variance, combined((slope, base)))

    def _secant(self, node: sp.Expr, parts: list[Averaged]) -> Averaged:
        """Only the first argument is noisy. The two points keep within the function's domain."""
        x, others = parts[0].mean, [part.mean for part in parts[1:]]
        width = fn.Sqrt(self._variance(parts[0]) + (_RELATIVE_WIDTH * x) ** 2)
        if node.is_Pow or isinstance(node, fn.Log):
            width = fn.Min(width, fn.Abs(x) / 2)
        below, above = x - width, x + width
        if isinstance(node, fn.Sqrt | fn.Power):
            below = fn.Max(below, 0)
        elif isinstance(node, fn.Asin | fn.Acos):
            below, above = fn.Max(below, -1), fn.Min(above, 1)
        low, high = node.func(below, *others), node.func(above, *others)
        rest = tangent(node, [Averaged(x, {}), *parts[1:]])
        return Averaged((low + high) / 2, combined(((high - low) / (2 * width), parts[0]), (1, rest)))

    def _smoothed(self, margin: Averaged) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        """The chance that it is positive, its density at zero, and E max(margin, 0) - max(E margin, 0).

        These are for the triweight law, which is close to the Gaussian and leaves a far kink untouched.
        """
        variance = self._variance(margin)
        reach = 3 * fn.Sqrt(variance)
        t = fn.Max(fn.Min(margin.mean / reach, 1), -1)
        chance = sp.S.Half + t * (35 - t**2 * (35 - t**2 * (21 - 5 * t**2))) / 32
        density = fn.Where(variance - _LEAST_VARIANCE, 35 * (1 - t**2) ** 3 / (32 * reach), 0)
        far = fn.Abs(t)
        return chance, density, reach * (1 - far) ** 5 * (35 + far * (47 + far * (25 + 5 * far))) / 256

    def _extreme(self, node: sp.Expr, first: Averaged, second: Averaged) -> Averaged:
        sign = 1 if isinstance(node, fn.Max) else -1
        lead = Averaged(sign * (first.mean - second.mean), combined((sign, first), (-sign, second)))
        chance, _, excess = self._smoothed(lead)
        return Averaged(
            node.func(first.mean, second.mean) + sign * excess,
            combined((chance, first), (1 - chance, second)),
        )

    def _blend(self, margin: Averaged, above: Averaged, below: Averaged) -> Averaged:
        chance, density, _ = self._smoothed(margin)
        jump = Averaged(above.mean - below.mean, combined((1, above), (-1, below)))
        mean = chance * above.mean + (1 - chance) * below.mean + density * self._between(margin, jump)
        return Averaged(mean, combined((chance, above), (1 - chance, below), (density * jump.mean, margin)))


def combined(*terms: tuple[sp.Expr | int, Averaged]) -> Slopes:
    found = defaultdict(list)
    for weight, part in terms:
        for state, slope in part.slopes.items():
            found[state].append(weight * slope)
    return {state: sp.Add(*parts) for state, parts in found.items()}


def tangent(node: sp.Expr, parts: list[Averaged], rules: Mapping[type, Partials] | None = None) -> Averaged:
    """`rules` replaces the partial derivatives of chosen functions."""
    means = [part.mean for part in parts]
    partials: tuple[sp.Expr | int, ...]
    if node.is_Pow:
        partials = node.exp * means[0] ** (node.exp - 1), 0
    else:
        partials = (rules or {}).get(type(node), type(node).partials)(*means)
    return Averaged(node.func(*means), combined(*zip(partials, parts, strict=True)))


def _choice(margin: Averaged, above: Averaged, below: Averaged) -> Averaged:
    """The branch that the mean takes, since the other may be undefined."""
    states = {*above.slopes, *below.slopes}
    slopes = {
        i: fn.Where(margin.mean, above.slopes.get(i, 0), below.slopes.get(i, 0)) for i in sorted(states)
    }
    return Averaged(fn.Where(margin.mean, above.mean, below.mean), slopes)


def _may_be_undefined(node: sp.Expr) -> bool:
    return isinstance(node, _PARTIAL) or bool(node.is_Pow and node.exp < 0)
