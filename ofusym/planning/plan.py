"""`solve`, and the plan that it returns."""

import html
import math
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.figures import Figure, figure_file
from ofusym.files import PathLike, replacing
from ofusym.planning import output
from ofusym.planning.solution import EQUATIONS
from ofusym.results import ByName
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles

if TYPE_CHECKING:
    from ofusym.language import Model

METHODS = "auto", "grid", "riccati"


class Optimum(Protocol):
    """What either method provides. Points are columns."""

    @property
    def controller(self) -> Controller: ...

    def bias(self, states: np.ndarray) -> np.ndarray: ...

    def density(self, states: np.ndarray) -> np.ndarray: ...

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Plan:
    """The best long-run reward per unit time, and the policy that earns it.

    `policy`, `bias` and `density` take one state, in the order of declaration, or one state a row.
    """

    gain: float
    error: float  # an estimate of the gain's absolute error
    converged: bool
    reason: str | None  # why it did not converge
    method: str
    equation: str
    box: ByName[tuple[float, float]]
    nodes: tuple[int, ...] | None  # along each axis of the grid
    system: System = field(repr=False)
    _optimum: Optimum | None = field(repr=False)

    @property
    def _found(self) -> Optimum:
        if self._optimum is None:
            raise ModelError(f"there is no optimal policy: {self.reason}", Place(self.system.file))
        return self._optimum

    @property
    def controller(self) -> Controller:
        return self._found.controller

    def policy(self, state: Any) -> np.ndarray:
        """The optimal action, or one a row."""
        actions = self.controller(self._columns(state)).T
        return actions if np.ndim(state) == 2 else actions[0]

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
        if (
            states.ndim != 2
            or len(states) != len(self.box)
            or actions.shape != (len(self.system.actions), states.shape[1])
        ):
            raise ModelError(
                "states and actions need one row for each variable and one column for each point"
            )
        return self._found.gaps(states, actions)

    def _columns(self, state: Any) -> np.ndarray:
        names = self.system.states.names
        cure = f"pass [{', '.join(names[:8])}{', ...' * (len(names) > 8)}], or an array of such rows"
        try:
            rows = np.array(state, dtype=float, ndmin=2)
        except (TypeError, ValueError):
            raise ModelError("a state must be made of numbers", cure=cure) from None
        if rows.ndim > 2 or rows.shape[1] != len(names) or not np.isfinite(rows).all():
            raise ModelError(
                f"a state of this model is {len(names)} finite number{'s' * (len(names) > 1)}", cure=cure
            )
        return doubles(rows.T)

    def draw(self, figure: Figure) -> None:
        """Plot the policy, the bias and the density of a model with one or two states."""
        _require_drawable(self.system)
        output.draw(self, figure)

    def __str__(self) -> str:
        digits = 4
        if 0 < self.error < math.inf and math.isfinite(self.gain) and self.gain:
            digits = int(np.clip(math.log10(abs(self.gain) / self.error) + 2, 2, 12))
        lines = [
            f"gain    {self.gain:.{digits}g}" + (f" ± {self.error:.1e}" if self.error < math.inf else "")
        ]
        how = f"a grid of {' x '.join(map(str, self.nodes))} nodes" if self.nodes else "the Riccati equation"
        lines.append(f"method  {self.equation} equation, by {how}")
        if self.nodes:
            lines.append(
                "box     "
                + ", ".join(f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in self.box.items())
            )
        return "\n".join(lines + ([] if self.converged else [f"NOT CONVERGED: {self.reason}"]))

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
) -> Plan:
    """Solve the ergodic Hamilton-Jacobi-Bellman equation at the model's true parameters.

    `tol` is relative to the larger of the gain's size and the reward's standard deviation.
    `ranges` fixes the box for some states. `out` is a CSV file for the policy, and `plot` a picture.
    """
    options.one_of("equation", equation, EQUATIONS)
    options.one_of("method", method, METHODS)
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise ModelError(f"the tolerance is {tol!r}", cure="give a number between 0 and 1, such as 1e-4")
    model.require_reward()
    theta, system = model.truth(), compile_model(model)
    pinned = _pinned(system, ranges or {})
    if method == "riccati" and not system.is_linear_quadratic:
        cure = "it needs an affine drift, constant noise, a quadratic reward and no bounds"
        raise ModelError("the Riccati method does not apply to this model", Place(system.file), cure)
    if plot is not None:
        _require_drawable(system)
    method_used = _by_riccati if system.is_linear_quadratic and method != "grid" else _on_grid
    # The files are opened first, so that a bad path fails at once, and abandoned if there is no policy.
    with (
        suppress(_NoPolicy),
        figure_file(plot) as figure,
        nullcontext() if out is None else replacing(out) as table,
    ):
        with np.errstate(all="ignore"):
            plan = method_used(system, equation, theta, float(tol), pinned)
        if plan._optimum is None:
            raise _NoPolicy
        if table is not None:
            output.write(plan, table)
        if figure is not None:
            plan.draw(figure)
    return plan


