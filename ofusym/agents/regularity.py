"""The constants of the regret theorem on the ball that the state has visited.

The suprema are taken over sampled states, actions and parameters. They are estimates, not proofs.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ofusym.estimation.optimise.search import spread_over
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

_POINTS, _THETAS = 256, 6


@dataclass(frozen=True)
class Regularity:
    noise: float  # s: the largest norm of S
    lipschitz: float  # L0: the Lipschitz constants in x, the growth of f and the bound on r, summed
    sensitivities: np.ndarray  # for each parameter, the most that eps*f moves across its range

    def resolution(self, eps: float, events: int) -> float:
        return eps * self.noise**2 / max(1, events)

    @np.errstate(over="ignore")
    def log_covering(self, resolution: float) -> float:
        """The log of the size of a grid of parameters whose eps*f come within `resolution` of any other's."""
        cells = len(self.sensitivities) * self.sensitivities / (2 * max(resolution, 1e-200))
        return float(np.log(np.maximum(1.0, np.ceil(cells))).sum())


@lru_cache(maxsize=8)
def regularity(system: System, radius: float) -> Regularity:
    rng, box = np.random.default_rng(0), system.parameters
    directions = rng.standard_normal((len(system.states), _POINTS))
    lengths = radius * np.minimum(1.0, 1.2 * rng.random(_POINTS))
    states = lengths * directions / np.linalg.norm(directions, axis=0)
    nudged = states + 1e-4 * (radius or 1.0) * rng.standard_normal(states.shape)
    states, nudged = (np.clip(x.T, system.states.low, system.states.high).T for x in (states, nudged))
    gaps = np.linalg.norm(nudged - states, axis=0)
    # An unbounded action is taken to be no larger than the state has been.
    least, most = system.actions.low, system.actions.high
    least = np.where(np.isfinite(least), least, np.minimum(most, 0) - 1 - radius)
    most = np.where(np.isfinite(most), most, np.maximum(least + 1 + radius, 0) + 1 + radius)
    actions = spread_over(least, most, _POINTS, rng).T
    dynamics, reward = system.step.moments(has_slopes=True), system.step.kernel("reward", reads_records=True)
    here, beside = (Records.of(system.step.rows, x, actions, x, system.eps).table for x in (states, nudged))
    found, sensitivities = np.zeros(5), np.zeros(len(box))
    for theta in (box.low, box.high, *spread_over(box.low, box.high, _THETAS - 2, rng)):
        (f, covariance, slopes, _), (r,) = dynamics(here, theta), reward(here, theta)
        moved_f, moved_r = dynamics.packed(beside, theta)[: len(f)], reward(beside, theta)[0]
        distinct = covariance[..., :1] if system.has_additive_noise else covariance
        covariance = np.nan_to_num(distinct, posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            sizes = (
                np.sqrt(np.linalg.eigvalsh(covariance.transpose(2, 0, 1))[:, -1]),
                np.linalg.norm(moved_f - f, axis=0) / gaps,
                np.abs(moved_r - r) / gaps,
                np.linalg.norm(f, axis=0) / (1 + np.linalg.norm(states, axis=0)),
                np.abs(r),
            )
            found = np.maximum(found, [_largest(size) for size in sizes])
            sensitivities = np.maximum(sensitivities, _largest(np.linalg.norm(slopes, axis=0)))
    noise, *constants = found.tolist()
    return Regularity(noise, math.fsum(constants), system.eps * sensitivities * (box.high - box.low))


def _largest(values: np.ndarray) -> np.ndarray:
    return np.max(values, axis=-1, where=np.isfinite(values), initial=0.0)
