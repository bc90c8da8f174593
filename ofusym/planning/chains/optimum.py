"""The plan that `solve` gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ofusym.planning.chains import policy
from ofusym.planning.chains.domain import RIM
from ofusym.planning.chains.iteration import Field
from ofusym.planning.chains.ladder import Ladder
from ofusym.planning.chains.search import QUICK_SCAN, Search, scales_of
from ofusym.runtime.tiles import Controller

_TABLE_NODES, _TABLE_BRANCHES = 8192, 1e6
_MOST_LAYERS = 8


@dataclass(eq=False)
class ChainOptimum:
    """It is an `Optimum`, and a `Claim`."""

    ladder: Ladder
    solved: Field
    gain: float
    error: float
    scale: float
    _layers: list[Field] = field(default_factory=list)

    @property
    def is_doubted(self) -> bool:
        """Nothing is approximated in a finite chain."""
        mesh = self.solved.mesh
        return bool(mesh.is_cut.any() or not mesh.is_exact.all() or not self.ladder.dynamics.is_exact)

    @cached_property
    @np.errstate(all="ignore")
    def controller(self) -> Controller:
        solved, real = self.solved, max(int((~self.solved.mesh.is_exact).sum()), 1)
        nodes = min(_TABLE_NODES, _TABLE_BRANCHES / solved.problem.fanout(solved.mesh.nodes, solved.actions))
        factor = max(int((nodes / solved.mesh.size) ** (1 / real)), 1)
        return policy.controller(solved, min(factor, 8), self.ladder.tolerance)

    @property
    def action_scales(self) -> np.ndarray:
        limits = self.ladder.dynamics.system.actions
        used = np.abs(self.solved.actions) @ np.abs(self.solved.mass)
        return np.where(limits.high - limits.low < np.inf, scales_of(limits), 1 + used)

    def bias(self, states: np.ndarray) -> np.ndarray:
        solved = self.solved
        return solved.mesh.read(solved.bias, states) - solved.mass @ solved.bias

    def density(self, states: np.ndarray) -> np.ndarray:
        """Over time; where the state flows between events, each wait counts at its start."""
        mesh = self.solved.mesh
        volumes = np.ones(1)
        for k, count in enumerate(mesh.shape):
            lengths = np.full(count, 1.0 if mesh.is_exact[k] else mesh.step[k])
            lengths[[0, -1]] /= 1 if mesh.is_exact[k] or mesh.wraps[k] else 2
            volumes = np.outer(volumes, lengths).ravel()
        values = replace(mesh, tolls=0 * mesh.tolls).read(self.solved.mass / volumes, states)
        return np.maximum(values, 0.0) * mesh.holds(states)

    def holds(self, states: np.ndarray) -> np.ndarray:
        return self.solved.mesh.holds(states)

    def stationary(self, count: int, rng: np.random.Generator) -> np.ndarray:
        mass = np.maximum(self.solved.mass, 0.0)
        return self.solved.mesh.nodes[:, rng.choice(len(mass), count, p=mass / mass.sum())]

    def worth(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.solved.problem.worth(self.solved.bias, states, actions)

    @np.errstate(all="ignore")
    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For a step, or under `clock events` for unit time. States near the rim get a wider box."""
        gaps, left, layer = np.empty(states.shape[1]), np.arange(states.shape[1]), self.solved
        for depth in range(_MOST_LAYERS + 1):
            is_held = layer.mesh.holds(states[:, left], RIM * self.ladder.survey.open_ends(layer.mesh))
            own, left = left[is_held], left[~is_held]
            if len(own):
                best = self._best(layer, states[:, own])
                gaps[own] = np.fmax(
                    best - layer.problem.worth(layer.bias, states[:, own], actions[:, own]), 0
                )
            if not len(left) or (wider := self._layer(depth)) is None:
                break
            layer = wider
        # This adds up to the regret for any W, however long the state stays away.
        gaps[left] = self.gain - layer.problem.worth(layer.bias, states[:, left], actions[:, left])
        return self.ladder.dynamics.system.eps * gaps

    def _best(self, layer: Field, states: np.ndarray) -> np.ndarray:
        if layer is self.solved:
            return self.worth(states, self.controller(states))
        nearest, slack = layer.actions[:, layer.mesh.nearest(states)], self.ladder.tolerance * self.scale
        search = Search(layer.problem, QUICK_SCAN, states)
        return search.improve(layer.bias, nearest, np.full(states.shape[1], slack), True)[1]

    def _layer(self, depth: int) -> Field | None:
        """The fields on ever wider boxes."""
        if depth == len(self._layers) < _MOST_LAYERS:
            last, survey = self._layers[-1] if depth else self.solved, self.ladder.survey
            mesh = survey.wider(last.mesh, survey.open_ends(last.mesh))
            if (
                mesh.size <= self.ladder.care.most_nodes
                and (wider := self.ladder.solve(mesh, last)).is_solved
            ):
                self._layers.append(wider)
        return self._layers[depth] if depth < len(self._layers) else None
