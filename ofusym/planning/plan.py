"""The plan that `solve` returns."""

import html
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.figures import Figure
from ofusym.planning import output
from ofusym.planning.interface import Optimum, Outcome, declared
from ofusym.planning.pilot import Pilot
from ofusym.results import ByName, counted
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles

_METHODS = {
    "riccati": "the Riccati equation",
    "predictive": "predictive control",
    "grid": "a grid",
    "ridge": "ridge functions",
}


@dataclass(frozen=True, eq=False)
class Plan:
    """The best long-run reward per unit time, and the policy that earns it.

    `policy`, `bias` and `density` take one state, or one a row: those that are seen, then the hidden ones.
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
    inputs: np.ndarray = field(repr=False)  # at which the gain is taken
    visited: np.ndarray | None = field(repr=False)  # by ridges: states of the policy's runs, one a row
    _optimum: Optimum | None = field(repr=False)

    @classmethod
    def of(cls, found: Outcome, system: System, method: str, equation: str, start: np.ndarray) -> "Plan":
        low, high = found.bounds or (found.gain - found.error, found.gain + found.error)
        return cls(
            gain=found.gain,
            error=max(found.error, found.gain - low, high - found.gain),
            bounds=(low, high),
            converged=not found.reason,
            reason=found.reason,
            repair=found.repair,
            warnings=found.warnings,
            method=method,
            equation=equation,
            box=ByName(
                zip(
                    system.states.names[: system.states.inputs.start],
                    map(tuple, found.box.tolist()),
                    strict=False,
                )
            ),
            nodes=found.nodes,
            system=system,
            inputs=start[system.states.inputs],
            visited=None if found.visited is None else found.visited[: system.states.inputs.start].T,
            _optimum=found.optimum,
        )

    @property
    def _found(self) -> Optimum:
        if self._optimum is None:
            raise ModelError(f"there is no optimal policy: {self.reason}", Place(self.system.file))
        return self._optimum

    @property
    def controller(self) -> Controller:
        return self._found.controller

    @property
    def declared(self) -> Controller:
        """The policy on all the states, which need only serve the inputs' declared values."""
        return declared(self._found)

    def scheduled(self) -> "Plan":
        """With every plan of its schedule made, and a warning for any that did not converge."""
        _, shortfalls = self.controller, getattr(self._found, "shortfalls", [])
        others = (f"nor did {len(shortfalls) - 1} more of the schedule's plans",) if shortfalls[1:] else ()
        return replace(self, warnings=(*self.warnings, *shortfalls[:1], *others))

    def policy(self, state: Any, inputs: Any = None) -> np.ndarray:
        """The optimal action, or one a row. The inputs are by default those that were declared."""
        law = self.declared if inputs is None else getattr(self.controller, "policy", self.controller)
        actions = law(states := self._columns(state, inputs))
        if self.system.constraints:
            self.system.constraints.require_allowed(states, actions)
        return actions.T if np.ndim(state) == 2 else actions[:, 0]

    def start(self) -> Callable[..., np.ndarray]:
        """For one run: a function from an observation and any inputs to the action. It holds the filter."""
        if self.system.is_tracked:
            cure = "use an Agent, or pass the hidden states to policy()"
            raise ModelError("this controller must be told the outcomes of each step", cure=cure)
        controller, pilot = self.controller.started(), Pilot(self.system)

        def act(observation: Any, inputs: Any = None) -> np.ndarray:
            shown = pilot.visible("observation", observation, self.inputs if inputs is None else inputs)
            return pilot.action(controller, shown, moves_on=True)

        return act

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
        has_rows = states.ndim == 2 and len(states) == len(self.system.states)
        if not has_rows or actions.shape != (len(self.system.actions), states.shape[1]):
            message = "states and actions need one row for each variable and one column for each point"
            raise ModelError(message)
        return self._found.gaps(states, actions)

    def _columns(self, state: Any, inputs: Any = None) -> np.ndarray:
        names, first = self.system.states.names, self.system.states.inputs.start
        states = _rows("a state", state, names[:first])
        given = self.inputs[None] if inputs is None else _rows("a row of inputs", inputs, names[first:])
        if len(given) not in (1, len(states)):
            raise ModelError(f"there are {len(states)} states, and {len(given)} rows of inputs")
        return doubles(np.hstack([states, np.broadcast_to(given, (len(states), given.shape[1]))]).T)

    def draw(self, figure: Figure) -> None:
        """Plot the policy, the bias and the density of one or two states; for a plan by ridges, slices."""
        if self.visited is not None:
            output.draw_slices(self, figure)
            return
        require_drawable(self.system)
        output.draw(self, figure)

    def __str__(self) -> str:
        digits = 4
        if 0 < self.error < math.inf and math.isfinite(self.gain) and self.gain:
            digits = int(
                np.clip(math.log10(abs(self.gain) / self.error) + 2, 2 + 2 * self.system.is_filtered, 12)
            )
        error = f" ± {self.error:.1e}" if self.error < math.inf else ""
        how = f"a grid of {' x '.join(map(str, self.nodes))} nodes" if self.nodes else _METHODS[self.method]
        how += ", behind a filter" if self.system.is_filtered and not self.system.is_tracked else ""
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


def _rows(what: str, given: Any, names: tuple[str, ...]) -> np.ndarray:
    cure = f"pass [{', '.join(names[:8])}{', ...' if names[8:] else ''}], or an array of such rows"
    try:
        rows = np.array(given, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be made of numbers", cure=cure) from None
    if rows.ndim > 2 or rows.shape[1] != len(names) or not np.isfinite(rows).all():
        raise ModelError(f"{what} of this model is {counted(len(names), 'finite number')}", cure=cure)
    return rows


def require_drawable(system: System) -> None:
    if (count := system.states.inputs.start) not in (1, 2):
        message = f"a plan can be plotted for one or two states, and this model has {count}"
        raise ModelError(message, Place(system.file), "write the policy to a CSV file with --out")
