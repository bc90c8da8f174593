"""The negative log-likelihood of records, as a sum over channels."""

from ofusym.estimation.likelihood.total import Likelihood

__all__ = ["Likelihood"]