class _NoPolicy(Exception):
    pass


def _on_grid(system: System, equation: str, theta: np.ndarray, tol: float, pinned: dict) -> Plan:
    from ofusym.planning.gridded import Gridded

    found = Gridded(system, equation, theta, tol, pinned)
    optimum = None if math.isnan(found.field.residual) else found
    box, shape = _named(system, found.field.grid.box), found.field.grid.shape
    return Plan(
        found.field.gain,
        found.error,
        not found.reason,
        found.reason,
        "grid",
        equation,
        box,
        shape,
        system,
        optimum,
    )


def _by_riccati(system: System, equation: str, theta: np.ndarray, tol: float, pinned: dict) -> Plan:
    from ofusym.planning.riccati import Coefficients, Regulator

    coefficients = Coefficients(system)
    parts = coefficients.split(coefficients.interpreted(theta))
    try:
        regulator = Regulator(parts, system.eps if equation == "jump" else 0.0, is_quick=False)
    except np.linalg.LinAlgError as failure:
        box = np.stack([system.states.low, system.states.high], 1)
        return Plan(
            math.nan,
            math.inf,
            False,
            str(failure),
            "riccati",
            equation,
            _named(system, box),
            None,
            system,
            None,
        )
    box, error = regulator.box, regulator.error(parts[2], parts[0])
    for axis, ends in pinned.items():
        box[axis] = ends
    scale = max(abs(regulator.gain), abs(float(np.vdot(regulator.curvature, parts[5] @ parts[5].T))))
    reason = (
        None
        if error <= tol * scale or not scale
        else "the Riccati equation is too ill-conditioned for this tolerance"
    )
    return Plan(
        regulator.gain,
        error,
        not reason,
        reason,
        "riccati",
        equation,
        _named(system, box),
        None,
        system,
        regulator,
    )


def _named(system: System, box: np.ndarray) -> ByName[tuple[float, float]]:
    return ByName(
        (name, (low, high)) for name, (low, high) in zip(system.states.names, box.tolist(), strict=True)
    )


def _pinned(system: System, ranges: Mapping[str, tuple[float, float]]) -> dict[int, tuple[float, float]]:
    states = system.states
    found: dict[int, tuple[float, float]] = {}
    for name, ends in ranges.items():
        axes = [k for k, own in enumerate(states.names) if name in (own, own.partition("[")[0])]
        if not axes:
            raise ModelError(
                f"there is no state {name!r} to give a range", cure=did_you_mean(name, states.names)
            )
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if not (
            math.isfinite(high - low)
            and (np.maximum(low, states.low[axes]) < np.minimum(high, states.high[axes])).all()
        ):
            cure = "give two finite numbers, the lower first, that overlap the state's declared range"
            raise ModelError(f"cannot use {ends!r} as the range of {name!r}", cure=cure)
        found |= dict.fromkeys(axes, (low, high))
    return found


def _require_drawable(system: System) -> None:
    if len(system.states) > 2:
        message = f"a plan can be plotted for one or two states, and this model has {len(system.states)}"
        raise ModelError(message, Place(system.file), "write the policy to a CSV file with --out")
