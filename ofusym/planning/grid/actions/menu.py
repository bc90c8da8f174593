"""Which actions the search tries, and how far it lets an unbounded one go."""

import math
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from ofusym.planning.grid.actions.faces import faces_of
from ofusym.planning.grid.actions.search import along_faces
from ofusym.planning.grid.candidates import each_alone, one_at_a_time, spanning
from ofusym.planning.grid.mesh import Grid, lattice
from ofusym.planning.grid.problem import Problem
from ofusym.planning.structs import Scan
from ofusym.runtime.constraints import projection_for
from ofusym.runtime.projection import Projection
from ofusym.runtime.system import System

_MOST_CANDIDATES = 2048
_MOST_LIMITED = 100_000  # a joint limit stops a search that changes one finite action at a time
_POLISHING_ROUNDS = 24
_LADDER = 2.0 ** np.arange(-60, 61, 1.5)
_LEASH = 1000  # times the largest size at which an unbounded action is seen to do anything useful


class Menu:
    def __init__(self, problem: Problem, grid: Grid) -> None:
        self._declared = actions = problem.system.actions
        self.scales, self.limits = actions.high - actions.low, np.stack([actions.low, actions.high], 1)
        self.box = grid.box
        self.has_leash = bool(np.isinf(self.scales).any())
        if self.has_leash:
            self._measure_unbounded(problem, grid)
        self.struct = self._struct(problem, grid)

    def _measure_unbounded(self, problem: Problem, grid: Grid) -> None:
        """An action's scale is the size from which it matters as much as the state does in the box."""
        d = problem.dimension
        points, unbounded = grid.points(0.2, 0.55, 0.85), np.flatnonzero(np.isinf(self.scales))
        idle = problem.kernel.packed(points, problem.idling(points.shape[1]), problem.reference)
        drift = np.abs(idle[:d]).max(1) + 4 * problem.variances(idle).max(1) / grid.width
        typical = np.append(drift, np.ptp(idle[-1]))[:, None, None]
        for action in unbounded:
            trials = problem.idling(2 * len(_LADDER))
            trials[action] = (trials[action] + np.concatenate([_LADDER, -_LADDER])).clip(*self.limits[action])
            rows = problem.glance(points[:, [points.shape[1] // 2]], trials, problem.reference)
            rows = rows[[*range(d), -1]].reshape(d + 1, 2, -1)
            matters = ((np.abs(rows - rows[..., :1]) > typical) & (typical > 0)).any(1)
            sizes = _LADDER[matters.argmax(1)[matters.any(1)]].tolist() or [1.0]
            rewards = np.fmax.reduce(rows[-1])
            best = _LADDER[rewards.argmax()] if rewards.max() > rewards[-1] else 0.0
            self.scales[action], leash = min(sizes), _LEASH * max(*sizes, best)
            leashed = problem.idle[action] + np.array([-leash, leash])
            self.limits[action] = np.where(np.isinf(self.limits[action]), leashed, self.limits[action])

    def is_leashed(self, actions: np.ndarray) -> np.ndarray:
        """Where each action is held back by a limit that the model does not have."""
        at_low = (actions <= self.limits[:, :1]) & np.isinf(self._declared.low)[:, None]
        return at_low | ((actions >= self.limits[:, 1:]) & np.isinf(self._declared.high)[:, None])

    def _struct(self, problem: Problem, grid: Grid) -> Scan:
        actions = self._declared
        continuous = int(problem.form.is_continuous.sum())
        combinations = math.prod(len(choices) for choices in actions.choices if choices is not None)
        count = max(
            5, round((problem.scan * max(continuous, 1) / combinations**0.5) ** (1 / max(continuous, 1))) | 1
        )
        if problem.form.is_quadratic_in_action:
            count = self._quadratic_scan(problem, grid, count)
        values = spanning(actions, self.scales, count)
        steps = problem.form.is_continuous * self.scales / (2 * count - 2)
        rounds = _POLISHING_ROUNDS if continuous else 0
        borrows = continuous > 0 and (count > 5 or continuous < len(actions))
        faces, projection = _ridges(problem.system)
        most = _MOST_LIMITED if problem.system.constraints and combinations > 1 else _MOST_CANDIDATES
        if problem.form.is_separable and count == 3:
            # One parabola for each action is then all but exact; the ends are for parabolas that open upward.
            ends = [
                v[[0, -1]] if np.isfinite(span) else v[:0]
                for v, span in zip(values, actions.high - actions.low, strict=True)
            ]
            scanned, steps, rounds = one_at_a_time(ends), steps / 8, 1 if problem.dimension > 1 else rounds
        elif math.prod(map(len, values)) <= most:
            scanned = lattice(values).T
        else:
            scanned = np.vstack([one_at_a_time(values)] * 2)
        scanned = np.ascontiguousarray(scanned)
        return Scan(
            count=len(scanned),
            candidates=scanned,
            borrows=borrows,
            rounds=rounds,
            limits=self.limits,
            step=steps,
            face_count=len(faces),
            faces=faces,
            along_faces=along_faces.address if len(faces) else 0,
            projection=projection,
        )

    def _quadratic_scan(self, problem: Problem, grid: Grid, most: int) -> int:
        """Only the bias can then make hills, and only if the action moves one step across many cells."""
        if not (problem.eps and len(self.scales)):
            return 3
        trials = each_alone(problem.system.actions, spanning(problem.system.actions, self.scales, 3))
        drift = problem.probe(grid.points(0.5), trials, problem.reference)[: problem.dimension, :, 0]
        share = np.nan_to_num(problem.eps * np.ptp(drift, axis=1) / grid.width).max()
        return int(np.clip(24 * share, 3, most)) | 1


@lru_cache(maxsize=16)
def _ridges(system: System) -> tuple[np.ndarray, Projection]:
    faces = faces_of(system)
    if not (system.constraints or len(faces)):
        return faces, Projection.blank()
    return faces, projection_for(system.equations, "ridge", system.actions)


_LATEST: WeakKeyDictionary[Problem, Menu] = WeakKeyDictionary()


def menu_for(problem: Problem, grid: Grid) -> Menu:
    """It depends on the box alone, and refinement asks for the same box several times running."""
    latest = _LATEST.get(problem)
    if latest is None or not np.array_equal(latest.box, grid.box):
        _LATEST[problem] = latest = Menu(problem, grid)
    return latest
