"""The norms that contraction is proved in: sqrt(z'Pz), and the sum or the maximum of |Tz|."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from flint import fmpq, fmpq_mat

from ofusym.language import functions as fn
from ofusym.proof.arithmetic import algebra, exact, intervals
from ofusym.proof.arithmetic.evaluation import to_sympy
from ofusym.proof.budget import TooLarge, tick
from ofusym.proof.lazy import lazy
from ofusym.proof.verdicts import number

_INVERTED = 40  # the largest full matrix that is inverted exactly


class Norm(ABC):
    kind: str
    power: int  # of the norm, in `powered`

    def __init__(self, entries: exact.Entries, size: int) -> None:
        self.entries, self.size = {position: value for position, value in entries.items() if value}, size
        self.matrix = exact.dense(entries, size)

    @lazy
    def inverse(self) -> exact.Entries:
        if len(self.entries) == self.size:
            return {(j, i): 1 / value for (i, j), value in self.entries.items()}
        if self.size > _INVERTED:
            raise TooLarge
        return exact.sparse(self.matrix.inv())

    def is_like(self, other: "Norm") -> bool:
        return (self.kind, self.size, self.entries) == (other.kind, other.size, other.entries)

    def ignores_sign(self, coordinate: int) -> bool:
        """If so, folding or clipping that coordinate never lengthens a difference."""
        rows = {i for i, j in self.entries if j == coordinate}
        return sum(i in rows for i, _ in self.entries) == 1

    @abstractmethod
    def powered(self, z: Sequence[sp.Expr]) -> sp.Expr:
        """The norm of z, or its square if that is a polynomial."""

    def of(self, z: Sequence[sp.Expr]) -> sp.Expr:
        return self.powered(z) if self.power == 1 else fn.Sqrt(self.powered(z))

    @abstractmethod
    def text(self, names: Sequence[str]) -> str: ...

    @abstractmethod
    def reach(self) -> fmpq:
        """A bound on every coordinate of a vector of norm one."""

    @abstractmethod
    def induced(self, matrix: fmpq_mat) -> fmpq:
        """A bound on the induced norm."""

    @abstractmethod
    def gains(self, matrices: np.ndarray) -> np.ndarray:
        """The induced norm of each matrix, in floats."""

    @abstractmethod
    def stretched(self, matrix: np.ndarray) -> np.ndarray:
        """A vector that attains the induced norm."""


def _sum_text(terms: Sequence[tuple[fmpq, str]]) -> str:
    written = (
        ("- " if c < 0 else "+ ") + ("" if abs(c) == 1 else f"{number(to_sympy(abs(c)))}*") + name
        for c, name in terms
    )
    return " ".join(written).removeprefix("+ ")


class Quadratic(Norm):
    kind, power = "quadratic", 2

    @lazy
    def factor(self) -> np.ndarray:
        """L, with P = L'L."""
        return np.linalg.cholesky(exact.floats(self.matrix)).T

    @lazy
    def _unfactor(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    def _upper(self) -> list[tuple[int, int, fmpq]]:
        return sorted((i, j, c if i == j else 2 * c) for (i, j), c in self.entries.items() if i <= j)

    def powered(self, z: Sequence[sp.Expr]) -> sp.Expr:
        return algebra.assemble(algebra.collect((z[i] * z[j], c) for i, j, c in self._upper()))

    def text(self, names: Sequence[str]) -> str:
        if self.size == 1:
            return f"abs({names[0]})"
        terms = [(c, f"{names[i]}^2" if i == j else f"{names[i]}*{names[j]}") for i, j, c in self._upper()]
        return f"sqrt({_sum_text(terms)})"

    def reach(self) -> fmpq:
        return intervals.sqrt(intervals.exactly(max(self.inverse[i, i] for i in range(self.size)))).high

    def induced(self, matrix: fmpq_mat) -> fmpq:
        if not any(matrix.entries()):
            return fmpq(0)
        estimate, square = (
            self.gains(exact.floats(matrix)[None])[0],
            matrix.transpose() * self.matrix * matrix,
        )
        for margin in (1 + 1e-10, 1 + 1e-6, 2) if np.isfinite(estimate) else ():
            bound = intervals.from_float(estimate * margin)
            if exact.is_definite(self.matrix * bound**2 - square):
                return bound
        raise TooLarge

    def gains(self, matrices: np.ndarray) -> np.ndarray:
        scaled = self.factor @ matrices @ self._unfactor
        return np.sqrt(np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled)[:, -1])

    def stretched(self, matrix: np.ndarray) -> np.ndarray:
        return self._unfactor @ np.linalg.svd(self.factor @ matrix @ self._unfactor)[2][0]


def euclidean(size: int) -> Quadratic:
    return Quadratic({(i, i): fmpq(1) for i in range(size)}, size)


class Polyhedral(Norm):
    power = 1

    def __init__(self, entries: exact.Entries, size: int, is_sum: bool) -> None:
        super().__init__(entries, size)
        self.is_sum, self.kind = is_sum, "sum" if is_sum else "maximum"

    @lazy
    def rows(self) -> list[dict[int, fmpq]]:
        return by_row(self.entries, self.size)

    def powered(self, z: Sequence[sp.Expr]) -> sp.Expr:
        parts = [fn.Abs(sp.Add(*(to_sympy(c) * z[j] for j, c in row.items()))) for row in self.rows]
        return sp.Add(*parts) if self.is_sum else _largest(parts)

    def text(self, names: Sequence[str]) -> str:
        parts = [f"abs({_sum_text([(c, names[j]) for j, c in row.items()])})" for row in self.rows]
        return " + ".join(parts) if self.is_sum else f"max({', '.join(parts)})"

    def reach(self) -> fmpq:
        combine: Any = max if self.is_sum else sum
        return max(combine(map(abs, row.values())) for row in by_row(self.inverse, self.size))

    def induced(self, matrix: fmpq_mat) -> fmpq:
        scaled = self.matrix * matrix * exact.dense(self.inverse, self.size)
        lines = (scaled.transpose() if self.is_sum else scaled).tolist()
        return max(sum(map(abs, line), fmpq(0)) for line in lines)

    @lazy
    def _bases(self) -> tuple[np.ndarray, np.ndarray]:
        return exact.floats(self.matrix), exact.floats(exact.dense(self.inverse, self.size))

    def gains(self, matrices: np.ndarray) -> np.ndarray:
        forward, back = self._bases
        return abs(forward @ matrices @ back).sum(axis=1 if self.is_sum else 2).max(axis=1)

    def stretched(self, matrix: np.ndarray) -> np.ndarray:
        forward, back = self._bases
        scaled = forward @ matrix @ back
        if self.is_sum:
            return back[:, abs(scaled).sum(axis=0).argmax()]
        return back @ np.sign(scaled[abs(scaled).sum(axis=1).argmax()])


def by_row(entries: Mapping[tuple[int, int], fmpq], size: int) -> list[dict[int, fmpq]]:
    tick()
    rows: list[dict[int, fmpq]] = [{} for _ in range(size)]
    for (i, j), value in entries.items():
        rows[i][j] = value
    return rows


def _largest(parts: Sequence[sp.Expr]) -> sp.Expr:
    half = len(parts) // 2
    return fn.Max(_largest(parts[:half]), _largest(parts[half:])) if half else parts[0]
