"""A grid that an agent keeps, and the limits within which it serves another theta."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ofusym.planning.grid.domain.approach import approach
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.survey import sustainable, trial_actions
from ofusym.planning.grid.iteration.howard import scheme_for
from ofusym.planning.grid.schemes.scheme import Field, Scheme
from ofusym.planning.grid.tolls import ramp_cells

MARGIN = 0.05  # of the scale: how far the gain may fall before the outside is looked at again
_RIM = 24  # mass in the last of this many parts of an axis is at the edge
_INDIRECT_RIPPLE = 6  # times more mass shows at an edge when noise reaches a state only through the drift
_MORE_RIPPLE = 0.075  # of negative mass, which grows as the density outruns the grid


@dataclass(frozen=True, eq=False)
class Stage:
    scheme: Scheme
    theta: np.ndarray  # at which the grid was chosen
    ceiling: float  # a gain below this might be bettered outside the box
    floor: float
    most_edge_mass: float
    is_rough: bool  # then the controller comes from a finer grid
    least_variance: np.ndarray  # of each state, in cells, that the grid resolves
    prizes: np.ndarray | None  # points outside that pay more, but were out of reach
    most_ripple: float

    @classmethod
    def of(
        cls, field: Field, ceiling: float, floor: float, is_rough: bool, prizes: np.ndarray | None
    ) -> "Stage":
        grid, problem = field.grid, field.scheme.problem
        edge, *moments = _tests(field.scheme) @ field.mass
        variance = np.array(moments[1::2]) - np.array(moments[::2]) ** 2
        may_narrow = grid.is_cut.any(1) | problem.form.noise_varies
        is_watched = may_narrow & ~problem.form.is_noiseless & (variance > 0.5)
        least = np.where(is_watched, np.minimum(variance / 12, 1 / problem.dimension**2), 0)
        usual = problem.settings.agent_edge_mass * (_INDIRECT_RIPPLE if problem.form.is_degenerate else 1)
        most = max(usual, min(3 * abs(edge), problem.settings.agent_most_edge_mass))
        ceiling = min(max(ceiling, -1e300), field.gain - MARGIN * field.scale)
        ripple = 2 * field.ripple + _MORE_RIPPLE if grid.is_periodic.any() else math.inf
        return cls(field.scheme, field.theta, ceiling, floor, most, is_rough, least, prizes, ripple)

    @cached_property
    def _tests(self) -> np.ndarray:
        return _tests(self.scheme)

    @cached_property
    def _trial_actions(self) -> np.ndarray:
        return trial_actions(self.scheme)

    @np.errstate(all="ignore")
    def suits(self, field: Field) -> bool:
        if not field.is_solved:
            return False
        if self.most_ripple < math.inf and field.ripple > self.most_ripple:
            return False
        if self.scheme.menu.has_leash and _is_held_back(field):
            return False
        if self.prizes is not None:
            outside = sustainable(field, self.prizes, self._trial_actions).max()
            if outside > field.gain + 0.02 * field.scale:
                return False
        edge, *moments = (self._tests @ field.mass).tolist()
        states = zip(moments[::2], moments[1::2], self.least_variance.tolist(), strict=True)
        is_resolved = all(abs(square - mean**2) >= least for mean, square, least in states)
        return abs(edge) <= self.most_edge_mass and is_resolved

    @cached_property
    def finer(self) -> Scheme:
        own = self.scheme
        nodes = np.array(own.grid.shape) * own.problem.settings.agent_finer
        grid = replace(own.grid, shape=tuple(nodes.astype(int).tolist()))
        return scheme_for(own.problem, grid, own.is_monotone, own.shape)

    @cached_property
    def outer(self) -> Field | None:
        return approach(Explorer(self.scheme.problem, self.theta, {}), self.scheme.grid)


def _is_held_back(field: Field) -> bool:
    """Whether an unbounded action often goes as far as this grid's search lets it."""
    return bool((field.scheme.menu.is_leashed(field.actions) @ np.abs(field.mass) > 1e-2).any())


def _tests(scheme: Scheme) -> np.ndarray:
    """Rows whose means are the mass near the cut ends, then each index and its square."""
    grid = scheme.grid
    index = np.indices(grid.shape).reshape(len(grid.shape), -1)
    powers = np.stack([index, index**2], 1).reshape(-1, grid.size)
    depth = np.array(grid.shape) // _RIM
    if scheme.problem.has_tolls:
        depth += ramp_cells(grid).astype(int) + 1
    return np.vstack([grid.rim(depth), powers]).astype(float)
