"""The filter that estimates a model's states from what is visible. `codegen.filter` generates its kernels.

Each lane of its tile is a filter to itself, with its own theta. A run goes

    start, update,   predict, update,   predict, update, ...

`start` and `predict` fill the prior. `update` takes in the visible rows, skipping any NaN, and fills the
posterior. Either estimate is the means of all the states, then the other moments that `Filter` lists.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ofusym.runtime.flow.exponential import COVARIANCE, MEAN
from ofusym.runtime.flow.layout import MATRICES
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, inlined, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.tiles import LANES, at, call, copy

PATIENCE = 5_000  # substeps in one step, after which a lane is undefined
# At a kink or a jump an error shrinks slowly, so a substep of this share is accepted whatever its error.
_LEAST_SHARE = 1 / 256
# A substep of this share whose result is still undefined has met the model's own edge.
_UNDEFINED_SHARE = 1e-6
_SAME_DURATION = 1e-9  # durations closer than this share differ only by the rounding of time stamps
# For each stage: whether it is the first; the weights, in the next point, of its rate and of the total of
# those before; and the weights of its rate in that total and in the estimate of the error.
TABLEAU = np.array([[6, 3, 0, 1, 1], [0, 3, 0, 2, 0], [0, 6, 0, 2, -2], [0, 1, 6, 0, 1]]) / 6
_STAGES, _WEIGHTS = TABLEAU.shape


class FilterRows(Struct):
    """The first row of each part of the tile, which starts as zeros. The visible rows come first."""

    actions: int
    slopes: int  # of the interpolated inputs through the step; 0 holds them
    duration: int
    theta: int
    doubts: int  # for each reading: it is skipped if this times its squared score is over 1
    origins: int  # a centre and a spread for each unknown start; they count if `has_origins` is positive
    has_origins: int
    levels: int  # in a free run, the variance to assume for each reading
    predicted: int  # each reading's mean and variance, given all before it; the variance is 0 if it is known
    variances: int
    prior: int
    posterior: int
    # The rest is the integrators' own.
    present: int
    trial: int
    length: int
    remaining: int
    error: int
    stiffness: int
    sums: int
    solved_for: int  # the duration that the matrices suit; whoever changes theta within a run must zero it
    matrices: int
    end: int


class Stages(Struct):
    rows: FilterRows
    numbers: Doubles
    start: int  # the addresses of generated kernels; 0 for those that a model does not need
    update: int
    open: int
    move: int
    measure: int
    close: int
    linearise: int
    integrate: int  # the address of the routine that drives `move`, if one call is not enough
    propagate: int
    moments: int  # in the course of a step
    order: int  # of the matrices
    longest: float  # share of a step that a substep may take
    tableau: Doubles
    patience: int
    group: int  # so many lanes take the substeps of their first, so that their differences are smooth


class Filter(NamedTuple):
    """The estimate's covariance is P + A A'. The columns of A stand for the unknown starts.

    After the states, it has a variable for each such start, which the run goes on to narrow down.
    """

    stages: Stages
    states: int
    readings: int  # the seen states and the sensors
    unknown: np.ndarray  # the states whose start is
    pairs: np.ndarray  # the two variables of each entry of P that follows the means
    columns: np.ndarray  # the variable and the column of each entry of A after those
    blind: np.ndarray  # for each reading, how many of a run's first go to settle the unknown starts
    is_scored: np.ndarray  # for each reading, whether the filter can be unsure of it
    is_exact: bool  # the model is linear in all that is uncertain
    thresholds: np.ndarray  # the parameters that move a jump which no spread smooths
    work: int  # operations in a step

    @property
    def rows(self) -> FilterRows:
        return self.stages.rows

    @property
    def moments(self) -> int:
        return self.states + len(self.unknown) + len(self.pairs) + len(self.columns)

    def tile(self, theta: np.ndarray, duration: float) -> np.ndarray:
        tile = np.zeros((self.rows.end, LANES))
        tile[self.rows.theta :][: len(theta)], tile[self.rows.duration] = theta[:, None], duration
        return tile

    def unpacked(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From estimates in columns, the means and the covariances of all variables, on a first axis."""
        size, count = self.states + len(self.unknown), moments.shape[1]
        covariances, vague = np.zeros((count, size, size)), np.zeros((count, size, len(self.unknown)))
        (i, k), end = self.pairs.T, size + len(self.pairs)
        covariances[:, i, k] = covariances[:, k, i] = moments[size:end].T
        vague[:, self.columns[:, 0], self.columns[:, 1]] = moments[end:].T
        return moments[:size].T, covariances + vague @ vague.transpose(0, 2, 1)


@inlined
def start(stages: Any, count: int, tile: Any) -> None:
    """It reads theta and the first visible rows."""
    call(stages.start, count, tile, tile, stages.numbers)


@inlined
def update(stages: Any, count: int, tile: Any) -> None:
    call(stages.update, count, tile, tile, stages.numbers)


@inlined
def predict(stages: Any, count: int, tile: Any) -> None:
    """It reads the actions, the slopes and the duration, and may spoil the posterior."""
    if stages.integrate:
        call(stages.integrate, count, tile, stages)
    else:
        call(stages.move, count, tile, tile, stages.numbers)


