"""The course of a plant's inputs, as a log recorded it."""

from dataclasses import dataclass

import numpy as np

from ofusym.runtime.system import System


@dataclass(frozen=True, eq=False)
class Replay:
    """After its last row has lasted one usual step, it starts over."""

    times: np.ndarray  # increasing from 0, in the model's unit
    values: np.ndarray  # a row for each input
    is_interpolated: np.ndarray
    period: float
    warnings: tuple[str, ...] = ()

    @property
    def length(self) -> float:
        return float(self.times[-1])

    def at(self, steps: np.ndarray, eps: float) -> np.ndarray:
        """The inputs at the start of these steps, one a column."""
        slack = 1e-6 * eps  # so that rounding does not put a step just before its own row
        times = (steps * eps + slack) % self.period
        values = self.values[:, self.times.searchsorted(times, "right") - 1]
        for i in np.flatnonzero(self.is_interpolated):
            values[i] = np.interp(times - slack, self.times, self.values[i])
        return values

    def _row_at(self, time: float) -> tuple[float, int]:
        """The start of the present repetition, and the row after the one that holds."""
        time *= 1 + 1e-14  # so that rounding does not put a change just before its own row
        start = time // self.period * self.period
        return start, max(1, int(self.times.searchsorted(time - start, "right")))

    def held_at(self, time: float) -> np.ndarray:
        return self.values[:, self._row_at(time)[1] - 1]

    def next_change(self, time: float) -> float:
        start, row = self._row_at(time)
        return float(start + (self.times[row] if row < len(self.times) else self.period))

    def cover(self, system: System) -> dict[int, tuple[float, float]]:
        """The extremes of each input, by its place among the states."""
        return {k: (row.min(), row.max()) for k, row in zip(system.states.inputs, self.values, strict=True)}

    def notes(self, horizon: float) -> tuple[str, ...]:
        if horizon <= self.period * (1 + 1e-9):
            return self.warnings
        return (
            *self.warnings,
            f"the inputs last {self.period:g}, less than the horizon, and so are repeated",
        )
