"""`solve`, and the plan that it returns."""

import html
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.figures import Figure, figure_file
from ofusym.files import PathLike, replacing
from ofusym.planning import output
from ofusym.planning.effort import Effort
from ofusym.planning.interface import EQUATIONS
from ofusym.results import ByName, counted
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles

if TYPE_CHECKING:
    from ofusym.language import Model
    from ofusym.planning.grid.optimum import Gridded
    from ofusym.planning.lq.servo import Servo

METHODS = "auto", "grid", "riccati"


class _Attempt(NamedTuple):
    gain: float
    error: float
    reason: str | None
    box: np.ndarray
    nodes: tuple[int, ...] | None = None
    optimum: "Gridded | Servo | None" = None
    bounds: tuple[float, float] | None = None  # if a check gave them
    repair: str | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """The best long-run reward per unit time, and the policy that earns it.

    `policy`, `bias` and `density` take one state, in the order of declaration, or one state a row.
    """

    gain: float
    error: float  # an estimate of the gain's absolute error; it covers both bounds
    bounds: tuple[float, float]  # for the optimal gain; the policy was seen to earn the low one
    converged: bool
    reason: str | None  # why it did not converge
    repair: str | None  # what the first plan needed, if it failed its check
    warnings: tuple[str, ...]
    method: str
    equation: str
    box: ByName[tuple[float, float]]
    nodes: tuple[int, ...] | None  # along each axis of the grid
    system: System = field(repr=False)
    _optimum: "Gridded | Servo | None" = field(repr=False)

    @property
    def _found(self) -> "Gridded | Servo":
        if self._optimum is None:
            raise ModelError(f"there is no optimal policy: {self.reason}", Place(self.system.file))
        return self._optimum

    @property
    def controller(self) -> Controller:
        return self._found.controller

    def policy(self, state: Any) -> np.ndarray:
        """The optimal action, or one a row."""
        actions = self.controller(states := self._columns(state))
        if self.system.constraints:
            self.system.constraints.require_allowed(states, actions)
        return actions.T if np.ndim(state) == 2 else actions[:, 0]

    def bias(self, state: Any) -> Any:
        """The total extra reward from starting here; its stationary mean is zero."""
        values = self._found.bias(self._columns(state))
        return values if np.ndim(state) == 2 else float(values[0])

    def density(self, state: Any) -> Any:
        """The stationary probability density under the optimal policy."""
        values = self._found.density(self._columns(state))
        return values if np.ndim(state) == 2 else float(values[0])

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """max Q - Q(action), with Q = eps*r + E W(x'), at points given as columns."""
        if self.equation != "jump":
            raise ModelError("action gaps need the jump equation", cure='solve with equation="jump"')
        states, actions = doubles(states), doubles(actions)
        has_rows = states.ndim == 2 and len(states) == len(self.box)
        if not has_rows or actions.shape != (len(self.system.actions), states.shape[1]):
            message = "states and actions need one row for each variable and one column for each point"
            raise ModelError(message)
        return self._found.gaps(states, actions)

    def _columns(self, state: Any) -> np.ndarray:
        names = self.system.states.names
        cure = f"pass [{', '.join(names[:8])}{', ...' if names[8:] else ''}], or an array of such rows"
        try:
            rows = np.array(state, dtype=float, ndmin=2)
        except (TypeError, ValueError):
            raise ModelError("a state must be made of numbers", cure=cure) from None
        if rows.ndim > 2 or rows.shape[1] != len(names) or not np.isfinite(rows).all():
            raise ModelError(f"a state of this model is {counted(len(names), 'finite number')}", cure=cure)
        return doubles(rows.T)

    def draw(self, figure: Figure) -> None:
        """Plot the policy, the bias and the density of a model with one or two states."""
        _require_drawable(self.system)
        output.draw(self, figure)

    def __str__(self) -> str:
        digits = 4
        if 0 < self.error < math.inf and math.isfinite(self.gain) and self.gain:
            digits = int(np.clip(math.log10(abs(self.gain) / self.error) + 2, 2, 12))
        error = f" ± {self.error:.1e}" if self.error < math.inf else ""
        how = f"a grid of {' x '.join(map(str, self.nodes))} nodes" if self.nodes else "the Riccati equation"
        lines = [f"gain    {self.gain:.{digits}g}{error}"]
        if self.error < math.inf:
            lines.append("bounds  " + " to ".join(f"{end:.{digits}g}" for end in self.bounds))
        repair = f", with {self.repair}" if self.repair else ""
        lines.append(f"method  {self.equation} equation, by {how}{repair}")
        if self.nodes:
            ranges = (f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in self.box.items())
            lines.append(f"box     {', '.join(ranges)}")
        return "\n".join(lines if self.converged else [*lines, f"NOT CONVERGED: {self.reason}"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def solve(
    model: "Model",
    equation: str = "jump",
    method: str = "auto",
    tol: float = 1e-4,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Plan:
    """Solve the ergodic Hamilton-Jacobi-Bellman equation at the model's true parameters.

    `tol` is relative to the larger of the gain's size and the reward's standard deviation.
    `ranges` fixes the box for some states. `out` is a CSV file for the policy, and `plot` a picture.
    After `time_limit` CPU seconds no finer grid or repair is begun. `progress` hears what is being done.
    """
    options.one_of("equation", equation, EQUATIONS)
    options.one_of("method", method, METHODS)
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise ModelError(f"the tolerance is {tol!r}", cure="give a number between 0 and 1, such as 1e-4")
    seconds = math.inf if time_limit is None else options.positive("time limit", time_limit)
    model.require_reward()
    theta, system = model.truth(), compile_model(model)
    pinned = _pinned(system, ranges or {})
    if method == "riccati" and not system.is_linear_quadratic:
        cure = "it needs an affine drift, constant noise, a quadratic reward and no bounds"
        raise ModelError("the Riccati method does not apply to this model", Place(system.file), cure)
    if plot is not None:
        _require_drawable(system)
    if method == "auto":
        method = "riccati" if system.is_linear_quadratic else "grid"
    solver = partial(_on_grid, effort=Effort(seconds, progress)) if method == "grid" else _by_riccati
    # The files are opened first, so that a bad path fails at once, and abandoned if there is no policy.
    with (
        suppress(_NoPolicy),
        figure_file(plot) as figure,
        nullcontext() if out is None else replacing(out) as table,
    ):
        with np.errstate(all="ignore"):
            found = solver(system, equation, theta, float(tol), pinned)
        plan = _plan(found, system, method, equation)
        if found.optimum is None:
            raise _NoPolicy
        if table is not None:
            output.write(plan, table)
        if figure is not None:
            plan.draw(figure)
    return plan


def _plan(found: _Attempt, system: System, method: str, equation: str) -> Plan:
    low, high = found.bounds or (found.gain - found.error, found.gain + found.error)
    return Plan(
        gain=found.gain,
        error=max(found.error, found.gain - low, high - found.gain),
        bounds=(low, high),
        converged=not found.reason,
        reason=found.reason,
        repair=found.repair,
        warnings=found.warnings,
        method=method,
        equation=equation,
        box=ByName(zip(system.states.names, map(tuple, found.box.tolist()), strict=True)),
        nodes=found.nodes,
        system=system,
        _optimum=found.optimum,
    )


class _NoPolicy(Exception):
    pass


def _on_grid(
    system: System, equation: str, theta: np.ndarray, tol: float, pinned: dict, effort: Effort
) -> _Attempt:
    from ofusym.planning.grid.repair import best_plan

    best = best_plan(system, equation, theta, tol, pinned, effort)
    plan, grid = best.plan, best.plan.field.grid
    found = _Attempt(
        plan.gain, plan.error, best.reason, grid.extent, grid.shape, plan if plan.has_policy else None
    )
    return found._replace(bounds=best.verdict.bounds, repair=best.repair, warnings=best.warnings)


def _by_riccati(system: System, equation: str, theta: np.ndarray, tol: float, pinned: dict) -> _Attempt:
    from ofusym.planning.lq.planner import exact_optimum

    try:
        servo = exact_optimum(system, equation, theta)
        box, error = servo.box, servo.error
    except np.linalg.LinAlgError as failure:
        box = np.stack([system.states.low, system.states.high], 1)
        return _Attempt(math.nan, math.inf, str(failure), box)
    for axis, ends in pinned.items():
        box[axis] = ends
    reason = (
        None if servo.is_within(tol) else "the Riccati equation is too ill-conditioned for this tolerance"
    )
    return _Attempt(servo.gain, error, reason, box, optimum=servo)


def _pinned(system: System, ranges: Mapping[str, tuple[float, float]]) -> dict[int, tuple[float, float]]:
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
        if not (math.isfinite(high - low) and overlaps.all()):
            cure = "give two finite numbers, the lower first, that overlap the state's declared range"
            raise ModelError(f"cannot use {ends!r} as the range of {name!r}", cure=cure)
        found |= dict.fromkeys(axes, (low, high))
    return found


def _require_drawable(system: System) -> None:
    if len(system.states) > 2:
        message = f"a plan can be plotted for one or two states, and this model has {len(system.states)}"
        raise ModelError(message, Place(system.file), "write the policy to a CSV file with --out")
