"""Stretches of records for a filter, which can be judged without the records before them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ofusym.arrays import prefixed, stored_array, within
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.coordinates import nudge
from ofusym.estimation.likelihood.innovations import Trace
from ofusym.estimation.loss import Sample
from ofusym.runtime.tiles import doubles

# Of the log of a variance. Far from where it was taken, a tangent means little.
_MOST_WIDENING = 5.0


def _nudges(likelihood: Likelihood, thetas: np.ndarray) -> np.ndarray:
    axes = likelihood.steps.data.axes
    return np.array([list(map(nudge.py_func, axes, theta)) for theta in thetas.tolist()]).reshape(
        thetas.shape
    )


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A filter in mid-run at one theta, and to first order at others."""

    theta: np.ndarray
    header: np.ndarray
    moments: np.ndarray
    slopes: np.ndarray  # a row for each parameter: of the means, and of the logs of the variables' deviations

    @classmethod
    def of(cls, likelihood: Likelihood, theta: np.ndarray, carry: np.ndarray) -> "Checkpoint":
        """From a row of a carry that has its nudged lanes."""
        own = likelihood.steps.filter
        header, lanes = np.split(carry, [1 + own.readings])
        means, covariances = own.unpacked(lanes.reshape(-1, own.moments).T)
        with np.errstate(all="ignore"):
            values = np.hstack([means, 0.5 * np.log(covariances.diagonal(axis1=1, axis2=2))])
            slopes = (values[1:] - values[0]) / _nudges(likelihood, theta[None]).T
        slopes[~np.isfinite(slopes)] = 0.0
        return cls(theta, header.copy(), lanes[: own.moments].copy(), slopes)

    def widened(self, likelihood: Likelihood, factor: float) -> "Checkpoint":
        """The same at every theta, with its variances multiplied."""
        size, moments = self.slopes.shape[1] // 2, self.moments.copy()
        moments[size : size + len(likelihood.steps.filter.pairs)] *= factor
        return replace(self, moments=moments, slopes=0 * self.slopes)

    def carry(self, likelihood: Likelihood, thetas: np.ndarray, has_nudges: bool) -> np.ndarray:
        size, pairs = self.slopes.shape[1] // 2, likelihood.steps.filter.pairs
        changes = ((thetas - self.theta) @ self.slopes)[:, None]
        if has_nudges:
            changes = np.hstack([changes, changes + _nudges(likelihood, thetas)[..., None] * self.slopes])
        scales = np.exp(_MOST_WIDENING * np.tanh(changes[..., size:] / _MOST_WIDENING))
        lanes = np.tile(self.moments, (*changes.shape[:2], 1))
        lanes[..., :size] += changes[..., :size]
        lanes[..., size : size + len(pairs)] *= scales[..., pairs[:, 0]] * scales[..., pairs[:, 1]]
        width = lanes.shape[1] * lanes.shape[2]
        return np.hstack([np.tile(self.header, (len(thetas), 1)), lanes.reshape(len(thetas), width)])

    @classmethod
    def restored(cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood) -> "Checkpoint":
        own, size = likelihood.steps.filter, likelihood.parameters
        return cls(
            stored_array(arrays, "theta", (size,)),
            stored_array(arrays, "header", (1 + own.readings,)),
            stored_array(arrays, "moments", (own.moments,)),
            stored_array(arrays, "slopes", (size, 2 * (own.states + len(own.unknown)))),
        )


@dataclass(frozen=True, eq=False)
class Tangent:
    """The same for the exact recursion of a model with outcomes, whose carry holds its slopes."""

    theta: np.ndarray
    carried: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood, theta: np.ndarray, carry: np.ndarray) -> "Tangent":
        return cls(theta, carry.copy())

    def widened(self, likelihood: Likelihood, factor: float) -> "Tangent":
        """The same at every theta."""
        is_state = np.arange(len(self.carried)) <= len(likelihood.system.states.hidden)
        return replace(self, carried=self.carried * is_state)

    def carry(self, likelihood: Likelihood, thetas: np.ndarray, has_nudges: bool) -> np.ndarray:
        """A state moves in proportion and keeps its sign, since it may be part of a rate."""
        hidden, places = len(likelihood.system.states.hidden), likelihood.system.terms.carried_slopes
        states, slopes = self.carried[1 : 1 + hidden], np.zeros((hidden, len(self.theta)))
        slopes[*places.T] = self.carried[1 + hidden :]
        changes, carry = (thetas - self.theta) @ slopes.T, np.tile(self.carried, (len(thetas), 1))
        logs = _MOST_WIDENING * np.tanh(changes / (_MOST_WIDENING * np.where(states, states, 1.0)))
        carry[:, 1 : 1 + hidden] = np.where(states, states * np.exp(logs), changes)
        return carry

    @classmethod
    def restored(cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood) -> "Tangent":
        theta = stored_array(arrays, "theta", (likelihood.parameters,))
        return cls(theta, stored_array(arrays, "carried", likelihood.start(theta[None]).shape[1:]))


