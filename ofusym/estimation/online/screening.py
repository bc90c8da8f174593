"""Steps that surprise the estimate: does another plausible theta explain them, or is a reading false?"""

from collections.abc import Iterator

import numpy as np

from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import LOSS
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise.descent import descend
from ofusym.estimation.quadratic import Expansion

# The loss of a step seven deviations out, which a right model gives once in 4e11 steps.
SURPRISE = 24.5
# A confidence set reaches up to about this far above its least loss, and this much more for each parameter.
_REACH, _REACH_A_PARAMETER = 10.0, 5.0


def tolerances(likelihood: Likelihood, part_weights: np.ndarray, misfit: float) -> np.ndarray:
    """For each part, the loss of one term that is a surprise. `misfit` is the mean square of past scores.

    A model that understates its noise must not have its ordinary steps taken for false ones.
    """
    if likelihood.is_unweighted:  # plain least squares has no scale to be surprised by
        return np.full(likelihood.parts, np.inf)
    with np.errstate(divide="ignore"):
        return SURPRISE * max(1.0, misfit) / part_weights


def explanations(
    likelihood: Likelihood,
    record: np.ndarray,
    plausible: np.ndarray,
    information: np.ndarray,
    part_weights: np.ndarray,
    allowed: np.ndarray,
) -> Iterator[np.ndarray]:
    """Thetas near the `plausible` ones, in the metric of `information`, that the record does not surprise."""
    own = Loss.over(likelihood, Sample(record, (1,)), part_weights)
    losses = own.values(plausible)
    for start in plausible[np.isfinite(losses)][losses[np.isfinite(losses)].argsort()[:2]]:
        held = own.plus(Expansion(0.0, 0 * start, information), start)
        theta = descend(held, start, likelihood.low, likelihood.high, 0.1, 20).theta
        is_near = 0.5 * (theta - start) @ information @ (theta - start) < _REACH + _REACH_A_PARAMETER * len(
            theta
        )
        if is_near and not likelihood.gauge(record, theta, allowed).is_surprised:
            yield theta


def predicted_loss(likelihood: Likelihood, record: np.ndarray, plausible: np.ndarray) -> float:
    """Of a record at which the estimate is undefined, by the mean density over the thetas that are not.

    Which those are does not depend on the record's outcome, so this is a prediction.
    """
    losses = likelihood.sums(record, plausible, slopes=False)[:, 0, LOSS]
    losses = losses[np.isfinite(losses)]
    return float(np.log(len(losses)) - np.logaddexp.reduce(-losses))
