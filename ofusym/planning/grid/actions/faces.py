"""The sets of ridges along which the search for an action slides.

At the edge of a limit, or on a kink that runs across several actions, no one action can improve alone.
Held on that ridge, the others make up for it, and the problem is smooth again.
"""

import itertools

import numpy as np

from ofusym.runtime.projection import MOST_HELD
from ofusym.runtime.system import System

_MOST_FACES = 64  # each costs about as much as the rest of the search


def faces_of(system: System) -> np.ndarray:
    """Each is a bit for each of its ridges. The smallest come first."""
    is_continuous = np.array([choices is None for choices in system.actions.choices], dtype=bool)
    if is_continuous.sum() < 2:
        return np.empty(0, dtype=np.int64)
    moves = system.equations.mentions("ridge", "actions")[:MOST_HELD] & is_continuous
    diagonal = np.flatnonzero(moves.sum(1) > 1).tolist()
    sizes = range(1, min(len(diagonal), int(is_continuous.sum())) + 1)
    faces = itertools.chain.from_iterable(itertools.combinations(diagonal, size) for size in sizes)
    return np.array([sum(1 << k for k in face) for face in itertools.islice(faces, _MOST_FACES)], np.int64)
