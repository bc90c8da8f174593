"""Steps that surprise the estimate: does another plausible theta explain them, or is a reading false?"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise.descent import Minimum, descend
from ofusym.estimation.optimise.search import ROUTINE
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.records import Records

# The loss of a step seven deviations out, which a right model gives once in 4e11 steps.
SURPRISE = 24.5


class _Reading(NamedTuple):
    state: float
    value: float
    predicted: float


class Doubted:
    """The steps that were set aside, and the false reading that the next ones may start from."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, self._reading = likelihood, _Reading(-1, 0.0, 0.0)
        self.steps = 0
        self.readings = 0  # since this was made or loaded

    def add(self, record: Records, theta: np.ndarray) -> None:
        if self._likelihood.outcomes:  # no one reading is to blame
            self.count()
            return
        drift, *_ = self._likelihood.system.step.moments(has_slopes=False)(record.table, theta)
        predicted, seen = (record.states + record.durations * drift)[:, 0], record.next_states[:, 0]
        predicted = np.where(np.isfinite(predicted), predicted, seen)
        state = (np.abs(seen - predicted) / self._likelihood.steps.units).argmax()
        self._reading = _Reading(state, seen[state], predicted[state])
        self.count()

    def count(self) -> None:
        self.steps, self.readings = self.steps + 1, self.readings + 1

    @property
    def may_have_sequel(self) -> bool:
        return self._reading.state >= 0

    def is_sequel(self, records: Records, column: int) -> bool:
        """Whether this step starts from the false reading. If so it is counted."""
        state, value, _ = self._reading
        if state < 0:
            return False
        is_sequel = bool(records.states[int(state), column] == value)
        is_stuck = is_sequel and records.next_states[int(state), column] == value
        # The prediction serves only once: the state may really have jumped, and come to rest.
        self._reading = _Reading(state if is_stuck else -1, value, value)
        self.steps += is_sequel
        return is_sequel

    def believed(self, states: list[float]) -> list[float]:
        """With the prediction in place of a reading that was just set aside."""
        state, value, predicted = self._reading
        if state < 0 or states[int(state)] != value:
            return states
        return [predicted if i == state else x for i, x in enumerate(states)]

    def arrays(self) -> dict[str, np.ndarray]:
        fields = {f"false_{name}": value for name, value in self._reading._asdict().items()}
        return {name: np.array(value) for name, value in (fields | {"set_aside": self.steps}).items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.steps = int(stored_array(arrays, "set_aside", ()))
        self._reading = _Reading(
            *(stored_array(arrays, f"false_{name}", ()).item() for name in _Reading._fields)
        )
        if not self._reading.state < len(self._likelihood.system.states):
            raise ValueError("it doubts a state that the model lacks")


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
    known: Expansion,
    part_weights: np.ndarray,
    allowed: np.ndarray,
) -> Iterator[np.ndarray]:
    """Thetas near the `plausible` ones, in the metric of `known`, that the record does not surprise."""
    own = Loss.over(likelihood, Sample(record, (1,)), part_weights)
    losses = own.values(plausible)
    for start in plausible[np.isfinite(losses)][losses[np.isfinite(losses)].argsort()[:2]]:
        held = own.plus(known, start)
        theta = descend(held, start, likelihood.low, likelihood.high, 0.1, 20).theta
        is_near = known.rise(theta - start) < reach(len(theta))
        if is_near and not likelihood.gauge(record, theta, allowed).is_surprised:
            yield theta


def reconciled(
    whole: Loss,
    earlier: Loss,
    basins: np.ndarray,
    plausible: Callable[[], np.ndarray],
    is_surprised: Callable[[np.ndarray], bool],
) -> np.ndarray | None:
    """For records that depend on the past: a theta that the last does not surprise, and that suits the
    `earlier` ones nearly as well as the `basins` do."""
    limit = earlier.values(basins).min() + reach(basins.shape[1])
    for starts in (lambda: basins, plausible):
        points = starts()
        for start in points[whole.values(points).argsort()[:2]]:
            best = ROUTINE._replace(tolerance=0.1).descend(whole, start)
            if best.at.loss < np.inf and earlier.value(best.theta) < limit and not is_surprised(best.theta):
                return best.theta
    return None


def reach(parameters: int) -> float:
    """About how far a confidence set reaches above its least loss, at most."""
    return 10.0 + 5.0 * parameters


def mean_density_loss(losses: np.ndarray) -> float:
    """Of a record at which the estimate is undefined, from its losses at plausible thetas.

    Which of those are defined does not depend on the record's outcome, so this is a prediction.
    """
    losses = losses[np.isfinite(losses)]
    return float(np.log(len(losses)) - np.logaddexp.reduce(-losses))


def linearised_loss(likelihood: Likelihood, record: np.ndarray, known: Minimum) -> float:
    """Of a record, predicted by the drift's tangent at `known` and averaged over its spread, with no walls.

    This is free of the difference between two huge losses, which the sums would need.
    """
    likelihood.sums(record, known.theta[None])
    errors, slopes, deviations = likelihood.steps.linearised()
    root: Any = np.linalg.qr(np.vstack([known.spread @ slopes.T / deviations, np.eye(len(errors))]), mode="r")
    scores = np.linalg.solve(root.T, errors / deviations)
    scales = np.abs(root.diagonal()) * (deviations if likelihood.steps.has_unknown_noise else 1.0)
    return float(0.5 * scores @ scores + np.log(scales).sum())
