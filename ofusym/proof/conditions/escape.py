"""Proofs that no V at all meets a drift condition.

Either condition brings the state back to a ball in finite expected time, from anywhere and under
any actions. That fails if one coordinate has no inward drift far out and bounded noise (Wald's
identity), or if distances grow geometrically faster than the noise (Borel-Cantelli).

A state that is not brought back may also just stay where it is. It diverges only if a drift or a noise
keeps it moving.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import sympy as sp

from ofusym.language.calculus import Degree
from ofusym.proof import verdicts
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import at_point, constant_range
from ofusym.proof.arithmetic.intervals import INF, between, exactly, to_float
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.arithmetic.sampling import Sampler
from ofusym.proof.arithmetic.series import FAR, LINEAR, Tail
from ofusym.proof.arithmetic.slopes import Slopes
from ofusym.proof.arithmetic.space import Point
from ofusym.proof.budget import optional
from ofusym.proof.matrices import spectra
from ofusym.proof.matrices.family import Matrix, sampled
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, refuted


def no_return(claim: str, witness: verdicts.Witness, diverges: bool = True) -> Verdict:
    return replace(refuted(f"{claim} {{}}, so no V can work", witness, True), diverges=diverges)


def strongest(found: Iterable[Verdict]) -> Verdict | None:
    """The first that shows a divergence, or else the first."""
    found = iter(found)
    first = next(found, None)
    if first and not first.diverges:
        with optional():
            return next((verdict for verdict in found if verdict.diverges), first)
    return first


def escapes(system: System, linear: Matrix | None, in_limit: bool) -> Iterator[Verdict]:
    """`linear` is the leading part of the drift, given only if the rest and the noise are of lower order."""
    for x in system.domain.unbounded[:12]:
        # The limit's inequality says nothing at a wall, which a V could exploit.
        if not (in_limit and system.walls.keys() - {x}):
            yield from unrestrained(system, x)
        if not in_limit and system.walls.get(x) != "clipped":
            yield from overshoots(system, x)
    walls = system.walls.keys() if in_limit else system.walls.keys() & set(system.domain.unbounded)
    if linear and not walls and len(system.domain.unbounded) <= spectra.LARGEST:
        yield from _unstable_mode(system, linear, in_limit)


def _settings(system: System, x: sp.Symbol, side: int, score: sp.Expr) -> Iterator[Point]:
    """Actions and parameters that make an expression large far out on one side."""
    state = {y: sp.Integer(side * 10**9 if y == x else 0) for y in system.states}
    state |= {copy: state[y] for y, copy in system.copies.items()}
    far, used = Rewrite(state)(score), symbols(system.velocity[x]).difference(state)
    sampler = Sampler(system.space, [], used)
    yield from system.space.typical_points(used)
    if used:
        rows = sampler.climb(lambda rows: sampler.values([far], rows)[:, 0], count=100, rounds=3)[0]
        yield from (sampler.exact(row, 3) for row in rows[:2])


def far_out(system: System, x: sp.Symbol, side: int, setting: Point) -> Tail:
    """One state far out, where it also was at the start of the step, and the others anywhere."""
    path = {
        y: {0: constant_range(setting[y]) if y in setting else values}
        for y, values in system.space.box.items()
    }
    if x in system.copies:
        path[system.copies[x]] = {0: between(FAR, INF) * exactly(side)}
    return Tail(path | {x: {LINEAR: exactly(side)}})


def _ray(x: sp.Symbol, side: int, setting: Point) -> verdicts.Witness:
    return verdicts.along(Path({x: sp.S.Zero} | setting, {x: (sp.Integer(side), 1)}))


def unrestrained(system: System, x: sp.Symbol, pull_is_finite: bool = True) -> Iterator[Verdict]:
    """`pull_is_finite` says that no action can, within a step, raise the pull on x without bound."""
    if not all(system.domain.range(scale).is_finite for scale in system.noise_rows[x].values()):
        return
    for side in system.space.axes[x].open_sides:
        outward = side * system.velocity[x]
        for setting in _settings(system, x, side, outward):
            if (push := far_out(system, x, side, setting)(outward)).span.low >= 0:
                moves = push.sign > 0 or _is_shaken(system, x, side, setting)
                yield no_return(f"nothing pulls {x.name} back", _ray(x, side, setting), moves)
            if pull_is_finite and (action := _overpowering(system, outward, setting)):
                rest = {y: value for y, value in setting.items() if y != action}
                claim = f"the unbounded action {action.name} can outdo any pull"
                yield no_return(claim, _ray(x, side, rest))


def _is_shaken(system: System, x: sp.Symbol, side: int, setting: Point) -> bool:
    """Whether, for some values of what the setting leaves open, noise reaches x however far out it is."""
    scales = system.noise_rows[x].values()
    choices = system.space.typical_points(symbols(*scales).difference(system.states, system.copies.values()))
    tails = (far_out(system, x, side, choice | setting) for choice in choices)
    return any(tail(scale).sign for tail in tails for scale in scales)


def _overpowering(system: System, outward: sp.Expr, setting: Point) -> sp.Symbol | None:
    """An action that can make the outward drift as large as it likes, at every state."""
    for action in [u for u in system.actions if u in setting and system.space.axes[u].open_sides][:4]:
        fixed = Rewrite({y: value for y, value in setting.items() if y != action})(outward)
        if Degree([action])(fixed) == 1:
            slope = system.domain.range(Slopes([action])(fixed).get(action, sp.S.Zero))
            if slope.sign in system.space.axes[action].open_sides:
                return action
    return None


def overshoots(system: System, x: sp.Symbol) -> Iterator[Verdict]:
    mean, sides = system.mean[x], system.space.axes[x].open_sides

    def is_thrown_further(side: int, setting: Point) -> bool:
        tail = far_out(system, x, side, setting)
        after = tail(mean)
        is_further = after.order >= 2 * LINEAR or (after.order >= LINEAR and abs(after.lead).low > 1)
        noises = (tail(scale) for scale in system.noise_rows[x].values())
        return after.diverges and is_further and all(s.is_below(after.order - LINEAR // 100) for s in noises)

    for setting in _settings(system, x, sides[0], mean**2):
        if all(is_thrown_further(side, setting) for side in sides):
            yield no_return(f"each step throws {x.name} further out", _ray(x, sides[0], setting))


def _unstable_mode(system: System, linear: Matrix, in_limit: bool) -> Iterator[Verdict]:
    entries, size = list(linear.values()), len(system.domain.unbounded)
    if not symbols(*entries).isdisjoint(system.states):
        return
    sampler, step = Sampler(system.space, entries), constant_range(system.eps)

    def growth(rows: np.ndarray) -> np.ndarray:
        modes = np.linalg.eigvals(sampled(linear, size, sampler, rows))
        return (modes.real if in_limit else abs(1 + to_float(step.high) * modes) - 1).max(axis=1)

    rows, scores = sampler.climb(growth, count=max(8, min(200, 100_000 // size**2)))
    for point in sampler.rounded(rows[scores > 0]):
        values = at_point(point)
        matrix = {position: values(entry) for position, entry in linear.items()}
        if spectra.flow_grows(matrix, size) if in_limit else spectra.steps_grow(matrix, size, step):
            what = "the drift has" if in_limit else "the steps have"
            yield no_return(f"far out, {what} a growing mode", verdicts.at(point))
