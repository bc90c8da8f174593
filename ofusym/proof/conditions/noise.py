"""SS' is bounded and uniformly positive definite."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, permutations

import sympy as sp
from flint import fmpq
from sympy.combinatorics import Permutation

from ofusym.language.model import Requirement
from ofusym.proof import verdicts
from ofusym.proof.arithmetic import algebra, exact, intervals, paths, signs
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import at_point
from ofusym.proof.budget import tick
from ofusym.proof.matrices.certificates import certify
from ofusym.proof.matrices.family import Family, Matrix
from ofusym.proof.matrices.norms import euclidean
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, at_least, at_most, first_failure, proved, refuted, undecided

_EXPANDED = 4  # the most states for which a determinant is written out


def noise(system: System) -> Verdict:
    rows = list(system.noise_rows.values())
    draws = sorted({k for row in rows for k in row})
    everywhere = verdicts.at({})
    for x, row in system.noise_rows.items():
        if not row:
            return refuted(f"no noise reaches {x.name} directly, so SS' is singular {{}}", everywhere)
    if len(draws) < len(rows):
        return refuted("there are fewer noises than states, so SS' is singular {}", everywhere)
    failure = first_failure(system.noise.bounds())
    if failure and failure.is_refuted:
        return failure
    gram = _gram(rows)
    if not failure and (least := _least_eigenvalue(system, gram)) > 0:
        low, high = at_least(least), at_most(_greatest_eigenvalue(system, gram))
        return proved(f"the eigenvalues of SS' lie in [{low:g}, {high:g}]", low=low, high=high)
    return next(
        _degeneracies(system, gram, draws), failure or undecided("could not keep SS' away from singular")
    )


def _gram(rows: list[dict[int, sp.Expr]]) -> Matrix:
    gram = {}
    for i, j in combinations_with_replacement(range(len(rows)), 2):
        tick()
        if shared := sorted(rows[i].keys() & rows[j].keys()):
            gram[i, j] = gram[j, i] = sp.Add(*(rows[i][k] * rows[j][k] for k in shared))
    return gram


def _greatest_eigenvalue(system: System, gram: Matrix) -> fmpq:
    """By Gershgorin's discs."""
    sums = [intervals.ZERO] * len(system.states)
    for (i, _), entry in gram.items():
        sums[i] += abs(system.domain.range(entry))
    return max(row.high for row in sums)


def _least_eigenvalue(system: System, gram: Matrix) -> fmpq:
    """A lower bound; zero if none is found."""
    size, domain = len(system.states), system.domain
    if len(gram) == size:
        return min(domain.range(entry).low for entry in gram.values())
    greatest = _greatest_eigenvalue(system, gram)
    if not 0 < greatest < intervals.LIMIT:
        return fmpq(0)
    # If I - h·SS' has norm at most 1 - h·c, then no eigenvalue of SS' is below c.
    family = Family({position: -entry for position, entry in gram.items()}, size, domain)
    if found := certify(family, euclidean(size), intervals.decimal_below(1 / greatest, 1)):
        return found.rate
    if size > _EXPANDED:
        return fmpq(0)
    volume = domain.range(_volume(system, gram) ** (2 if _is_square(system) else 1))
    return (volume / intervals.exactly(greatest) ** (size - 1)).low


def _is_square(system: System) -> bool:
    return len({k for row in system.noise_rows.values() for k in row}) == len(system.states)


def _volume(system: System, gram: Matrix) -> sp.Expr:
    """The determinant of S if that is square, or else of SS'."""
    rows = list(system.noise_rows.values())
    column = {k: j for j, k in enumerate(sorted({k for row in rows for k in row}))}
    matrix = (
        {(i, column[k]): s for i, row in enumerate(rows) for k, s in row.items()}
        if _is_square(system)
        else gram
    )
    terms = (
        Permutation(order).signature() * sp.Mul(*(matrix.get(position, 0) for position in enumerate(order)))
        for order in permutations(range(len(rows)))
    )
    determinant = sp.Add(*terms)
    return algebra.if_small(algebra.expanded, determinant, determinant) if determinant.is_Add else determinant


def _degeneracies(system: System, gram: Matrix, draws: list[int]) -> Iterator[Verdict]:
    space, size = system.space, len(system.states)
    measures = {
        f"the noise on {x.name} vanishes": next(iter(row.values())) if len(row) == 1 else gram[i, i]
        for i, (x, row) in enumerate(system.noise_rows.items())
    }
    if 1 < size <= _EXPANDED:
        measures["SS' is singular"] = _volume(system, gram)
    for claim, measure in measures.items():
        if system.domain.range(measure).sign:
            continue
        if points := signs.violation(Requirement(measure, "nonzero"), space):
            yield refuted(f"{claim} {{}}", verdicts.located(points))
        for path in paths.candidates([measure], space):
            if path.tail()(measure).limit.is_zero:
                yield refuted(f"{claim} in the limit, {{}}", verdicts.along(path))
    for point in space.typical_points(symbols(*system.noise.expressions)) if size <= 50 else ():
        rewrite, values = Rewrite(point), at_point({})
        rows = enumerate(system.noise_rows.values())
        entries = {(i, draws.index(k)): values(rewrite(s)) for i, row in rows for k, s in row.items()}
        if all(entry.is_point for entry in entries.values()):
            matrix = exact.dense(
                {position: entry.low for position, entry in entries.items()}, size, len(draws)
            )
            if matrix.rank() < size:
                yield refuted("SS' is singular {}", verdicts.at(point))
