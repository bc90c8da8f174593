"""Agents. Each is a confidence set, a choice of theta and a re-plan rule, on one loop.

Nothing here is given the true parameters.
"""

from ofusym.agents.agent import Agent
from ofusym.agents.optimism import most_optimistic
from ofusym.agents.situation import Choice, Situation
from ofusym.agents.strategy import Strategy, lazily, likelihood_set
from ofusym.estimation.online import Watch

__all__ = ["Agent", "Choice", "Situation", "Strategy", "Watch", "lazily", "likelihood_set", "most_optimistic"]
