"""Sampling a very short step with no covariance to build, when each state has a steady noise of its own.

To second order the shift is t f + t²/2 (J f + ½ Σ s² f″), and the noise is Cholesky's factor of
t S S' + t²/2 (J S S' + S S' J'). The cost grows only with the entries of J, as that of Euler's step does.
"""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.flow.series import Expansion, Trial, exactly, least
from ofusym.language import functions as fn
from ofusym.language.calculus import Substitution
from ofusym.runtime.flow.control import OF_NOISE

# The most that a row of t*J may sum to, in units of the noise. The deviations are then right to 1e-4.
SHORT = 0.025


def suits(moments: Moments) -> bool:
    sources = moments.sources
    is_own = bool((sources.sum(axis=1) == 1).all() and (sources.sum(axis=0) <= 1).all())
    return is_own and moments.has_steady_noise and bool(moments.is_moving.all()) and not moments.has_jumps


def is_short(slopes: np.ndarray, noise: np.ndarray, time: float) -> bool:
    """For a step with this J and S."""
    sizes = np.abs(noise).sum(axis=1)
    return bool((time * np.abs(slopes) @ sizes < SHORT * sizes).all())


def short_step(moments: Moments, time: sp.Expr, draws: Sequence[sp.Symbol]) -> Trial:
    """Its slack is positive if J is small, and the drift at the state reached is as J predicts."""
    expansion, root = Expansion(moments), fn.Sqrt(time)
    drifts, bends, slopes = expansion.second_order()
    sizes = [fn.Sqrt(moments.spreads[i, i]) for i in range(len(drifts))]
    changes = [
        [time * drift, time**2 / 2 * bend, root * size * draw]
        for drift, bend, size, draw in zip(drifts, bends, sizes, draws, strict=True)
    ]
    for i, row in enumerate(slopes):
        for k, slope in row.items():
            later, earlier = max(i, k), min(i, k)
            changes[i].append(time**3 / 6 * slope * bends[k])
            changes[later].append(time * root / 2 * sizes[k] ** 2 / sizes[earlier] * slope * draws[earlier])
    moves = [sp.Add(*parts) for parts in changes]
    ends = [state + move for state, move in zip(moments.states, moves, strict=True)]
    at_end, slacks = Substitution({moments.present[i]: end for i, end in enumerate(ends)}), []
    for i, row in enumerate(slopes):
        predicted = sp.Add(drifts[i], *(slope * moves[k] for k, slope in row.items()))
        slacks.append(exactly(2 * OF_NOISE) * sizes[i] - root * fn.Abs(at_end(moments.drifts[i]) - predicted))
        slacks.append(
            exactly(SHORT) * sizes[i] - sp.Add(*(time * sizes[k] * fn.Abs(slope) for k, slope in row.items()))
        )
    return Trial(ends, least(slacks))
