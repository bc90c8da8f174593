"""A change that is a quadratic form far out, beside a function that is one too."""

import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.evaluation import to_fmpq, to_sympy
from ofusym.proof.budget import tick
from ofusym.proof.matrices.certificates import certify, tiny_step
from ofusym.proof.matrices.family import Family, Matrix
from ofusym.proof.matrices.norms import Quadratic
from ofusym.proof.matrices.shapes import Growth
from ofusym.proof.regularity import Domain


def decay_rate(change: sp.Expr, square: sp.Expr, growth: Growth, domain: Domain) -> fmpq | None:
    """Some c > 0 such that change <= -c'·square far out, for all c' < c."""
    rest, damped = growth.damping(change)
    form, metric = growth.quadratic_part(rest), growth.quadratic_part(algebra.expanded(square))
    if form is None or not metric or not all(entry.is_Rational for entry in metric.values()):
        return None
    size = len(domain.unbounded)
    norm = Quadratic({position: to_fmpq(entry) for position, entry in metric.items()}, size)
    total = sum((domain.range(entry).size for entry in (*form.values(), *metric.values())), fmpq(0))
    # What was dropped is below any multiple of -x², give or take a constant.
    steep = {(i, i): form.get((i, i), 0) - 1000 * to_sympy(total) for i in damped}
    family = Family(_in_metric(norm, {**form, **steep}), size, domain)
    found = certify(family, norm, tiny_step(family), polish=False)
    return found.rate if found else None


def _in_metric(norm: Quadratic, form: Matrix) -> Matrix:
    """P⁻¹B, under which the norm decays at the best rate c with x'Bx <= -c·x'Px."""
    parts: dict[tuple[int, int], list[sp.Expr]] = {}
    for (i, k), weight in norm.inverse.items():
        tick()
        for j in (j for j in range(norm.size) if (k, j) in form):
            parts.setdefault((i, j), []).append(to_sympy(weight) * form[k, j])
    return {position: sp.Add(*terms) for position, terms in parts.items()}
