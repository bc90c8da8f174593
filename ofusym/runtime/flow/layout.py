"""What the integrators know about a model, and their scratch space."""

from typing import Any

from ofusym.runtime.jit import inlined, internal
from ofusym.runtime.structs import Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, clear, copy

STAGES = 6


class Flow(Struct):
    """The kernel's tile holds a record, the moments, their rates without J P, then the entries of J."""

    rates: int
    # Other routines too are reached by address, so that each is compiled once, and only if a model needs it.
    follow: int
    propagate: int
    stiff_substep: int
    numbers: Doubles
    states: int
    moments: int
    parameters: int
    next_row: int
    duration_row: int
    moment_row: int
    tile_rows: int
    places: Integers  # for each pair of states, their covariance's place among the moments, or -1
    pairs: Integers  # for each moment after the shifts, its two states
    slopes: int
    slope_places: Integers  # for each entry of J, its place in a dense matrix
    products: int
    factors: Integers  # for each term of J P + P J': the moment that it moves, the entry of J, that of P
    depths: Integers  # for each state, the equations that noise passes through to reach it
    is_uniform: bool  # J and S depend on theta alone
    has_jumps: bool
    plain_parameters: int  # how many are in neither J nor S
    nudging_order: Integers  # those come first


class Work(Struct):
    """Apart from the kernel's tile, rows are `count` long, so that a single lane's moments lie together."""

    count: int
    nudged: int  # how many parameters
    nudges: Doubles
    tile: Doubles
    theta: Doubles
    duration: Doubles
    remaining: Doubles  # these two are shares of the duration
    share: Doubles
    length: Doubles  # of the substep, in model time
    is_stiff: Doubles
    is_accepted: Doubles
    misfit: Doubles
    scales: Doubles  # for each state
    trial: Doubles
    errors: Doubles
    stages: Doubles
    matrices: Doubles
    origins: Doubles  # these three are for `packing`: each lane's first place, the tile's record, and results
    points: Doubles
    arrived: Doubles
    moments: Doubles  # at theta, then with each parameter nudged, then room for one more set


as_work = Work.viewer()
MATRICES = 8
_HEADER, _LANE_ROWS = len(Work.type.fields), 7


@internal
def work_size(flow: Any, count: int, nudged: int) -> int:
    rows = _LANE_ROWS + flow.states * (1 + MATRICES * flow.states) + flow.moments * (5 + STAGES + 2 * nudged)
    return _HEADER + (flow.tile_rows + flow.moment_row) * LANES + flow.parameters + nudged + rows * count


@internal
def laid_out(memory: Any, flow: Any, count: int, theta: Any, nudged: int) -> Any:
    work = as_work(memory)
    work.count, work.tile = count, at(memory, _HEADER)
    work.points = at(work.tile, flow.tile_rows * LANES)
    work.theta = at(work.points, flow.moment_row * LANES)
    work.nudged, work.nudges = nudged, at(work.theta, flow.parameters)
    copy(work.theta, theta, flow.parameters)
    work.duration, lanes = at(work.tile, flow.duration_row * LANES), at(work.nudges, nudged)
    work.remaining, work.share, work.length = lanes, at(lanes, count), at(lanes, 2 * count)
    work.is_stiff = at(lanes, 3 * count)
    work.is_accepted = at(lanes, 4 * count)
    work.misfit = at(lanes, 5 * count)
    work.origins = at(lanes, 6 * count)
    work.scales = at(lanes, _LANE_ROWS * count)
    work.trial = at(work.scales, flow.states * count)
    work.errors = at(work.trial, flow.moments * count)
    work.stages = at(work.errors, flow.moments * count)
    work.matrices = at(work.stages, STAGES * flow.moments * count)
    work.arrived = at(work.matrices, MATRICES * flow.states**2 * count)
    work.moments = at(work.arrived, (1 + nudged) * flow.moments * count)
    return work


@inlined
def rate(flow: Any, work: Any, moment: int) -> Any:
    return at(work.tile, (flow.moment_row + flow.moments + moment) * LANES)


@inlined
def slope(flow: Any, work: Any, entry: int) -> Any:
    return rate(flow, work, flow.moments + entry)


@internal
def evaluate(flow: Any, work: Any, moments: Any) -> None:
    count = work.count
    rows = at(work.tile, flow.moment_row * LANES)
    for moment in range(flow.moments):
        if count == 1:  # setting up a vectorised loop would take longer
            rows[moment * LANES] = moments[moment]
        else:
            copy(at(rows, moment * LANES), at(moments, moment * count), count)
    call(flow.rates, count, work.tile, work.theta, flow.numbers)


@internal
def load_points(flow: Any, work: Any, tile: Any, duration: float) -> None:
    """The states and the actions from a caller's tile, and its durations too unless one is given."""
    for row in range(flow.next_row):
        copy(at(work.tile, row * LANES), at(tile, row * LANES), work.count)
    for lane in range(work.count):
        work.duration[lane] = duration if duration else tile[flow.duration_row * LANES + lane]


@internal
def follow_whole(flow: Any, work: Any) -> None:
    """Every lane, from the start of its step."""
    for lane in range(work.count):
        work.remaining[lane] = 1.0
    clear(work.moments, (1 + work.nudged) * flow.moments * work.count)
    call(flow.follow, flow, work)
