"""`simulate`: many runs of the true plant, on all cores."""

from ofusym.simulating.driver import simulate
from ofusym.simulating.jobs import inputs_met
from ofusym.simulating.results import Run, Simulation

__all__ = ["Run", "Simulation", "inputs_met", "simulate"]
