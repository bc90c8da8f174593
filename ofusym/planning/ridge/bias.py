"""W(y) = slope.y + y'(curvature)y/2 + the sum over ridges of a profile of direction.y + offset.

Here y are a chart's coordinates. After a Gaussian step, E W has a closed form.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ofusym.planning.ridge import bumps
from ofusym.planning.ridge.bumps import BUMPS
from ofusym.planning.ridge.dynamics import Move


@dataclass(frozen=True, eq=False)
class Bias:
    slope: np.ndarray
    curvature: np.ndarray
    directions: np.ndarray  # a row for each ridge
    offsets: np.ndarray
    heights: np.ndarray  # of each ridge's bumps

    @classmethod
    def quadratic(cls, slope: np.ndarray, curvature: np.ndarray) -> "Bias":
        return cls(slope, curvature, np.zeros((0, len(slope))), np.zeros(0), np.zeros((0, BUMPS)))

    @property
    def ridges(self) -> int:
        return len(self.offsets)

    @cached_property
    def _triangle(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.slope))

    @property
    def first_height(self) -> int:
        """The unknowns are the gain, the slope, the curvature, the heights and the directions that turn."""
        return 1 + len(self.slope) + len(self._triangle[0])

    def unknowns(self, turning: int = 0) -> int:
        return self.first_height + self.heights.size + turning * len(self.slope)

    def positions(self, points: np.ndarray) -> np.ndarray:
        return self.directions @ points + self.offsets[:, None]

    def profiles(self, points: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
        """Each ridge's value, slope and bend at each point, under noise with these variances along it."""
        out = np.empty((3, self.ridges, points.shape[1]))
        out[0] = self.positions(points)
        variances = np.zeros((self.ridges, 1)) if variances is None else variances
        fill = bumps.uniform_profiles if variances.shape[1] == 1 else bumps.varying_profiles
        fill(out, variances, self.heights)
        return out

    def __call__(self, points: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
        smooth = self.slope @ points + 0.5 * np.einsum("in,in->n", self.curvature @ points, points)
        return smooth + self.profiles(points, variances)[0].sum(0)

    def variances(self, move: Move) -> np.ndarray:
        i, j = move.pairs.T
        return np.maximum(
            (self.directions[:, i] * self.directions[:, j] * (1 + (i != j))) @ move.covariances, 0
        )

    def expected(self, move: Move) -> np.ndarray:
        i, j = move.pairs.T
        spread = (self.curvature[i, j] * (0.5 + 0.5 * (i != j))) @ move.covariances
        return self(move.after, self.variances(move)) + spread

    def sides(self, move: Move) -> tuple[np.ndarray, np.ndarray]:
        """W(x), and the residual h = r + (E W(x') - W(x))/eps."""
        before = self(move.before)
        return before, move.rewards + (self.expected(move) - before) / move.length

    def residuals(self, move: Move) -> np.ndarray:
        return self.sides(move)[1]

    def jacobian(self, move: Move, turning: np.ndarray, discount: float, weights: np.ndarray) -> np.ndarray:
        """The weighted derivatives of h - gain - discount*W, with a row for each unknown."""
        size, first = len(self.slope), self.first_height
        out = np.empty((self.unknowns(len(turning)), len(weights)), np.float32)
        rates = (move.after - move.before) / move.length
        here, weighed, rising = (
            v.astype(np.float32) for v in (move.before, weights * move.after, weights * rates)
        )
        out[0], out[1 : 1 + size] = -weights, rising - discount * weights * move.before
        rates = rates.astype(np.float32)
        for i in range(size):
            row = 1 + size + i * (i + 1) // 2
            out[row : row + i + 1] = here[i] * out[1 : 2 + i] + rates[i] * weighed[: i + 1]
        i, j = move.pairs.T
        out[1 + size + i * (i + 1) // 2 + j] += weights * move.covariances / move.length
        out[1 + size + i[:size] * (i[:size] + 3) // 2] *= 0.5
        variances, factors = (
            self.variances(move),
            np.outer([1 / move.length + discount, 1 / move.length], weights),
        )
        before, after, end = self.positions(move.before), self.positions(move.after), self.unknowns()
        bumps.bump_changes(before, after, variances + np.zeros_like(after), factors, out[first:end])
        if len(turning):
            own = Bias(self.slope, self.curvature, *(v[turning] for v in self._ridge_parts))
            old, (_, new, bends) = own.profiles(move.before)[1], own.profiles(move.after, variances[turning])
            changes = weights * ((new - old) / move.length - discount * old)
            new, changes, bends = (_single(v) for v in (new, changes, weights * bends))
            spreads = (move.mean_covariance() @ own.directions.T / move.length).astype(np.float32)
            for k, block in enumerate(np.split(out[end:], size)):
                block[:] = new * rising[k] + changes * here[k] + bends * spreads[k, :, None]
        return out

    @property
    def _ridge_parts(self) -> tuple[np.ndarray, ...]:
        return self.directions, self.offsets, self.heights

    def moved(self, step: np.ndarray, turning: np.ndarray) -> "Bias":
        size, first, end = len(self.slope), self.first_height, self.unknowns()
        bend, directions = np.zeros((size, size)), self.directions.copy()
        bend[self._triangle] = bend.T[self._triangle] = step[1 + size : first]
        directions[turning] += step[end:].reshape(size, len(turning)).T
        heights = self.heights + step[first:end].reshape(self.heights.shape)
        return Bias(self.slope + step[1 : 1 + size], self.curvature + bend, directions, self.offsets, heights)

    def with_ridges(self, directions: np.ndarray, offsets: np.ndarray) -> "Bias":
        """The same function, since the new ridges are flat."""
        return replace(
            self,
            directions=np.vstack([self.directions, directions]),
            offsets=np.append(self.offsets, offsets),
            heights=np.vstack([self.heights, np.zeros((len(offsets), BUMPS))]),
        )


def _single(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) > bumps.NEGLIGIBLE, values, 0.0).astype(np.float32)
