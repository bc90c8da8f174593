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
from ofusym.runtime.tiles import LANES
from ofusym.simulation.ensemble import Ensemble

SIGNIFICANT = 5  # standard errors
WAY_IN, STEPS = 4000, 16_800  # a whole number of days and weeks


def long_runs(model, system, controller):
    """Each run's mean reward after the way in, and the runs. All controllers meet the same noise."""
    start = system.states.start[:, None]
    runs = Ensemble(system, model.truth(), controller, start, np.random.default_rng(7))
    runs.advance(WAY_IN)
    return runs.advance(STEPS) / STEPS, runs


def room(means):
    """Runs with no noise are all alike, but end part of the way round their cycle."""
    return SIGNIFICANT * means.std() / (LANES - 1) ** 0.5 + 2e-4 * abs(means.mean())


def contradiction(model, plan):
    system = plan.system
    own, runs = long_runs(model, system, plan.controller)
    if not abs(own.mean() - plan.gain) <= plan.error + room(own):
        return f"its policy earns {own.mean():.6g}"
    start, box = system.states.start[:, None], np.array(list(plan.box.values()))
    box = np.column_stack([np.hstack([box, start]).min(1), np.hstack([box, start]).max(1)])
    box = (box + np.diff(box) * [-0.3, 0.3]).clip(system.states.low[:, None], system.states.high[:, None])
    other, _ = long_runs(model, system, brute_force.controller_for(system, runs, box))
    if (other - own).mean() > 2 * plan.error + room(other - own) + 2e-4 * abs(plan.gain):
        return f"brute force earns {(other - own).mean():.2g} more"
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
