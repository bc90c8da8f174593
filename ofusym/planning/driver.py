"""`solve`: its options, the planner, and the files that it writes."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, did_you_mean
from ofusym.figures import figure_file
from ofusym.files import PathLike, replacing
from ofusym.planning import output
from ofusym.planning.effort import Effort
from ofusym.planning.held import reference
from ofusym.planning.interface import Outcome, Pinned, Planner, Request
from ofusym.planning.methods import planner_for
from ofusym.planning.plan import Plan, require_drawable
from ofusym.runtime.system import System

if TYPE_CHECKING:
    from ofusym.language import Model

_TOLERANCE, _RIDGE_TOLERANCE = 1e-4, 1e-2


class _NoPolicy(Exception):
    pass


def solve(
    model: "Model",
    equation: str = "jump",
    method: str = "auto",
    tol: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    time_limit: float | None = None,
    progress: Callable[[Any], None] | None = None,
) -> Plan:
    """Solve the ergodic Hamilton-Jacobi-Bellman equation at the model's true parameters.

    `tol` is relative to the larger of the gain's size and the reward's standard deviation.
    It is 1e-4 by default, and 1e-2 for a plan by ridges.
    `ranges` fixes the box for some states, or what the policy covers of some inputs.
    `out` is a CSV file for the policy, and `plot` a picture.
    After `time_limit` CPU seconds no finer grid, repair or level of ridges is begun.
    `progress` hears the name of each stage, and within a level of ridges the share that is done.
    """
    seconds = math.inf if time_limit is None else options.positive("time limit", time_limit)
    model.require_reward()
    theta, system = model.truth(), compile_model(model)
    pinned = _pinned(system, ranges or {})
    cover = {k: ends for k, ends in pinned.items() if system.is_held[k]}
    _require_inputs(model, system, cover)
    planner = planner_for(system, equation, method, cover)
    if plot is not None and planner.method != "ridge":
        require_drawable(system)
    request = Request(_tolerance(tol, planner), pinned, Effort(seconds, progress))
    # The files are opened first, so that a bad path fails at once, and abandoned if there is no policy.
    with (
        suppress(_NoPolicy),
        figure_file(plot) as figure,
        nullcontext() if out is None else replacing(out) as table,
    ):
        found = _optimum(planner, theta, request)
        plan = Plan.of(found, system, found.method or planner.method, equation, reference(system, cover))
        if found.optimum is None:
            raise _NoPolicy
        if table is not None:
            output.write(plan, table)
        if figure is not None:
            plan.draw(figure)
    return plan


def plan_at(system: System, theta: np.ndarray, tol: float | None, cover: Pinned) -> Plan:
    """A plan to play, at any parameters. `cover` holds the inputs' ranges. Its high end may be loose."""
    planner = planner_for(system, cover=cover)
    found = _optimum(planner, theta, Request(_tolerance(tol, planner), cover, wants_bounds=False))
    return Plan.of(found, system, found.method or planner.method, "jump", reference(system, cover))


def _tolerance(tol: float | None, planner: Planner) -> float:
    if tol is None:
        return _RIDGE_TOLERANCE if planner.method == "ridge" else _TOLERANCE
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise ModelError(f"the tolerance is {tol!r}", cure="give a number between 0 and 1, such as 1e-4")
    return float(tol)


@np.errstate(all="ignore")
def _optimum(planner: Planner, theta: np.ndarray, request: Request) -> Outcome:
    return planner.optimum(theta, request)


def _require_inputs(model: "Model", system: System, cover: Pinned) -> None:
    """An input with a range and no value is taken at the middle."""
    states = system.states
    if any(
        not states.has_start[k] and k not in cover and np.isinf(states.high - states.low)[k]
        for k in states.inputs
    ):
        model.require_input_values()


def _pinned(system: System, ranges: Mapping[str, tuple[float, float]]) -> Pinned:
    states = system.states
    found: dict[int, tuple[float, float]] = {}
    for name, ends in ranges.items():
        axes = [k for k, own in enumerate(states.names) if name in (own, own.partition("[")[0])]
        if not axes:
            cure = did_you_mean(name, states.names)
            raise ModelError(f"there is no state {name!r} to give a range", cure=cure)
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            low = high = math.nan
        overlaps = np.maximum(low, states.low[axes]) < np.minimum(high, states.high[axes])
        is_input = axes[0] in states.inputs  # which may have one value, and leave its declared range
        if not (math.isfinite(high - low) and (low <= high if is_input else overlaps.all())):
            cure = "give two finite numbers, the lower first, that overlap the state's declared range"
            raise ModelError(f"cannot use {ends!r} as the range of {name!r}", cure=cure)
        found |= dict.fromkeys(axes, (low, high))
    return found