def _checkpoints(likelihood: Likelihood) -> type[Checkpoint | Tangent]:
    return Tangent if likelihood.outcomes else Checkpoint


def _move_on(
    likelihood: Likelihood, table: np.ndarray, thetas: np.ndarray, span: range, carry: np.ndarray
) -> None:
    """With its slopes, which a filter's nudged lanes give in any pass."""
    likelihood.sums(table, thetas, span, slopes=bool(likelihood.outcomes), carry=carry)


@dataclass(frozen=True, eq=False)
class Stretch(Sample):
    """Consecutive records. One of weight zero moves the filter on, and has no term."""

    start: Checkpoint | Tangent | None = None  # without one, the filter starts as the model declares

    def first_carry(self, likelihood: Likelihood, thetas: np.ndarray, has_nudges: bool = True) -> np.ndarray:
        if self.start:
            return self.start.carry(likelihood, thetas, has_nudges)
        if likelihood.outcomes:
            return likelihood.start(thetas)
        return likelihood.steps.start(thetas, None if has_nudges else 1)

    def sums(self, likelihood: Likelihood, thetas: np.ndarray, **options: Any) -> np.ndarray:
        if (reference := options.get("reference")) is not None:
            carry = self.first_carry(likelihood, np.vstack([reference, thetas]))
        else:
            carry = self.first_carry(likelihood, thetas, options.get("slopes", True))
        return super().sums(likelihood, thetas, carry=carry, **options)

    def last_carry(self, likelihood: Likelihood, thetas: np.ndarray) -> np.ndarray:
        carry = self.first_carry(likelihood, thetas)
        _move_on(likelihood, self.table, thetas, range(self.size), carry)
        return carry

    def trace(self, likelihood: Likelihood, theta: np.ndarray) -> Trace:
        carry = self.first_carry(likelihood, theta[None], has_nudges=False)[0]
        return likelihood.steps.trace(doubles(self.table[:, : self.size]), theta, carry)

    def misfit(self, likelihood: Likelihood, theta: np.ndarray) -> float:
        if likelihood.outcomes:
            anything, carry = np.full(likelihood.parts, np.inf), self.first_carry(likelihood, theta[None])
            return likelihood.gauge(self.table, theta, anything, self.size, self.weights, carry).misfit
        trace = self.trace(likelihood, theta)
        return 0.5 * float(np.nansum(trace.scores[:, trace.ends] ** 2 * self.weights))

    def thinned(self) -> "Stretch":
        """A filter cannot skip records."""
        return self

    def parts(self, likelihood: Likelihood, theta: np.ndarray, spans: list[range]) -> list["Stretch"]:
        """Copies of some spans, in the order of their starts, each with a checkpoint at `theta`."""
        carry, done, parts = self.first_carry(likelihood, theta[None]), 0, []
        for span in spans:
            _move_on(likelihood, self.table, theta[None], range(done, span.start), carry)
            start = _checkpoints(likelihood).of(likelihood, theta, carry[0]) if span.start else self.start
            columns, done = slice(span.start, span.stop), span.start
            parts.append(
                Stretch(self.table[:, columns].copy(), (len(span),), self.weights[columns].copy(), start)
            )
        return parts

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | prefixed("start", vars(self.start) if self.start else {})

    @classmethod
    def restored(cls, arrays: Mapping[str, np.ndarray], likelihood: Likelihood) -> Self:
        stretch, start = super().restored(arrays, likelihood), within(arrays, "start")
        return (
            replace(stretch, start=_checkpoints(likelihood).restored(start, likelihood)) if start else stretch
        )
