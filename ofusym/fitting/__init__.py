"""Estimates and intervals from a log, and whether the log bears the model out."""

from ofusym.fitting.driver import fit
from ofusym.fitting.report import Fit

__all__ = ["Fit", "fit"]
