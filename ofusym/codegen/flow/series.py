"""A first try at a step: the moments as Taylor series in time, from derivatives at the start alone.

With the generator L, the mean is Σ t^r/r! L^r x. The covariance's coefficients obey

    C_r = L C_(r-1) + Σ_s binomial(r - 1, s) ∇(L^s x) S S' ∇(L^(r-1-s) x)'.

The series is accepted only if its rates at the end are the true ones there. Nothing has to wait for that
test, so a short step of a small model costs little more than Euler's. Any other goes to `runtime.flow`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.recorder import operations
from ofusym.language import functions as fn
from ofusym.language.calculus import Differentiator, Partials, Substitution
from ofusym.runtime.flow.control import OF_MOVE, OF_NOISE, OF_STATE, TINY
from ofusym.runtime.step import RANK_TOLERANCE

# The third order passes steps of up to a tenth of a time constant, and the fourth twice that.
_LEAST_ORDER, _MOST_ORDER = 3, 4
# Operations in the series. Each order at least doubles them, and more would take over a second to compile.
_MOST_OPERATIONS = 250
_MOST_PRODUCTS = 16  # of J and P: past those of two states, the series would be too long anyway
# These spare the derivatives a second function. What they lose in the far tails is too small to matter.
_RULES: dict[type, Partials] = {
    fn.Tanh: lambda x: (1 - fn.Tanh(x) ** 2,),
    fn.Sigmoid: lambda x: (fn.Sigmoid(x) * (1 - fn.Sigmoid(x)),),
}
# The defect gives the error itself, where the tolerances expect an estimate that is ten times too large.
_CAUTION = 10


class Trial(NamedTuple):
    moments: list[sp.Expr]
    slack: sp.Expr  # positive if they are accurate


class Series:
    def __init__(self, moments: Moments, terms: list[list[sp.Expr]]) -> None:
        self._moments, self._terms = moments, terms

    @classmethod
    def of(cls, moments: Moments) -> "Series | None":
        """None for equations that are exact anyway, too large, or can jump unseen between the two ends."""
        if moments.is_linear or moments.has_jumps or len(moments.products) > _MOST_PRODUCTS:
            return None
        # Noise takes two more orders to show in the variance of each state that it has to pass through.
        delay, expansion, terms = 2 * int(moments.depths.max()), Expansion(moments), list[list[sp.Expr]]()
        size = 0
        while len(terms) < _MOST_ORDER + delay and 2 * size <= _MOST_OPERATIONS:
            longer = [*terms, expansion.next_terms()]
            if (
                size := operations([term for row in longer for term in row], _MOST_OPERATIONS)
            ) <= _MOST_OPERATIONS:
                terms = longer
        return cls(moments, terms) if len(terms) >= _LEAST_ORDER + delay else None

    def after(self, time: sp.Expr) -> Trial:
        moments, order = self._moments, len(self._terms)
        weights = [time**r / math.factorial(r) for r in range(order + 1)]
        columns = list(zip(*self._terms, strict=True))
        values = [
            sp.Add(*(weight * term for weight, term in zip(weights[1:], column, strict=True)))
            for column in columns
        ]
        rates, slopes = moments.rates_at(values)
        parts, entries = [[rate] for rate in rates], list(slopes.values())
        for target, entry, source in moments.products.tolist():
            parts[target].append(entries[entry] * values[source])
        scales = []
        for i, state in enumerate(moments.states):
            noise = fn.Sqrt(fn.Abs(values[moments.places[i, i]])) if i in moments.noisy else 0
            exact = exactly(OF_MOVE) * fn.Abs(values[i]) + exactly(OF_STATE) * fn.Abs(state)
            scales.append(noise + exact / exactly(OF_NOISE) + exactly(TINY))
        allowed = [*scales, *(2 * scales[i] * scales[k] for i, k in moments.pairs)]
        slacks = []
        for limit, column, own in zip(allowed, columns, parts, strict=True):
            defect = sp.Add(*own, *(-weight * term for weight, term in zip(weights, column, strict=False)))
            slacks.append(limit - exactly(_CAUTION / (OF_NOISE * (order + 1))) * time * fn.Abs(defect))
        return Trial(values, least(slacks))

    def next_states(self, time: sp.Expr, draws: Sequence[sp.Symbol]) -> Trial:
        """Before any wall, by Cholesky's factor of the covariance."""
        (values, slack), moments = self.after(time), self._moments
        moves = [[state, shift] for state, shift in zip(moments.states, values, strict=False)]
        factor: dict[tuple[int, int], sp.Expr] = {}
        inverse: dict[int, sp.Expr] = {}
        for i, k in moments.pairs:
            whole = values[moments.places[i, k]]
            left = sp.Add(
                whole, *(-factor[i, j] * factor[k, j] for j in range(k) if {(i, j), (k, j)} <= factor.keys())
            )
            if i == k:
                factor[i, i] = fn.Sqrt(fn.Max(left, 0))
                inverse[i] = fn.Where(left - exactly(RANK_TOLERANCE) * fn.Abs(whole), 1 / factor[i, i], 0)
            else:
                factor[i, k] = left * inverse[k]
            moves[i].append(factor[i, k] * draws[moments.noisy.index(k)])
        return Trial([sp.Add(*parts) for parts in moves], slack)


