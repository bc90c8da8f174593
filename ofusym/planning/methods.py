"""Which planner serves a model. Each is imported only when it is chosen."""

from functools import partial

from ofusym import options
from ofusym.errors import ModelError, Place
from ofusym.planning import either
from ofusym.planning.grid.settings import MOST_STATES
from ofusym.planning.interface import EQUATIONS, Pinned, Planner
from ofusym.planning.ridge.refusals import refusal
from ofusym.runtime.system import System

METHODS = "auto", "grid", "ridge", "riccati"


def planner_for(
    system: System, equation: str = "jump", method: str = "auto", cover: Pinned | None = None
) -> Planner:
    """`cover` gives ranges for inputs and wandering states, in place of the declared ones."""
    options.one_of("equation", equation, EQUATIONS)
    options.one_of("method", method, METHODS)
    if not system.is_filtered:
        return _fully_observed(system, equation, method, cover or {})
    if system.outcomes:
        from ofusym.planning.feedback.tracker import TrackingPlanner

        _ = system.terms  # which refuses hidden states that the outcomes do not fix
        return TrackingPlanner(system, _fully_observed(system, equation, method, cover or {}))
    if equation != "jump":
        message = "a model with hidden states or sensors is planned by the jump equation only"
        raise ModelError(message, Place(system.file))
    from ofusym.planning.feedback.planner import FeedbackPlanner

    inner = _predictive(system, cover or {}) if method == "auto" else None
    return FeedbackPlanner(
        system, cover or {}, inner or _fully_observed(system, equation, method, cover or {})
    )


def _fully_observed(system: System, equation: str, method: str, cover: Pinned) -> Planner:
    if method in ("auto", "riccati") and system.is_linear_quadratic:
        from ofusym.planning.lq.planner import RiccatiPlanner

        return RiccatiPlanner(system, equation, cover)
    if system.is_filtered or system.states.inputs:
        from ofusym.planning.scheduling.planner import ScheduledPlanner

        return ScheduledPlanner(system, cover, partial(planner_for, equation=equation, method=method))
    if system.outcomes and method != "ridge":
        from ofusym.planning.chains.planner import ChainPlanner

        return ChainPlanner(system, equation, method)
    if method == "riccati":
        cure = "it needs an affine drift, constant noise, a quadratic reward and no bounds"
        raise ModelError("the Riccati method does not apply to this model", Place(system.file), cure)
    if method == "ridge" or (method == "auto" and len(system.states) > MOST_STATES):
        from ofusym.planning.ridge.planner import RidgePlanner

        return RidgePlanner(system, equation)
    from ofusym.planning.grid.planner import GridPlanner

    grid = GridPlanner(system, equation)
    is_contested = (
        method == "auto" and len(system.states) in either.STATES and not any(system.states.lattices)
    )
    return either.RidgesOrGrid(system, equation, grid) if is_contested and not refusal(system) else grid


def _predictive(system: System, cover: Pinned) -> Planner | None:
    """Behind a filter no policy is optimal, so the one that needs no grid is taken where it can be."""
    if system.is_linear_quadratic or not system.is_linear_quadratic_but_for_ranges:
        return None
    from ofusym.planning.lq.bounded import PredictivePlanner
    from ofusym.planning.lq.planner import RiccatiPlanner

    unbounded = RiccatiPlanner(system, "jump", cover)
    on_grid = partial(_fully_observed, system, "jump", "grid", cover)
    return PredictivePlanner(system, unbounded, on_grid) if unbounded.has_optima else None
