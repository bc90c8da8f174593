"""The compiled passes over transitions: the loss, its gradient and the information.

Sums are kept by channel. Channel 0 is the likelihood proper. An equation with no noise of its own
has a channel to itself, holding a plain sum of squares that the caller weighs. A channel is a row:
the number of terms, the loss, the gradient, then the lower triangle of the information.
"""

from typing import NamedTuple

import numpy as np

from ofusym.estimation import terms as term
from ofusym.estimation.layout import END_SLOPE, EXACT_CHANNEL, FIRST_SLOPE, STATE, Layout
from ofusym.estimation.moments import clear, fill_moments
from ofusym.runtime.jit import compiled, internal, reordered
from ofusym.runtime.tiles import LANES, at, copy

COUNT, LOSS, GRADIENT = range(3)
QUIET, DUE, UNDEFINED = range(3)


class Work(NamedTuple):
    tile: np.ndarray
    moments: np.ndarray
    reference: np.ndarray  # the moments at another theta, when a divergence is wanted
    terms: np.ndarray
    directions: np.ndarray  # dm + LEVER*dl, then dl, for each parameter of one equation


@compiled
def add_sums(
    layout: Layout,
    walls: np.ndarray | None,
    correlated_draws: int | None,
    work: Work,
    table: np.ndarray,
    first: int,
    last: int,
    weights: np.ndarray,
    reference: np.ndarray,
    thetas: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums[k]` the sums at `thetas[k]`; only the count and the loss if it has no room for more.

    Given a `reference`, the loss is the divergence from it. `weights` and `reference` may be empty.
    """
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        if len(reference):
            fill_moments(
                layout, walls, correlated_draws, table, start, count, reference, work.tile, work.reference
            )
        for k in range(len(thetas)):
            fill_moments(
                layout, walls, correlated_draws, table, start, count, thetas[k], work.tile, work.moments
            )
            _add_tile(
                layout,
                walls,
                work,
                table,
                start,
                count,
                weights,
                len(reference) > 0,
                thetas.shape[1],
                sums[k],
            )


@internal
def _add_tile(
    layout: Layout,
    walls: np.ndarray | None,
    work: Work,
    table: np.ndarray,
    first: int,
    count: int,
    weights: np.ndarray,
    is_divergence: bool,
    parameters: int,
    sums: np.ndarray,
) -> None:
    equations, terms, width = layout.equations, work.terms, table.shape[1]
    step, variances = at(table, (len(table) - 1) * width + first), work.moments.shape[1] * LANES
    weight, shift = at(terms, term.WEIGHT * LANES), at(terms, term.SCRATCH * LANES)
    for i in range(len(equations)):
        residual, reference = at(work.moments, i * LANES), at(work.reference, i * LANES)
        # Plain least squares has no entries of S, and no channel but the first.
        is_unweighted = len(layout.scales) == 0 and equations[i, EXACT_CHANNEL] == 0
        for turn in range(2 if equations[i, EXACT_CHANNEL] else 1):
            is_exact = turn == 1 or is_unweighted
            for lane in range(count):
                weight[lane] = weights[first + lane] if len(weights) else 1.0
            if walls is not None:
                basis = reference if is_divergence else residual
                observed = at(table, (layout.inputs + equations[i, STATE]) * width + first)
                term.gaussian_terms(terms, basis, at(basis, variances), step, is_exact, count)
                term.wall_terms(terms, walls[i], observed, basis, is_exact, count)
                for lane in range(count if is_divergence else 0):
                    weight[lane] *= terms[term.CURVATURE, lane]
            if is_divergence or walls is None:
                for lane in range(count):
                    shift[lane] = residual[lane] - reference[lane] if is_divergence else residual[lane]
                term.gaussian_terms(terms, shift, at(residual, variances), step, is_exact, count)
            has_unknown_noise = layout.has_unknown_noise and not is_exact
            if has_unknown_noise and is_divergence:
                term.add_variance_divergence(terms, at(reference, variances), count)
            elif has_unknown_noise:
                term.add_log_sd(terms, count)
            channel = at(sums, turn * equations[i, EXACT_CHANNEL] * sums.shape[1])
            channel[COUNT] += _dot(weight, at(terms, term.CURVATURE * LANES), count)
            channel[LOSS] += _dot(weight, at(terms, term.LOSS * LANES), count)
            if sums.shape[1] > GRADIENT:
                _add_slopes(layout, work, i, count, has_unknown_noise, parameters, at(channel, GRADIENT))


@internal
def _add_slopes(
    layout: Layout,
    work: Work,
    i: int,
    count: int,
    has_unknown_noise: bool,
    parameters: int,
    gradient: np.ndarray,
) -> None:
    first, slopes = layout.equations[i, FIRST_SLOPE], layout.slopes
    size = layout.equations[i, END_SLOPE] - first
    terms, variances = work.terms, work.moments.shape[1] * LANES
    weight, scratch = at(terms, term.WEIGHT * LANES), at(terms, term.SCRATCH * LANES)
    inverse_sd, curvature = at(terms, term.INVERSE_SD * LANES), at(terms, term.CURVATURE * LANES)
    for j in range(size):
        slope, parameter = at(work.moments, (len(layout.equations) + first + j) * LANES), slopes[first + j, 0]
        mean, spread = at(work.directions, 2 * j * LANES), at(work.directions, (2 * j + 1) * LANES)
        row = at(gradient, (1 + parameter) * parameters)
        _multiply(mean, slope, inverse_sd, count)
        _multiply(scratch, weight, mean, count)
        gradient[parameter] -= _dot(scratch, at(terms, term.PULL * LANES), count)
        if has_unknown_noise:
            for lane in range(count):
                spread[lane] = 0.5 * slope[variances + lane] * inverse_sd[lane] ** 2
                mean[lane] += terms[term.LEVER, lane] * spread[lane]
            _multiply(scratch, weight, spread, count)
            gradient[parameter] -= _dot(scratch, at(terms, term.SQUARE * LANES), count)
            gradient[parameter] += _dot(scratch, at(terms, term.SPREAD * LANES), count)
            _multiply(scratch, scratch, at(terms, term.SPREAD * LANES), count)
            for k in range(j + 1):
                row[slopes[first + k, 0]] += _dot(scratch, at(work.directions, (2 * k + 1) * LANES), count)
        for lane in range(count):
            scratch[lane] = weight[lane] * curvature[lane] * mean[lane]
        for k in range(j + 1):
            row[slopes[first + k, 0]] += _dot(scratch, at(work.directions, 2 * k * LANES), count)


@reordered
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    total = 0.0
    for lane in range(count):
        total += a[lane] * b[lane]
    return total


@internal
def _multiply(product: np.ndarray, a: np.ndarray, b: np.ndarray, count: int) -> None:
    for lane in range(count):
        product[lane] = a[lane] * b[lane]


@compiled
def absorb(
    layout: Layout,
    walls: np.ndarray | None,
    correlated_draws: int | None,
    work: Work,
    table: np.ndarray,
    first: int,
    last: int,
    thetas: np.ndarray,
    prices: np.ndarray,
    limits: np.ndarray,
    spent: np.ndarray,
    sums: np.ndarray,
    fresh: np.ndarray,
    divergences: np.ndarray,
) -> tuple[int, int]:
    """Add transitions to the sums at `thetas[0]`, stopping after the first that exhausts a budget.

    The first budgets are charged their `prices` times the new sums. Any others are charged the
    divergence of their `thetas`, weighted by `prices[0, :, COUNT]`. Returns where it stopped, and why.
    """
    nothing, width = thetas[0, :0], LANES
    while first < last:
        end = min(first + width, last)
        clear(at(fresh, 0), fresh.size)
        clear(at(divergences, 0), divergences.size)
        add_sums(
            layout, walls, correlated_draws, work, table, first, end, nothing, nothing, thetas[:1], fresh
        )
        if len(divergences):
            add_sums(
                layout,
                walls,
                correlated_draws,
                work,
                table,
                first,
                end,
                nothing,
                thetas[0],
                thetas[1:],
                divergences,
            )
        charges, is_defined, is_due = at(spent, len(limits)), True, False
        for k in range(len(limits)):
            charges[k] = spent[k]
            for c in range(len(sums)):
                if k >= len(prices):
                    charges[k] += prices[0, c, COUNT] * divergences[k - 1, c, LOSS]
                else:
                    offset = c * sums.shape[1] + LOSS
                    charge = _dot(at(prices, k * sums.size + offset), at(fresh, offset), sums.shape[1] - LOSS)
                    charges[k], is_defined = charges[k] + charge, is_defined and abs(charge) < np.inf
            is_due = is_due or not charges[k] <= limits[k]
        if (is_due or not is_defined) and end > first + 1:
            width = (end - first + 7) // 8
            continue
        if not is_defined:
            return first, UNDEFINED
        copy(spent, charges, len(limits))
        total, addition = at(sums, 0), at(fresh, 0)
        for position in range(sums.size):
            total[position] += addition[position]
        if is_due:
            return end, DUE
        first = end
    return last, QUIET
