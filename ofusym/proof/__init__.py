"""Sound verdicts on a model: exact or outward-rounded proofs, and verified witnesses."""

from ofusym.proof.checking import check
from ofusym.proof.report import Check
from ofusym.proof.verdicts import Verdict, Witness

__all__ = ["Check", "Verdict", "Witness", "check"]
