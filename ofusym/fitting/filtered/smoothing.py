"""The hidden states given the whole log, by Bryson and Frazier's smoother.

It runs the filter's own error dynamics backward, and so inverts nothing and stays stable where a state has
no noise. Those dynamics are differences of the filter's step.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from ofusym.estimation.likelihood.innovations import Innovations
from ofusym.fitting.filtered.starts import settled
from ofusym.fitting.filtered.steps import stepped
from ofusym.logs import Log
from ofusym.logs.pairing import Moments
from ofusym.results import unused_name
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.walls import PERIODIC

_NUDGE, _LEAST_NUDGE = 1e-3, 1e-7  # of a state's deviation, and of its size
_RECORDS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Smoothed:
    """A row for each hidden state, and a column for each moment."""

    names: tuple[str, ...]
    moments: Moments
    means: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def write(self, path: Path) -> None:
        header = [unused_name(name, self.names) for name in ("run", "time")]
        columns = [[f"{run:.15g}" for run in self.moments.runs], self.moments.stamps()]
        for name, *parts in zip(self.names, self.means, self.lows, self.highs, strict=True):
            header += [name, *(unused_name(f"{name}_{end}", self.names) for end in ("low", "high"))]
            columns += [part.tolist() for part in parts]
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *zip(*columns, strict=True)])


def smoothed(system: System, log: Log, theta: np.ndarray, delta: float) -> Smoothed:
    assert log.moments
    records, own, box = log.records, system.filter, system.states
    trace = settled(Innovations(system), records.table, theta).trace(records.table, theta, None, True)
    means, variances = np.empty((2, trace.estimates.shape[1], own.states))
    pull, information = np.zeros(own.states), np.zeros((own.states, own.states))
    is_last = np.append(records.begins[0, 1:] > 0, True)
    for end in range(records.size, 0, -_RECORDS_AT_ONCE):
        span = np.arange(max(0, end - _RECORDS_AT_ONCE), end)
        part, slots = records.take(span), trace.ends[span]
        passes, sights = _linearised(system, theta, part, trace.estimates[:, slots - 1])
        passes[part.begins[0] < 0] = sights[part.begins[0] < 0] = 0.0
        errors, spreads = part.next_states[: own.readings] - trace.means[:, slots], trace.variances[:, slots]
        is_used = np.isfinite(errors) & (spreads > 0)
        weighed = sights * np.divide(1, spreads, out=np.zeros_like(spreads), where=is_used).T[..., None]
        pulls = np.einsum("kji,jk->ki", weighed, np.where(is_used, errors, 0.0))
        informations = weighed.transpose(0, 2, 1) @ sights
        for k in reversed(range(len(span))):
            if not is_last[span[k]]:
                pulls[k] += pull @ passes[k]
                informations[k] += passes[k].T @ information @ passes[k]
            pull, information = pulls[k], informations[k]
        mean, covariance = _of_states(system, trace.estimates[:, slots - 1])
        means[slots - 1] = mean + (covariance @ pulls[..., None])[..., 0]
        variances[slots - 1] = (covariance - covariance @ informations @ covariance).diagonal(
            axis1=1, axis2=2
        )
    means[trace.ends[is_last]], covariance = _of_states(system, trace.estimates[:, trace.ends[is_last]])
    variances[trace.ends[is_last]] = covariance.diagonal(axis1=1, axis2=2)
    reach = -ndtri(delta / 2) * np.sqrt(variances.clip(0))
    low, high = (
        np.where(box.walls == PERIODIC, side * np.inf, end) for side, end in ((-1, box.low), (1, box.high))
    )
    bands = ((means + side * reach).clip(low, high).T[box.hidden] for side in (0, -1, 1))
    return Smoothed(tuple(box.names[i] for i in box.hidden), log.moments, *bands)


def _of_states(system: System, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (means, covariances), count = system.filter.unpacked(estimates), len(system.states)
    return means[:, :count], covariances[:, :count, :count]


def _linearised(
    system: System, theta: np.ndarray, records: Records, estimates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each record, the slopes of the next estimate and of the predicted readings in the present one."""
    own, (means, covariances) = system.filter, _of_states(system, estimates)
    # Readings that are just as predicted keep the slopes of the gains out of it.
    readings = stepped(system, theta, records, estimates).means + 0 * records.next_states[: own.readings]
    base = stepped(system, theta, records, estimates, readings)
    passes = np.zeros((records.size, own.states, own.states))
    sights = np.zeros((records.size, own.readings, own.states))
    for i in range(system.states.inputs.start):
        nudges = _NUDGE * np.sqrt(covariances[:, i, i].clip(0)) + _LEAST_NUDGE * np.abs(means[:, i]) + 1e-100
        nudged = estimates.copy()
        nudged[i] += nudges
        found = stepped(system, theta, records, nudged, readings)
        changes = system.states.unwrapped((found.estimates - base.estimates)[: own.states])
        passes[:, :, i], sights[:, :, i] = (changes / nudges).T, ((found.means - base.means) / nudges).T
    return passes, sights
