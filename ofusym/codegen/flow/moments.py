"""The differential equations of a step's mean and covariance, for `runtime.flow`."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy as sp

from ofusym.codegen.code import EquationCode
from ofusym.codegen.flow.closure import Averaged, Closure
from ofusym.codegen.quantities import Quantity, covariance_of, mentioned, nodes
from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Substitution


class Rates(NamedTuple):
    values: list[sp.Expr]  # of the moments, without J P + P J'
    slopes: dict[tuple[int, int], sp.Expr]  # J


class Moments:
    """A `next` state is held: its equation is read at the start, and so is the state in the others."""

    def __init__(self, model: Model, code: EquationCode) -> None:
        states, n = code.quantities.groups["states"], len(model.states)
        self.is_moving = np.array([equation.is_differential for equation in model.equations])
        self.is_followed = np.outer(self.is_moving, self.is_moving)  # for each entry of df/dx
        self.present = {i: sp.Symbol(f"{x.name} now") for i, x in enumerate(states) if self.is_moving[i]}
        self.states = states
        written = [[equation.drift, *equation.noise.values()] for equation in model.equations]
        self.read = {i: self._within_walls(i, written, code) for i in self.present}
        seen = Substitution({states[i]: read for i, read in self.read.items()})
        read = [seen if is_moving else Substitution({}) for is_moving in self.is_moving]
        self.drifts = [read[i](equation.drift) for i, equation in enumerate(model.equations)]
        noise = code.quantities["noise"]
        scales = {(i, draw): read[i](scale) for (i, draw), scale in noise.entries.items()}
        self._noise = Quantity(noise.shape, scales)
        degree = Degree(self.present.values())
        self.has_steady_noise = not any(map(degree, scales.values()))
        self.is_linear = self.has_steady_noise and max(map(degree, self.drifts)) <= 1
        self.is_constant = self.is_linear and not any(map(degree, self.drifts))
        self._reads = np.zeros((n, n), bool)
        self._reads[:, self.is_moving] = mentioned(self.drifts, list(self.present.values()))
        self.sources = np.zeros(noise.shape, bool)
        self.sources[tuple(code.entries("noise").T)] = True

    def _within_walls(self, i: int, written: list[list[sp.Expr]], code: EquationCode) -> sp.Expr:
        """Past a wall the equations may be undefined, and others must not feel a state go there.

        A state that only pulls on itself, in proportion, needs no such care, and so stays linear.
        """
        state, present = self.states[i], self.present[i]
        if state not in code.walls:
            return present
        degree = Degree([state])
        degrees = [[degree(part) for part in written[k]] for k in self.present]
        if sum(map(sum, degrees)) == degree(written[i][0]) <= 1:
            return present
        wall, low, high = code.walls[state]
        if wall is fn.WALLS["periodic"]:
            return wall(present, low, high)
        above = fn.Max(present, low) if math.isfinite(code.values[low]) else present
        return fn.Min(above, high) if math.isfinite(code.values[high]) else above

    @cached_property
    def spreads(self) -> Mapping[tuple[int, int], sp.Expr]:
        """The lower triangle of S S'."""
        return covariance_of(self._noise).entries

    @cached_property
    def distances(self) -> np.ndarray:
        """The equations through which the state of each column moves that of each row; inf if it cannot."""
        is_new = np.eye(len(self._reads), dtype=bool)
        distances = np.where(is_new, 0.0, np.inf)
        for distance in range(1, len(distances)):
            if not (is_new := (self._reads @ is_new.astype(float) > 0) & np.isinf(distances)).any():
                break
            distances[is_new] = distance
        return distances

    @cached_property
    def depths(self) -> np.ndarray:
        """For each state, the equations that noise passes through to reach it; 0 if it never does."""
        nearest = self.distances[:, self.sources.any(axis=1)].min(axis=1, initial=np.inf)
        return np.nan_to_num(nearest, posinf=0).astype(np.int64)

    @cached_property
    def has_jumps(self) -> bool:
        """Of the drift or the noise, in the course of a step."""
        degree, written = Degree(self.present.values()), nodes([*self.drifts, *self.spreads.values()])
        return any(isinstance(node, fn.Where | fn.Sign) and degree(node.args[0]) for node in written)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The entries in the lower triangle of the covariance, or of its factor, that can be non-zero."""
        reached = (np.isfinite(self.distances).astype(float) @ self.sources) > 0
        is_linked = (reached.astype(float) @ reached.T) > 0
        for k in range(len(is_linked)):
            later = k + np.flatnonzero(is_linked[k, k:])
            is_linked[np.ix_(later, later)] = True
        return [(i, k) for i, k in np.argwhere(np.tril(is_linked)).tolist()]

    @cached_property
    def noisy(self) -> list[int]:
        """The states that noise reaches. The step has a draw for each."""
        return [i for i, k in self.pairs if i == k]

    @cached_property
    def places(self) -> np.ndarray:
        """Each pair's place among the moments, or -1."""
        places = np.full(self._reads.shape, -1)
        for place, (i, k) in enumerate(self.pairs, len(places)):
            places[i, k] = places[k, i] = place
        return places

    @cached_property
    def symbols(self) -> list[sp.Symbol]:
        names = [state.name for state in self.states]
        return [
            sp.Symbol(name)
            for name in (*(f"shift {x}" for x in names), *(f"P {names[i]} {names[k]}" for i, k in self.pairs))
        ]

    @cached_property
    def rates(self) -> Rates:
        return self.rates_at(self.symbols)

    def rates_at(self, moments: list[sp.Expr]) -> Rates:
        lower = dict(zip(self.pairs, moments[len(self.states) :], strict=True))
        states = {x: Averaged(self.states[i] + moments[i], {i: sp.S.One}) for i, x in self.present.items()}
        average = Closure(states, lower | {(k, i): value for (i, k), value in lower.items()})
        drifts = [average(drift) for drift in self.drifts]
        spreads = [average(self.spreads.get(pair, sp.S.Zero)).mean for pair in self.pairs]
        slopes = {
            (i, k): slope for i, drift in enumerate(drifts) for k, slope in sorted(drift.slopes.items())
        }
        return Rates([*(drift.mean for drift in drifts), *spreads], slopes)

    @cached_property
    def products(self) -> np.ndarray:
        """For each term of J P + P J': the moment that it moves, its entry of J, and its moment of P."""
        places, terms = self.places, [np.empty((0, 3), int)]
        for entry, (i, k) in enumerate(() if self.is_linear else self.rates.slopes):
            others = np.flatnonzero((places[k] >= 0) & (places[i] >= 0))
            others = np.concatenate([others, others[others == i]])  # the diagonal meets its own transpose
            terms.append(np.column_stack([places[i, others], np.full(len(others), entry), places[k, others]]))
        return np.concatenate(terms)
