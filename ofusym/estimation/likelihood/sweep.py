"""The compiled pass of the filter's channel.

Each theta has a group of lanes: one for itself, and if slopes are wanted, one for each nudged parameter.
Up to LANES records are filtered in turn, and then their terms are added up together.
"""

import math
from typing import Any

import numpy as np

from ofusym.estimation.likelihood.channel import COUNT, DIVERGENCE, GRADIENT, LOSS, PLAIN, REFERENCE, Batch
from ofusym.estimation.likelihood.coordinates import Axis, natural, nudge
from ofusym.runtime import filtering
from ofusym.runtime.elementary import log, zero_if_nan
from ofusym.runtime.filtering import Stages
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.structs import Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, copy, dot

# A slot is a moment at which readings were taken. A record that begins a run has two.
SLOTS = 2 * LANES
_VECTOR = 4  # lanes; a loop over any left over would take longer than filling them does


class Sweep(Struct):
    """A carry is a header (whether it has begun, then each reading's `blind`) and each lane's posterior."""

    stages: Stages
    tile: Doubles
    header: Doubles
    blind: Doubles
    axes: list[Axis]
    parameters: int
    moments: int
    readings: int
    first_pair: int  # these two place P among the moments
    pairs: int
    widening: float  # of P, after an outage
    settling: int  # readings that then have no term
    ramps: Integers  # the visible row of each interpolated input
    next_row: int  # these two are rows of a record
    duration_row: int
    runs: int  # how many have their origins given
    origins: Doubles
    is_free: bool  # the terms are then plain squares
    corrections: Doubles  # to each record's prior, if `is_corrected`
    is_corrected: bool
    history: Doubles  # the posterior in each slot, if `is_traced`
    is_traced: bool
    # Rows of SLOTS.
    owners: Integers  # the record of each slot
    observed: Doubles  # for each reading; NaN if it has no term
    laws: Doubles  # for each reading and each lane, the mean and the variance
    reference: Doubles  # the same for each reading
    terms: Doubles
    directions: Doubles  # for each parameter, the changes in the mean over s and in log s


as_sweep = Sweep.viewer()


@inlined
def _set(sweep: Any, row: int, value: float, lanes: int) -> None:
    cells = at(sweep.tile, row * LANES)
    if cells[0] != value:
        for lane in range(lanes):
            cells[lane] = value


