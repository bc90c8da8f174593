"""The negative log-likelihood of records, as a sum over channels."""

from ofusym.estimation.likelihood.total import Likelihood, require_estimable

__all__ = ["Likelihood", "require_estimable"]
