"""What the filter tracks, which of that can be uncertain, and the symbols for the rows that it is given."""

from functools import cached_property

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.filter.estimate import Estimate, Layout
from ofusym.codegen.filter.tangent import Tangent
from ofusym.codegen.flow.closure import Averaged
from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.quantities import mentioned, nodes
from ofusym.errors import ModelError
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree

# Each step takes the cube of this in operations, and generating them takes about a minute here.
MOST_UNCERTAIN = 30


class Variables:
    """The states; then the unknown starts; then, within a followed step, the next value of each held state.

    In a free run there is no noise, and the seen states are simulated and compared like sensors.
    They start at their first readings, unless `frees_starts` makes their starts unknown too.
    """

    def __init__(self, model: Model, code: EquationCode, is_free: bool, frees_starts: bool) -> None:
        self.model, self.code, self.is_free = model, code, is_free
        self.symbols, states = code.quantities.groups["states"], model.states
        self.seen = len(model.with_role("state"))
        self.inputs = [i for i, state in enumerate(states) if state.role == "input"]
        self.unknown = [i for i, state in enumerate(states) if state.role == "hidden" and not state.prior]
        flow = Moments(model, code) if model.clock == "fixed" else None
        self.flow = None if flow is None or flow.is_constant else flow
        held = [i for i, equation in enumerate(model.equations) if not equation.is_differential]
        stepped = [i for i in held if self.flow and i not in self.inputs]
        self._find_uncertain(frees_starts)
        self.pending = {i: place for place, i in enumerate(stepped, len(states) + len(self.unknown))}
        self.readings = self.seen + len(model.sensors)
        self.visible = sp.symbols(f"#visible:{self.readings + len(self.inputs)}")
        self.origins, self.levels = sp.symbols(f"#origin:{2 * len(self.unknown)}"), ()
        if is_free:
            self.levels = sp.symbols(f"#level:{self.readings}")
        self.doubts = sp.symbols(f"#doubt:{self.readings}")
        self.duration, self.has_origins = sp.symbols("#duration #has_origins")
        self.defaults = [sp.Symbol(f"{state.name} default") for state in states]

    def _find_uncertain(self, frees_starts: bool) -> None:
        model, code = self.model, self.code
        reads = code.mentions("drift", "states")

        def reached(sources: list[int]) -> set[int]:
            found = np.isin(np.arange(len(reads)), sources)
            while ((grown := found | reads[:, found].any(axis=1)) != found).any():
                found = grown
            return set(np.flatnonzero(found).tolist())

        drawn = [i for i, s in enumerate(model.states) if s.prior and s.prior.deviation.expression != 0]
        noisy = reached([*code.entries("noise")[:, 0], *drawn])
        fitted = np.flatnonzero(code.mentions("drift", "parameters").any(axis=1)).tolist()
        simulated = noisy | reached([*fitted, *range(self.seen, len(code.carried))])
        if frees_starts:
            self.unknown = [*(i for i in range(self.seen) if i in simulated), *self.unknown]
        self.noisy = set() if self.is_free else noisy
        self.uncertain = self.noisy | reached(self.unknown)
        self.simulated = simulated if self.is_free else self.uncertain
        if len(self.uncertain) > MOST_UNCERTAIN:
            message = f"{len(self.uncertain)} states are uncertain; a filter has a limit of {MOST_UNCERTAIN}"
            raise ModelError(message, model.states[sorted(self.uncertain)[MOST_UNCERTAIN]].place)

    def _layout(self, pending: dict[int, int]) -> Layout:
        count, unknown = len(self.symbols), len(self.unknown)
        noisy = sorted([*self.noisy, *(place for i, place in pending.items() if i in self.noisy)])
        vague = [*sorted(self.uncertain), *range(count, count + unknown)]
        vague += [place for i, place in pending.items() if i in self.uncertain]
        pairs = [(i, k) for i in noisy for k in noisy if k <= i]
        return Layout(count + unknown + len(pending), pairs, [(i, c) for i in vague for c in range(unknown)])

    @cached_property
    def layout(self) -> Layout:
        return self._layout({})

    @cached_property
    def extended(self) -> Layout:
        """In the course of a step."""
        return self._layout(self.pending)

    def tangent(self, estimate: Estimate, moving: dict[sp.Symbol, Averaged] | None = None) -> Tangent:
        """For expressions in the model's own symbols, and in any `moving` ones, which replace those."""
        states = {
            symbol: Averaged(estimate.mean[i], {i: sp.S.One} if i in self.uncertain else {})
            for i, symbol in enumerate(self.symbols)
        }
        both = {**estimate.lower, **{(k, i): value for (i, k), value in estimate.lower.items()}}
        return Tangent(states | (moving or {}), both)

    def spreads(self) -> dict[tuple[int, int], sp.Expr]:
        """The lower triangle of S S'."""
        return {} if self.is_free else dict(self.code.quantities["covariance"].entries)

    @cached_property
    def is_linear_in(self) -> np.ndarray:
        """For each state, whether it has no wall, and no slope or noise depends on it."""
        quantities, symbols = self.code.quantities, self.symbols
        means = [*quantities["drift"].entries.values(), *quantities["reading"].entries.values()]
        others = [*quantities["noise"].entries.values(), *quantities["reading_noise"].entries.values()]
        for name in ("drift/states", "reading/states"):
            others += [slope for (_, k), slope in quantities[name].entries.items() if k in self.uncertain]
        is_plain = [x not in self.code.walls and max(map(Degree([x]), means)) <= 1 for x in symbols]
        return np.array(is_plain) & ~mentioned(others, symbols).any(axis=0)

    def thresholds(self) -> np.ndarray:
        quantities, is_noisy = self.code.quantities, Degree([self.symbols[i] for i in self.noisy])
        written = (
            entry for name in ("drift", "noise", "reading") for entry in quantities[name].entries.values()
        )
        margins = [node.args[0] for node in nodes(written) if isinstance(node, fn.Where | fn.Sign)]
        sharp = [margin for margin in margins if not is_noisy(margin)]
        return np.flatnonzero(mentioned(sharp, quantities.groups["parameters"]).any(axis=0))

    @cached_property
    def read_directly(self) -> dict[int, int]:
        """For each sensor that is a straight line in one uncertain state, that state."""
        found = {}
        for j, uses in enumerate(self.code.mentions("reading", "states")):
            own = [i for i in np.flatnonzero(uses).tolist() if i in self.uncertain]
            if (
                len(own) == 1
                and Degree([self.symbols[own[0]]])(self.model.sensors[j].law.mean.expression) == 1
            ):
                found[j] = own[0]
        return found