@internal
def _solve(count: int, tile: Any, stages: Any) -> None:
    """The tile holds t J and t S S', and then the three matrices that `exponential` makes of them."""
    entries, matrices = stages.order * stages.order, at(tile, stages.rows.matrices * LANES)
    call(stages.linearise, count, tile, tile, stages.numbers)
    memory = np.empty((MATRICES * entries + 2) * count)
    for row in range(MEAN * entries):
        copy(at(memory, row * count), at(matrices, row * LANES), count)
    spare = at(memory, MATRICES * entries * count)
    call(stages.propagate, at(memory, 0), stages.order, count, spare, at(spare, count))
    for row in range(MEAN * entries, (COVARIANCE + 1) * entries):
        copy(at(matrices, row * LANES), at(memory, row * count), count)
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


def _follow_exactly(count: int, tile: Any, stages: Any) -> None:
    duration, solved_for = at(tile, stages.rows.duration * LANES), at(tile, stages.rows.solved_for * LANES)
    is_stale = False
    for lane in range(count):
        is_stale |= abs(duration[lane] - solved_for[lane]) > _SAME_DURATION * duration[lane]
    if is_stale:
        _solve(count, tile, stages)
        copy(solved_for, duration, count)
    call(stages.move, count, tile, tile, stages.numbers)


@internal
def _next_length(length: float, remaining: float, least: float, error: float, stiffness: float) -> float:
    """Both measures are squares, and 1 at their limits. The substeps that remain are made equal."""
    accurate = max(least, length * min(3.0, max(0.2, 0.85 / math.sqrt(math.sqrt(error)))))
    wanted = min(accurate, length * max(0.1, 0.95 / math.sqrt(stiffness)))
    return remaining / np.ceil(remaining / (wanted if error + stiffness < np.inf else 0.1 * length))


@internal
def _judge(count: int, tile: Any, stages: Any, is_last: bool) -> bool:
    """Accept or reject each lane's trial, and choose its next length. Returns whether any lane goes on."""
    rows, goes_on = stages.rows, False
    present, trial = at(tile, rows.present * LANES), at(tile, rows.trial * LANES)
    lengths, remainders = at(tile, rows.length * LANES), at(tile, rows.remaining * LANES)
    for first in range(0, count, stages.group):
        error, stiffness = tile[rows.error * LANES + first], tile[rows.stiffness * LANES + first]
        length, remaining, duration = lengths[first], remainders[first], tile[rows.duration * LANES + first]
        if remaining == 0.0:
            continue
        least, last = _LEAST_SHARE * duration, min(first + stages.group, count)
        is_accepted = stiffness <= 1.0 and (error <= 1.0 or (length <= 1.01 * least and error < np.inf))
        remaining -= length if is_accepted else 0.0
        is_hopeless = not error < np.inf and (
            length < _UNDEFINED_SHARE * duration or np.isnan(present[first])
        )
        is_lost = is_hopeless or (is_last and remaining > 0.0)
        for row in range(stages.moments if is_accepted or is_lost else 0):
            for place in range(row * LANES + first, row * LANES + last):
                present[place] = trial[place] = select(is_lost, np.nan, trial[place])
        if remaining > 0.0 and not is_lost:
            length = min(_next_length(length, remaining, least, error, stiffness), stages.longest * duration)
            goes_on = True
        else:
            length = remaining = 0.0
        for lane in range(first, last):
            lengths[lane], remainders[lane] = length, remaining
    return goes_on


@internal
def _attempt(count: int, tile: Any, stages: Any) -> None:
    for stage in range(_STAGES):
        call(stages.move, count, tile, at(stages.tableau, stage * _WEIGHTS), stages.numbers)
    call(stages.measure, count, tile, tile, stages.numbers)


def _follow(count: int, tile: Any, stages: Any) -> None:
    """In substeps. A lane that has arrived takes ones of no length, so each result ends up as a trial."""
    rows = stages.rows
    if stages.open:
        call(stages.open, count, tile, tile, stages.numbers)
    duration, length = at(tile, rows.duration * LANES), at(tile, rows.length * LANES)
    for lane in range(count):
        length[lane] = stages.longest * duration[lane]
    _attempt(count, tile, stages)
    error, stiffness = at(tile, rows.error * LANES), at(tile, rows.stiffness * LANES)
    is_done = stages.longest == 1.0
    for lane in range(0, count, stages.group):
        is_done = is_done and error[lane] <= 1.0 and stiffness[lane] <= 1.0
    if not is_done:
        copy(at(tile, rows.remaining * LANES), duration, count)
        attempts = 1
        while _judge(count, tile, stages, attempts >= stages.patience):
            _attempt(count, tile, stages)
            attempts += 1
    if stages.close:
        call(stages.close, count, tile, tile, stages.numbers)


follow_exactly = Routine(_follow_exactly, INTEGER, DOUBLES, Stages.type)
follow = Routine(_follow, INTEGER, DOUBLES, Stages.type)
