"""Proofs that no V at all meets the drift condition for the equation's own step.

A state with no inward drift far out is not brought back in finite expected time, as in `conditions.escape`,
whatever was held out there. A growing mode is one of the whole step's matrix. And if an unbounded action u
enters the equation of the differences as δ' = A·δ + b·u, a response of one sign lets it throw a state
as far as it likes in one step.
"""

from collections.abc import Iterator

import numpy as np
import sympy as sp

from ofusym.language.calculus import Degree
from ofusym.proof import verdicts
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import at_point
from ofusym.proof.arithmetic.intervals import ONE, ZERO
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.arithmetic.sampling import Sampler, Score
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.arithmetic.space import Point, approximate
from ofusym.proof.budget import TooLarge
from ofusym.proof.conditions.escape import no_return, overshoots, unrestrained
from ofusym.proof.flow.hold import Hold
from ofusym.proof.matrices import spectra
from ofusym.proof.matrices.family import jacobian
from ofusym.proof.matrices.loops import Loop
from ofusym.proof.matrices.transitions import response
from ofusym.proof.verdicts import Verdict, first_failure


def escapes(hold: Hold) -> Iterator[Verdict]:
    system, within = hold.system, hold.within
    unbounded = system.domain.unbounded
    for x in unbounded[:12]:
        if x in hold.flowing:
            yield from unrestrained(within, x, symbols(within.velocity[x]).intersection(unbounded) <= {x})
            continue
        yield from unrestrained(system, x)
        if system.walls.get(x) != "clipped":
            yield from overshoots(system, x)
    if len(system.states) <= spectra.LARGEST:
        yield from _growing_mode(hold)
        for action in [u for u in system.actions if system.space.axes[u].open_sides][:4]:
            yield from _thrown(hold, action)


def constant_far_loop(hold: Hold) -> Loop | None:
    """The linear part far out, if no state changes it and no wall cuts its step short."""
    try:
        loop = hold.far_secants
    except TooLarge:
        return None
    if loop is None or not symbols(*loop.entries).isdisjoint(loop.domain.states):
        return None
    unbounded = hold.system.domain.unbounded
    return None if any(unbounded[i] in hold.system.walls for i, _ in loop.closed) else loop


def worst_points(loop: Loop, measure: Score) -> Iterator[tuple[Point, np.ndarray]]:
    """Where a measure of the step's matrix seems to reach one, with that matrix."""
    sampler = Sampler(loop.domain.space, loop.entries)

    def moves(rows: np.ndarray) -> np.ndarray:
        return np.eye(loop.size) + loop.float_changes(sampler, rows)

    count = max(8, min(200, 100_000 // loop.size**2))
    rows, scores = sampler.climb(lambda rows: measure(moves(rows)), count)
    for point in sampler.rounded(rows[scores > 1 - 1e-12]):
        yield point, moves(np.array([[approximate(value) for value in point.values()]]))[0]


def _growing_mode(hold: Hold) -> Iterator[Verdict]:
    if (loop := constant_far_loop(hold)) is None:
        return
    for point, _ in worst_points(loop, lambda moves: abs(np.linalg.eigvals(moves)).max(axis=1)):
        if spectra.steps_grow(loop.changes(at_point(point)), loop.size, ONE):
            yield no_return("far out, the steps have a growing mode", verdicts.at(point))


def _thrown(hold: Hold, action: sp.Symbol) -> Iterator[Verdict]:
    within, states = hold.within, hold.system.states
    drift, space = within.drift, within.space
    # Two paths must share their noise, and their drifts must differ as the slopes say.
    if not symbols(*within.noise.expressions).isdisjoint([*states, action]):
        return
    if max(map(Degree([action]), drift.expressions)) != 1 or first_failure(
        [drift.continuous, *drift.seams()]
    ):
        return
    slopes = jacobian(drift.gradients, states)
    pushes = jacobian(map(Slopes([action]), drift.expressions), [action])
    others = symbols(*drift.expressions).difference(states, within.copies.values(), [action])
    for setting in space.typical_points(others):
        fix = Rewrite(setting)
        live, forcing = ({p: within.domain.range(fix(e)) for p, e in m.items()} for m in (slopes, pushes))
        # Beyond a wall, nothing depends on the state.
        live |= {(i, j): values | ZERO for (i, j), values in live.items() if states[j] in within.walls}
        moved = response(live, forcing, len(states), hold.step)
        for side in space.axes[action].open_sides:
            for i, x in enumerate(states):
                if side * moved.get((i, 0), ZERO).sign in space.axes[x].open_sides:
                    ray = Path(
                        setting | {action: space.axes[action].typical()[1]}, {action: (sp.Integer(side), 1)}
                    )
                    yield no_return(f"one step throws {x.name} ever further", verdicts.along(ray))
