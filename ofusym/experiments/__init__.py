"""Agents against the true plant: regret, coverage, and experiments that can be published."""

from ofusym.experiments.driver import learn
from ofusym.experiments.results import Learning

__all__ = ["Learning", "learn"]
