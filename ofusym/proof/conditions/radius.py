"""How far a contracting state can stray from its start x₀.

Let W = V(x - x₀), b >= V(f(x₀)), c the rate and N the expected number of events. For a quadratic
norm let τ >= tr(S'PS). With λ = c/4τ, Jensen's inequality keeps log E exp(λW²) below λ·(2b²/c² + 2τ/c)
at every event, so with probability 1 - δ, throughout,

    W² <= 2b²/c² + (2 + 4·log(N/δ))·τ/c.

For a sum or a maximum, each of the n entries of TSξ stays within sqrt(2·log(2nN/δ)) standard
deviations, which bounds V(Sξ) by some ν, and then W <= (b + ν/sqrt(eps))/c.

The first bound also holds for the equation's own flow, if there are no walls: by Itô's formula
U = exp(λW²) has a drift of at most λU·(b²/c + τ - cW²/2), and Jensen's inequality does the rest.
"""

import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic import intervals
from ofusym.proof.arithmetic.evaluation import constant_range, to_sympy
from ofusym.proof.arithmetic.intervals import ONE, Interval, exactly, from_float, total
from ofusym.proof.matrices.certificates import Certificate
from ofusym.proof.matrices.norms import Polyhedral
from ofusym.proof.system import System
from ofusym.proof.verdicts import at_most


def radius(system: System, certificate: Certificate, horizon: float, delta: float) -> float | None:
    """A bound on the distance of every state from its start; None if the drift or the noise is unbounded."""
    if not system.noise.defined.is_proved:
        return None
    norm, rate, bound = certificate.norm, exactly(certificate.rate), system.domain.range
    eps, two = constant_range(system.eps), exactly(2)
    odds = (exactly(from_float(horizon)) / eps + ONE) / exactly(from_float(delta))
    rows = list(system.noise_rows.values())
    columns = [[row.get(k, sp.S.Zero) for row in rows] for k in range(len(system.model.draws))]
    push = bound(norm.of(system.at_start))
    if isinstance(norm, Polyhedral):
        kick = _deviations(system, norm, columns) * intervals.sqrt(
            two * intervals.log(exactly(2 * norm.size) * odds)
        )
        distance = (push + kick / intervals.sqrt(eps)) / rate
    else:
        trace = total(bound(norm.powered(column)) for column in columns)
        distance = intervals.sqrt(
            two * (push / rate) ** 2 + (two + exactly(4) * intervals.log(odds)) * trace / rate
        )
    distance *= exactly(norm.reach())
    least = min(distance.high, _room(system))
    return at_most(least) if least < intervals.LIMIT else None


def _room(system: System) -> fmpq:
    """The furthest that the declared ranges let a state go from its start."""
    states = system.model.states
    if any(state.low == -sp.oo or state.high == sp.oo for state in states):
        return intervals.LIMIT
    return max(constant_range(gap).high for s in states for gap in (s.high - s.start, s.start - s.low))


def _deviations(system: System, norm: Polyhedral, columns: list[list[sp.Expr]]) -> Interval:
    """The sum or the maximum of the standard deviations of the entries of TSξ."""
    sizes = [
        system.domain.length(
            [sp.Add(*(to_sympy(c) * column[j] for j, c in row.items())) for column in columns]
        )
        for row in norm.rows
    ]
    return total(sizes) if norm.is_sum else intervals.hull(sizes)
