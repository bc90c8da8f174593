"""The compiled pass of the Gaussian channel, a tile at a time."""

import math
from typing import Any

import numpy as np

from ofusym.estimation.likelihood.channel import COUNT, DIVERGENCE, GRADIENT, LOSS, REFERENCE, Batch
from ofusym.estimation.likelihood.steps import Equation, Steps
from ofusym.runtime.elementary import log
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, internal
from ofusym.runtime.structs import DOUBLES, INTEGER
from ofusym.runtime.tiles import LANES, at, call, clear, copy, dot, multiply
from ofusym.runtime.walls import FREE

as_steps = Steps.viewer()


@internal
def _fill(
    steps: Any, records: Any, stride: int, count: int, theta: Any, has_slopes: bool, is_fixed: bool
) -> None:
    """Each equation's residual and variance, given the equations before it."""
    ramps, duration = steps.first_next_row - steps.first_slope_row, at(steps.tile, steps.duration_row * LANES)
    for row in range(steps.record_rows - ramps):
        place = row if row < steps.first_slope_row else row + ramps
        copy(at(steps.tile, place * LANES), at(records, row * stride), count)
    for k in range(ramps):
        slope, now = (
            at(steps.tile, (steps.first_slope_row + k) * LANES),
            at(steps.tile, steps.ramps[k] * LANES),
        )
        for lane in range(count):
            slope[lane] = (now[steps.first_next_row * LANES + lane] - now[lane]) / duration[lane]
    moments = steps.slopes if has_slopes else steps.values
    call(moments.kernel, count, steps.tile, theta, moments.numbers)
    for k in range(steps.all_moments if has_slopes else steps.value_moments):
        multiply(steps.moments[k].target, duration, steps.moments[k].source, count)
    for i in range(steps.size):
        residual, row = steps.equations[i].mean, steps.equations[i].next_row
        before, after = at(steps.tile, (row - steps.first_next_row) * LANES), at(steps.tile, row * LANES)
        for lane in range(count):
            residual[lane] = after[lane] - before[lane] - residual[lane]
    if steps.condition:
        call(steps.condition, steps, count, np.int64(has_slopes), np.int64(is_fixed))


@compiled
def fill_residuals(
    address: int, table: Any, first: int, last: int, theta: Any, errors: Any, variances: Any
) -> None:
    steps = as_steps(address)
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        _fill(steps, at(table, start), table.shape[1], count, at(theta, 0), np.bool_(False), np.bool_(True))
        for i in range(steps.size):
            copy(at(errors, i * table.shape[1] + start), steps.equations[i].mean, count)
            copy(at(variances, i * table.shape[1] + start), steps.equations[i].variance, count)


@internal
def _gaussian(terms: Any, residual: Any, variance: Any, duration: Any, is_exact: bool, count: int) -> bool:
    """Lanes with no variance belong to the exact part, where it is taken to be the duration.

    Returns whether any lane belongs to the other part.
    """
    inverse_sd, has_others = terms.inverse_sd, False
    for lane in range(count):
        belongs = (variance[lane] == 0.0) == is_exact
        inverse_sd[lane] = select(
            belongs, 1.0 / math.sqrt(select(is_exact, duration[lane], variance[lane])), 0.0
        )
        has_others |= not belongs
    multiply(terms.pull, residual, inverse_sd, count)
    multiply(terms.square, terms.pull, terms.pull, count)
    copy(terms.lever, terms.pull, count)
    loss, square, curvature = terms.loss, terms.square, terms.curvature
    for lane in range(count):
        loss[lane], curvature[lane] = 0.5 * square[lane], select(inverse_sd[lane] != 0.0, 1.0, 0.0)
    copy(terms.spread, curvature, count)
    return has_others


@internal
def _add_scale(terms: Any, reference_variance: Any, is_divergence: bool, count: int) -> None:
    """Add log s, or turn the terms of a shift in the mean into the Kullback-Leibler divergence."""
    loss, square, spread, inverse_sd = terms.loss, terms.square, terms.spread, terms.inverse_sd
    for lane in range(0 if is_divergence else count):
        loss[lane] -= select(spread[lane] > 0.0, log(inverse_sd[lane]), 0.0)
    for lane in range(count if is_divergence else 0):
        ratio = reference_variance[lane] * inverse_sd[lane] ** 2
        loss[lane] += select(ratio > 0.0, 0.5 * (ratio - 1.0 - log(ratio)), 0.0)
        square[lane] += ratio + spread[lane]
        spread[lane] *= 2.0


@internal
def _gauge(terms: Any, batch: Any, index: int) -> None:
    loss, allowed, is_surprised = terms.loss, batch.allowed[index], False
    for lane in range(batch.count):
        is_surprised |= loss[lane] > allowed
    batch.is_surprised |= is_surprised
    if index == 0:
        batch.misfit += dot(terms.weight, loss, batch.count)


