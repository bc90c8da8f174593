"""Models with no noise, on monotone grids that close in on where the state comes to rest.

A monotone scheme adds noise of about one cell. Each grid is a fraction as wide as the one before, and so
adds less, until the gain stops changing. The wider grids then give the way in.
"""

from dataclasses import replace

import numpy as np

from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.mesh import around, hull
from ofusym.planning.grid.refinement import Refined, Refinement
from ofusym.planning.grid.schemes.scheme import Field

# Along each axis, by number of states. The widest grid has the whole way in to resolve.
_WIDEST_NODES, _NODES = (129, 64, 24, 12), (129, 40, 18, 11)
_SHRINKING = 0.3  # the least share of a box that the next keeps
_TAIL = 1e-4  # of the mass, that the next box may leave out
_MOST_GRIDS = 12  # by when a cell is a millionth of the first, and its noise is below any tolerance


def zoom(explorer: Explorer, sketch: Field, tol: float) -> Refined:
    """The explorer's problem must have tolls: a small box could otherwise hold the state for nothing."""
    level, box = explorer.problem.dimension - 1, sketch.grid.box
    fields: list[Field] = []
    while len(fields) < _MOST_GRIDS:
        nodes = _NODES[level] if fields else _WIDEST_NODES[level]
        grid = explorer.defined(box, nodes, (fields or [sketch])[-1].mode)
        field = explorer.solve(grid, None, tol / 10, is_monotone=True)
        if not field.is_solved:
            break
        fields.append(field)
        changes = np.abs(np.diff([own.gain for own in fields[-3:]]))
        # Two grids can agree by chance, so the change before counts too, shrunk as a second order would.
        if len(changes) == 2 and (error := max(changes[1], changes[0] * _SHRINKING**2)) < tol * field.scale:
            return Refined(field, float(error + field.defect), outer=fields[-2::-1])
        box = hull(
            explorer.support(field, _TAIL, 3, of_noiseless=True), around(field.mode, _SHRINKING * grid.width)
        )
        if (np.diff(box)[:, 0] > 0.8 * grid.width).all():
            break
    # The state goes round a cycle, which only more nodes can resolve.
    last = (fields or [sketch])[-1]
    return replace(Refinement(explorer, tol, is_monotone=True).run(last.grid.box, last), outer=fields[-2::-1])
