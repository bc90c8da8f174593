"""The expected change of a function of the state: over one step, and per unit time in the limit."""

import math
from collections.abc import Sequence

import sympy as sp

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import Rewrite
from ofusym.proof.arithmetic.evaluation import to_sympy
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.budget import tick
from ofusym.proof.matrices.norms import Norm
from ofusym.proof.system import System


def generator(system: System, function: sp.Expr) -> sp.Expr:
    """f·∇V + ½ tr(SS'∇²V)."""
    slopes, rows, terms = Slopes(system.states), system.far_noise, []
    for x, slope in slopes(function).items():
        terms.append(system.far_velocity[x] * slope)
        for y, curvature in slopes(slope).items():
            tick()
            terms += [rows[x][k] * rows[y][k] * curvature / 2 for k in rows[x].keys() & rows[y].keys()]
    return sp.Add(*terms)


def polynomial_change(system: System, polynomial: sp.Expr) -> sp.Expr:
    """E V(x') - V(x), without the walls, from the moments of a Gaussian."""
    draws = [sp.Dummy() for _ in system.model.draws]
    noisy = {
        x: system.mean[x] + sp.Add(*(s * draws[k] for k, s in row.items()))
        for x, row in system.far_noise.items()
    }
    terms, is_draw = [-polynomial], set(draws).__contains__
    for monomial, coefficient in algebra.expand(Rewrite(noisy)(polynomial)).items():
        tick()
        exponents = {draw: k for draw, k in algebra.powers(monomial).items() if is_draw(draw)}
        if all(k % 2 == 0 for k in exponents.values()):
            moments = (
                math.prod(range(1, k, 2)) * system.eps ** (k // 2) / draw**k for draw, k in exponents.items()
            )
            terms.append(sp.Mul(to_sympy(coefficient), monomial, *moments))
    return sp.Add(*terms)


def landing(system: System, variables: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """The mean of the next state after clipping. A mirror changes a size by at most a constant."""

    def clipped(x: sp.Symbol) -> sp.Expr:
        axis = system.space.axes[x]
        return (
            fn.Max(system.mean[x], axis.low) if axis.open_sides == [1] else fn.Min(system.mean[x], axis.high)
        )

    return [clipped(x) if system.walls.get(x) == "clipped" else system.mean[x] for x in variables]


def size_change_bound(system: System, x: sp.Symbol) -> sp.Expr:
    """Bounds E|x'| - |x|: by Mills' ratio, E|m + sξ| <= |m| + 2s·φ(z)/(1 + z²), where z = m/s."""
    variance = system.eps * sp.Add(*(scale**2 for scale in system.far_noise[x].values()))
    squared = system.mean[x] ** 2 / variance
    overshoot = sp.Rational(4, 5) * fn.Sqrt(variance) * fn.Exp(-squared / 2) / (1 + squared)
    return fn.Abs(system.mean[x]) + overshoot - fn.Abs(x)


def norm_change_bound(system: System, norm: Norm, variables: Sequence[sp.Symbol]) -> sp.Expr:
    """Up to a constant, bounds (E‖x'‖²)^½ - ‖x‖, by Minkowski's inequality."""
    rows = [system.far_noise[x] for x in variables]
    kicks = (norm.of([row.get(k, sp.S.Zero) for row in rows]) for k in {k for row in rows for k in row})
    return norm.of(landing(system, variables)) + fn.Sqrt(system.eps) * sp.Add(*kicks) - norm.of(variables)
