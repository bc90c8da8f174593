"""The variables of a model, by kind, with their ranges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.lattice import Lattice
from ofusym.runtime.walls import FREE, PERIODIC, applied


@dataclass(frozen=True, eq=False)
class Box:
    names: tuple[str, ...]
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class States(Box):
    walls: np.ndarray  # the codes in `runtime.walls`; FREE when both ends are infinite
    start: np.ndarray
    is_whole: np.ndarray  # declared so
    lattices: tuple[Lattice | None, ...]  # for each state that keeps to evenly spaced values, declared or not
    # Those that are seen come first. An input's range is no wall, but what plans must cover.
    hidden: range
    inputs: range
    is_interpolated: np.ndarray
    has_start: np.ndarray  # if not, `start` is only a stand-in

    @cached_property
    def whole(self) -> list[int]:
        return np.flatnonzero(self.is_whole).tolist()

    def visible(self, sensors: tuple[str, ...]) -> "States":
        """What a controller or a log sees: the sensors' readings stand in place of the hidden states."""
        first, end, count = self.hidden.start, self.hidden.stop, len(sensors)

        def spliced(values: np.ndarray, fill: float) -> np.ndarray:
            return np.concatenate([values[:first], np.full(count, fill, values.dtype), values[end:]])

        return States(
            names=(*self.names[:first], *sensors, *self.names[end:]),
            low=spliced(self.low, -np.inf),
            high=spliced(self.high, np.inf),
            walls=spliced(self.walls, FREE),
            start=spliced(self.start, np.nan),
            is_whole=spliced(self.is_whole, False),
            lattices=(*self.lattices[:first], *[None] * count, *self.lattices[end:]),
            hidden=range(first, first),
            inputs=range(first + count, first + count + len(self.inputs)),
            is_interpolated=spliced(self.is_interpolated, False),
            has_start=spliced(self.has_start, False),
        )

    @property
    def last(self) -> np.ndarray:
        """The upper ends as written. A circle of whole numbers closes at `high`, one further on."""
        return np.asarray(self.high - (self.is_whole & (self.walls == PERIODIC)))

    @cached_property
    def periods(self) -> np.ndarray:
        """Zero for a state that is no angle."""
        return np.where(self.walls == PERIODIC, self.high - self.low, 0.0)

    def unwrapped(self, points: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
        """Points with a row for each state, their angles moved by whole turns to be nearest a centre."""
        if not self.periods.any():
            return points
        points, centres = np.array(points, dtype=float), np.broadcast_to(centre, len(points))
        for k in np.flatnonzero(self.periods[: len(points)]):
            points[k] -= self.periods[k] * np.rint((points[k] - centres[k]) / self.periods[k])
        return points

    def walled(self, point: np.ndarray) -> np.ndarray:
        return applied(point[:, None], self.walls, self.low, self.high)[:, 0]

    def holds(self, point: np.ndarray) -> bool:
        if point.shape != self.low.shape or not np.isfinite(point).all():
            return False
        return bool(((self.low <= point) & (point <= self.last) & ~(self.is_whole & (point % 1 > 0))).all())


@dataclass(frozen=True, eq=False)
class Actions(Box):
    choices: tuple[np.ndarray | None, ...]  # increasing; None for an interval
