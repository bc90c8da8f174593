"""What planning on a grid needs to know about a model, whatever the grid."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.grid import candidates, exact
from ofusym.planning.grid.form import form_of
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.settings import MOST_STATES, Settings
from ofusym.runtime.kernels import Kernel
from ofusym.runtime.system import System
from ofusym.runtime.walls import FREE


def require_few_states(system: System) -> None:
    if len(system.states) > MOST_STATES:
        message = f"the grid is limited to {MOST_STATES} states, and this model has {len(system.states)}"
        cure = (
            "use --method ridge, or make the model linear-quadratic: affine drift, constant noise, "
            "a quadratic reward and no bounds on states or actions"
        )
        raise ModelError(message, Place(system.file), cure)


class Problem:
    """`reference` is the theta that sets the scales. A grid serves others too, out to the `extremes`."""

    def __init__(
        self,
        system: System,
        equation: str,
        reference: np.ndarray,
        scan: int,
        extremes: Sequence[np.ndarray] = (),
        has_tolls: bool = False,
    ) -> None:
        self.system, self.reference, self.scan = system, reference, scan
        self.thetas, self.has_tolls = [reference, *extremes], has_tolls
        self.eps = system.eps if equation == "jump" else 0.0
        self.dimension, self.start = len(system.states), system.states.start
        self.settings = Settings(self.dimension)
        self.periods, self.unwrap = system.states.periods, system.states.unwrapped
        self.limits = np.stack([system.states.low, system.states.high], 1)
        if system.constraints and (refusal := system.constraints.refusal(self.start)):
            raise refusal
        self.lattices = exact.lattices_of(system, equation)
        for k, lattice in self.lattices.items():
            if not self.periods[k]:
                self.limits[k] = lattice.value(np.array([lattice.first, lattice.last]))
        self.idle = candidates.idle(system.actions)
        code = system.step if equation == "jump" else system.equations
        self.is_followed = code is not system.equations
        self.form, self.kernel = form_of(system, code), code.kernel("drift", "noise", "reward")

    @cached_property
    def with_tolls(self) -> "Problem":
        twin = copy.copy(self)
        twin.has_tolls = True
        return twin

    def admits(self, actions: np.ndarray) -> bool:
        limits = self.system.actions
        return all(
            ((low <= row) & (row <= high) if choices is None else np.isin(row, choices)).all()
            for row, low, high, choices in zip(actions, limits.low, limits.high, limits.choices, strict=True)
        )

    def idling(self, points: int) -> np.ndarray:
        return np.repeat(self.idle[:, None], points, 1)

    def variances(self, outputs: np.ndarray) -> np.ndarray:
        """The diagonal of SS', from the kernel's rows."""
        noise = outputs[self.dimension : self.dimension + len(self.form.noise_axis)]
        return self.form.owns.dot(noise * noise)

    def probe(
        self, points: np.ndarray, actions: np.ndarray, theta: np.ndarray, kernel: Kernel | None = None
    ) -> np.ndarray:
        """The kernel's rows for every action at every point, within the limits: (rows, actions, points)."""
        states, repeated = np.tile(points, actions.shape[1]), np.repeat(actions, points.shape[1], 1)
        if constraints := self.system.constraints:
            repeated = constraints.nearest(states, repeated)
        rows = (kernel or self.kernel).packed(states, repeated, theta)
        if constraints:
            rows[:, np.isnan(repeated[0])] = np.nan
        return rows.reshape(len(rows), actions.shape[1], points.shape[1])

    def glance(self, points: np.ndarray, actions: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """As `probe`, by the equations themselves. Far from the box, following them can be slow."""
        return self.probe(points, actions, theta, self.written_kernel)

    @cached_property
    def written_kernel(self) -> Kernel:
        return self.system.equations.kernel("drift", "noise", "reward")

    def grid(self, box: np.ndarray, nodes: np.ndarray | float) -> Grid:
        """A grid on the part of a box that lies in the states' ranges.

        An arc of a circle is an ordinary axis, and may run across the seam if the equations do.
        """
        shape, limits = tuple(np.broadcast_to(np.rint(nodes), len(box)).astype(int).tolist()), self.limits
        is_circle = (self.periods > 0)[:, None]
        is_arc = is_circle & (np.diff(box) < 0.75 * self.periods[:, None])
        is_arc &= (self._is_seamless | ((box[:, 0] > limits[:, 0]) & (box[:, 1] < limits[:, 1])))[:, None]
        box = np.where(is_arc, box, box.clip(limits[:, :1], limits[:, 1:]))
        is_wall = ((np.abs(box - limits) <= np.diff(box) / 100) | is_circle) & ~is_arc
        ends = np.where(is_wall & ~self._is_natural, self.system.states.walls[:, None], FREE)
        grid = Grid(np.where(is_wall, limits, box), ends, ~is_wall, shape)
        return exact.placed(grid, box, self.lattices, self.system.states.walls) if self.lattices else grid

    def _across(self, k: int, values: np.ndarray) -> np.ndarray:
        """The kernel's rows with state k at each of some values, for a few actions and other states."""
        states = self.system.states
        others = self.start[:, None] + np.array([0.0, 0.37, -0.61]) * (1 + np.abs(self.start[:, None]))
        points = np.repeat(others.clip(states.low[:, None], states.high[:, None]), len(values), 1)
        points[k] = np.tile(values, 3)
        rows = self.probe(points, self.few_actions, self.reference)
        return rows.reshape(len(rows), -1, len(values))

    @cached_property
    def _is_natural(self) -> np.ndarray:
        """Walls where the state would stick for ever, or the model is undefined. They get no node."""
        states, found = self.system.states, np.zeros((self.dimension, 2), dtype=bool)
        for k in np.flatnonzero((states.walls != FREE) & (self.periods == 0)).tolist():
            rows = self._across(k, np.array([states.low[k], states.high[k]]))
            moves = rows[[k, *(self.dimension + np.flatnonzero(self.form.noise_axis == k))]]
            found[k] = (moves == 0).all((0, 1)) | ~np.isfinite(rows).all(0).any(0)
        return found

    @cached_property
    def _is_seamless(self) -> np.ndarray:
        found = np.zeros(self.dimension, dtype=bool)
        for k in np.flatnonzero(self.periods).tolist():
            turns = np.array([-0.31, -0.07, 0.11, 0.29]) + np.array([[0.0], [1.0]])
            before, after = (self._across(k, self.system.states.low[k] + self.periods[k] * t) for t in turns)
            found[k] = np.allclose(before, after, rtol=1e-9, atol=0)
        return found

    @cached_property
    def few_actions(self) -> np.ndarray:
        return candidates.sample(self.system.actions, np.ones(len(self.idle)), 5)
