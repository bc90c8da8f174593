"""What the step depends on, which is more than the equations show: a state feels all that moves it."""

from functools import cache, cached_property

import numpy as np

from ofusym.codegen.code import EquationCode
from ofusym.codegen.flow.moments import Moments
from ofusym.codegen.quantities import mentioned


class Structure:
    """The queries of `runtime.kernels.Code`. An answer may name too much, but never too little."""

    def __init__(self, equations: EquationCode, moments: Moments) -> None:
        self._equations, self._moments = equations, moments
        self._in_coefficients = cache(self._find_in_coefficients)
        self._influences = cache(self._find_influences)

    def _find_in_coefficients(self, group: str) -> tuple[np.ndarray, np.ndarray]:
        """What each state's row of J mentions, and what its noise does."""
        moments, symbols = self._moments, self._equations.quantities.groups[group]
        (in_slopes, in_noise) = np.zeros((2, len(moments.drifts), len(symbols)), bool)
        slopes = moments.rates.slopes
        np.logical_or.at(in_slopes, [i for i, _ in slopes], mentioned(list(slopes.values()), symbols))
        np.logical_or.at(
            in_noise, self._equations.entries("noise")[:, 0], self._equations.mentions("noise", group)
        )
        return in_slopes, in_noise

    def _find_influences(self, group: str) -> tuple[np.ndarray, np.ndarray]:
        """For each state, the variables that can move its mean, and those that can move its noise."""
        reach, in_mean = np.isfinite(self._moments.distances), self._equations.mentions("drift", group)
        in_slopes, in_noise = self._in_coefficients(group)
        in_spread = in_noise | in_slopes
        if not self._moments.is_linear:
            in_mean = in_spread = in_mean | in_noise
        return reach @ in_mean, (self._moments.places >= 0) @ reach @ in_spread

    @cached_property
    def is_uniform(self) -> bool:
        """Linear, with J and S depending on theta alone."""
        varies = (np.any(self._in_coefficients(group)) for group in ("states", "actions"))
        return self._moments.is_linear and not any(varies)

    def entries(self, quantity: str) -> np.ndarray:
        base, _, group = quantity.partition("/")
        if base == "reward" or quantity == "drift":
            return self._equations.entries(quantity)
        if group:
            rows, variables = np.nonzero(self.mentions(base, group))
            return np.column_stack([self.entries(base)[rows], variables])
        pairs = np.array(self._moments.pairs, dtype=np.int64).reshape(-1, 2)
        if base == "noise":
            pairs[:, 1] = np.searchsorted(self._moments.noisy, pairs[:, 1])
        return pairs

    def mentions(self, quantity: str, group: str) -> np.ndarray:
        if quantity.startswith("reward"):
            return self._equations.mentions(quantity, group)
        in_mean, in_noise = self._influences(group)
        return (in_mean if quantity.startswith("drift") else in_noise)[self.entries(quantity)[:, 0]]

    def degree(self, quantity: str, *groups: str) -> float:
        if not any(self.mentions(quantity, group).any() for group in groups):
            return 0
        # A linear step's drift is the equations' own, times a function of J.
        is_scaled = self._moments.is_linear and not any(self._in_coefficients(g)[0].any() for g in groups)
        if quantity.startswith("reward") or (quantity == "drift" and is_scaled):
            return self._equations.degree(quantity, *groups)
        return np.inf

    def has_kinks(self, quantity: str, group: str) -> bool:
        written = ("reward",) if quantity == "reward" else ("drift", "noise")
        return any(self._equations.has_kinks(name, group) for name in written)
