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
from ofusym.planning.grid.domain.enclosure import Found, enclose, focus, settle
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.iteration.howard import NEWTON, Hint, iterate
from ofusym.planning.grid.mesh import around, holds, hull, widened
from ofusym.planning.grid.schemes.scheme import Field, Scheme

_SHELLS = 2.0 ** np.arange(1, 12)  # in half-widths of the box
_REACHES = np.geomspace(1, 200, 200)  # likewise, for traps
_MOST_RIVALS = 3
_RIVAL_ROUNDS = 60, 16  # for one state and for more, where a box that runs off soon gets slow to solve
_LEFT_BEHIND = 1e-6  # of the highest density: a start with less is not where the state stays
PRIZES = 16


@dataclass(frozen=True)
class Survey:
    peaks: list[Field]  # every local optimum that was found, the best first
    ceiling: float  # the most that could be earned anywhere else
    reason: str | None = None
    others: np.ndarray | None = None  # probed points that are no better at this theta; None after a failure
    is_apart: bool = False  # whether the best peak seems out of reach from the one that the start leads to
    runaway: Found | None = None  # a sketch of the way to a place where ever more could be earned


def survey(explorer: Explorer) -> Survey:
    found = settle(explorer, explorer.first, explorer.problem.start)
    if found.reason:
        return Survey([found.field], math.inf, found.reason)
    home = _staying(explorer, found.field) or found.field
    peaks = [home]
    points, values = _probes(explorer, home)
    for _ in range(_MOST_RIVALS):
        best = peaks[0]
        if not (values > best.gain + 1e-3 * best.scale).any():
            break
        # The nearest of the highest, since a plateau may stretch to the last shell.
        is_high = values >= values.max() - 0.02 * (values.max() - best.gain)
        distance = np.abs((points.T - home.mode) / home.grid.width).max(1)
        point = points[:, np.where(is_high, distance, np.inf).argmin()]
        box = around(point, home.grid.width)
        if home.scheme.is_monotone:
            rival = enclose(explorer, box, point, rounds=_RIVAL_ROUNDS[explorer.problem.dimension > 1])
        else:
            rival = settle(explorer, box, point)
        if rival.escapes and rival.field.gain > best.gain + 0.1 * best.scale:
            runaway = replace(rival, field=explorer.sketch(hull(home.grid.box, box), home.mode))
            return Survey(peaks, -math.inf, None, points[:, :0], runaway=runaway)
        is_seen = holds(around(point, 1.5 * home.grid.width), points) | holds(rival.field.grid.box, points)
        if rival.reason or any(_holds(peak, rival.field.mode) for peak in peaks):
            # Everything on the way slides back too.
            is_seen |= holds(hull(home.grid.box, box), points)
            is_seen |= is_high & (np.sign(points.T - home.mode) == np.sign(point - home.mode)).all(1)
        else:
            peaks = sorted([*peaks, rival.field], key=lambda peak: -peak.gain)
        points, values = points[:, ~is_seen], values[~is_seen]
    is_apart = peaks[0] is not home and not _connects(explorer, hull(home.grid.box, peaks[0].grid.box), home)
    ceiling = float(values.max(initial=-math.inf))
    return Survey(peaks, ceiling, None, points[:, values <= peaks[0].gain], is_apart)


def _staying(explorer: Explorer, home: Field) -> Field | None:
    """A better place near the start, if `home` lies elsewhere.

    A sketch adds noise of its own, and so falls into traps that the model all but never reaches.
    """
    problem = explorer.problem
    if not problem.form.is_degenerate:
        return None
    if _holds(home, problem.start) and abs(home.mass[home.scheme.start]) > _LEFT_BEHIND * home.mass.max():
        return None
    near = focus(explorer, problem.start)
    return near if near and near.gain > home.gain + 0.2 * home.scale else None


def is_within_reach(explorer: Explorer, better: Field, home: Field) -> bool:
    """Whether a sketch that holds both leads from `home` to a better gain."""
    box = hull(home.grid.box, better.grid.box)
    sketch = explorer.sketch(box, home.mode, fineness=2)
    return sketch.gain > (home.gain + better.gain) / 2 and _connects(explorer, box, home)


@np.errstate(all="ignore")
def best_elsewhere(field: Field) -> float:
    """The most that could be earned outside a solution's box."""
    explorer = Explorer(field.scheme.problem, field.theta, {})
    return float(_probes(explorer, field)[1].max(initial=-math.inf))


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


def _holds(field: Field, point: np.ndarray) -> bool:
    return bool(holds(field.grid.box, field.scheme.problem.unwrap(point[:, None], field.grid.centre))[0])


def _connects(explorer: Explorer, box: np.ndarray, home: Field) -> bool:
    """Whether one gain holds all over a box."""
    problem = explorer.problem
    fineness = min((np.diff(box)[:, 0] / home.grid.width).max(), (8, 2, 1, 1)[problem.dimension - 1])
    field = explorer.sketch(box, home.mode, home, fineness)
    if not field.residual > 0.05:
        return True
    # Classes with different gains leave a residual that no number of iterations removes.
    bias, actions = field.bias.copy(), field.actions.copy()
    again = iterate(field.scheme, field.theta, bias, actions, 1e-2, 0.0, NEWTON, Hint(field.scale))
    return not again.residual > 0.05


def has_traps(explorer: Explorer, home: Field) -> bool:
    """Whether a start outside the box would have a different gain.

    The suspects are states that noise never reaches, and places where every action drifts away from home.
    """
    problem, grid = explorer.problem, home.grid
    if problem.form.is_degenerate:
        return False
    is_noiseless = problem.form.is_noiseless
    boxes = [widened(grid.box, 1.5 * is_noiseless[:, None])] if is_noiseless.any() else []
    actions = candidates.sample(problem.system.actions, home.scheme.menu.scales, 9)
    for k, end in np.argwhere(grid.is_cut & explorer.is_free[:, None]):
        offsets = (2 * end - 1) * grid.width[k] / 2 * _REACHES
        points = np.repeat(home.mode[:, None], len(offsets), 1)
        points[k] = (grid.centre[k] + offsets).clip(*problem.limits[k])
        is_barrier = (problem.glance(points, actions, explorer.theta)[k] * offsets > 0).all(0)
        if is_barrier.any():
            beyond = home.mode + 1.5 * (points[:, is_barrier.argmax()] - home.mode)
            boxes.append(hull(grid.box, around(beyond, grid.width)))
    return any(not _connects(explorer, box, home) for box in boxes)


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
    heights[is_high] = sustainable(home, points[:, is_high], actions)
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