@internal
def _load(sweep: Any, thetas: Any, carry: Any, stride: int, groups: int, group: int) -> int:
    """Returns the number of lanes to run. `stride` is that between the rows of the carry."""
    rows, tile, lanes = sweep.stages.rows, sweep.tile, min(LANES, -(-groups * group // _VECTOR) * _VECTOR)
    sweep.stages.group = group if groups > 1 else lanes
    copy(sweep.header, carry, 1 + sweep.readings)
    for lane in range(lanes):
        k, member = (lane // group, lane % group) if lane < groups * group else (groups - 1, 0)
        for j in range(sweep.parameters):
            value = thetas[k * sweep.parameters + j]
            value += nudge(sweep.axes[j], value) if member == j + 1 else 0.0
            tile[(rows.theta + j) * LANES + lane] = natural(sweep.axes[j], value)
        moments = at(carry, k * stride + 1 + sweep.readings + member * sweep.moments)
        for i in range(sweep.moments):
            tile[(rows.posterior + i) * LANES + lane] = moments[i]
        tile[rows.solved_for * LANES + lane] = 0.0
    for row in range(rows.levels):  # so that `_set` fills them
        if row < rows.theta or row >= rows.origins:
            tile[row * LANES] = np.nan
    return lanes if groups * group > 1 else 1


@internal
def _store(sweep: Any, carry: Any, stride: int, groups: int, group: int) -> None:
    for lane in range(groups * group):
        own = at(carry, lane // group * stride)
        copy(own, sweep.header, 1 + sweep.readings)
        moments = at(own, 1 + sweep.readings + lane % group * sweep.moments)
        for i in range(sweep.moments):
            moments[i] = sweep.tile[(sweep.stages.rows.posterior + i) * LANES + lane]


@internal
def _lose_track(sweep: Any, lanes: int) -> None:
    for i in range(sweep.pairs):
        cells = at(sweep.tile, (sweep.stages.rows.prior + sweep.first_pair + i) * LANES)
        for lane in range(lanes):
            cells[lane] *= sweep.widening
    for j in range(sweep.readings):
        sweep.header[1 + j] = sweep.settling


@internal
def _filter(sweep: Any, records: Any, stride: int, count: int, lanes: int, used: int) -> int:
    """Returns the number of slots that it filled. Only the first `used` lanes matter."""
    stages, rows, tile, header = sweep.stages, sweep.stages.rows, sweep.tile, sweep.header
    slot = k = 0
    begins = True
    while k < count:
        record = at(records, k)
        run, duration = int(record[(sweep.duration_row + 1) * stride]), record[sweep.duration_row * stride]
        begins = (run > 0 or header[0] == 0.0) and (slot == 0 or not begins)
        for row in range(rows.slopes):
            is_next = row < rows.actions and not begins
            _set(sweep, row, record[(row + sweep.next_row * is_next) * stride], lanes)
        if begins:
            size = rows.has_origins - rows.origins
            _set(sweep, rows.has_origins, 1.0 if 0 < run <= sweep.runs else 0.0, lanes)
            for i in range(size if 0 < run <= sweep.runs else 0):
                _set(sweep, rows.origins + i, sweep.origins[(run - 1) * size + i], lanes)
            filtering.start(stages, lanes, tile)
            header[0] = 1.0
            copy(at(header, 1), sweep.blind, sweep.readings)
        else:
            for i in range(rows.duration - rows.slopes):
                change = record[(sweep.next_row + sweep.ramps[i]) * stride] - record[sweep.ramps[i] * stride]
                _set(sweep, rows.slopes + i, zero_if_nan(change / duration), lanes)
            _set(sweep, rows.duration, duration, lanes)
            filtering.predict(stages, lanes, tile)
            if run < 0:
                _lose_track(sweep, lanes)
            for i in range(sweep.moments if sweep.is_corrected else 0):
                for lane in range(lanes):
                    tile[(rows.prior + i) * LANES + lane] += sweep.corrections[k * sweep.moments + i]
        filtering.update(stages, lanes, tile)
        for j in range(sweep.readings):
            value, laws = tile[j * LANES], at(sweep.laws, 2 * j * LANES * SLOTS + slot)
            sweep.observed[j * SLOTS + slot] = np.nan if header[1 + j] > 0.0 else value
            header[1 + j] -= 1.0 if header[1 + j] > 0.0 and value == value else 0.0
            means, variances = at(tile, (rows.predicted + j) * LANES), at(tile, (rows.variances + j) * LANES)
            for lane in range(used):
                laws[2 * lane * SLOTS], laws[(2 * lane + 1) * SLOTS] = means[lane], variances[lane]
        for i in range(sweep.moments if sweep.is_traced else 0):
            sweep.history[slot * sweep.moments + i] = tile[(rows.posterior + i) * LANES]
        sweep.owners[slot] = k
        slot, k = slot + 1, k + (not begins)
    return slot


@internal
def _add_slopes(sweep: Any, means: Any, theta: Any, slots: int, gradient: Any) -> None:
    """The information is Fisher's: products of changes in the mean over s, and twice those in log s."""
    size, variances = sweep.parameters, at(means, SLOTS)
    weight, scale, pull = sweep.terms, at(sweep.terms, SLOTS), at(sweep.terms, 2 * SLOTS)
    square, scratch = at(sweep.terms, 3 * SLOTS), at(sweep.terms, 4 * SLOTS)
    for j in range(size):
        shift, widening = at(sweep.directions, 2 * j * slots), at(sweep.directions, (2 * j + 1) * slots)
        nudged, per_nudge = at(means, 2 * (1 + j) * SLOTS), 1.0 / nudge(sweep.axes[j], theta[j])
        for t in range(slots):
            shift[t] = (nudged[t] - means[t]) * per_nudge * scale[t]
        for t in range(slots):
            widening[t] = 0.5 * (nudged[SLOTS + t] - variances[t]) * per_nudge * scale[t] ** 2
        gradient[j] += dot(shift, pull, slots) + dot(widening, square, slots)
        for t in range(slots):
            scratch[t] = weight[t] * shift[t]
        for t in range(slots):
            scratch[slots + t] = (0.0 if sweep.is_free else 2.0) * weight[t] * widening[t]
        for k in range(j + 1):
            gradient[(1 + j) * size + k] += dot(scratch, at(sweep.directions, 2 * k * slots), 2 * slots)


@internal
def _add_terms(sweep: Any, batch: Any, slots: int, lane: int, theta: Any, sums: Any) -> None:
    weight, scale, pull = sweep.terms, at(sweep.terms, SLOTS), at(sweep.terms, 2 * SLOTS)
    square, loss = at(sweep.terms, 3 * SLOTS), at(sweep.terms, 4 * SLOTS)
    logs, is_divergence = 0.0 if sweep.is_free else 1.0, batch.purpose == DIVERGENCE
    for j in range(sweep.readings):
        means, observed = at(sweep.laws, 2 * (j * LANES + lane) * SLOTS), at(sweep.observed, j * SLOTS)
        reference = at(sweep.reference, 2 * j * SLOTS)
        if batch.purpose == REFERENCE:
            copy(reference, means, 2 * SLOTS)
            continue
        target = reference if is_divergence else observed
        for t in range(slots):
            weight[t] = batch.weights[sweep.owners[t]]
        for t in range(slots):
            has_term = (observed[t] == observed[t]) & (means[SLOTS + t] != 0.0)
            weight[t] = select(has_term, weight[t], 0.0)
            scale[t] = select(has_term, 1.0 / math.sqrt(means[SLOTS + t]), 0.0)
        for t in range(slots):
            pull[t] = select(scale[t] == 0.0, 0.0, (target[t] - means[t]) * scale[t])
        for t in range(slots):
            square[t] = pull[t] ** 2
        for t in range(slots if batch.is_gauged else 0):
            batch.is_surprised |= 0.5 * square[t] > batch.allowed[0]
            batch.misfit += 0.5 * weight[t] * square[t]
        for t in range(slots if is_divergence else 0):
            ratio = reference[SLOTS + t] * scale[t] ** 2
            loss[t] = 0.5 * (square[t] + select(ratio > 0.0, ratio - 1.0 - log(ratio), 0.0))
            square[t] += ratio
        for t in range(0 if is_divergence else slots):
            loss[t] = 0.5 * square[t] - logs * log(select(scale[t] == 0.0, 1.0, scale[t]))
        sums[LOSS] += dot(weight, loss, slots)
        for t in range(slots):
            sums[COUNT] += weight[t]
        if batch.width > GRADIENT:
            for t in range(slots):
                pull[t], square[t] = -weight[t] * pull[t], weight[t] * (logs - square[t])
            _add_slopes(sweep, means, theta, slots, at(sums, GRADIENT))


def _add(sweep: Any, batch: Any) -> None:
    """Every lane of the carry moves on, so that a later pass may ask for slopes."""
    one, group = np.int64(1), 1 + sweep.parameters
    lanes = _load(sweep, batch.theta, batch.carry, one, one, group)
    slots = _filter(sweep, batch.records, batch.stride, batch.count, lanes, group)
    _add_terms(sweep, batch, slots, np.int64(0), batch.theta, batch.sums)
    _store(sweep, batch.carry, one, one, group)


add = Routine(_add, Sweep.type, Batch.type)
as_batch = Batch.viewer()


@compiled
def add_side_by_side(
    address: int,
    batch_address: int,
    table: Any,
    first: int,
    last: int,
    weights: Any,
    thetas: Any,
    carry: Any,
    sums: Any,
    group: int,
) -> None:
    """As `channel.add_sums`, for as many thetas as the lanes hold. With no sums, it only fills the slots."""
    sweep, batch, groups = as_sweep(address), as_batch(batch_address), len(thetas)
    batch.purpose, batch.width, corrections = PLAIN, sums.shape[2], sweep.corrections
    lanes = _load(sweep, at(thetas, 0), at(carry, 0), carry.shape[1], groups, group)
    for start in range(first, last, LANES):
        sweep.corrections = at(corrections, start * sweep.moments * sweep.is_corrected)
        slots = _filter(
            sweep, at(table, start), table.shape[1], min(LANES, last - start), lanes, groups * group
        )
        batch.weights = at(weights, start) if len(weights) else batch.weights
        for k in range(groups):
            _add_terms(
                sweep, batch, slots, k * group, at(thetas, k * thetas.shape[1]), at(sums, k * batch.width)
            )
    sweep.corrections = corrections
    _store(sweep, at(carry, 0), carry.shape[1], groups, group)


@compiled
def trace(
    address: int,
    table: Any,
    first: int,
    last: int,
    theta: Any,
    carry: Any,
    found: Any,
    history: Any,
    done: int,
) -> int:
    """Fill `found` with each reading, its mean and its variance, from slot `done`. Returns the next slot."""
    sweep, one = as_sweep(address), np.int64(1)
    lanes = _load(sweep, at(theta, 0), at(carry, 0), one, one, one)
    sweep.is_traced = len(history) > 0
    for start in range(first, last, LANES):
        sweep.history = at(history, done * sweep.moments * sweep.is_traced)
        slots = _filter(sweep, at(table, start), table.shape[1], min(LANES, last - start), lanes, one)
        for j in range(sweep.readings):
            laws, stride = at(sweep.laws, 2 * j * LANES * SLOTS), found.shape[2]
            copy(at(found, j * stride + done), at(sweep.observed, j * SLOTS), slots)
            copy(at(found, (sweep.readings + j) * stride + done), laws, slots)
            copy(at(found, (2 * sweep.readings + j) * stride + done), at(laws, SLOTS), slots)
        done += slots
    sweep.is_traced = False
    _store(sweep, at(carry, 0), one, one, one)
    return done
