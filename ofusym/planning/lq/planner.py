"""The planner that agents use on linear-quadratic models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.lq.coefficients import Coefficients
from ofusym.planning.lq.regulator import Regulator
from ofusym.planning.saved import read
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles


@dataclass(frozen=True, eq=False)
class RiccatiSolution:
    theta: np.ndarray
    gain: float
    _regulator: Regulator
    _coefficients: Coefficients
    _vector: np.ndarray
    _slopes: np.ndarray

    @cached_property
    def gradient(self) -> np.ndarray:
        return self._coefficients.pull_back(self._vector, self._slopes, self._regulator.gradients)

    @cached_property
    def variance(self) -> float:
        return self._regulator.variance

    @property
    def controller(self) -> Controller:
        return self._regulator.controller

    def arrays(self) -> dict[str, np.ndarray]:
        return {"theta": self.theta}


class RiccatiPlanner:
    def __init__(self, system: System, equation: str) -> None:
        self._coefficients, self._parameters = Coefficients(system, equation), len(system.parameters)
        self._eps = system.eps if equation == "jump" else 0.0

    def solve(self, theta: np.ndarray, near: object = None) -> RiccatiSolution | None:
        theta = doubles(theta).copy()
        vector, slopes = self._coefficients(theta)
        try:
            regulator = Regulator(self._coefficients.of_step(vector), self._eps, is_quick=True)
            _ = regulator.covariance  # Rounding can leave the loop unstable, and only this shows it.
        except np.linalg.LinAlgError:
            return None
        return (
            RiccatiSolution(theta, regulator.gain, regulator, self._coefficients, vector, slopes)
            if math.isfinite(regulator.gain)
            else None
        )

    def restore(self, arrays: Mapping[str, np.ndarray]) -> RiccatiSolution:
        solution = self.solve(read(arrays, "theta", (self._parameters,)))
        if solution is None:
            raise ValueError("the saved plan's parameters admit no plan")
        return solution
