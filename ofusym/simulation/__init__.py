"""Running the true plant under a policy."""

from ofusym.simulation.driver import Simulation, simulate

__all__ = ["Simulation", "simulate"]
