"""Estimates of a gain's error, and of which axes it comes from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime.walls import CLIPPED

# Five rungs give three rates of change. Chance hardly ever puts them all so near to one order's.
_STEADY_RUNGS, _STEADY = 5, 0.1
_UNRESOLVED = 0.02  # of negative mass: the grid is too coarse for the density, and chance rules its error
_SMOOTHER = 8  # an axis with this many times less error than the worst is not refined


class Estimate(NamedTuple):
    error: float
    gain: float


def estimate(ladder: Sequence[Field]) -> Estimate:
    """The gain on a grid without end, from two rungs or more."""
    field = ladder[-1]
    if field.grid.is_exact.all():
        return Estimate(field.defect + 3e-9 * field.scale, field.gain)
    error, gain = min(Estimate(_remaining_change(ladder), field.gain), _extrapolated(ladder))
    unseen = _wall_error(field) + field.truncation + field.defect * max(field.residual, 0.01)
    return Estimate(float(error + unseen + 3e-9 * field.scale), float(gain))


def _extrapolated(ladder: Sequence[Field]) -> Estimate:
    """Richardson's limit, where the changes keep to a low order, as they do beside a jump at a wall."""
    rungs, none = ladder[-_STEADY_RUNGS:], Estimate(math.inf, ladder[-1].gain)
    if len(rungs) < _STEADY_RUNGS or any((own.grid.box != rungs[0].grid.box).any() for own in rungs):
        return none
    gains, steps = np.array([own.gain for own in rungs]), np.array([own.grid.step for own in rungs])
    changes, ratios = np.diff(gains), (steps[:-1] / steps[1:]).max(1)
    for order in (1, 2):
        if (np.abs(changes[:-1] / changes[1:] / ratios[1:] ** order - 1) < _STEADY).all():
            limits = gains[1:] + changes / (ratios**order - 1)
            return Estimate(max(2 * np.ptp(limits[1:]), abs(limits[-1] - gains[-1]) / 20), limits[-1])
    return none


def _remaining_change(ladder: Sequence[Field]) -> float:
    """Two grids can agree by chance, so earlier changes count too, shrunk at the best likely rate.

    A kink in the policy makes the error jump about from grid to grid, and then more of them must agree:
    on a line, where that costs little, and on grids that are still too coarse.
    """
    field, is_smooth = ladder[-1], ladder[-1].has_full_order
    ratio = float((ladder[-2].grid.step / field.grid.step)[~field.grid.is_exact].max())
    is_line = (~field.grid.is_exact).sum() == 1
    needed = 4 if not is_smooth and (is_line or field.ripple > _UNRESOLVED) else 3
    changes = np.abs(np.diff([rung.gain for rung in ladder[-needed:]]))[::-1]
    change = (changes / ratio ** ((8 if is_smooth else 2.5) * np.arange(len(changes)))).max()
    if len(ladder) < needed:
        change *= 1.5 if is_smooth else 30
    else:
        rate = min(max(changes[1] / max(changes[0], 1e-300), ratio), ratio**4)
        if not is_smooth and field.scheme.problem.form.is_noiseless.all():
            rate = ratio  # Nothing smooths the kinks in the bias, so any order above the first is chance.
        change /= min(rate - 1, 2 if is_smooth else max(0.7, ratio / 2.3))
    return float(change)


def edge_error(field: Field) -> tuple[float, float]:
    """Bounds on the error from cutting off light tails, going by the mass at the ends alone.

    On models with known answers it is 0.1 to 0.22 times the weighted density there, per deviation.
    Ripples in the mass may be what the ends show, or may hide it.
    """
    grid, deviation = field.grid, field.moments[1]
    if field.scheme.problem.form.is_degenerate or (grid.width > 18 * deviation).any():
        return 0.0, math.inf
    marginals = grid.marginals(field.importance)
    last, inner = (np.abs([marginal[pair] for marginal in marginals]) for pair in ([0, -1], [1, -2]))
    ripples = np.array([[max(-marginal.min(), 0.0)] for marginal in marginals])
    weights = field.scale * grid.is_cut * (deviation / grid.step)[:, None]
    least, most = np.maximum(last - 4 * ripples, 0), np.maximum(np.maximum(last, inner / 8), ripples)
    return 0.1 * float(np.vdot(weights, least)), 0.25 * float(np.vdot(weights, most))


def _wall_error(field: Field) -> float:
    """A clipped wall has a layer as thick as one step's noise, and coarser grids all miss it alike."""
    problem, grid, total = field.scheme.problem, field.grid, 0.0
    for k, end in np.argwhere(grid.ends == CLIPPED) if problem.eps else ():
        nodes = np.arange(grid.size).reshape(grid.shape).take(-end, k).ravel()
        rows = problem.kernel.packed(grid.nodes[:, nodes], field.actions[:, nodes], field.theta)
        spread = np.sqrt(problem.variances(rows)[k] * problem.eps) / grid.step[k]
        excess = np.abs(field.reward[nodes] - field.gain)
        total += float(np.abs(field.mass[nodes]) @ (excess * spread * np.maximum(1 - 2 * spread, 0)))
    return total


def finer(field: Field, ratio: float) -> np.ndarray:
    """Nodes for the next grid. Kinks often lie across one axis only, which then gets them all."""
    shape, is_real = np.array(field.grid.shape), ~field.grid.is_exact
    if is_real.sum() < 2 or not field.is_solved or field.has_full_order:
        return shape * ratio
    parts = _roughness(field)
    is_rough = is_real & ~(_SMOOTHER * parts < parts.max())
    return shape * ratio ** (is_rough * is_real.sum() / is_rough.sum())


def _roughness(field: Field) -> np.ndarray:
    """In proportion to each axis's part of the error: what interpolation misses, times its use."""
    problem, grid = field.scheme.problem, field.grid
    rows = problem.kernel.packed(grid.nodes, field.actions, field.theta)
    step, variances = grid.step[:, None], problem.variances(rows)
    rates = (np.abs(rows[: len(step)]) + variances / step) / step
    # Noise that spans a cell averages over where the nodes fall, and leaves the search nothing to exploit.
    blur = 1 + 10 * np.minimum(problem.eps * variances / step**2, 1)
    weights = np.abs(field.mass) * rates / (1 + problem.eps * rates) / blur
    found = np.zeros(len(step))
    for k in np.flatnonzero(~grid.is_exact):
        is_linear = field.scheme.is_monotone and not problem.form.has_own_noise[k]
        order, share = (2, 1 / 8) if is_linear else (6, 1 / 200)  # the error halfway between two nodes
        margins = [(order // 2,) * 2 if axis == k else (0, 0) for axis in range(len(step))]
        missed = np.pad(np.diff(field.bias.reshape(grid.shape), order, k), margins, "edge")
        found[k] = share * weights[k] @ np.abs(missed).ravel()
    return found
