"""The built-in agents, by name. `oracle` needs the truth, so experiments make it."""

from ofusym import options
from ofusym.agents.exploring import informed
from ofusym.agents.optimism import most_optimistic
from ofusym.agents.paper import confidence_set, patience, replan
from ofusym.agents.strategy import Strategy, decaying_noise, estimate, posterior_sample, reward_biased

_BUILT_IN = (
    Strategy("ofu", informed),
    Strategy("ofu-biased", reward_biased),
    Strategy("ofu-full", most_optimistic),
    Strategy("ofu-paper", most_optimistic, confidence_set, replan, patience, is_unweighted=True),
    Strategy("greedy", estimate),
    Strategy("thompson", posterior_sample),
    Strategy("decaying-noise", decaying_noise),
)
STRATEGIES = {strategy.name: strategy for strategy in _BUILT_IN}


def strategy_for(agent: str | Strategy) -> Strategy:
    return agent if isinstance(agent, Strategy) else STRATEGIES[options.one_of("agent", agent, STRATEGIES)]
