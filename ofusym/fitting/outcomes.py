"""What `fit` does differently for a model with events or draws."""

from collections.abc import Iterator

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.estimation.diagnostics.residuals import residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.coordinates import Coordinates
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise import staged
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.fitting.optimum import NOISE_MARGIN, Fitted, unscreened_fit
from ofusym.logs import Log
from ofusym.results import counted
from ofusym.runtime.system import System


def require_supported(system: System, **options: object) -> None:
    for name in (name for name, is_given in options.items() if is_given):
        raise ModelError(f"--{name} is not for a model with events or draws", Place(system.file))


def best_fit(system: System, log: Log) -> Fitted:
    """No record is screened out as false: a burst of events is just what the tests look for."""
    likelihood = Likelihood(system, noise_margin=NOISE_MARGIN)
    if not likelihood.has_memory or likelihood.parts > 1 or likelihood.is_kinked:
        return unscreened_fit(likelihood, log)
    coordinates = Coordinates.suiting(system.parameters, np.zeros(len(system.parameters), bool))
    likelihood = Likelihood(system, noise_margin=NOISE_MARGIN, coordinates=coordinates)
    loss = Loss.over(likelihood, Sample(log.records.table, (log.records.size,)), np.ones(1))
    start = (likelihood.low + likelihood.high) / 2
    if not (basins := staged.minima(loss, [start], np.ones(len(start), bool))):
        return unscreened_fit(likelihood, log)  # which names the row
    optimum = Optimum(loss, staged.STAGED, tuple(basins), np.ones(1), np.empty((0, likelihood.width)), True)
    return Fitted(log, optimum, residuals(likelihood, log.records, optimum.best.theta))


def unexplained_moves(system: System, log: Log, theta: np.ndarray) -> Iterator[str]:
    """A fault: a whole-number state that did not move as its events say, as when rows were lost."""
    records, whole = log.records, system.states.whole
    if not (system.is_event_driven and whole) or system.is_filtered:
        return
    code, counts = system.equations, records.outcomes[system.outcomes.events]
    jumps, expected = code.kernel("jump").packed(records.states, records.given, theta), records.states.copy()
    is_steady = code.mentions("jump", "states")[:, system.event_step.flowing].sum(axis=1) == 0
    for (event, state), jump, is_known in zip(code.entries("jump").tolist(), jumps, is_steady, strict=True):
        expected[state] += np.where(counts[event] > 0, jump if is_known else np.nan, 0.0)
    for i in whole:
        period = system.states.high[i] - system.states.low[i]
        misses = np.abs(records.next_states[i] - expected[i])
        if (is_wrong := (misses > 0.5) & (np.abs(misses - period) > 0.5)).any():
            steps, first = counted(int(is_wrong.sum()), "step"), log.row(int(is_wrong.argmax()))
            yield (
                f"{system.states.names[i]!r} does not move as the events say in {steps}, "
                f"first from {first}: each row holds the state just after its event"
            )
