"""An agent of your own: a confidence set, a choice of theta and a re-plan rule, each with a default."""

from pathlib import Path

import ofusym
from ofusym.agents import Strategy, Watch


def best_of_five(situation):
    """Mild optimism: of five draws from the posterior, play the one whose optimal plan earns most."""
    draws = [situation.belief.posterior_sample(situation.rng) for _ in range(5)]
    plans = [plan for plan in map(situation.plan, draws) if plan]
    return max(plans, key=lambda plan: plan.gain).theta if plans else situation.estimate


sampler = Strategy("best-of-five", choose=best_of_five)
# This one plays its estimate, and re-plans only when it has seen four times as many events.
idler = Strategy(
    "idler",
    choose=lambda situation: situation.estimate,
    replan=lambda situation, theta: Watch(events=4 * situation.events),
)

model = ofusym.load(Path(__file__).parents[1] / "models" / "auction.ofu")
print(ofusym.learn(model, agent=["ofu", sampler, idler], runs=2, horizon=200))
