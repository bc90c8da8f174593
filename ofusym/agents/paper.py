"""Algorithm 1 of Croissant, Abeille and Bouchard (ALT 2024), with mu = eps*f.

The set is sum ‖mu(theta) - mu(estimate)‖² <= beta², about the plain least-squares estimate. An
episode ends once the supremum of that sum over the set, on all data so far, passes (2*beta)². The
supremum is taken over points on the set's rim. The unweighted divergence is that sum over 2*eps.
"""

import math
from dataclasses import replace

import numpy as np

from ofusym.agents.regularity import regularity
from ofusym.agents.situation import Situation
from ofusym.estimation.online import ConfidenceSet, Watch
from ofusym.runtime.system import System

_RIM_POINTS = 16
_LARGEST = 1e100  # its square is still finite


def beta(system: System, events: int, radius: float, delta: float) -> float:
    constants, eps, n, delta = regularity(system, radius), system.eps, max(1, events), delta / 3
    s, lipschitz = min(constants.noise, _LARGEST), min(constants.lipschitz, _LARGEST)
    size = 2 * math.pi**2 * n**2 * eps / (3 * delta) * (s**2 + 8 * n * lipschitz**2 * (1 + radius))
    kappa = max(0.0, constants.log_covering(constants.resolution(eps, n)) + math.log(max(size, 1e-300)))
    tail = math.sqrt(2 * math.log(4 * math.pi**2 * n**3 / (3 * delta)))
    width = 2 * s * (math.sqrt(1 + 2 * (tail + math.sqrt(2 * kappa))) + math.sqrt(kappa))
    return min(math.sqrt(eps) * max(1.0, width), _LARGEST)


def patience(system: System, events: int, radius: float, delta: float) -> float:
    return (2 * beta(system, events, radius, delta)) ** 2 / (2 * system.eps)


def confidence_set(situation: Situation) -> ConfidenceSet:
    fitted, estimate = situation.belief.likelihood_set, situation.estimate
    loss = fitted.loss.divergence_from(estimate)
    limit = patience(situation.system, situation.events, situation.radius, situation.delta) / 4
    quick = loss.thinned()
    basins = tuple(replace(b, at=quick(b.theta).plus(fitted.prior(b.theta))) for b in fitted.basins)
    return ConfidenceSet(loss, quick, limit, basins)


def replan(situation: Situation, theta: np.ndarray) -> Watch:
    region = situation.confidence_set
    width, rim = region.high - region.low, [theta]
    for start in region.members(_RIM_POINTS, situation.rng):
        outward = region.pushed(start, 1e12 * (start - situation.estimate) / width**2)
        rim.append(start if outward is None else outward)
    thetas = np.array(rim)
    head_start = np.minimum(region.quick.values(thetas), region.limit)
    return Watch(divergence=4 * region.limit, thetas=thetas, head_start=head_start)
