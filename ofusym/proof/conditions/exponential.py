"""One unbounded state with a less than linear pull, as in a queue: no power of |x| falls at a fixed rate.

If far out the inward drift is at least m and the noise at most s, then V = cosh(λx) changes by the
factor exp(-eps·g) at most, with g = λm - λ²s²/2, and falls at the rate g in the limit.
"""

import sympy as sp
from flint import fmpq

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import intervals
from ofusym.proof.arithmetic.evaluation import to_fmpq, to_sympy
from ofusym.proof.arithmetic.intervals import HALF, ONE, Interval, exactly, hull, total
from ofusym.proof.arithmetic.series import LINEAR
from ofusym.proof.conditions.escape import far_out
from ofusym.proof.system import System
from ofusym.proof.verdicts import number


def _pull_and_variance(system: System) -> tuple[Interval, Interval] | None:
    if len(system.domain.unbounded) != 1:
        return None
    (x,) = system.domain.unbounded
    tails = {side: far_out(system, x, side, {}) for side in system.space.axes[x].open_sides}
    pull = hull(tail(-side * system.velocity[x]).span for side, tail in tails.items())
    variance = hull(
        total(tail(s).span ** 2 for s in system.noise_rows[x].values()) for tail in tails.values()
    )
    if not (
        variance.is_finite
        and pull.low > 0
        and all(t(system.velocity[x]).is_below(LINEAR) for t in tails.values())
    ):
        return None
    return pull if pull.is_finite else exactly(min(pull.low, max(variance.high, fmpq(1)))), variance


def _decay(pull: Interval, variance: Interval, steepness: fmpq) -> fmpq:
    return (exactly(steepness) * pull - HALF * exactly(steepness) ** 2 * variance).low


def propose(system: System) -> tuple[str, fmpq] | None:
    """A line to paste, and its g."""
    if (found := _pull_and_variance(system)) is None:
        return None
    pull, variance = found
    steepness = intervals.decimal_below(pull.low / variance.high if variance.high else fmpq(1), 2)
    line = f"lyapunov = cosh({number(to_sympy(steepness))}*{system.domain.unbounded[0].name})"
    return (line, decay) if (decay := _decay(pull, variance, steepness)) > 0 else None


def judge(system: System, lyapunov: sp.Expr) -> fmpq | None:
    """The g of a V that is cosh(λx), or exp(λx) on a half-line, if that is positive."""
    if not isinstance(lyapunov, fn.Cosh | fn.Exp) or (found := _pull_and_variance(system)) is None:
        return None
    steepness, x = lyapunov.args[0].as_coeff_Mul(rational=True)
    if x != system.domain.unbounded[0]:
        return None
    if isinstance(lyapunov, fn.Exp) and system.space.axes[x].open_sides != [sp.sign(steepness)]:
        return None
    return decay if (decay := _decay(*found, abs(to_fmpq(steepness)))) > 0 else None


def in_steps(system: System, decay: fmpq, in_limit: bool) -> fmpq:
    step = exactly(system.step)
    return decay if in_limit else (exactly(decay) / (ONE + step * exactly(decay))).low
