"""One agent against the true plant, for one run. The truth stays on this side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ofusym.agents.catalogue import strategy_for
from ofusym.agents.learner import Learner
from ofusym.agents.situation import Situation
from ofusym.agents.strategy import Strategy
from ofusym.codegen import compile_model
from ofusym.experiments.ledger import EventLedger, Ledger, PairedLedger
from ofusym.experiments.results import Episodes, Trial
from ofusym.experiments.theory import theory_of
from ofusym.language import Model
from ofusym.planning import Plan, Planner, planner_for
from ofusym.runtime.records import Records
from ofusym.simulating import inputs_met, optimal_plan
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant, describe_break
from ofusym.simulation.recording import Thinner, TimeThinner
from ofusym.simulation.replay import Replay
from ofusym.simulation.streams import Schedule, usual_step

ORACLE = "oracle"
# The error of the optimal plan sets a floor under expected regret, so few states get a tighter one.
_TIGHT_TOLERANCES, _TOLERANCE = {1: 1e-5, 2: 1e-4}, 1e-3
_RECORDED_POINTS = 2000
_FIRST_WAITS = 100  # of the usual length, before an agent first looks up from a wait
# Solving takes longer than a short experiment, and a notebook often runs several on one model.
reference_plan = lru_cache(maxsize=2)(optimal_plan)


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a run depends on, besides its agent and its index."""

    model: Model
    schedule: Schedule
    delta: float
    equation: str
    log: Records | None
    replay: Replay | None = None

    @property
    def is_paired(self) -> bool:
        """Whether regret is measured against the oracle's run on the same noise."""
        return self.model.is_filtered or self.replay is not None

    @cached_property
    def optimum(self) -> Plan:
        """Regret is always measured against the jump equation, which is what the plant obeys."""
        tight = _TIGHT_TOLERANCES.get(len(self.model.states))
        if tight and not self.is_paired and (plan := reference_plan(self.model, tight, None)).converged:
            return plan
        return reference_plan(self.model, None if self.planner.method == "ridge" else _TOLERANCE, self.replay)

    @cached_property
    def planner(self) -> Planner:
        system = compile_model(self.model)
        return planner_for(system, self.equation, cover=inputs_met(system, self.replay))

    def strategy(self, agent: str | Strategy) -> Strategy:
        if agent != ORACLE:
            return strategy_for(agent)
        truth = self.model.truth()
        return Strategy(ORACLE, lambda _: truth, yields_to_data=False)


def run_trial(
    experiment: Experiment, agent: str | Strategy, run: int, progress: Callable[[float], None] | None = None
) -> Trial:
    model, schedule = experiment.model, experiment.schedule
    system, truth = compile_model(model), model.truth()
    plant, ledger, thinner = _fitted_out(experiment, run)
    strategy = experiment.strategy(agent)
    learner = Learner(system, experiment.planner, strategy, experiment.delta, (schedule.seed, run))
    if experiment.log is not None:
        learner.study(experiment.log)
    diary, failure, usual = _Diary(truth), None, usual_step(system)
    while plant.remaining and failure is None:
        if learner.estimator.is_due:
            diary.note(plant.time, learner.replan(), learner)
            if isinstance(plant, EventPlant):  # or else a plan that stops all events would never be reviewed
                plant.alarm = 2 * plant.time + _FIRST_WAITS * usual
        policy = learner.policy()
        # Whatever is previewed beyond the end of the episode is wasted, so look only a little ahead.
        count = min(64 + plant.events // 4, plant.remaining, plant.longest_stretch)
        if isinstance(policy, np.ndarray):
            policy, count = policy[:, :count], min(count, policy.shape[1])
        stretch = plant.preview(policy, count)
        count = learner.observe(stretch.records)
        played = stretch.actual if count == stretch.actual.size else stretch.actual.take(slice(count))
        ledger.add(plant.events, policy, played, stretch.rewards[:count])
        starts = None if stretch.ends is None else np.append(plant.time, stretch.ends)
        thinner.add(played, stretch.rewards[:count], starts)
        plant.accept(stretch, count)
        learner.estimator.is_due |= isinstance(plant, EventPlant) and plant.time >= plant.alarm
        if stretch.broken_state is not None and not learner.estimator.is_due:
            failure = describe_break(model, stretch, plant)
        elif not np.isfinite(ledger.totals).all():
            failure = f"by event {plant.events}, the reward or the regret was no longer finite"
        if progress:
            progress(plant.progress)

    final, trajectory = learner.situation(), thinner.trajectory()
    diary.note(plant.time, final, learner)
    curve, theory = ledger.curve(), None
    if not system.outcomes:
        theory = theory_of(system, trajectory, final.estimate, learner.radius, plant.events, experiment.delta)
    return Trial(
        run=run,
        regret=np.inf if failure else float(curve.regret[-1]),
        expected_regret=np.inf if failure else float(curve.expected_regret[-1]),
        estimate=learner.estimates(final),
        interval=learner.intervals(final),
        covered=diary.is_covered,
        replans=learner.replans,
        events=plant.events,
        failure=failure,
        contradiction=final.belief.contradiction,
        theory=theory,
        curve=curve,
        episodes=diary.episodes(),
        trajectory=trajectory if run == 0 else None,
    )


def _fitted_out(experiment: Experiment, run: int) -> tuple[Plant | EventPlant, Ledger | EventLedger, Thinner]:
    system, schedule, optimum = compile_model(experiment.model), experiment.schedule, experiment.optimum
    parts = system, experiment.model.truth(), schedule, run, experiment.replay
    if system.is_event_driven:
        ledger = EventLedger(optimum, schedule.horizon, EventPlant(*parts) if experiment.is_paired else None)
        return EventPlant(*parts), ledger, TimeThinner(system, _RECORDED_POINTS)
    plant = Plant(*parts)
    thinner = Thinner(system, plant.remaining, _RECORDED_POINTS)
    if experiment.is_paired:
        return plant, PairedLedger(optimum, schedule, Plant(*parts)), thinner
    return plant, Ledger(optimum, schedule, plant.remaining), thinner


class _Diary:
    """The agent's beliefs at each re-plan, and whether its confidence set always held the truth."""

    def __init__(self, truth: np.ndarray) -> None:
        self._truth, self.is_covered = truth, True
        self._rows: list[tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []

    def note(self, time: float, situation: Situation, learner: Learner) -> None:
        region = situation.confidence_set
        self.is_covered = self.is_covered and region.contains(self._truth)
        lows, highs = region.intervals(situation.rng, is_rough=True).T
        played = learner.plan.theta if learner.plan else np.nan * self._truth
        self._rows.append((time, situation.estimate, lows, highs, played))

    def episodes(self) -> Episodes:
        return Episodes(*map(np.array, zip(*self._rows, strict=True)))
