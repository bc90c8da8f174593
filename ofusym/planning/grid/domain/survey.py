"""Looking beyond the box for a better place to be, or a worse one to be stuck in.

A box that holds the stationary mass says nothing about a higher peak far away. So the reward is
probed on shells out to a thousand widths. A point is a rival if some mixture of actions there earns
more than the gain while not drifting back towards the box. Each rival gets a box search of its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ofusym.planning.grid import candidates
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.fitting import ABANDONED, Found, fit
from ofusym.planning.grid.domain.gauges import Gauge
from ofusym.planning.grid.domain.settling import SKETCH_ERROR, focus, regulated, regulator_from, settle
from ofusym.planning.grid.iteration.howard import NEWTON, Hint, iterate
from ofusym.planning.grid.mesh import around, holds, hull, widened
from ofusym.planning.grid.schemes.scheme import Field, Scheme

_SHELLS = 2.0 ** np.arange(1, 12)  # in half-widths of the box
_MOST_RIVALS = 3
_LOCAL_ROUNDS = 4  # for the box to move by its own width, and shrink again
_LEFT_BEHIND = 1e-6  # of the highest density: a start with less is not where the state stays
PRIZES = 16


@dataclass(frozen=True)
class Survey:
    peaks: list[Field]  # every local optimum that was found, the best first
    ceiling: float  # the most that could be earned anywhere else
    reason: str | None = None
    others: np.ndarray | None = (
        None  # probed points that are no better at this theta; None if none were probed
    )
    is_apart: bool = False  # whether the best peak seems out of reach from the one that the start leads to
    runaway: Found | None = None  # a sketch of the way to a place where ever more could be earned


def survey(explorer: Explorer, near: Field | None = None, is_local: bool = False) -> Survey:
    """`near` is a solution at another theta. With several states, a search from it is cut short.

    If `is_local`, the box may only move a little from there, and nowhere else is looked at.
    """
    near = near if explorer.problem.dimension > 1 else None
    if near is None or (home := regulated(explorer, near.mode)) is None:
        if near is not None and is_local:
            found = settle(explorer, near.grid.box, near.mode, _LOCAL_ROUNDS)
        else:
            found = settle(explorer, explorer.first, explorer.problem.start)
        if found.reason:
            return Survey([found.field], math.inf, found.reason)
        home = _staying(explorer, found.field) or found.field
    peaks = [home]
    if is_local:
        return Survey(peaks, math.inf)
    points, values = _probes(explorer, home)
    for _ in range(_MOST_RIVALS if near is None else 1):
        best = peaks[0]
        if not (values > best.gain + 1e-3 * best.scale).any():
            break
        point, is_high = _most_promising(home, best.gain, points, values)
        box = around(point, home.grid.width)
        rival = _rival(explorer, box, point, peaks)
        if rival.escapes and rival.field.gain > best.gain + 0.1 * best.scale:
            runaway = replace(rival, field=explorer.sketch(hull(home.grid.box, box), home.mode))
            return Survey(peaks, -math.inf, None, points[:, :0], runaway=runaway)
        is_seen = holds(around(point, 1.5 * home.grid.width), points) | holds(rival.field.grid.box, points)
        if not rival.has_place or any(holds_point(peak, rival.field.mode) for peak in peaks):
            # Everything on the way slides back too.
            is_seen |= holds(hull(home.grid.box, box), points)
            is_seen |= is_high & (np.sign(points.T - home.mode) == np.sign(point - home.mode)).all(1)
        else:
            peaks = sorted([*peaks, rival.field], key=lambda peak: -peak.gain)
        points, values = points[:, ~is_seen], values[~is_seen]
    is_apart = peaks[0] is not home and not _connects(explorer, hull(home.grid.box, peaks[0].grid.box), home)
    ceiling = float(values.max(initial=-math.inf))
    return Survey(peaks, ceiling, None, points[:, values <= peaks[0].gain], is_apart)


def _rival(explorer: Explorer, box: np.ndarray, point: np.ndarray, peaks: list[Field]) -> Found:
    """The search from a promising point, given up as soon as it slides back to a known peak."""
    best = peaks[0]

    def slides_back(field: Field) -> bool:
        if not field.is_solved:
            return False
        distances = np.linalg.norm(((np.stack([field.mode, point]) - best.mode) / best.grid.width), axis=1)
        has_left = not holds(widened(box, -0.1), field.mode[:, None])[0]
        is_poor = (
            has_left and distances[0] < distances[1] and field.gain < best.gain - SKETCH_ERROR * best.scale
        )
        return is_poor or any(holds_point(peak, field.mode) for peak in peaks)

    if known := _steady_peak(explorer, point, peaks):
        return Found(known, ABANDONED)
    sketch = explorer.sketch(box, point)
    if best.scheme.is_monotone or not explorer.problem.form.is_degenerate:
        return fit(sketch, Gauge(explorer), explorer.problem.settings.rival_rounds, abandons=slides_back)
    return Found(sketch, ABANDONED) if slides_back(sketch) else settle(explorer, box, point)


def _staying(explorer: Explorer, home: Field) -> Field | None:
    """A better place near the start, if `home` lies elsewhere.

    A sketch adds noise of its own, and so falls into traps that the model all but never reaches.
    """
    problem = explorer.problem
    if not problem.form.is_degenerate:
        return None
    if (
        holds_point(home, problem.start)
        and abs(home.mass[home.scheme.start]) > _LEFT_BEHIND * home.mass.max()
    ):
        return None
    near = focus(explorer, problem.start)
    return near if near and near.gain > home.gain + SKETCH_ERROR * home.scale else None


def is_within_reach(explorer: Explorer, better: Field, home: Field) -> bool:
    """Whether a sketch that holds both leads from `home` to a better gain."""
    box = hull(home.grid.box, better.grid.box)
    sketch = explorer.sketch(box, home.mode, fineness=2)
    return sketch.gain > (home.gain + better.gain) / 2 and _connects(explorer, box, home)


@np.errstate(all="ignore")
def may_be_bettered(field: Field) -> bool:
    """Whether somewhere outside a solution's box seems to pay more."""
    explorer = Explorer(field.scheme.problem, field.theta, {})
    points, values = _probes(explorer, field)
    if not (values > field.gain).any():
        return False
    return _steady_peak(explorer, _most_promising(field, field.gain, points, values)[0], [field]) is None


