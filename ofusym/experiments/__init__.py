"""Agents against the true plant: regret, coverage, and experiments that can be published."""

from ofusym.experiments.driver import learn, sweep
from ofusym.experiments.learning import Learning
from ofusym.experiments.storage.folder import read_experiment
from ofusym.experiments.storage.sweep_folder import read_sweep
from ofusym.experiments.sweeps import Sweep

__all__ = ["Learning", "Sweep", "learn", "read_experiment", "read_sweep", "sweep"]
