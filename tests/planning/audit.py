"""Audits `solve` on random models, by long runs and by brute force. From `tests`:

python -m planning.audit 500
"""

import sys
import time
from collections import Counter

import numpy as np
from planning import brute_force
from planning.random_models import generate

import ofusym
from ofusym.planning import laws, planner_for
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Schedule

SIGNIFICANT = 5  # standard errors
SLOW_WAY_IN = 1_000_000  # steps, for a start that must wait for the noise to carry it over a hill
AGENTS_ERROR = 1e-3, 1e-2, 3e-2  # of the scale, by number of states
WAY_IN, STEPS = 4000, 16_800  # a whole number of days and weeks


def long_runs(model, system, controller, way_in=WAY_IN):
    """Each run's mean reward after the way in, and the runs. All controllers meet the same noise."""
    start = system.states.start[:, None]
    runs = Ensemble(system, model.truth(), controller, start, np.random.default_rng(7))
    runs.advance(way_in)
    return runs.advance(STEPS) / STEPS, runs


def room(means):
    """Runs with no noise are all alike, but end part of the way round their cycle."""
    return SIGNIFICANT * means.std() / (LANES - 1) ** 0.5 + 2e-4 * abs(means.mean())


def contradiction(model, plan):
    system = plan.system
    own, runs = long_runs(model, system, plan.controller)
    late = own
    if not abs(own.mean() - plan.gain) <= plan.error + room(own):
        late, _ = long_runs(model, system, plan.controller, SLOW_WAY_IN)
    if not abs(late.mean() - plan.gain) <= plan.error + room(late):
        return f"its policy earns {late.mean():.6g}"
    start, box = system.states.start[:, None], np.array(list(plan.box.values()))
    box = np.column_stack([np.hstack([box, start]).min(1), np.hstack([box, start]).max(1)])
    box = (box + np.diff(box) * [-0.3, 0.3]).clip(system.states.low[:, None], system.states.high[:, None])
    rival = brute_force.controller_for(system, runs, box)
    for way_in in (WAY_IN, SLOW_WAY_IN):
        own = own if way_in == WAY_IN else long_runs(model, system, plan.controller, way_in)[0]
        more = long_runs(model, system, rival, way_in)[0] - own
        if not more.mean() > 2 * plan.error + room(more) + 2e-4 * abs(plan.gain):
            return None
    return f"brute force earns {more.mean():.2g} more"


def regrets(model, plan, policy):
    """Rates of regret in a run: realised and expected after the way in, their noise, and expected in all."""
    system = plan.system
    plant = Plant(system, model.truth(), Schedule.checked(system, STEPS * system.eps, 1, 0), 0)
    rewards, gaps = [], []
    while plant.remaining:
        stretch = plant.preview(policy, min(plant.remaining, plant.longest_stretch))
        plant.accept(stretch, stretch.records.size)
        rewards += stretch.rewards.tolist()
        gaps += plan.gaps(stretch.records.states, stretch.records.actions).tolist()
    late = np.array([plan.gain - np.array(rewards), np.array(gaps) / system.eps])[:, -16 * (STEPS // 20) :]
    realised, expected = late.reshape(2, 16, -1).mean(2)
    if realised[-4:].mean() > 2 * abs(realised[:4].mean()):
        realised *= np.nan  # A plant that runs off is rightly charged in advance for its way back.
    return realised.mean(), expected.mean(), (realised - expected).std() / 4, np.mean(gaps) / system.eps


def agents_fault(model, plan):
    planner, scale = planner_for(plan.system), max(abs(plan.gain), plan.error / 1e-4)
    solution = planner.solve(model.truth())
    if solution is None:
        return "agents have no plan"
    if abs(solution.gain - plan.gain) > AGENTS_ERROR[len(plan.box) - 1] * scale:
        return f"agents' gain is {solution.gain:.6g}"
    copy = planner_for(plan.system).restore(solution.arrays())
    points = np.random.default_rng(0).uniform(*np.array(list(plan.box.values())).T, (100, len(plan.box))).T
    if not np.array_equal(copy.controller(points), solution.controller(points), equal_nan=True):
        return "the restored solution has another policy"
    # The way in is planned on coarse grids, and may cost a tenth more.
    way_in = 0.1 * abs(plan.bias(plan.system.states.start)) / (STEPS * plan.system.eps)
    if (
        not abs(loss := regrets(model, plan, solution.controller)[-1])
        < AGENTS_ERROR[len(plan.box) - 1] * scale + way_in
    ):
        return f"the oracle loses {loss:.2g}"
    # The least of every action takes most plants far from the plan's box.
    actions = plan.system.actions
    least = np.column_stack([actions.low, np.zeros((len(actions), len(plan.box)))])
    idle = Controller(
        laws.affine, np.r_[len(plan.box), len(actions), np.zeros(len(plan.box)), least.ravel()], len(actions)
    )
    realised, expected, noise, _ = regrets(
        model, plan, plan.system.constraints.after(idle) if plan.system.constraints else idle
    )
    is_settled = np.isfinite(realised) and realised < 1e3 * scale
    if is_settled and abs(realised - expected) > SIGNIFICANT * noise + 0.03 * (abs(realised) + scale):
        return f"idling loses {realised:.3g}, but is expected to lose {expected:.3g}"
    return None


def main(count, first=0, time_limit=20):
    tally, times = Counter(), []
    for seed in range(int(first), int(first) + int(count)):
        name, text = generate(seed)
        model, begun = ofusym.parse(text), time.process_time()
        plan = ofusym.solve(model, time_limit=float(time_limit))
        times.append(time.process_time() - begun)
        with np.errstate(all="ignore"):
            fault = contradiction(model, plan) if plan.converged else plan.reason
        outcome = "not converged" if not plan.converged else "contradicted" if fault else "right"
        tally[outcome] += 1
        if fault:
            print(f"seed {seed}, {name}: {outcome}: {plan.gain:.6g} ± {plan.error:.1g}; {fault}", flush=True)
    print(dict(tally), f"CPU seconds: median {np.median(times):.2g}, most {max(times):.2g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