def _most_promising(
    home: Field, gain: float, points: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of the highest points, as a plateau may stretch to the last shell; and which those are."""
    is_high = values >= values.max() - 0.02 * (values.max() - gain)
    distance = np.abs((points.T - home.mode) / home.grid.width).max(1)
    return points[:, np.where(is_high, distance, np.inf).argmin()], is_high


def _steady_peak(explorer: Explorer, point: np.ndarray, peaks: list[Field]) -> Field | None:
    """With several states, a point often pays well only in passing, and its steady state is a known peak."""
    regulator = regulator_from(explorer, point) if explorer.problem.dimension > 1 else None
    return next((peak for peak in peaks if regulator and holds_point(peak, regulator.mode)), None)


def prizes(field: Field, points: np.ndarray) -> np.ndarray | None:
    """Some of the points that pay more than anywhere in the box. Another theta may bring them in reach."""
    grid, problem, actions = field.grid, field.scheme.problem, trial_actions(field.scheme)
    inside = np.fmax.reduce(problem.glance(grid.nodes, actions, field.theta)[-1], axis=None)
    heights = np.fmax.reduce(problem.glance(points, actions, field.theta)[-1])
    is_prize = np.isfinite(heights) & (heights > inside + 0.05 * field.scale)
    is_prize &= ~holds(grid.box, points)
    if not is_prize.any():
        return None
    points, heights = points[:, is_prize], heights[is_prize]
    by_distance = np.abs((points.T - grid.centre) / grid.width).max(1).argsort(kind="stable")
    ranks = (np.linspace(0, 1, PRIZES - 1) ** 2 * (len(heights) - 1)).astype(int)
    return np.ascontiguousarray(points[:, [heights.argmax(), *by_distance[ranks]]])


def trial_actions(scheme: Scheme) -> np.ndarray:
    problem = scheme.problem
    return candidates.sample(problem.system.actions, scheme.menu.scales, 9 if problem.dimension == 1 else 5)


def holds_point(field: Field, point: np.ndarray) -> bool:
    return bool(holds(field.grid.box, field.scheme.problem.unwrap(point[:, None], field.grid.centre))[0])


def _connects(explorer: Explorer, box: np.ndarray, home: Field) -> bool:
    """Whether one gain holds all over a box."""
    problem = explorer.problem
    fineness = min((np.diff(box)[:, 0] / home.grid.width).max(), problem.settings.joint_fineness)
    field = explorer.sketch(box, home.mode, home, fineness)
    if field.has_one_gain:
        return True
    bias, actions = field.bias.copy(), field.actions.copy()
    again = iterate(field.scheme, field.theta, bias, actions, 1e-2, 0.0, NEWTON, Hint(field.scale))
    return again.has_one_gain or math.isnan(again.residual)


@cache
def _pattern(dimension: int) -> np.ndarray:
    """Offsets in half-widths: closely spaced along each axis, and scattered in each shell."""
    line = np.geomspace(1, _SHELLS[-1], 2000 if dimension == 1 else 400)
    points = [np.kron(np.eye(dimension), np.concatenate([-line, line]))]
    if dimension > 1:
        scattered = np.random.default_rng(0).uniform(-1, 1, (dimension, 1000 * dimension))
        points += [shell * scattered[:, : None if shell <= 8 else 300] for shell in _SHELLS]
    return np.hstack(points)


def _probes(explorer: Explorer, home: Field) -> tuple[np.ndarray, np.ndarray]:
    """Points outside the box, and the reward that could be kept up at each."""
    problem, grid = explorer.problem, home.grid
    circles = around(grid.centre, problem.periods)
    allowed = explorer.pin(np.where(problem.periods[:, None], circles, problem.limits))
    actions = trial_actions(home.scheme)

    def height(points: np.ndarray) -> np.ndarray:
        rewards = np.fmax.reduce(problem.glance(points, actions, explorer.theta)[-1])
        is_outside = holds(allowed, points) & ~holds(grid.box, points)
        return np.where(is_outside & np.isfinite(rewards), rewards, -np.inf)

    points = grid.centre[:, None] + grid.width[:, None] / 2 * _pattern(problem.dimension)
    # With next to no noise, a thousand widths can be far less than an action reaches.
    wider = 4 * np.max([explorer.travel(theta) for theta in problem.thetas], 0) / _SHELLS[-1]
    if (wider > grid.width).any():
        unit = np.maximum(wider, grid.width / 2)[:, None]
        points = np.hstack([points, grid.centre[:, None] + unit * _pattern(problem.dimension)])
    points = points.clip(allowed[:, :1], allowed[:, 1:])
    points = points[:, ~holds(widened(grid.box, 1e-9), points)]
    if not points.size:
        return points, np.empty(0)
    heights, distance = height(points), np.abs((points.T - grid.centre) / grid.width * 2).max(1)
    shell = np.searchsorted(_SHELLS, distance)
    members = (np.flatnonzero(shell == index) for index in range(len(_SHELLS)))
    seeds = np.concatenate([own[np.argsort(-heights[own])[: 3 * len(points)]] for own in members])
    steps = np.outer(grid.width / 2, distance[seeds]) * (0.01 if len(points) == 1 else 0.3)
    tops, top_heights = _climb(height, points[:, seeds], heights[seeds], steps)
    points, heights = np.hstack([points, tops]), np.append(heights, top_heights)
    is_high = heights > home.gain
    high, kept = points[:, is_high], sustainable(home, points[:, is_high], actions)
    # Where the reward is convex, as at the foot of a hill that is out of reach, noise adds to it.
    for offset in np.diag(home.moments[1])[:, :, None]:
        bend = (height(high + offset) + height(high - offset)) / 2 - heights[is_high]
        kept += np.maximum(bend, 0)
    heights[is_high] = kept
    return points, heights


def _climb(
    height: Callable[[np.ndarray], np.ndarray], points: np.ndarray, heights: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A short random search from each point, for peaks that are narrower than the probes' spacing."""
    random = np.random.default_rng(0)
    for _ in range(4 * len(points) + 2):
        moved = points[:, None] + steps[:, None] * random.normal(size=(len(points), 8, len(heights)))
        tried = height(moved.reshape(len(points), -1)).reshape(8, -1)
        is_better = tried.max(0) > heights
        points = np.where(is_better, moved[:, tried.argmax(0), np.arange(len(heights))], points)
        heights, steps = np.maximum(heights, tried.max(0)), steps * np.where(is_better, 0.8, 0.4)
    return points, heights


def sustainable(home: Field, points: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The best mean reward among mixtures of two actions that do not drift back towards the box."""
    problem = home.scheme.problem
    rows = problem.glance(points, actions, home.theta)
    offsets, width = points - home.mode[:, None], home.grid.width[:, None]
    direction = offsets / width**2 * home.grid.is_cut.any(1, keepdims=True)
    outward, reward = np.einsum("kap,kp->ap", rows[: len(points)], direction), rows[-1]
    # Far enough out, a stiff drift overshoots at every step. What that would earn is an artefact.
    steps = np.abs(problem.eps * rows[: len(points)]) / (np.abs(offsets) + width)[:, None]
    outward[:, (steps > 0.5).any(0).all(0)] = np.nan
    best = np.full(points.shape[1], -np.inf)
    for push, pay in zip(outward, reward, strict=True):
        share = np.where(outward < 0, push / (push - outward), 1.0)
        mixed = np.fmax(np.fmax.reduce(share * reward + (1 - share) * pay), pay)
        best = np.fmax(best, np.where(push >= 0, mixed, -np.inf))
    return best
