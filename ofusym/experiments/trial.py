"""One agent against the true plant, for one run. The truth stays on this side."""

from collections.abc import Callable

import numpy as np

from ofusym.agents.learner import Learner
from ofusym.agents.situation import Situation
from ofusym.experiments.experiment import Experiment, Truth
from ofusym.experiments.ledger import EventLedger, Ledger, PairedLedger
from ofusym.experiments.results import Episodes, Trial
from ofusym.experiments.theory import theory_of
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.plant import Plant, describe_break
from ofusym.simulation.recording import Thinner, TimeThinner
from ofusym.simulation.streams import usual_step

_RECORDED_POINTS = 2000
_FIRST_WAITS = 100  # of the usual length, before an agent first looks up from a wait


def run_trial(
    experiment: Experiment, truth: Truth, agent: str, run: int, progress: Callable[[float], None]
) -> Trial:
    model, system, schedule = experiment.model, experiment.system, experiment.schedule
    plant, ledger, thinner = _fitted_out(experiment, truth, run)
    strategy = experiment.strategy(agent, truth)
    learner = Learner(
        system, experiment.planner, strategy, experiment.delta, (schedule.seed, run), schedule.horizon
    )
    if experiment.log is not None:
        learner.study(experiment.log)
    diary, failure, usual = _Diary(truth.theta), None, usual_step(system)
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
        truth=truth.named,
        gain=truth.optimum.gain,
        gain_error=truth.optimum.error,
    )


def _fitted_out(
    experiment: Experiment, truth: Truth, run: int
) -> tuple[Plant | EventPlant, Ledger | EventLedger, Thinner]:
    system, schedule, optimum = experiment.system, experiment.schedule, truth.optimum
    parts = system, truth.theta, schedule, run, experiment.replay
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