@internal
def _add_part(steps: Any, equation: Any, batch: Any, is_exact: bool, index: int) -> bool:
    part = at(batch.sums, index * batch.width)
    terms, count, is_divergence = steps.terms, batch.count, batch.purpose == DIVERGENCE
    duration, reference_variance = at(steps.tile, steps.duration_row * LANES), at(equation.reference, LANES)
    shift, reference, residual = terms.scratch, equation.reference, equation.mean
    copy(terms.weight, batch.weights, count)
    if is_divergence:
        for lane in range(count):
            shift[lane] = residual[lane] - reference[lane]
    seen = at(steps.tile, equation.next_row * LANES)
    if is_divergence and equation.wall != FREE:  # a step counts by what the wall lets it tell
        _gaussian(terms, reference, reference_variance, duration, is_exact, count)
        call(steps.meet_wall, count, equation, terms, seen, reference, np.int64(is_exact))
        multiply(terms.weight, batch.weights, terms.curvature, count)
    has_others = _gaussian(
        terms, shift if is_divergence else residual, equation.variance, duration, is_exact, count
    )
    if not is_divergence and equation.wall != FREE:
        call(steps.meet_wall, count, equation, terms, seen, residual, np.int64(is_exact))
    if batch.is_gauged:
        _gauge(terms, batch, index)
    has_unknown_noise = steps.has_unknown_noise and not is_exact
    if has_unknown_noise:
        _add_scale(terms, reference_variance, is_divergence, count)
    part[COUNT] += dot(terms.weight, terms.curvature, count)
    part[LOSS] += dot(terms.weight, terms.loss, count)
    if batch.width > GRADIENT:
        _add_slopes(steps, equation, count, has_unknown_noise != 0, batch.parameters, at(part, GRADIENT))
    return has_others


@internal
def _add_slopes(
    steps: Any, equation: Any, count: int, has_unknown_noise: bool, parameters: int, gradient: Any
) -> None:
    terms, indices, directions = steps.terms, equation.parameters, steps.directions
    weight, scratch, inverse_sd, lever = terms.weight, terms.scratch, terms.inverse_sd, terms.lever
    is_plain = steps.add_sheared == 0
    for j in range(equation.size):
        mean, spread = at(directions, 2 * j * LANES), at(directions, (2 * j + 1) * LANES)
        row = at(gradient, (1 + indices[j]) * parameters)
        multiply(mean, at(equation.mean, (1 + j) * LANES), inverse_sd, count)
        multiply(scratch, weight, mean, count)
        gradient[indices[j]] -= dot(scratch, terms.pull, count)
        if has_unknown_noise:
            slope = at(equation.variance, (1 + j) * LANES)
            for lane in range(count):
                spread[lane] = 0.5 * slope[lane] * inverse_sd[lane] ** 2
                mean[lane] += lever[lane] * spread[lane]
            multiply(scratch, weight, spread, count)
            gradient[indices[j]] += dot(scratch, terms.spread, count) - dot(scratch, terms.square, count)
            multiply(scratch, scratch, terms.spread, count)
            for k in range((j + 1) * is_plain):
                row[indices[k]] += dot(scratch, at(directions, (2 * k + 1) * LANES), count)
        multiply(scratch, weight, terms.curvature, count)
        multiply(scratch, scratch, mean, count)
        for k in range((j + 1) * is_plain):
            row[indices[k]] += dot(scratch, at(directions, 2 * k * LANES), count)
    if not is_plain:
        call(steps.add_sheared, steps, equation, count, np.int64(has_unknown_noise), parameters, gradient)


def _add_sheared(
    steps: Any, equation: Any, count: int, has_unknown_noise: int, parameters: int, gradient: Any
) -> None:
    """The information that `_add_slopes` leaves out, from its directions."""
    terms, scratch = steps.terms, steps.terms.scratch
    for kind in range(1 + has_unknown_noise):
        for q in range(parameters):
            slope, is_used = at(steps.sheared, q * LANES), False
            clear(slope, count)
            for j in range(equation.size):
                factor = steps.unshear[equation.parameters[j] * parameters + q]
                direction, is_used = at(steps.directions, (2 * j + kind) * LANES), is_used or factor != 0.0
                for lane in range(count if factor != 0.0 else 0):
                    slope[lane] += factor * direction[lane]
            multiply(scratch, terms.weight, terms.spread if kind else terms.curvature, count)
            multiply(scratch, scratch, slope, count)
            for k in range((q + 1) * is_used):
                gradient[(1 + q) * parameters + k] += dot(scratch, at(steps.sheared, k * LANES), count)


def _add(steps: Any, batch: Any) -> None:
    has_slopes = batch.width > GRADIENT and batch.purpose != REFERENCE
    _fill(steps, batch.records, batch.stride, batch.count, batch.theta, has_slopes, np.bool_(False))
    for i in range(steps.size):
        equation = steps.equations[i]
        if batch.purpose == REFERENCE:
            copy(equation.reference, equation.mean, batch.count)
            copy(at(equation.reference, LANES), equation.variance, batch.count)
        elif not _add_part(steps, equation, batch, steps.is_unweighted != 0, np.int64(0)):
            continue
        elif not equation.exact_part:  # this theta leaves no noise where the readings have some
            batch.sums[LOSS] = np.inf
        else:
            _add_part(steps, equation, batch, np.bool_(True), equation.exact_part)


add = Routine(_add, Steps.type, Batch.type)
add_sheared = Routine(_add_sheared, Steps.type, Equation.type, INTEGER, INTEGER, INTEGER, DOUBLES)
