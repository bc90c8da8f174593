"""Looking beyond the box for a better place to be.

A box that holds the stationary mass says nothing about a higher peak far away. So the reward is
probed on shells out to a thousand widths. A point is a rival if some mixture of actions there earns
more than the gain while not drifting back towards the box. Each rival gets a box search of its own.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from ofusym.planning.boxes import DEPENDS_ON_START, Explorer, Found, hull, widened
from ofusym.planning.scheme import Field

_SHELLS = 2.0 ** np.arange(1, 12)  # in half-widths of the box
_MOST_RIVALS = 3


@dataclass(frozen=True)
class Survey:
    peaks: list[Field]  # local optima that may be the best, the likeliest first
    box: np.ndarray  # holds every local optimum that was found
    ceiling: float  # the most that could be earned outside `box`
    reason: str | None = None


def survey(explorer: Explorer) -> Survey:
    problem = explorer.problem
    home = explorer.enclose(explorer.first, problem.start)
    box = problem.box(home.field.grid)
    if reason := home.reason or _other_classes(explorer, home.field):
        return Survey([home.field], box, math.inf, reason)
    peaks = [home.field]
    points, values = _probes(explorer, home.field)
    is_open = np.ones(len(values), dtype=bool)
    for _ in range(_MOST_RIVALS):
        best = max(peaks, key=lambda peak: peak.gain)
        if not (is_rival := is_open & (values > best.gain + 1e-3 * best.scale)).any():
            break
        # The nearest of the highest, since a plateau may stretch to the last shell.
        top = values[is_rival].max()
        distance = np.abs((points.T - home.field.mode) / home.field.grid.width).max(1)
        is_high = is_rival & (values >= top - 0.02 * (top - best.gain))
        point = points[:, np.where(is_high, distance, np.inf).argmin()]
        around = point[:, None] + np.outer(home.field.grid.width / 2, [-1, 1])
        rival = explorer.enclose(around, point)
        is_open &= ~_holds(widened(around, 0.25), points) & ~_holds(problem.box(rival.field.grid), points)
        if rival.reason and rival.escapes and rival.field.gain > best.gain + 0.1 * best.scale:
            return Survey([rival.field], box, math.inf, rival.reason)
        if not rival.reason and not any(
            _holds(problem.box(peak.grid), rival.field.mode[:, None]) for peak in peaks
        ):
            peaks.append(rival.field)
    box = hull(*(problem.box(peak.grid) for peak in peaks))
    ceiling = float(values[is_open & ~_holds(box, points)].max(initial=-math.inf))
    peaks.sort(key=lambda peak: -peak.gain)
    close = [peak for peak in peaks if peak.gain > peaks[0].gain - 0.15 * peaks[0].scale]
    if len(peaks) > 1 and not _connected(explorer, box, home):
        return Survey([home.field], box, ceiling, DEPENDS_ON_START)
    return Survey(close, box, ceiling)


def _holds(box: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ((points >= box[:, :1]) & (points <= box[:, 1:])).all(0)


def _connected(explorer: Explorer, box: np.ndarray, home: Found) -> bool:
    d = explorer.problem.dimension
    fineness = min((np.diff(box)[:, 0] / home.field.grid.width).max(), (16, 4, 2, 1.3)[d - 1])
    return explorer.sketch(box, home.field.mode, fineness=fineness).is_solved


def _other_classes(explorer: Explorer, home: Field) -> str | None:
    """Without noise a worse place can hold the state for ever, so look at a wider box as well."""
    problem = explorer.problem
    if not (problem.is_noiseless & explorer.is_free).any():
        return None
    box = problem.box(home.grid)
    wide = explorer.sketch(np.where(problem.is_noiseless[:, None], widened(box, 1.5), box), home.mode)
    return DEPENDS_ON_START if wide.residual > 0.05 else None


@cache
def _pattern(dimension: int) -> np.ndarray:
    """Offsets in half-widths: closely spaced along each axis, and scattered in each shell."""
    line = np.geomspace(1, _SHELLS[-1], 2000 if dimension == 1 else 500)
    points = [np.kron(np.eye(dimension), np.concatenate([-line, line]))]
    if dimension > 1:
        scattered = np.random.default_rng(0).uniform(-1, 1, (dimension, 6000))
        points += [shell * scattered[:, : 6000 if shell <= 8 else 600] for shell in _SHELLS]
    return np.hstack(points)


def _probes(explorer: Explorer, home: Field) -> tuple[np.ndarray, np.ndarray]:
    """Points outside the box, and the reward that could be kept up at each."""
    problem, grid, states = explorer.problem, home.grid, explorer.problem.system.states
    is_open = (grid.is_cut.any(1) & explorer.is_free)[:, None]
    low = np.where(
        is_open,
        np.where(problem.periods, grid.centre - problem.periods / 2, states.low)[:, None],
        grid.low[:, None],
    )
    high = np.where(
        is_open,
        np.where(problem.periods, grid.centre + problem.periods / 2, states.high)[:, None],
        grid.high[:, None],
    )
    actions = problem.sample_actions(problem.action_scales(grid), 9)

    def outside(points: np.ndarray) -> np.ndarray:
        return ((points >= low) & (points <= high)).all(0) & ~grid.contains(points)

    def height(points: np.ndarray) -> np.ndarray:
        rewards = np.fmax.reduce(problem.probe(points, actions, explorer.theta)[-1])
        return np.where(outside(points) & np.isfinite(rewards), rewards, -np.inf)

    points = grid.centre[:, None] + grid.width[:, None] / 2 * _pattern(problem.dimension)
    points = points.clip(low, high)
    points = points[:, outside(points)]
    if not points.size:
        return points, np.empty(0)
    heights = height(points)
    distance = np.abs((points.T - grid.centre) / grid.width * 2).max(1)
    shell = np.searchsorted(_SHELLS, distance)
    order = np.lexsort((-heights, shell))
    seeds = order[np.arange(len(order)) - np.searchsorted(shell[order], shell[order]) < 3 * problem.dimension]
    tops, top_heights = points[:, seeds], heights[seeds]
    step, random = (
        np.outer(grid.width / 2, distance[seeds]) * (0.01 if problem.dimension == 1 else 0.3),
        np.random.default_rng(0),
    )
    for _ in range(4 * problem.dimension + 2):
        moved = tops[:, None] + step[:, None] * random.normal(size=(len(tops), 8, len(seeds)))
        tried = height(moved.reshape(len(tops), -1)).reshape(8, -1)
        is_better = tried.max(0) > top_heights
        tops = np.where(is_better, moved[:, tried.argmax(0), np.arange(len(seeds))], tops)
        top_heights, step = np.maximum(top_heights, tried.max(0)), step * np.where(is_better, 0.8, 0.4)
    points, heights = np.hstack([points, tops]), np.append(heights, top_heights)
    is_high = heights > home.gain
    heights[is_high] = _sustainable(explorer, home, points[:, is_high], actions)
    return points, heights


def _sustainable(explorer: Explorer, home: Field, points: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The best mean reward among mixtures of two actions that do not drift back towards the box."""
    rows = explorer.problem.probe(points, actions, explorer.theta)
    direction = (points - home.mode[:, None]) / home.grid.width[:, None] ** 2
    outward, reward = np.einsum("kap,kp->ap", rows[: len(points)], direction), rows[-1]
    best = np.full(points.shape[1], -np.inf)
    for push, pay in zip(outward, reward, strict=True):
        share = np.where(outward < 0, push / (push - outward), 1.0)
        mixed = np.fmax(np.fmax.reduce(share * reward + (1 - share) * pay), pay)
        best = np.fmax(best, np.where(push >= 0, mixed, -np.inf))
    return best
