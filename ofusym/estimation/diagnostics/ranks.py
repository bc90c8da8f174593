"""Outcomes as standard normal scores, by their ranks in their laws.

A count has a range of ranks, and one of them is drawn at random. An event is scored by rescaling time: if
the model is right, its rate integrated from each occurrence to the next is a standard exponential.
"""

import math

import numpy as np
from scipy.special import gammaln, ndtri, ndtri_exp

from ofusym.estimation.likelihood.outcomes import Predicted
from ofusym.runtime import laws
from ofusym.runtime.jit import compiled
from ofusym.runtime.terms import MOVING
from ofusym.runtime.tiles import doubles

_LEAST_RANK = 1e-15  # as where two events share a stamp
# A rescaled wait's score is read from a table by its logarithm, to 3e-5: the quantile is far slower.
_LOGS = np.linspace(math.log(_LEAST_RANK), math.log(-math.log(_LEAST_RANK)), 4097)
_SCORES = -ndtri_exp(-np.exp(_LOGS))


@compiled
def _score_waits(
    hazards: np.ndarray, counts: np.ndarray, logs: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    total, first, per_unit = 0.0, logs[0], 1 / (logs[1] - logs[0])
    for k in range(len(out)):
        total += hazards[k]
        if counts[k] > 0:
            place = (math.log(total) - first) * per_unit
            place = min(place, len(table) - 1.001) if place > 0 else 0.0
            node, total = int(place), 0.0
            out[k] = table[node] + (place - node) * (table[node + 1] - table[node])


def of_event(predicted: Predicted) -> np.ndarray:
    """At each record that it ends, and 0 elsewhere. What a run leaves over counts towards the next."""
    (term, counts, a, b), scores = predicted, np.zeros(len(predicted.values))
    _score_waits(a if term.kind == MOVING else a * b, doubles(counts), _LOGS, _SCORES, scores)
    return scores


def of_draw(predicted: Predicted, rng: np.random.Generator) -> np.ndarray:
    """0 where the value is missing."""
    term, x, a, b = predicted
    if term.kind in (laws.EXPONENTIAL, laws.BERNOULLI, laws.POISSON):
        a = a * b
    ranks = laws.cumulative(term.kind, a, b, x)
    if term.kind >= laws.BERNOULLI:
        ranks -= rng.random(len(x)) * (ranks - laws.cumulative(term.kind, a, b, x - 1))
    return np.where(np.isnan(x), 0.0, np.nan_to_num(ndtri(ranks.clip(_LEAST_RANK, 1 - _LEAST_RANK))))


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
