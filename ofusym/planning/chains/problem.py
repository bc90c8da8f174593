"""The equation at one theta on one mesh."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ofusym.planning.chains.dynamics import Dynamics
from ofusym.planning.chains.mesh import Mesh

# Of the mesh's pace. The chain restarts this seldom, so every policy has one gain: that from the start.
_DISCOUNT = 1e-9


@dataclass(frozen=True, eq=False)
class Problem:
    dynamics: Dynamics
    theta: np.ndarray
    mesh: Mesh

    @property
    def discount(self) -> float:
        return _DISCOUNT * self.mesh.pace

    def allowed(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        limits = self.dynamics.system.constraints
        return limits.nearest(states, actions) if limits else actions

    def worth(self, bias: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The reward, plus the rate at which W is expected to rise."""
        mesh, values = self.mesh, np.empty(states.shape[1])
        own = mesh.read(bias, states)
        for part, found in self.dynamics.batches(self.theta, mesh, np.vstack([states, actions])):
            values[part] = found.reward + found.total(
                mesh.read(bias, found.targets) - own[part][found.owners]
            )
        return values

    def chain(self, nodes: np.ndarray, actions: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """A row of `discount - generator` for each of some nodes, and the rewards less the tolls."""
        mesh, parts = self.mesh, []
        points = np.vstack([mesh.nodes.take(nodes, axis=1), actions])
        for part, found in self.dynamics.batches(self.theta, mesh, points):
            *rows, tolls = mesh.rows(nodes[part], found.owners, found.rates, found.targets, self.discount)
            parts.append((*rows, found.reward - tolls))
        entries, columns, lengths, reward = map(np.concatenate, zip(*parts, strict=True))
        starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
        return sparse.csr_array((entries, columns, starts), shape=(len(nodes), mesh.size)), reward

    def variances(self, bias: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Of the payments plus W, in unit time."""
        mesh, dynamics, values = self.mesh, self.dynamics, np.empty(states.shape[1])
        for part, found in dynamics.batches(self.theta, mesh, np.vstack([states, actions])):
            sources = states[:, part][:, found.owners] if found.sources is None else found.sources
            jumps = found.lumps + mesh.read(bias, found.targets) - mesh.read(bias, sources)
            if dynamics.is_stepped:
                jumps -= dynamics.system.eps * found.total(jumps)[found.owners]
            values[part] = found.total(jumps**2)
        return values

    def fanout(self, states: np.ndarray, actions: np.ndarray) -> float:
        """The mean number of branches, at a few of these points."""
        points = np.vstack([states, actions])[:, :: states.shape[1] // 8 + 1]
        return max(len(self.dynamics.branches(self.theta, self.mesh, points).owners) / points.shape[1], 1.0)
