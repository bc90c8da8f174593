"""What the information matrix says: covariances, and the directions that the data leave open."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.estimation.quadratic import Expansion

# In units of the ranges. With less information, a 95% interval is as wide as the range itself.
_WEAK = 15.0


@dataclass(frozen=True, eq=False)
class Curvature:
    strengths: np.ndarray  # the information along each axis, in units of the ranges
    axes: np.ndarray  # orthonormal rows
    widths: np.ndarray

    @classmethod
    def of(cls, at: Expansion, widths: np.ndarray) -> "Curvature":
        """Goes through a square root, since strengths may differ by more digits than a double has."""
        _, roots, axes = np.linalg.svd(at.root() * widths)
        return cls(roots**2, axes, widths)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Along an axis with no information, the spread is cut to a hundred ranges."""
        root = self.axes * self.widths / np.sqrt(np.maximum(self.strengths, 1e-4))[:, None]
        return root.T @ root

    def open_groups(self) -> list[np.ndarray]:
        """The parameters that owe most of their spread to weak axes, grouped by the axes that they share."""
        shares = self.axes**2 / (self.strengths + _WEAK)[:, None]
        is_weak = self.strengths < _WEAK
        members = np.flatnonzero(shares[is_weak].sum(axis=0) > 0.5 * shares.sum(axis=0))
        weak = self.axes[is_weak][:, members]
        weak = weak / np.linalg.norm(weak, axis=0)
        is_linked, labels = np.abs(weak.T @ weak) > 0.1, np.arange(len(members))
        for row in is_linked:
            labels[np.isin(labels, labels[row])] = labels[row].min()
        return [members[labels == label] for label in np.unique(labels)]

    def fixed_combination(self, group: np.ndarray) -> np.ndarray | None:
        """For a pair with one weak axis, the coefficients of the sum that the data do fix."""
        if len(group) != 2:
            return None
        _, lengths, axes = np.linalg.svd(self.axes[self.strengths < _WEAK][:, group])
        if len(lengths) > 1 and lengths[1] > 0.1 * lengths[0]:
            return None
        coefficients = axes[1] / self.widths[group]
        return coefficients / coefficients[np.abs(coefficients).argmin()]
