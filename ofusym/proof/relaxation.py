"""The prover lets a whole-number state take any real value in its range.

What is proved for those holds for the model too. A counterexample must be one that the model has.
"""

from ofusym.language import Model
from ofusym.proof.verdicts import Verdict, Witness, undecided

# A counterexample to these may rest on a slope, and so on values beside those that its witness names.
_BY_SLOPES = "dynamics_lipschitz", "reward_lipschitz", "contraction", "limit_drift"


def within_whole_numbers(verdict: Verdict, model: Model, condition: str = "") -> Verdict:
    witness = None if condition in _BY_SLOPES else verdict.witness
    if verdict.is_refuted and (name := _fractional(witness, model)):
        return undecided(f"it fails if {name} may be any real number, which it is not: {verdict.reason}")
    return verdict


def _fractional(witness: Witness | None, model: Model) -> str | None:
    """A whole-number state that the witness may need between its values."""
    for state in model.states:
        if not state.is_whole:
            continue
        if witness is None or (witness.speed and state.name in witness.speed):
            return state.name
        values = [
            point[state.name] for point in (witness.point, witness.other) if point and state.name in point
        ]
        if any(value % 1 or value > state.last for value in values):
            return state.name
    return None
