"""Refining the grid and widening the box until the gain is known to a tolerance.

The error estimate adds three parts: what further refinement would change, judged from the last
three grids; twice the change on a wider box; and what is left of the Bellman residual.
"""

import math
from dataclasses import dataclass

import numpy as np

from ofusym.planning.boxes import Explorer
from ofusym.planning.howard import scheme_for
from ofusym.planning.scheme import Field
from ofusym.runtime.walls import CLIPPED

# By number of states.
FIRST_CELLS = (32, 16, 13, 10)
RATIO = (1.6, 1.35, 1.3, 1.25)
_MOST_NODES = (4200, 170_000, 500_000, 700_000)
_MOST_WORK = 3e10  # multiplications in one improvement of the policy
_MOST_WIDENINGS = 6


@dataclass(frozen=True)
class Refined:
    field: Field
    error: float
    reason: str | None = None


def refine(explorer: Explorer, sketch: Field, tol: float) -> Refined:
    problem, d = explorer.problem, explorer.problem.dimension
    box, cells = problem.box(sketch.grid), np.full(d, float(FIRST_CELLS[d - 1]))
    tolerance, latest = max(0.3 * tol, 1e-9), sketch
    fields: list[Field] = []
    widenings, is_fitted, failures, box_error = 0, False, 0, math.inf
    while failures < 4 and is_affordable(explorer, box, cells, len(fields) < 2 and not failures):
        field = explorer.solve(problem.grid(box, cells), latest, tolerance)
        if not field.is_solved:
            fields, cells, failures = [], cells * RATIO[d - 1], failures + 1
            continue
        latest = field
        if not is_fitted:
            tight = explorer.support(field, tol / 100, 1)
            if (np.diff(tight) / np.diff(box)).prod() < 0.75**d:
                box = tight
                continue
            is_fitted = True
        fields.append(field)
        error = _grid_error(fields)
        # The box is tested once the grid is fine enough for the test to mean something.
        if (
            len(fields) >= 2
            and box_error == math.inf
            and abs(field.gain - fields[-2].gain) < 30 * tol * field.scale
        ):
            box_error, wide = _box_error(explorer, fields[-2], tolerance)
            if (
                box_error > tol * field.scale / 3
                and widenings < _MOST_WIDENINGS
                and wide.is_solved
                and explorer.is_free.any()
            ):
                box, cells = problem.box(wide.grid), wide.grid.cells.astype(float)
                fields, latest, widenings, box_error = [wide], wide, widenings + 1, math.inf
        if (
            fields[-1] is field
            and error + min(box_error, tol * field.scale / 2) <= tol * field.scale
            and box_error < math.inf
        ):
            break
        cells = cells * RATIO[d - 1]
    return _verdict(explorer, fields, latest, box_error, tol)


def _verdict(explorer: Explorer, fields: list[Field], latest: Field, box_error: float, tol: float) -> Refined:
    if len(fields) < 2:
        return Refined(
            latest, math.inf, "policy iteration did not settle on the finer grids; the bias may not be smooth"
        )
    if box_error == math.inf:
        box_error, _ = _box_error(explorer, fields[-2], max(0.3 * tol, 1e-9))
    grid_error = _grid_error(fields)
    error = grid_error + box_error
    if error <= tol * latest.scale:
        return Refined(latest, error)
    if box_error > grid_error:
        cure = "the state has heavy tails" if explorer.is_free.all() else "widen the given range"
        return Refined(latest, error, f"the gain still changes on a wider box: {cure}")
    reached = f"{error / latest.scale:.0e}"
    return Refined(
        latest,
        error,
        f"the largest grid allowed reaches a relative error of about {reached}; ask for a larger tol",
    )


def is_affordable(explorer: Explorer, box: np.ndarray, cells: np.ndarray, is_needed: bool = False) -> bool:
    problem, d = explorer.problem, explorer.problem.dimension
    grid = problem.grid(box, cells)
    if grid.size > (_MOST_NODES[d - 1] if problem.eps or d > 1 else 60_000):
        return False
    if is_needed or not problem.eps or grid.size < 100:
        return True
    scheme = scheme_for(problem, grid)
    return grid.size * scheme.effort * scheme.trials < _MOST_WORK


def _grid_error(fields: list[Field]) -> float:
    """Two grids can agree by chance, so the change before counts too, shrunk at the best rate to be expected."""
    if len(fields) < 2:
        return math.inf
    field, before = fields[-1], fields[-2]
    problem, last = field.scheme.problem, abs(field.gain - before.gain)
    ratio = float((field.grid.cells / before.grid.cells).min())
    is_smooth = problem.is_smooth and (field.grid.is_cut.all(1) | field.grid.is_periodic).all()
    if len(fields) == 2:
        change = last * (3 if is_smooth else 100)
    else:
        earlier = abs(before.gain - fields[-3].gain)
        rate = np.clip(earlier / max(last, 1e-300), ratio, ratio ** (4 if is_smooth else 2))
        change = max(last, earlier / ratio ** (7 if is_smooth else 2.5)) / min(
            rate - 1, 2 if is_smooth else 1
        )
    return float(change + field.defect + _wall_error(field) + 1e-10 * field.scale)


def _wall_error(field: Field) -> float:
    """A clipped wall has a layer as thick as one step's noise, and coarser grids all miss it alike."""
    problem, grid, total = field.scheme.problem, field.grid, 0.0
    for k, end in np.argwhere(grid.ends == CLIPPED) if problem.eps else ():
        wall = (slice(None),) * k + (-end,)
        nodes = np.arange(grid.size).reshape(grid.shape)[wall].ravel()
        rows = problem.kernel.packed(grid.nodes[:, nodes], field.actions[:, nodes], field.theta)
        spread = np.sqrt(problem.variances(rows)[k] * problem.eps) / grid.step[k]
        excess = np.abs(field.reward[nodes] - field.gain)
        total += float(np.abs(field.mass[nodes]) @ (excess * spread * np.maximum(1 - 2 * spread, 0)))
    return total


def _box_error(explorer: Explorer, field: Field, tolerance: float) -> tuple[float, Field]:
    """The error from cutting the state space off, and the solution on a wider box with the same nodes."""
    problem, grid = explorer.problem, field.grid
    if not grid.is_cut.any():
        return 0.0, field
    box, share = problem.box(grid), (0.3, 0.2, 0.15, 0.1)[problem.dimension - 1]
    added = np.ceil(share * grid.cells)[:, None] * grid.is_cut
    wanted = box + added * grid.step[:, None] * [-1, 1]
    reached = problem.box(explorer.grid(wanted, grid.cells + added.sum(1), field.mode))
    wide = explorer.solve(
        problem.grid(reached, np.rint(np.diff(reached)[:, 0] / grid.step)), field, tolerance
    )
    if not wide.is_solved:
        edges = grid.marginals(field.importance)
        return field.scale * sum(
            float(m[[0, -1]] @ cut) for m, cut in zip(edges, grid.is_cut, strict=True)
        ), wide
    return 2 * abs(wide.gain - field.gain), wide
