"""Which planner serves a model. Each is imported only when it is chosen."""

from ofusym import options
from ofusym.errors import ModelError, Place
from ofusym.planning.interface import EQUATIONS, Planner
from ofusym.runtime.system import System

METHODS = "auto", "grid", "riccati"


def planner_for(system: System, equation: str = "jump", method: str = "auto") -> Planner:
    options.one_of("equation", equation, EQUATIONS)
    options.one_of("method", method, METHODS)
    if method != "grid" and system.is_linear_quadratic:
        from ofusym.planning.lq.planner import RiccatiPlanner

        return RiccatiPlanner(system, equation)
    if method == "riccati":
        cure = "it needs an affine drift, constant noise, a quadratic reward and no bounds"
        raise ModelError("the Riccati method does not apply to this model", Place(system.file), cure)
    from ofusym.planning.grid.planner import GridPlanner

    return GridPlanner(system, equation)
