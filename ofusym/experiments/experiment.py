"""What all the runs of an experiment share, and the true plant that each of them meets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ofusym.agents.catalogue import strategy_for
from ofusym.agents.strategy import Strategy
from ofusym.codegen import compile_model
from ofusym.experiments.results import ORACLE
from ofusym.language import Model
from ofusym.planning import Plan, Planner, plan_at, planner_for
from ofusym.results import ByName
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.simulating import inputs_met
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Purpose, Schedule

TRUTHS = "declared", "random"
# The error of the optimal plan sets a floor under expected regret, so few states get a tighter one.
_TIGHT_TOLERANCES, _TOLERANCE, _RIDGE_TOLERANCE = {1: 1e-5, 2: 1e-4}, 1e-3, 1e-2
# A drawn truth with no plan is left out, which skews the means, so one looser tolerance is tried first.
_LAST_RESORT = 10


class Truth(NamedTuple):
    theta: np.ndarray
    optimum: Plan  # always of the jump equation, which is what the plant obeys

    @property
    def named(self) -> ByName[float]:
        return ByName(zip(self.optimum.system.parameters.names, self.theta.tolist(), strict=True))


@lru_cache(maxsize=2)  # solving takes longer than a short experiment, and a notebook often runs several
def reference_plan(system: System, theta: tuple[float, ...], tol: float, replay: Replay | None) -> Plan:
    return plan_at(system, np.array(theta), tol, inputs_met(system, replay))


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a run depends on, besides its agent's name and its index."""

    model: Model
    agents: Mapping[str, str | Strategy]
    schedule: Schedule
    delta: float
    equation: str
    log: Records | None
    replay: Replay | None
    truths: str

    @property
    def is_paired(self) -> bool:
        """Whether regret is measured against the oracle's run on the same noise."""
        return (self.system.is_filtered and not self.system.is_tracked) or self.replay is not None

    @property
    def draws_truths(self) -> bool:
        return self.truths == "random"

    @cached_property
    def system(self) -> System:
        return compile_model(self.model)

    @cached_property
    def planner(self) -> Planner:
        return planner_for(self.system, self.equation, cover=inputs_met(self.system, self.replay))

    @cached_property
    def declared(self) -> Truth:
        return self._solved(self.model.truth())

    def truth(self, run: int) -> Truth:
        """A drawn one is solved at each call: thousands of plans are too large to keep."""
        if not self.draws_truths:
            return self.declared
        box = self.system.parameters
        return self._solved(self.schedule.stream(run, Purpose.TRUTH).uniform(box.low, box.high))

    def _solved(self, theta: np.ndarray) -> Truth:
        tolerances = [_RIDGE_TOLERANCE if self.planner.method == "ridge" else _TOLERANCE]
        if self.draws_truths:
            tolerances.append(_LAST_RESORT * tolerances[0])
        if not self.is_paired and (tight := _TIGHT_TOLERANCES.get(len(self.model.states))):
            tolerances.insert(0, tight)
        for tol in tolerances:
            plan = reference_plan(self.system, tuple(theta.tolist()), tol, self.replay)
            if plan.converged:
                break
        return Truth(theta, plan)

    def strategy(self, name: str, truth: Truth) -> Strategy:
        if (agent := self.agents[name]) != ORACLE:
            return strategy_for(agent)
        return Strategy(ORACLE, lambda _: truth.theta, yields_to_data=False)