class Expansion:
    """Yields the coefficients of each order in turn."""

    def __init__(self, moments: Moments) -> None:
        present = moments.present
        unwalled = Substitution({read: moments.present[i] for i, read in moments.read.items()})
        self._moments, self._index = moments, {symbol: i for i, symbol in present.items()}
        self._differentiate = Differentiator(list(present.values()), _RULES)
        self._at_start = Substitution({symbol: moments.states[i] for i, symbol in present.items()})
        self._drifts = [unwalled(drift) for drift in moments.drifts]
        lower = {pair: unwalled(spread) for pair, spread in moments.spreads.items()}
        self._spreads = lower | {(k, i): spread for (i, k), spread in lower.items()}
        self._means: list[sp.Expr] = []
        self._covariances = [sp.S.Zero] * len(moments.pairs)
        self._gradients = [[{i: sp.S.One} for i in range(len(self._drifts))]]

    def _gradient(self, expression: sp.Expr) -> dict[int, sp.Expr]:
        return {self._index[symbol]: slope for symbol, slope in self._differentiate(expression).items()}

    def _generate(self, expression: sp.Expr) -> sp.Expr:
        terms = []
        for i, slope in self._gradient(expression).items():
            terms.append(self._drifts[i] * slope)
            if (i, i) in self._spreads:
                terms += [
                    self._spreads.get((i, k), 0) * bend / 2 for k, bend in self._gradient(slope).items()
                ]
        return sp.Add(*terms)

    def _spread(self, left: dict[int, sp.Expr], right: dict[int, sp.Expr]) -> sp.Expr:
        return sp.Add(
            *(
                a * self._spreads[i, k] * b
                for i, a in left.items()
                for k, b in right.items()
                if (i, k) in self._spreads
            )
        )

    def second_order(self) -> tuple[list[sp.Expr], list[sp.Expr], list[dict[int, sp.Expr]]]:
        """f, L f and the rows of J, with no covariance."""
        rows = [{k: self._at_start(slope) for k, slope in self._gradient(f).items()} for f in self._drifts]
        return (
            [*map(self._at_start, self._drifts)],
            [self._at_start(self._generate(f)) for f in self._drifts],
            rows,
        )

    def next_terms(self) -> list[sp.Expr]:
        if self._means:
            self._gradients.append(list(map(self._gradient, self._means)))
        self._means = list(map(self._generate, self._means)) or self._drifts
        gradients, last = self._gradients, len(self._gradients) - 1
        self._covariances = [
            sp.Add(
                self._generate(before),
                *(
                    math.comb(last, s) * self._spread(gradients[s][i], gradients[last - s][k])
                    for s in range(last + 1)
                ),
            )
            for before, (i, k) in zip(self._covariances, self._moments.pairs, strict=True)
        ]
        return [self._at_start(term) for term in (*self._means, *self._covariances)]


def least(values: list[sp.Expr]) -> sp.Expr:
    half = len(values) // 2
    return fn.Min(least(values[:half]), least(values[half:])) if half else values[0]


def exactly(value: float) -> sp.Expr:
    return sp.Rational(repr(value))
