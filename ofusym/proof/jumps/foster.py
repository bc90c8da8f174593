"""Foster's condition: V -> ∞, and outside some ball V falls by at least a constant in unit time.

Its mean rise inside the ball must be finite, which a draw with a long tail could prevent. Then events cannot
explode, and the state returns to that ball in a finite mean time.

No V works if, for some parameters and actions, a linear U does not fall on average wherever it is large,
while the variance that it gains in unit time is at most K*(1 + U). From a height h, U then takes a time of
order h to come down, with a chance that does not depend on h. So a finite mean time of return would give
its peak a finite mean. That peak dominates the stopped submartingale, so by optional stopping U could not
come down at all.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import sympy as sp

from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Walk
from ofusym.proof import verdicts
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import Enclosure
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.arithmetic.space import Axis, Point, Space
from ofusym.proof.budget import GaveUp, optional
from ofusym.proof.conditions import cones
from ofusym.proof.jumps import search
from ofusym.proof.jumps.changes import Changes
from ofusym.proof.jumps.process import Process, is_nonnegative
from ofusym.proof.jumps.rates import faces, on_face
from ofusym.proof.lazy import lazy
from ofusym.proof.regularity import Domain
from ofusym.proof.verdicts import Verdict, proved, refuted

_MOST_QUADRATIC = 5  # unbounded states, as for the cones
_FAR = 2**30
_TAME = fn.Where, fn.Min, fn.Max, fn.Abs, fn.Sqrt


class Foster:
    def __init__(self, changes: Changes) -> None:
        self._changes, self._process = changes, (process := changes.process)
        self._space, self._unbounded = process.space, process.domain.unbounded
        axes = process.space.axes
        self._half_lines = [x for x in self._unbounded if len(axes[x].open_sides) == 1]
        self._whole = [
            s.symbol for s in process.model.states if s.is_whole and axes[s.symbol].open_sides == [1]
        ]
        # Each state's distance from its one end, or else the state itself.
        self._sizes = {x: x for x in self._unbounded}
        for x in self._half_lines:
            self._sizes[x] = axes[x].open_sides[0] * (x - _end(axes[x]))

    @lazy
    def _unwalled(self) -> set[sp.Symbol]:
        """The states on which no wall ever acts."""
        process = self._process
        closed = {i: {-1, 1} - set(self._space.axes[x].open_sides) for i, x in enumerate(process.states)}
        ends = [(i, side) for i, sides in closed.items() for side in sides if (i, side) not in process.ends]
        return set(process.states) - {
            process.states[end[0]] for end in ends if not process.unsteered.keeps(end)
        }

    @lazy
    def _sample(self) -> search.Sample:
        return search.distant(self._space, self._unbounded)

    def _require_plain_steps(self) -> None:
        if self._changes.is_followed and not self._unwalled >= set(self._unbounded) & set(
            self._process.flowing
        ):
            raise GaveUp("on a fixed clock, a state that meets a wall cannot be followed")

    def proof(self) -> Verdict | None:
        self._require_plain_steps()
        for function in self._functions():
            change = self._changes.of(function)
            if _HasMoments(self._process)(change) and self._falls(change):
                text = str(function.replace(lambda n: n.is_Rational, _shown)).replace("**", "^")
                return proved(f"far out, V = {text} falls by at least a constant")
        return None

    def _functions(self) -> Iterator[sp.Expr]:
        """Each tends to infinity, and no wall can raise it."""
        process, sizes, own = self._process, self._sizes, self._process.lyapunov_anywhere
        is_smooth = own is not None and (Degree(process.states)(own) < np.inf or not process.flowing)
        if own is not None and is_smooth and symbols(own) <= self._unwalled and not self._changes.is_followed:
            assert process.lyapunov
            if process.lyapunov.defined.is_proved and cones.tends_to_infinity(own, process.domain):
                yield own
        linear = [x for x in self._half_lines if x in self._unwalled]
        plain = [size if x in linear else size**2 for x, size in sizes.items()]
        yield from self._weighted(plain, [])
        if (timed := [term / self._decay(x) for x, term in zip(sizes, plain, strict=True)]) != plain:
            yield from self._weighted(timed, [])
        pairs = (
            [] if self._changes.is_followed else combinations([x for x in sizes if x in self._unwalled], 2)
        )
        if len(sizes) <= _MOST_QUADRATIC and ((crossed := [sizes[x] * sizes[y] for x, y in pairs]) or linear):
            for function in self._weighted([size**2 for size in sizes.values()], crossed):
                if cones.tends_to_infinity(function, process.domain):
                    yield function

    def _decay(self, x: sp.Symbol) -> sp.Expr:
        """The rate at which a state decays, if parameters alone set it, and otherwise one."""
        process = self._process
        decay = -Slopes([x])(process.velocity[x]).get(x, sp.S.Zero)
        is_plain = symbols(decay) and symbols(decay) <= {p.symbol for p in process.model.parameters}
        values = process.domain.range(decay)
        return decay if is_plain and values.sign > 0 and values.is_finite else sp.S.One

    def _weighted(self, own: list[sp.Expr], crossed: list[sp.Expr]) -> Iterator[sp.Expr]:
        """Sums with a positive weight on each of `own`, which a linear program chooses."""
        if len(terms := own + crossed) == 1:
            yield terms[0]
            return
        rows = np.vstack(
            [
                -search.table([self._changes.of(term) for term in terms], self._sample),
                np.eye(len(own), len(terms)),
                *([search.table(terms, self._sample)] if crossed else []),
            ]
        )
        rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
        margin, weights = search.widest_margin(rows, [False] * len(own) + [True] * len(crossed))
        for exact in search.rounded(weights) if margin > 0 else ():
            if min(exact[: len(own)]) > 0:
                yield sp.Add(*(weight * term for weight, term in zip(exact, terms, strict=True)))

    def _falls(self, change: sp.Expr) -> bool:
        """Whole states are taken at their low ends and beyond them in turn, which settles what can happen."""
        if self._falls_linearly(change):
            return True
        if len(self._unbounded) > _MOST_QUADRATIC:
            return False
        for face in faces(self._space, self._whole, 1):
            domain = Domain(face, self._process.states, [])
            if domain.unbounded and not cones.decay_rate(on_face(face)(change), sp.S.One, domain):
                return False
        return True

    def _falls_linearly(self, change: sp.Expr) -> bool:
        if len(self._half_lines) < len(self._unbounded) or Degree(self._unbounded)(change) != 1:
            return False
        domain, slopes = self._process.domain, Slopes(self._unbounded)(change)
        outward = (self._space.axes[x].open_sides[0] * slopes.get(x, sp.S.Zero) for x in self._unbounded)
        rest = Rewrite({x: _end(self._space.axes[x]) for x in self._unbounded})(change)
        return all(domain.supremum(slope) < 0 for slope in outward) and domain.range(rest).is_finite

    def refutation(self, free: list[sp.Symbol]) -> Verdict | None:
        """The `free` variables may be set. The claim must hold for all values of the others."""
        self._require_plain_steps()
        groups = [{x: side} for x in self._unbounded for side in self._space.axes[x].open_sides]
        if len(self._half_lines) > 1:
            groups.append({x: self._space.axes[x].open_sides[0] for x in self._half_lines})
        for sides in groups:
            with optional():
                if found := self._rises(sides, free):
                    return found
        return None

    def _rises(self, sides: dict[sp.Symbol, int], free: list[sp.Symbol]) -> Verdict | None:
        sample = {x: values[:256] for x, values in self._sample.items()}
        is_far = np.any([side * sample[x] > 1e5 for x, side in sides.items()], axis=0)
        if not is_far.any():
            return None
        sample = {x: values[is_far] for x, values in sample.items()}
        changes = [self._changes.of(side * x) for x, side in sides.items()]
        point, weights = search.worst_case(changes, self._space, free, sample)
        for exact in search.rounded(weights):
            used = {
                x: side * weight for (x, side), weight in zip(sides.items(), exact, strict=True) if weight > 0
            }
            if self._never_falls(used, point):
                start = {x: self._space.axes[x].typical()[1] for x in used}
                ray = Path(start | point, {x: (sp.sign(weight), 1) for x, weight in used.items()})
                names = " + ".join(
                    f"{_shown(weight)}*{x.name}".removeprefix("1*") for x, weight in used.items()
                )
                claim = f"{names} does not fall on average {{}}, so no V works"
                return refuted(claim, verdicts.along(ray), for_every_lyapunov=True)
        return None

    def _never_falls(self, weights: dict[sp.Symbol, sp.Expr], point: Point) -> bool:
        """A wall behind a state only pushes it on, so walls can be left out."""
        total, there = sp.Add(*(weight * x for x, weight in weights.items())), Rewrite(point, self._space.box)
        change = there(self._changes.of(total))
        if not symbols(change).isdisjoint(self._process.outcomes):
            return False  # the variance is then not known
        for x, weight in weights.items():
            axis = Axis(sp.Integer(_FAR), sp.oo) if weight > 0 else Axis(-sp.oo, sp.Integer(-_FAR))
            far = Space({**self._space.axes, x: axis})
            whole = [y for y in self._whole if y != x and y in symbols(change)][:_MOST_QUADRATIC]
            if not all(is_nonnegative(on_face(face)(change), face) for face in faces(far, whole, 1)):
                return False
        variance = algebra.expand(there(self._changes.variance(total)))
        bounds = Enclosure(self._space.box)

        def is_linear(term: sp.Expr) -> bool:
            factors = [x for x in weights if algebra.powers(term).get(x) == 1]
            return bounds(term / factors[0] if factors else term).is_finite

        return all(map(is_linear, variance))


class _HasMoments(Walk[bool]):
    """Whether an expression grows at most as a power of the outcomes. Every law has all its moments."""

    def __init__(self, process: Process) -> None:
        self._domain, self._known = process.domain, dict.fromkeys(process.outcomes, True)
        self._is_drawn = Degree(process.outcomes)

    def _compute(self, node: sp.Expr) -> bool:
        if not self._is_drawn(node):
            return True
        is_tame = node.is_Add or node.is_Mul or (node.is_Pow and node.exp > 0) or isinstance(node, _TAME)
        parts = node.args[isinstance(node, fn.Where) :]
        return (is_tame and all(map(self, parts))) or self._domain.range(node).is_finite


def _end(half_line: Axis) -> sp.Expr:
    return half_line.low if half_line.open_sides == [1] else half_line.high


def _shown(number: sp.Expr) -> sp.Expr:
    return number if number.is_Integer else sp.Symbol(verdicts.number(number))
