"""Whether the walls of the half-lines let an inequality in the generator reach the whole step.

Within a step the equations read the nearest point of the ranges, so V is followed at that point. Let V be
a power of a norm with no cross terms in x. At a wall at x = 0 it has no slope in x, and beyond it only a
term that is not negative drops out of its generator. At another wall, what drops out is of lower order if
the drift there is less than quadratic. A mirror then adds the overshoot, which has Gaussian tails if the
noise and the outward drift at the wall are bounded.
"""

import sympy as sp

from ofusym.proof.arithmetic.algebra import Rewrite
from ofusym.proof.arithmetic.intervals import LIMIT
from ofusym.proof.conditions.far_field import FarField


def harsh_wall(far: FarField) -> sp.Symbol | None:
    """A state for whose wall the argument fails."""
    return next((far.variables[i] for i in far.walled if not _is_gentle(far, far.variables[i])), None)


def _is_gentle(far: FarField, x: sp.Symbol) -> bool:
    system, axis = far.system, far.system.space.axes[x]
    (side,) = axis.open_sides
    wall, is_clipped = axis.low if side > 0 else axis.high, system.walls[x] == "clipped"
    if is_clipped and wall == 0:
        return True
    at_wall, bound = Rewrite({x: wall}, system.space.box), system.domain.range
    drift = at_wall(system.velocity[x])
    return (
        all(bound(at_wall(scale)).is_finite for scale in system.noise_rows[x].values())
        and (wall == 0 or far.growth.is_below(drift, 2))
        and (is_clipped or bound(-side * drift).high < LIMIT)
    )
