"""Agents against the true plant: regret, coverage, and experiments that can be published."""

from ofusym.experiments.driver import learn
from ofusym.experiments.learning import Learning
from ofusym.experiments.storage.folder import read_experiment

__all__ = ["Learning", "learn", "read_experiment"]
