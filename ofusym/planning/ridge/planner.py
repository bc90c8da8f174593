"""Planning by ridge functions: once and with bounds for `solve`, or again and again for an agent."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from ofusym import options
from ofusym.errors import ModelError, Place
from ofusym.planning.interface import Outcome, Request
from ofusym.planning.lq.equations import NoOptimum
from ofusym.planning.ridge.dynamics import Dynamics
from ofusym.planning.ridge.elsewhere import better_start
from ofusym.planning.ridge.optimum import optimum_of
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.refusals import refusal
from ofusym.planning.ridge.start import start_of
from ofusym.planning.ridge.warm import IN_SIGHT, Anchor, RidgeSolution
from ofusym.runtime.system import System


class RidgePlanner:
    method = "ridge"

    def __init__(self, system: System, equation: str, most_levels: int = 12) -> None:
        if error := refusal(system):
            raise error
        self._system, self._is_diffusive, self._most_levels = system, equation == "diffusion", most_levels

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        states, dynamics = self._system.states, Dynamics(self._system, self._is_diffusive, theta)
        for k in request.pinned:
            message = f"a plan by ridges has no box, so '{states.names[k]}' cannot be given a range here"
            raise ModelError(message, Place(self._system.file), "declare the range in the model")
        try:
            problem = Problem(dynamics, start_of(dynamics))
        except NoOptimum as error:
            return Outcome(math.nan, math.inf, str(error), np.column_stack([states.start] * 2))
        found = self._fitted(problem, request)
        if found.reason or not (start := better_start(problem, found.box, found.gain + found.error)):
            return found
        other = self._fitted(Problem(dynamics, start), request)
        if not other.reason:
            return other if other.gain > found.gain else found
        k = int(np.abs((start.centre - problem.start.centre) / problem.start.spread).argmax())
        reason = (
            f"more might be earned near {states.names[k]} = {start.centre[k]:.4g}, where no plan was found"
        )
        return found._replace(
            reason=reason, error=math.inf, bounds=found.bounds and (found.bounds[0], math.inf)
        )

    def _fitted(self, problem: Problem, request: Request) -> Outcome:
        """The work is split into fixed pieces, so the result does not depend on the number of cores."""
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores := options.usable_cores()) as pool:
            problem.workers.map = pool.map if cores > 1 else map
            try:
                return optimum_of(problem, request, self._most_levels)
            finally:
                problem.workers.map = map

    @np.errstate(all="ignore")
    def solve(
        self, theta: np.ndarray, near: RidgeSolution | None = None, is_optional: bool = False
    ) -> RidgeSolution | None:
        theta, solution = np.array(theta, dtype=float), None
        if near is not None:
            solution = RidgeSolution(near.anchor, theta)
            if is_optional:
                return solution if solution.distance <= IN_SIGHT and math.isfinite(solution.gain) else None
            solution = solution.anchored()
        if solution is None and (anchor := Anchor.afresh(Dynamics(self._system, self._is_diffusive, theta))):
            solution = RidgeSolution(anchor, theta)
        return solution if solution and math.isfinite(solution.gain) else None

    def made(self, solution: object) -> bool:
        return isinstance(solution, RidgeSolution)

    def saved(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return "anchor.theta" in arrays

    @np.errstate(all="ignore")
    def restore(self, arrays: Mapping[str, np.ndarray]) -> RidgeSolution:
        return RidgeSolution.restored(self._system, self._is_diffusive, arrays)
