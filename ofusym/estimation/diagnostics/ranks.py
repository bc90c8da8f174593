"""Outcomes as standard normal scores, by their ranks in their laws.

A count has a range of ranks, and one of them is drawn at random. An event is scored by rescaling time: if
the model is right, its rate integrated from each occurrence to the next is a standard exponential.
"""

import math

import numpy as np
from scipy.special import gammaln, ndtri

from ofusym.estimation.likelihood.outcomes import Predicted
from ofusym.runtime import laws
from ofusym.runtime.terms import MOVING

_LEAST_RANK = 1e-15  # as where two events share a stamp


def _normal(ranks: np.ndarray) -> np.ndarray:
    """In place, since a log may hold millions."""
    return np.asarray(ndtri(ranks.clip(_LEAST_RANK, 1 - _LEAST_RANK, out=ranks), out=ranks))


def of_event(predicted: Predicted) -> np.ndarray:
    """At each record that it ends, and 0 elsewhere. What a run leaves over counts towards the next."""
    term, counts, a, b = predicted
    hazards, occurred = a if term.kind == MOVING else a * b, counts > 0
    if not (is_every := occurred.all()):
        hazards = np.diff(np.cumsum(hazards)[occurred], prepend=0.0)
    own = np.negative(hazards)
    np.negative(_normal(np.exp(own, out=own)), out=own)
    if is_every:
        return own
    scores = np.zeros(len(counts))
    scores[occurred] = own
    return scores


def of_draw(predicted: Predicted, rng: np.random.Generator) -> np.ndarray:
    """0 where the value is missing."""
    term, x, a, b = predicted
    if term.kind in (laws.EXPONENTIAL, laws.BERNOULLI, laws.POISSON):
        a = a * b
    ranks = laws.cumulative(term.kind, a, b, x)
    if term.kind >= laws.BERNOULLI:
        ranks -= rng.random(len(x)) * (ranks - laws.cumulative(term.kind, a, b, x - 1))
    return np.where(np.isnan(x), 0.0, np.nan_to_num(_normal(ranks)))


def left_out(predicted: Predicted) -> float:
    """What the loss of a draw or of a count lacks of its negative log density."""
    is_seen = ~np.isnan(predicted.values)
    kind, x, a = predicted.term.kind, predicted.values[is_seen], predicted.a[is_seen]
    if kind <= laws.LOGNORMAL:
        return 0.5 * math.log(2 * math.pi) * len(x) + (
            float(np.log(x).sum()) if kind == laws.LOGNORMAL else 0.0
        )
    if kind == laws.BINOMIAL:
        return float((gammaln(x + 1) + gammaln(a - x + 1) - gammaln(a + 1)).sum())
    return float((gammaln(x + 1) - x * np.log(a)).sum()) if kind == laws.POISSON else 0.0
