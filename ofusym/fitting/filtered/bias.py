"""Whether the extended filter's tangents bias the estimates. White residuals do not rule that out.

From the filter's estimates at some rows, the true equations are averaged over the estimate's spread. What
the filter's own predictions lack is then added to them, and the slope of the likelihood shows where the
estimate would move. Simulating and fitting again would need a hundred logs to see as small a bias.
"""

from collections.abc import Iterator

import numpy as np

from ofusym.estimation.likelihood.innovations import Trace
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.fitting.curvature import Curvature
from ofusym.fitting.diagnostics.coarseness import MOST_BIAS
from ofusym.fitting.filtered.steps import stepped
from ofusym.logs.names import listed
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.walls import CLIPPED, FREE, PERIODIC

# Rows times the uncertain states: the bias is a mean over rows, and a tenth of it is accuracy enough.
_EFFORT = 4096
# A step is averaged afresh in so many pieces, so that its own noise meets the bends too.
_PIECES = 4
_AT_WALLS = 0.02  # share of a seen state's readings


def filter_faults(optimum: Optimum, records: Records) -> Iterator[str]:
    system = optimum.loss.likelihood.system
    yield from _seen_at_walls(system, records)
    found = np.abs(biases(optimum, records))
    if not found.max() <= MOST_BIAS:
        names = listed([repr(system.parameters.names[j]) for j in np.flatnonzero(~(found <= MOST_BIAS))])
        size = f"by up to about {found.max():.2g} standard errors" if np.isfinite(found).all() else "greatly"
        yield (
            f"the filter is too rough: the equations bend within its uncertainty about the states, which "
            f"biases {names} {size}; log more often, or read more of the states"
        )


