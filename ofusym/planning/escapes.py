"""Looking outside a plan's region for states from which its policy does not come back."""

import numpy as np

from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

_NEAREST, _FARTHEST = 1.2, 30  # starts, in half-widths of the box from its centre
_STEPS, _LOOKS = 64, 16  # between two looks, and in each half of a run


@np.errstate(all="ignore")
def lost_start(
    system: System, theta: np.ndarray, controller: Controller, box: np.ndarray
) -> np.ndarray | None:
    """The nearest such state along the axes, if there is one: its run stays out, and gets no nearer."""
    states, centre, half = system.states, box.mean(1, keepdims=True), np.diff(box) / 2

    def distance(points: np.ndarray) -> np.ndarray:
        return np.abs(states.unwrapped(points - centre) / half).max(0)

    reaches = np.geomspace(_NEAREST, _FARTHEST, LANES // (2 * len(box)))
    starts = centre + half * np.kron(np.eye(len(box)), np.concatenate([reaches, -reaches]))
    starts = starts.clip(states.low[:, None], states.high[:, None])
    for k, lattice in enumerate(states.lattices):
        starts[k] = lattice.nearest(starts[k]) if lattice else starts[k]
    starts = np.ascontiguousarray(starts[:, np.arange(LANES) % starts.shape[1]])
    runs = Ensemble(system, theta, controller, starts, np.random.default_rng(0))
    # Far enough out, a stiff drift overshoots at every step. That is an artefact of the clock.
    reached, _ = runs.step_from(starts, controller(starts), np.zeros((system.draws, LANES)))
    is_lost = distance(centre + reached - starts) < distance(starts) / 2
    distances = [distance(starts)]
    while len(distances) <= 2 * _LOOKS and (is_lost := is_lost & (distances[-1] > 1)).any():
        runs.advance(_STEPS)
        distances.append(distance(runs.states))
    if not is_lost.any():
        return None
    earlier, later = np.array(distances[1:]).reshape(2, _LOOKS, LANES)
    # A slow way back shows as a trend in the distance, above the noise of its steps.
    noise = np.diff(later, axis=0).std(0) * _LOOKS**0.5
    is_lost &= (later[-1] > 1) & ~(later.mean(0) < earlier.mean(0) - noise - 1e-6 * distances[0])
    return starts[:, np.where(is_lost, distances[0], np.inf).argmin()] if is_lost.any() else None
