"""The check of a plan in the simulator.

Long runs measure the mean of r, and show where the state goes. h is found there from the solver's branches,
by a finer rule and between the nodes. Those branches are in turn compared with single steps of the simulator.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ofusym.planning.chains.optimum import ChainOptimum
from ofusym.planning.chains.problem import Problem
from ofusym.planning.stretches import Mean, Runs
from ofusym.planning.verification import Observer, Verdict, verify
from ofusym.runtime.tiles import LANES
from ofusym.simulation.ensemble import Ensemble
from ofusym.simulation.events.ensemble import EventEnsemble

_BURST = 1000  # times the events that are expected in a stretch: a run with more has exploded
# Of the time in which the state moves by a deviation, and of the scale. Such steps stand for the limit.
_SHORT_STEP, _SHORT_STEP_ERROR = 0.01, 0.05
_STATES, _REPEATS = 16, 8  # that are compared, and the lattices of noise at each
_STEPS, _FEW_STEPS = 2**11, 2**9  # of a lattice
_MULTIPLIER = 17797  # of Hickernell, Hong, L'Ecuyer and Lemieux's lattice; any odd one would be unbiased
_MISSED = 12  # outcomes that are expected so many times in all may yet never come


@np.errstate(all="ignore")
def check(plan: ChainOptimum, tol: float) -> Verdict:
    problem, dynamics = plan.solved.problem, plan.solved.problem.dynamics
    finer = replace(problem, dynamics=dynamics.at_level(dynamics.level + 1))
    system, slack = dynamics.system, 0.0
    if dynamics.is_limit:
        system, slack = system.shortened(_SHORT_STEP / _pace(plan)), _SHORT_STEP_ERROR * plan.scale
    wait = _wait(plan) if system.is_event_driven else system.eps

    def h(_: Runs, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return finer.worth(plan.solved.bias, states, plan.controller(states))

    def runs(starts: np.ndarray, rng: np.random.Generator) -> Runs:
        if not system.is_event_driven:
            return Ensemble(system, problem.theta, plan.controller, starts, rng)
        keys = rng.integers(2**63, size=LANES)
        return _TimedRuns(EventEnsemble(system, problem.theta, plan.controller, starts, keys), wait)

    verdict = verify(plan, system, problem.theta, tol, slack, Observer(runs, h))
    return verdict if verdict.fault or slack else _with_single_steps(verdict, plan, finer, wait, tol)


def _with_single_steps(
    verdict: Verdict, plan: ChainOptimum, finer: Problem, wait: float, tol: float
) -> Verdict:
    rng, bias = np.random.default_rng(0), plan.solved.bias
    states = np.ascontiguousarray(verdict.visited[:, rng.integers(verdict.visited.shape[1], size=_STATES)])
    system = finer.dynamics.system
    is_dear = not system.event_step.has_closed_form if system.is_event_driven else system.is_followed
    steps = _STEPS if plan.is_doubted and not is_dear else _FEW_STEPS
    actions = plan.controller(states)
    found = _simulated(plan, states.repeat(_REPEATS, axis=1), steps, _BURST * wait, rng).reshape(_STATES, -1)
    miss = Mean(
        float(found.mean() - finer.worth(bias, states, actions).mean()),
        math.sqrt(found.var(axis=1, ddof=1).mean() / found.size),
    )
    if miss.is_near(0.0, plan.error + _rarest(finer, bias, states, actions, _MISSED / (steps * _REPEATS))):
        return verdict
    earned = plan.gain + miss.value
    low, high = verdict.bounds
    bounds = min(low, earned - 2 * miss.noise), max(high, earned + 2 * miss.noise)
    is_within = abs(miss.value) + 2 * miss.noise <= tol * plan.scale
    fault = None if is_within else f"by single steps of the simulator, the policy earns {earned:.6g}"
    return replace(verdict, bounds=bounds, earned=earned, fault=fault)


def _simulated(
    plan: ChainOptimum, states: np.ndarray, steps: int, longest: float, rng: np.random.Generator
) -> np.ndarray:
    """h at each state. The noise is a randomly shifted lattice, so the error falls nearly as 1/steps."""
    problem, controller, count = plan.solved.problem, plan.controller, states.shape[1]
    system = problem.dynamics.system
    starts = states.repeat(steps, axis=1)

    def uniforms(rows: int) -> np.ndarray:
        lattice = np.outer([pow(_MULTIPLIER, k, steps) for k in range(rows)], np.arange(steps)) % steps
        shifted = lattice[:, None] / steps + rng.random((rows, count, 1))
        return (shifted - (shifted >= 1)).reshape(rows, -1)

    if system.is_event_driven:
        timed = EventEnsemble(system, problem.theta, controller, states[:, :1], np.zeros(1))
        reached, paid, waits = timed.step_from(starts, uniforms(timed.draws), longest)
    else:
        runs = Ensemble(system, problem.theta, controller, states[:, :1], rng)
        reached, rewards = runs.step_from(starts, None, ndtri(uniforms(runs.draws)))
        paid, waits = system.eps * rewards, np.full(len(rewards), system.eps)
    rises = plan.bias(reached).reshape(count, steps).mean(axis=1) - plan.bias(states)
    return (paid.reshape(count, steps).mean(axis=1) + rises) / waits.reshape(count, steps).mean(axis=1)


def _rarest(
    problem: Problem, bias: np.ndarray, states: np.ndarray, actions: np.ndarray, chance: float
) -> float:
    """The most that outcomes can add to the mean of h, if their chances at all the states sum to this."""
    mesh = problem.mesh
    found = problem.dynamics.branches(problem.theta, mesh, np.vstack([states, actions]))
    totals = found.total(1.0)[found.owners]
    sizes = (
        np.abs(found.lumps + mesh.read(bias, found.targets) - mesh.read(bias, states)[found.owners]) * totals
    )
    order = np.argsort(-sizes)
    chances = np.minimum(np.cumsum((found.rates / totals)[order]), chance)
    return float(np.diff(chances, prepend=0.0) @ sizes[order]) / states.shape[1]


def _pace(plan: ChainOptimum) -> float:
    """How often in unit time the state moves by its own deviation."""
    problem, (states, actions, mass) = plan.solved.problem, plan.solved.support
    found = problem.dynamics.branches(problem.theta, problem.mesh, np.vstack([states, actions]))
    moves = (found.targets - states[:, found.owners]) / plan.solved.deviations[:, None]
    paces = [np.abs(mass) @ np.nan_to_num(np.abs(found.total(m)) + found.total(m * m)) for m in moves]
    return float(max(paces, default=0.0)) or problem.mesh.pace


def _wait(plan: ChainOptimum) -> float:
    """The mean wait in the long run, unless events elsewhere would crowd it."""
    problem, mesh = plan.solved.problem, plan.solved.mesh
    drawn = plan.stationary(LANES, np.random.default_rng(0))
    states = np.hstack([drawn, mesh.nodes[:, :: mesh.size // LANES + 1], mesh.states.start[:, None]])
    points = np.vstack([states, plan.controller(states)])
    rates = np.nan_to_num(problem.dynamics.branches(problem.theta, mesh, points).total(1.0))
    return 1 / (max(rates[:LANES].mean(), 10 * rates.max() / _BURST) or 1.0)


class _TimedRuns:
    """Runs under `clock events`, where a step is the mean wait. So the looks weigh states by their time."""

    work = 0

    def __init__(self, runs: EventEnsemble, wait: float) -> None:
        self._runs, self._wait, self._time = runs, wait, 0.0

    @property
    def states(self) -> np.ndarray:
        return self._runs.states.copy()

    def advance(self, steps: int) -> np.ndarray:
        before, self._time = self._runs.totals.copy(), self._time + steps * self._wait
        self._runs.advance(_BURST * (steps + 1), self._time)
        return np.where(self._runs.times < self._time, math.nan, (self._runs.totals - before) / self._wait)