def biases(optimum: Optimum, records: Records) -> np.ndarray:
    """Of each estimate, in its standard errors."""
    likelihood, best, rng = optimum.loss.likelihood, optimum.best, np.random.default_rng(0)
    system, own, found = likelihood.system, likelihood.system.filter, np.zeros(len(best.theta))
    free = np.flatnonzero((likelihood.low < best.theta) & (best.theta < likelihood.high))
    if own.is_exact or not len(own.pairs) or not len(free):
        return found
    trace = likelihood.steps.trace(records.table, best.theta, None, True)
    count = min(records.size, _EFFORT // len(np.unique(own.pairs)))
    chosen = np.sort(rng.choice(records.size, count, replace=False))
    averaged = _Averaged(system, likelihood.coordinates.theta(best.theta), records.take(chosen), rng)
    corrections, corrected = (
        np.zeros((records.size, own.moments)),
        Records(records.table.copy(), records.rows),
    )
    corrections[chosen], corrected.next_states[: own.readings, chosen] = averaged.corrections(trace, chosen)
    sums = likelihood.with_settings(corrections=corrections).sums(corrected.table, best.theta[None])
    if (at := likelihood.expansion(sums[0, 0])).loss == np.inf:
        return found + np.nan
    covariance = Curvature.of(best.at.of(free), (likelihood.high - likelihood.low)[free]).covariance
    shifts = covariance @ (at.gradient - best.at.gradient)[free] * records.size / count
    found[free] = shifts / np.sqrt(covariance.diagonal())
    return found


class _Averaged:
    """By Genz and Monahan's rule, which is exact for cubics and, being random, unbiased at a kink."""

    def __init__(self, system: System, theta: np.ndarray, records: Records, rng: np.random.Generator) -> None:
        self._system, self._theta, self._records, self._filter = system, theta, records, system.filter
        self._noisy = np.unique(system.filter.pairs)
        self._entries = (
            system.filter.states + len(system.filter.unknown) + np.arange(len(system.filter.pairs))
        )
        self._first, self._second = self._noisy.searchsorted(system.filter.pairs.T)
        size, count = len(self._noisy), records.size
        squares = rng.chisquare(size + 2, count)
        self._axes = (
            np.linalg.qr(rng.standard_normal((count, size, size)))[0] * np.sqrt(squares)[:, None, None]
        )
        self._weights = np.vstack([1 - size / squares, np.tile(0.5 / squares, (2 * size, 1))])
        self._repeated = Records(np.tile(records.table, 1 + 2 * size), records.rows)

    def corrections(self, trace: Trace, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the predictions, and readings that are moved so as to correct the sensors' own tangents."""
        system, own, slots = self._system, self._filter, trace.ends[chosen]
        estimates = trace.estimates[:, slots - 1]
        estimates[self._entries[-1] + 1 :] = 0.0  # the unknown starts are dealt with apart
        plain = stepped(system, self._theta, self._records, estimates)
        is_divisible = (
            system.is_followed and not system.is_map and (system.states.walls[self._noisy] == FREE).all()
        )
        pieces = _PIECES if is_divisible else 1
        for _ in range(pieces):
            estimates = self._moved(estimates, 1 / pieces)
        lacking = estimates - plain.estimates
        lacking[: own.states] = system.states.unwrapped(lacking[: own.states])
        lacking[:, ~np.isfinite(lacking).all(axis=0)] = 0.0
        readings = self._records.next_states[: own.readings].copy()
        if system.sensors and (system.equations.degree("reading", "states") > 1):
            sensors = slice(own.readings - len(system.sensors), None)
            means, variances = self._readings(plain.estimates)
            errors = (readings - trace.means[:, slots])[sensors] - (means - plain.means[sensors])
            with np.errstate(invalid="ignore", divide="ignore"):
                moved = trace.means[sensors, slots] + errors * np.sqrt(plain.variances[sensors] / variances)
            readings[sensors] = np.where(np.isfinite(moved), moved, readings[sensors])
        return lacking.T, readings

    def _points(self, estimates: np.ndarray) -> np.ndarray:
        """Estimates with no spread: the moments, then the points, then the rows."""
        count, size = self._axes.shape[:2]
        covariances = np.zeros((count, size, size))
        covariances[:, self._first, self._second] = np.nan_to_num(estimates[self._entries].T)
        units = np.sqrt(covariances.diagonal(axis1=1, axis2=2).clip(1e-300))
        values, vectors = np.linalg.eigh((covariances / (units[:, :, None] * units[:, None, :])).clip(-1, 1))
        offsets = (units[:, :, None] * vectors * np.sqrt(values.clip(0))[:, None] @ self._axes).transpose(
            1, 2, 0
        )
        points = np.repeat(estimates[:, None], 1 + 2 * size, axis=1)
        points[self._noisy, 1:] += np.concatenate([offsets, -offsets], axis=1)
        points[self._entries] = 0.0
        return points

    def _moved(self, estimates: np.ndarray, share: float) -> np.ndarray:
        points = self._points(estimates)
        found = stepped(
            self._system, self._theta, self._repeated, points.reshape(len(points), -1), share=share
        )
        ends = found.estimates.reshape(points.shape)
        offsets = self._system.states.unwrapped(ends - ends[:, :1])
        shifts = (offsets * self._weights).sum(axis=1)
        offsets = (offsets - shifts[:, None])[self._noisy]
        moved = ends[:, 0] + shifts
        moved[self._entries] += (offsets[self._first] * offsets[self._second] * self._weights).sum(axis=1)
        return moved

    def _readings(self, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        system, points = self._system, self._points(estimates)[: self._filter.states]
        kernel = system.equations.kernel("reading", "reading_noise")
        found = kernel(points.reshape(len(points), -1), self._repeated.actions, self._theta)
        means, deviations = (part.reshape(-1, *self._weights.shape) for part in found)
        mean = (means * self._weights).sum(axis=1)
        return mean, ((deviations**2 + (means - mean[:, None]) ** 2) * self._weights).sum(axis=1)


def _seen_at_walls(system: System, records: Records) -> Iterator[str]:
    """The filter takes a seen state's step to be free."""
    box = system.states
    for i in range(box.hidden.start):
        if box.walls[i] in (FREE, PERIODIC) or not system.filter.is_scored[i]:
            continue
        seen = records.next_states[i][~np.isnan(records.next_states[i])]
        reach = 0.0 if box.walls[i] == CLIPPED or len(seen) < 2 else 0.5 * np.diff(seen).std()
        share = (np.minimum(seen - box.low[i], box.high[i] - seen) <= reach).sum() / max(1, len(seen))
        if share > _AT_WALLS:
            yield (
                f"the seen state {box.names[i]!r} is at a wall in {share:.0%} of the rows, which a filter "
                "takes into account only roughly"
            )
