"""The choice of each lane's substeps, and of the method for each."""

from typing import Any

import numpy as np

from ofusym.runtime.flow import explicit, packing
from ofusym.runtime.flow.layout import Flow, Work, evaluate, rate, slope
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.tiles import LANES, at, call, clear, copy, multiply

# A substep's estimated error may be this share of the noise, plus these of the move and of the state.
# The true error is about a tenth of that, which a million rows of a log would not show.
OF_NOISE, OF_MOVE, OF_STATE = 1e-3, 1e-6, 1e-14
# The stiff method is of low order, and would need thousands of substeps for that share of a move.
_OF_STIFF_MOVE = 1e-4
# A decay this many times faster than the time that remains would take some thirty explicit substeps.
_STIFF = 60.0
# No substep is shorter. At this share the move is no guide, as it may start from nothing, so an error
# is weighed against the state and against 1. A lane that fails even so cannot be followed.
_LEAST_SHARE = 1e-13
# Where the drift jumps, a state can chatter for ever, so after a while the substeps stop shrinking.
_PATIENCE, _CHATTER_SHARE = 64, 1 / 256
_MOST_ATTEMPTS = 5_000
TINY = 1e-150  # its square is not zero


@internal
def _classify(flow: Any, work: Any) -> None:
    """After `evaluate`: which lanes are stiff, and which are undefined and so at an end."""
    count, is_stiff, remaining, duration = work.count, work.is_stiff, work.remaining, work.duration
    clear(is_stiff, count)
    for entry in range(flow.slopes):
        if flow.slope_places[entry] % (flow.states + 1) == 0:
            own = slope(flow, work, entry)
            for lane in range(count):
                decay = -own[lane] * remaining[lane] * duration[lane]
                is_stiff[lane] = select((decay > _STIFF) & (decay * _LEAST_SHARE < 1.0), 1.0, is_stiff[lane])
    for moment in range(flow.moments):
        rates = rate(flow, work, moment)
        for lane in range(count):
            remaining[lane] = select(
                (remaining[lane] > 0.0) & ~(abs(rates[lane]) < np.inf), np.nan, remaining[lane]
            )


@internal
def _attempt(flow: Any, work: Any, moments: Any, spare: Any) -> None:
    """After `evaluate`, fill the trial and its errors."""
    has_stiff = has_other = False
    for lane in range(work.count):
        has_stiff |= work.is_stiff[lane] != 0.0
        has_other |= (work.is_stiff[lane] == 0.0) & (work.length[lane] > 0.0)
    if has_stiff:
        call(flow.stiff_substep, flow, work, moments, spare)
    if has_stiff and has_other:
        evaluate(flow, work, moments)
    if has_other:
        explicit.store_stage(flow, work, moments, np.int64(0))
        explicit.finish_substep(flow, work, moments, spare)


@internal
def _measure(flow: Any, work: Any) -> None:
    """The misfit is the largest error over what is allowed; NaN if the trial is undefined."""
    n, count, misfit, errors, trial = flow.states, work.count, work.misfit, work.errors, work.trial
    clear(misfit, count)
    for i in range(n):
        scale, place, state = at(work.scales, i * count), flow.places[i * (n + 1)], at(work.tile, i * LANES)
        clear(scale, count)
        for lane in range(count if place >= 0 else 0):
            scale[lane] = np.sqrt(max(trial[place * count + lane], 0.0))
        # Noise that comes through other states grows as a power of time; it is judged by where that leads.
        for _ in range(flow.depths[i]):
            for lane in range(count):
                scale[lane] /= 1.0 - work.remaining[lane] + work.share[lane]
        for lane in range(count):
            of_move = select(work.is_stiff[lane] != 0.0, _OF_STIFF_MOVE, OF_MOVE)
            exact = of_move * abs(trial[i * count + lane]) + OF_STATE * abs(state[lane])
            exact += select(work.share[lane] <= _LEAST_SHARE, OF_MOVE * (1.0 + abs(state[lane])), 0.0)
            scale[lane] += exact * (1.0 / OF_NOISE) + TINY
            ratio = abs(errors[i * count + lane]) / (OF_NOISE * scale[lane])
            misfit[lane] = select((ratio > misfit[lane]) | (ratio != ratio), ratio, misfit[lane])
    for pair in range(flow.moments - n):
        first = at(work.scales, flow.pairs[2 * pair] * count)
        second = at(work.scales, flow.pairs[2 * pair + 1] * count)
        for lane in range(count):
            ratio = abs(errors[(n + pair) * count + lane]) / (2.0 * OF_NOISE * first[lane] * second[lane])
            misfit[lane] = select((ratio > misfit[lane]) | (ratio != ratio), ratio, misfit[lane])


