"""From transitions to estimates and confidence sets. Nothing here sees the true parameters."""

from ofusym.estimation.belief import Belief, ConfidenceSet
from ofusym.estimation.estimator import Estimator, Watch
from ofusym.estimation.likelihood import Likelihood

__all__ = ["Belief", "ConfidenceSet", "Estimator", "Likelihood", "Watch"]
