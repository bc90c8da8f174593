"""The channel of the states: each step is Gaussian, and then meets the walls."""

import copy

import numpy as np

from ofusym.estimation.likelihood import conditioning, terms, walls
from ofusym.estimation.likelihood.steps import Call, Equation, Moment, Steps, Terms
from ofusym.estimation.shear import Shear
from ofusym.runtime.jit import Routine
from ofusym.runtime.step import RANK_TOLERANCE
from ofusym.runtime.structs import Struct
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, doubles
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED


class GaussianSteps:
    """`is_unweighted` ignores the model's noise and walls, which gives plain least squares."""

    def __init__(self, system: System, is_unweighted: bool) -> None:
        self._first_slope, system = system.rows.next_states, system.ramped or system
        self._system, step, box = system, system.step, system.states
        pairs = step.entries("covariance")[: 0 if is_unweighted else None]
        self._is_noisy = np.isin(np.arange(len(box)), pairs)
        self.is_correlated = bool((pairs[:, 0] != pairs[:, 1]).any())
        uses = step.mentions("drift", "parameters")
        for (state, _), found in zip(pairs, step.mentions("covariance", "parameters"), strict=False):
            uses[state] |= found
        if self.is_correlated:
            uses[self._is_noisy] = uses.any(axis=0)
        # Only equations that can tell something about the parameters are kept.
        self.states = np.flatnonzero(uses.any(axis=1))
        self.uses = uses[self.states]
        self._walls = np.full(len(box), FREE) if is_unweighted else box.walls
        self.has_walls = bool((self._walls[self.states] != FREE).any())
        # What one wall hides of a shared draw adds to the variance at another, by an amount that theta moves.
        has_doubts = self.is_correlated and np.isin(box.walls[self.states], (CLIPPED, MIRRORED)).sum() > 1
        self.has_unknown_noise = has_doubts or (
            len(pairs) > 0 and step.degree("covariance", "parameters") > 0
        )
        self._typical = _typical_covariance(system)
        sizes = np.sqrt(self._typical.diagonal())
        self.units = np.where(sizes > 0, sizes, 1.0)  # of each state: a typical size of its noise
        may_be_exact = self._may_be_exact()[self.states] & (not is_unweighted)
        self.parts = 1 + int(may_be_exact.sum())
        kernel = step.moments(has_slopes=True)
        self._tile, self._zeros = np.zeros((kernel.rows, LANES)), np.zeros(LANES)
        self._rows = {name: block.rows() for name, block in kernel.blocks.items()}
        self._values: list[Moment] = []
        self._slopes: list[Moment] = []
        exact_parts = may_be_exact * may_be_exact.cumsum()
        self.equations = list(map(self._equation, self.states.tolist(), self.uses, exact_parts))
        self.routine: Routine = terms.add
        self.data: Struct = self._steps(is_unweighted)
        self.work = kernel.rows + kernel.work + len(self._slopes) * len(system.parameters)

    def start(self, thetas: np.ndarray) -> np.ndarray:
        """Given their states, the steps are independent, so nothing is carried."""
        return thetas[:, :0]

    def sheared(self, shear: Shear) -> "GaussianSteps":
        """One that adds up the information in these coordinates."""
        twin, rows, routine = copy.copy(self), np.zeros((len(shear.backward), LANES)), terms.add_sheared
        twin.data = self.data.replaced(add_sheared=routine.address, unshear=shear.backward, sheared=rows)
        return twin

    def linearised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The error, its slopes and its deviation in each noisy equation, after a pass over one record."""
        noisy = [equation for equation in self.equations if equation.variance[0, 0] > 0]
        slopes = np.zeros((len(noisy), len(self._system.parameters)))
        for row, equation in zip(slopes, noisy, strict=True):
            row[equation.parameters] = equation.mean[1:, 0]
        errors = np.array([equation.mean[0, 0] for equation in noisy])
        return errors, slopes, np.sqrt([equation.variance[0, 0] for equation in noisy])

    def residuals(self, table: np.ndarray, theta: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The error and the variance of each equation, in rows, before any wall."""
        size = table.shape[1]
        errors, variances = np.empty((2, len(self.states), size))
        for first in range(0, size, stride):
            last = min(first + stride, size)
            terms.fill_residuals(self.data.address, table, first, last, doubles(theta), errors, variances)
        return errors, variances

    def _may_be_exact(self) -> np.ndarray:
        """The equations that have no noise of their own, at least at some states."""
        sizes = np.sqrt(self._typical.diagonal())
        noisy = np.flatnonzero(sizes > 0)
        correlations = (self._typical / np.outer(self.units, self.units))[np.ix_(noisy, noisy)]
        is_singular = len(noisy) > 0 and not np.linalg.eigvalsh(correlations)[0] > 10 * RANK_TOLERANCE
        return ~(sizes > 0) | is_singular | (not self._system.has_additive_noise)

    def _equation(self, state: int, uses: np.ndarray, exact_part: int) -> Equation:
        box, parameters = self._system.states, np.flatnonzero(uses)
        earlier = self.states[: self.states.searchsorted(state) if self.is_correlated else 0].tolist()
        moments = np.zeros((2 + len(earlier), 1 + len(parameters), LANES))
        self._link(moments[0], parameters, "drift", state)
        if self._is_noisy[state]:
            for other, rows in zip([state, *earlier], moments[1:], strict=True):
                self._link(rows, parameters, "covariance", state, other)
        return Equation(
            next_row=self._system.step.rows.next_states + state,
            size=len(parameters),
            parameters=parameters,
            is_noisy=bool(self._is_noisy[state]),
            exact_part=exact_part,
            wall=self._walls[state],
            low=box.low[state],
            high=box.high[state],
            unit=self.units[state],
            mean=moments[0],
            variance=moments[1],
            shared=moments[2:],
            reference=np.zeros((2, LANES)),
        )

    def _link(self, rows: np.ndarray, parameters: np.ndarray, quantity: str, *index: int) -> None:
        """Have rows filled with an entry and its slopes. Zeros need that only if conditioning writes."""
        slopes = self._rows[f"{quantity}/parameters"]
        sources = [self._rows[quantity].get(index), *(slopes.get((*index, j)) for j in parameters.tolist())]
        for position, (row, source) in enumerate(zip(rows, sources, strict=True)):
            if source is not None or self.is_correlated:
                moment = Moment(target=row, source=self._zeros if source is None else self._tile[source])
                (self._slopes if position else self._values).append(moment)

    def _steps(self, is_unweighted: bool) -> Steps:
        step = self._system.step
        values, slopes = (Call(kernel=k.address, numbers=k.numbers) for k in map(step.moments, (False, True)))
        return Steps(
            values=values,
            slopes=slopes,
            tile=self._tile,
            record_rows=step.rows.draws,
            first_slope_row=self._first_slope,
            ramps=np.flatnonzero(self._system.states.is_interpolated),
            duration_row=step.rows.duration,
            first_next_row=step.rows.next_states,
            size=len(self.equations),
            equations=self.equations,
            moments=self._values + self._slopes,
            value_moments=len(self._values),
            all_moments=len(self._values) + len(self._slopes),
            has_unknown_noise=bool(self.has_unknown_noise),
            is_unweighted=is_unweighted,
            terms=Terms(**{name: np.zeros(LANES) for name in Terms.type.fields}),
            directions=np.zeros((2 * len(self._system.parameters), LANES)),
            condition=conditioning.condition.address if self.is_correlated else 0,
            meet_wall=walls.meet_wall.address if self.has_walls else 0,
            free_step=walls.free_step.address if self.has_walls and self.is_correlated else 0,
            add_sheared=0,
            unshear=self._zeros,
            sheared=self._zeros,
            scratch=np.zeros(conditioning.scratch_size(len(self.equations))),
        )


def _typical_covariance(system: System) -> np.ndarray:
    """At the start, and at an arbitrary interior theta, where no entry vanishes by coincidence."""
    box = system.parameters
    theta = box.low + (box.high - box.low) * np.random.default_rng(0).uniform(0.3, 0.7, len(box))
    found = system.step.value("covariance", system.states.start, np.zeros(len(system.actions)), theta)
    return np.nan_to_num(found, posinf=0.0, neginf=0.0)
