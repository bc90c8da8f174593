"""Estimation along one trajectory."""

from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.online.belief import Belief, ConfidenceSet
from ofusym.estimation.online.budgets import Watch
from ofusym.estimation.online.change import ChangeWatch
from ofusym.estimation.online.estimator import Estimator
from ofusym.estimation.online.filtered import FilteredEstimator
from ofusym.estimation.online.observed import ObservedEstimator
from ofusym.estimation.online.outcomes import OutcomeEstimator
from ofusym.estimation.online.review import Review
from ofusym.estimation.online.tracked import TrackedEstimator

__all__ = ["Belief", "ChangeWatch", "ConfidenceSet", "Estimator", "Review", "Watch", "estimator_for"]


def estimator_for(likelihood: Likelihood, delta: float, seed: tuple[int, ...]) -> Estimator:
    if likelihood.outcomes:
        return (TrackedEstimator if likelihood.has_memory else OutcomeEstimator)(likelihood, delta, seed)
    return (FilteredEstimator if likelihood.innovations else ObservedEstimator)(likelihood, delta, seed)
