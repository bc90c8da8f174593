"""The built-in agents, by name. `oracle` needs the truth, so experiments make it."""

from ofusym import options
from ofusym.agents import paper
from ofusym.agents.optimism import most_optimistic
from ofusym.agents.strategy import Strategy, estimate, posterior_sample, reward_biased

STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("ofu", reward_biased),
        Strategy("ofu-full", most_optimistic),
        Strategy(
            "ofu-paper",
            most_optimistic,
            paper.confidence_set,
            paper.replan,
            paper.patience,
            is_unweighted=True,
        ),
        Strategy("greedy", estimate),
        Strategy("thompson", posterior_sample),
    )
}


def strategy_for(agent: str | Strategy) -> Strategy:
    return agent if isinstance(agent, Strategy) else STRATEGIES[options.one_of("agent", agent, STRATEGIES)]
