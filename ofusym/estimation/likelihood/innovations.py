"""The channel of a filter: each reading is Gaussian, given all those before it."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.estimation.likelihood import sweep
from ofusym.estimation.likelihood.channel import GRADIENT, Batch
from ofusym.estimation.likelihood.coordinates import Coordinates
from ofusym.estimation.likelihood.sweep import SLOTS, Sweep
from ofusym.runtime.filtering import PATIENCE, Filter
from ofusym.runtime.jit import Routine
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, doubles

MOST_PARAMETERS = LANES - 1  # each has a lane beside theta's own
_NOTHING = np.empty(0)
# Of a covariance, after an outage. Any more would cost digits, or throw an extended filter off.
_LINEAR_WIDENING, _WIDENING = 1e6, 1e4
_WORK_A_CALL = 2**27  # bounds the time of one compiled call, so that Ctrl-C is heard


class Trace(NamedTuple):
    """A column for each moment: the start of each run, and the end of each record."""

    observed: np.ndarray  # a row for each reading; NaN where it is missing or only settles an unknown start
    means: np.ndarray
    variances: np.ndarray
    estimates: np.ndarray  # the filter's posteriors, if they were asked for
    ends: np.ndarray  # the column of each record

    @property
    def scores(self) -> np.ndarray:
        """NaN where there is no term."""
        return (self.observed - self.means) / np.sqrt(np.where(self.variances > 0, self.variances, np.nan))


class Settings(NamedTuple):
    origins: np.ndarray = (
        _NOTHING  # for each run, as `begins` numbers them: each unknown start and its spread
    )
    levels: np.ndarray = _NOTHING  # for a free run, the variance of each reading
    corrections: np.ndarray = _NOTHING  # for each record, what to add to the prediction's moments
    doubts: np.ndarray = _NOTHING  # for each reading: it is skipped if this times its squared score is over 1
    patience: int = PATIENCE


class Innovations:
    """Holds scratch space. With `is_free`, the model runs with no noise, and the terms are plain squares."""

    parts, has_walls, has_unknown_noise, is_correlated = 1, False, True, False

    def __init__(
        self,
        system: System,
        coordinates: Coordinates | None = None,
        is_free: bool = False,
        frees_starts: bool = False,
    ) -> None:
        if (count := len(system.parameters)) > MOST_PARAMETERS:
            message = f"the model has {count} parameters, and a filter has a limit of {MOST_PARAMETERS}"
            raise ModelError(message, Place(system.file), "make the known ones 'const'")
        self._system, self.is_free = system, is_free
        self.filter: Filter = system.free_run(frees_starts) if is_free else system.filter
        self.coordinates = coordinates or Coordinates.plain(system.parameters)
        self.states = np.flatnonzero(self.filter.is_scored)  # among the visible rows
        self.uses = np.ones((len(self.states), count), bool)
        self.work = self.filter.work * (1 + count)
        self.routine: Routine = sweep.add
        self._settle(Settings(levels=np.ones(self.filter.readings * is_free)))

    def with_settings(self, **changes: Any) -> Self:
        twin = copy.copy(self)
        twin._settle(self.settings._replace(**changes))
        return twin

    def _settle(self, settings: Settings) -> None:
        system, own, size = self._system, self.filter, len(self._system.parameters)
        self.settings, self._tile = settings, own.tile(np.zeros(size), system.eps)
        self._tile[own.rows.doubts :][: len(settings.doubts)] = settings.doubts[:, None]
        self._tile[own.rows.levels :][: len(settings.levels)] = settings.levels[:, None]
        self._ones = np.ones(LANES)
        self.data: Any = Sweep(
            stages=own.stages.replaced(patience=settings.patience),
            tile=self._tile,
            header=np.zeros(1 + own.readings),
            blind=own.blind,
            axes=self.coordinates.axes(system.parameters),
            parameters=size,
            moments=own.moments,
            readings=own.readings,
            first_pair=own.states + len(own.unknown),
            pairs=len(own.pairs),
            widening=_LINEAR_WIDENING if own.is_exact else _WIDENING,
            settling=1 + len(system.states.hidden),
            ramps=np.flatnonzero(system.visible.is_interpolated),
            next_row=system.rows.next_states,
            duration_row=system.rows.duration,
            runs=len(settings.origins),
            origins=doubles(settings.origins),
            is_free=self.is_free,
            corrections=doubles(settings.corrections),
            is_corrected=len(settings.corrections) > 0,
            history=_NOTHING,
            is_traced=False,
            owners=np.zeros(SLOTS, np.int64),
            observed=np.zeros((own.readings, SLOTS)),
            laws=np.zeros((own.readings, LANES, 2, SLOTS)),
            reference=np.zeros((own.readings, 2, SLOTS)),
            terms=np.zeros((6, SLOTS)),
            directions=np.zeros((size, 2, SLOTS)),
        )

    def start(self, thetas: np.ndarray, lanes: int | None = None) -> np.ndarray:
        """A filter that has not begun starts at the first record that it meets."""
        lanes = lanes or 1 + thetas.shape[1]
        return np.zeros((len(thetas), 1 + self.filter.readings + lanes * self.filter.moments))

    def estimate(self, carry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of all the states, from one row of a carry."""
        own = self.filter
        means, covariances = own.unpacked(carry[1 + own.readings :][: own.moments, None])
        return means[0, : own.states], covariances[0, : own.states, : own.states]

    def _spans(self, span: range, lanes: int) -> list[tuple[int, int]]:
        stride = LANES * (1 + _WORK_A_CALL // (LANES * self.filter.work * lanes))
        return [(first, min(first + stride, span.stop)) for first in span[::stride]]

    def add_sums(
        self,
        table: np.ndarray,
        span: range,
        weights: np.ndarray,
        thetas: np.ndarray,
        carry: np.ndarray | None,
        sums: np.ndarray,
    ) -> None:
        """Many thetas side by side. A `carry` keeps any nudged lanes moving even if no slopes are wanted."""
        if carry is None:
            carry = self.start(thetas, 1 if sums.shape[2] == GRADIENT else None)
        group = (carry.shape[1] - 1 - self.filter.readings) // self.filter.moments
        batch = Batch.blank().replaced(weights=self._ones)
        for k in range(0, len(thetas), LANES // group):
            own = slice(k, k + LANES // group)
            for first, last in self._spans(span, len(thetas[own]) * group):
                parts = weights, thetas[own], carry[own], sums[own], group
                sweep.add_side_by_side(self.data.address, batch.address, table, first, last, *parts)

    def trace(
        self,
        table: np.ndarray,
        theta: np.ndarray,
        carry: np.ndarray | None = None,
        keeps_estimates: bool = False,
    ) -> Trace:
        """From a row of a carry, which stays as it is, or else from the start."""
        own, carry = self.filter, self.start(theta[None], 1)[0] if carry is None else carry.copy()
        begins = table[self._system.rows.duration + 1] > 0
        begins[:1] |= not carry[0]
        ends = np.arange(len(begins)) + begins.cumsum()
        size, done = len(begins) + int(begins.sum()), 0
        found, history = np.empty((3, own.readings, size)), np.empty((size * keeps_estimates, own.moments))
        for first, last in self._spans(range(len(begins)), 1):
            done = sweep.trace(
                self.data.address, table, first, last, doubles(theta), carry, found, history, done
            )
        return Trace(found[0], found[1], found[2], history.T, ends)

    def residuals(
        self, table: np.ndarray, theta: np.ndarray, stride: int = 0, carry: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The error and the variance of each scored reading at the end of each record; NaN with no term."""
        trace = self.trace(table, theta, carry)
        errors, variances = (
            part[self.states][:, trace.ends] for part in (trace.observed - trace.means, trace.variances)
        )
        return np.where(variances == 0, np.nan, errors), variances