@internal
def _judge(work: Any, is_chattering: bool) -> tuple[bool, bool]:
    """Accept or reject each trial, and set the next share. Returns if any was accepted, and any goes on."""
    least, has_accepted, goes_on = _CHATTER_SHARE if is_chattering else _LEAST_SHARE, False, False
    for lane in range(work.count):
        share, remaining, misfit = work.share[lane], work.remaining[lane], work.misfit[lane]
        is_shortest = share <= least
        is_accepted = (remaining > 0.0) & (
            (misfit <= 1.0) | (is_chattering & is_shortest & (misfit == misfit))
        )
        remaining = select(
            is_accepted, remaining - share, select(is_shortest & (remaining > 0.0), np.nan, remaining)
        )
        growth = 0.85 / np.sqrt(np.sqrt(misfit))
        share = max(least, share * select(growth > 0.1, min(growth, 5.0), 0.1))
        # Two equal substeps are safer than a long one and a sliver.
        share = select(share >= remaining, remaining, min(share, 0.5 * remaining))
        work.share[lane], work.remaining[lane] = select(remaining > 0.0, share, 0.0), remaining
        work.is_accepted[lane] = select(is_accepted, 1.0, 0.0)
        has_accepted, goes_on = has_accepted | is_accepted, goes_on | (remaining > 0.0)
    return has_accepted, goes_on


@internal
def _commit(flow: Any, work: Any, moments: Any) -> None:
    count, trial, is_accepted = work.count, work.trial, work.is_accepted
    for first in range(0, flow.moments * count, count):
        for lane in range(count):
            moments[first + lane] = select(
                is_accepted[lane] != 0.0, trial[first + lane], moments[first + lane]
            )


def _follow(flow: Any, work: Any) -> None:
    """Move the lanes on by what remains of their durations; NaN where the equations cannot be followed.

    Set j + 1 of the moments has parameter j nudged. It takes the same substeps, so that their choice
    adds no noise to a difference.
    """
    whole, theta = work.count, work.theta
    spare = at(work.moments, (1 + work.nudged) * flow.moments * whole)
    copy(work.share, work.remaining, whole)
    for attempt in range(_MOST_ATTEMPTS):
        if work.count >= packing.VECTOR:
            packing.pack(flow, work, whole)
        size = flow.moments * work.count
        multiply(work.length, work.share, work.duration, work.count)
        evaluate(flow, work, work.moments)
        _classify(flow, work)
        _attempt(flow, work, work.moments, spare)
        _measure(flow, work)
        has_accepted, goes_on = _judge(work, flow.has_jumps != 0 and attempt >= _PATIENCE)
        _commit(flow, work, work.moments)
        for j in range(work.nudged if has_accepted else 0):
            moments, value = at(work.moments, (1 + j) * size), theta[j]
            theta[j] = value + work.nudges[j]
            evaluate(flow, work, moments)
            _attempt(flow, work, moments, spare)
            _commit(flow, work, moments)
            theta[j] = value
        if not goes_on:
            break
    if work.count < whole:
        packing.unpack(flow, work, whole)
        return
    for first in range(0, flow.moments * whole, whole):
        for lane in range(whole):
            work.moments[first + lane] = select(
                work.remaining[lane] == 0.0, work.moments[first + lane], np.nan
            )


follow = Routine(_follow, Flow.type, Work.type)
