"""Floating-point searches for suspicious points. What they find is then checked exactly, or dropped."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

import numpy as np
import sympy as sp

from ofusym.language.functions import Abs, Elementary
from ofusym.proof.arithmetic import algebra
from ofusym.proof.arithmetic.algebra import nodes, symbols
from ofusym.proof.arithmetic.evaluation import Floats
from ofusym.proof.arithmetic.space import Axis, Point, Space
from ofusym.proof.budget import tick

Rows = np.ndarray  # one point a row
Score = Callable[[Rows], np.ndarray]
_LEVEL = sp.Dummy()
_NEAR = np.array([0, 0, 0, 0.3, -0.3, 0.7, -0.7, 1, -1, 2, -2, 5, -5])


def _landmarks(expressions: Sequence[sp.Expr], space: Space) -> dict[sp.Symbol, list[sp.Expr]]:
    """Values of variables that put a function's argument at `_LEVEL`, so that no narrow feature is missed."""
    found: dict[sp.Symbol, list[sp.Expr]] = {}
    inner = (node.args[0] for node in nodes(*expressions) if node.is_Pow or isinstance(node, Elementary))
    for argument in islice((a for a in inner if a.args and 0 < len(symbols(a)) <= 6), 60):
        x = space.in_order(symbols(argument))[0]
        if all(not isinstance(node, Elementary) or isinstance(node, Abs) for node in nodes(argument)):
            found.setdefault(x, []).extend(algebra.zeros(argument - _LEVEL, x, space.box) or ())
    return found


class Sampler:
    """Seeded points on every scale, in the variables of some expressions and any others asked for."""

    def __init__(
        self, space: Space, expressions: Sequence[sp.Expr], also: Collection[sp.Symbol] = ()
    ) -> None:
        self.variables = space.in_order(symbols(*expressions).union(also))
        self.axes = [space.axes[x] for x in self.variables]
        self.random = np.random.default_rng(0)
        self._marks = _landmarks(expressions, space)

    def draw(self, count: int) -> Rows:
        rows = np.empty((count, len(self.axes)))
        for column, axis in enumerate(self.axes):
            tick()
            rows[:, column] = self._column(axis, count)
        # A landmark depends only on later variables.
        for column, x in reversed(list(enumerate(self.variables))):
            if (marks := self._marks.get(x)) and not self.axes[column].choices:
                levels = self.random.choice(_NEAR, count) * 0.1 ** self.random.integers(-9, 9, count).clip(0)
                evaluate = Floats({_LEVEL: levels, **self._columns(rows)})
                chosen = self.random.integers(3 * len(marks), size=count)
                marked = np.select(
                    [chosen == k for k in range(len(marks))], list(map(evaluate, marks)), np.nan
                )
                marked = marked.clip(*self.axes[column].floats)
                rows[:, column] = np.where(np.isfinite(marked), marked, rows[:, column])
        return rows

    def _columns(self, rows: Rows) -> dict[sp.Symbol, np.ndarray]:
        return dict(zip(self.variables, rows.T, strict=True))

    def _column(self, axis: Axis, count: int) -> np.ndarray:
        random, (low, high) = self.random, axis.floats[[0, -1]]
        if axis.choices:
            ends = random.choice([low, high], count)
            return np.where(random.random(count) < 0.5, ends, random.choice(axis.floats, count))
        origin = min(max(low, 0.0), high)
        if np.isfinite(high - low):
            spread, special = random.uniform(low, high, count), np.array([low, high, low, high, origin])
        else:
            spread = random.normal(size=count) * random.choice([0.1, 1, 1, 3, 3, 10, 100, 1e4, 1e8], count)
            spread = origin + (spread if len(axis.open_sides) == 2 else abs(spread) * axis.open_sides[0])
            special = origin + np.array([0, 0, 0, 0, 1, -1, 30, -30])
        values = np.where(random.random(count) < 0.45, random.choice(special, count), spread)
        return np.clip(np.nan_to_num(values), low, high)

    def values(self, expressions: Sequence[sp.Expr], rows: Rows) -> np.ndarray:
        """A column for each expression."""
        evaluate = Floats(self._columns(rows))
        table = np.empty((len(rows), len(expressions)))
        for column, expression in enumerate(expressions):
            table[:, column] = evaluate(expression)
        return table

    def climb(self, score: Score, count: int = 400, rounds: int = 8) -> tuple[Rows, np.ndarray]:
        """The best points and their scores, best first, after some rounds of mutation."""
        rows, scores = np.empty((0, len(self.axes))), np.empty(0)
        fresh = self.draw(count)
        for _ in range(rounds + 1):
            tick()
            found = np.nan_to_num(score(fresh), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            rows, scores = np.vstack([rows, fresh]), np.concatenate([scores, found])
            # Among equals, small numbers make the more readable witness.
            best = np.lexsort((abs(rows).sum(axis=1), -scores.round(13)))[: max(4, count // 20)]
            rows, scores = rows[best], scores[best]
            fresh = self._mutate(rows[self.random.integers(len(rows), size=count // 2)])
        return rows, scores

    def _mutate(self, parents: Rows) -> Rows:
        random, other = self.random, self.draw(len(parents))
        sizes = 10.0 ** random.uniform(-3, 0, (len(parents), 1))
        nudged = parents + sizes * random.normal(size=parents.shape) * np.maximum(abs(parents), 0.1)
        for column, axis in enumerate(self.axes):
            nudged[:, column] = (parents if axis.choices else nudged)[:, column].clip(*axis.floats[[0, -1]])
        kind = random.random(parents.shape) * max(2, parents.shape[1] / 1.5)
        return np.where(kind < 0.7, other, np.where(kind < 1.5, nudged, parents))

    def exact(self, row: np.ndarray, digits: int) -> Point:
        tick()
        values = np.clip(row, -1e300, 1e300)
        return {
            x: axis.exact(v, digits) for x, axis, v in zip(self.variables, self.axes, values, strict=True)
        }

    def rounded(self, rows: Rows) -> Iterator[Point]:
        """Exact points near the first rows, the most readable first."""
        return (self.exact(row, digits) for row in rows[:3] for digits in (2, 4, 8, 15))

    def crossings(self, expression: sp.Expr, moving: Collection[sp.Symbol]) -> Iterator[tuple[Point, Point]]:
        """Close pairs that differ only in the moving variables, between which the sign seems to change."""
        a = self.draw(300)
        a = a[np.argsort(abs(a).max(axis=1, initial=0) > 100, kind="stable")]
        b = np.where([x in moving for x in self.variables], a[self.random.permutation(len(a))], a)

        def sign(rows: Rows) -> np.ndarray:
            return np.sign(self.values([expression], rows)[:, 0])

        chosen = np.flatnonzero(abs(sign(a) - sign(b)) > 0)[:6]
        a, b = a[chosen], b[chosen]
        a, b = np.where((sign(a) == 0)[:, None], (b, a), (a, b))
        first = sign(a)
        for digits in (4, 9, 14) if len(a) else ():
            for _ in range(80):
                middle = (a + b) / 2
                wide = (abs(a - b) > 10.0 ** (2 - digits) * np.maximum(abs(middle), 1e-2)).any(axis=1)
                if not wide.any():
                    break
                same = sign(middle) == first
                a, b = (
                    np.where((wide & same)[:, None], middle, a),
                    np.where((wide & ~same)[:, None], middle, b),
                )
            for p, q in zip(a, b, strict=True):
                yield self.exact(p, digits + 1), self.exact(q, digits + 1)
