"""Estimation along one trajectory."""

from ofusym.estimation.online.belief import Belief, ConfidenceSet
from ofusym.estimation.online.change import ChangeWatch
from ofusym.estimation.online.estimator import Estimator, Watch
from ofusym.estimation.online.review import Review

__all__ = ["Belief", "ChangeWatch", "ConfidenceSet", "Estimator", "Review", "Watch"]
