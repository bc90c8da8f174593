"""The best long-run reward of a model and the policy that earns it, on a grid or by Riccati's equation."""

from ofusym.planning.driver import plan_at, solve
from ofusym.planning.interface import EQUATIONS, Planner, Solution
from ofusym.planning.methods import planner_for
from ofusym.planning.plan import Plan

__all__ = ["EQUATIONS", "Plan", "Planner", "Solution", "plan_at", "planner_for", "solve"]
