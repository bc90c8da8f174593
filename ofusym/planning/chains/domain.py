"""The box: a first one from where a few steps lead, widened until the gain no longer notices its edges."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning import shortfalls
from ofusym.planning.chains.dynamics import Branches, Dynamics
from ofusym.planning.chains.iteration import Field
from ofusym.planning.chains.mesh import CUBIC, Mesh, limits
from ofusym.planning.chains.search import scales_of
from ofusym.planning.grid.candidates import sample
from ofusym.planning.grid.mesh import hull, lattice, widened
from ofusym.planning.interface import Pinned, Request
from ofusym.runtime.system import System
from ofusym.runtime.walls import PERIODIC

MOST_REAL = 4
RIM = 0.25  # of the width: the tolls may bend the policy this far in
FIRST_CELLS = 1, 16, 12, 8, 5  # along a real axis, by the number of those
_MOST_VALUES = 2000  # in the range of a state that is not declared whole; with more it is interpolated
_MOST_WHOLE, _SHORT = (
    100_000,
    128,
)  # nodes in all, if no axis is longer; policy iteration is slow on long ones
_PROBES = 512
_FIRST_STEPS, _LIKELY = 3, 1e-3
_TOLL = 4  # leaving at a quarter of the usual speed costs the whole spread of the reward
STUCK = 0.2  # a share of the time at the rim which says that the state is still on its way out


class Survey:
    """Meshes for one theta. What the model is like in a box is judged from a few actions at a few points."""

    def __init__(self, dynamics: Dynamics, theta: np.ndarray, pinned: Pinned) -> None:
        self._system = system = dynamics.system
        self._dynamics, self._theta = _probing(system), theta
        self._actions = sample(system.actions, scales_of(system.actions), 9)
        self._is_exact = exact_axes(system, dynamics.equation)
        self._limits, self._pinned = limits(system.states, self._is_exact), pinned
        self.is_free = np.array([k not in pinned for k in range(len(system.states))], bool)

    def _bare(self, box: np.ndarray, step: np.ndarray | None = None) -> Mesh:
        """Real axes get about this step, if that does not make too many cells."""
        states, is_exact = self._system.states, self._is_exact
        box = box.clip(self._limits[:, :1], self._limits[:, 1:])
        first = FIRST_CELLS[int((~is_exact).sum())]
        cells = np.full(len(box), first) if step is None else np.rint(np.diff(box)[:, 0] / step)
        cells = np.where(cells > 4 * first, np.ceil(cells / 2), cells).clip(CUBIC, 4 * first)
        for k, own in enumerate(states.lattices):
            if own and is_exact[k]:
                ends = np.floor(own.position(box[k, 0]) + 1e-6), np.ceil(own.position(box[k, 1]) - 1e-6)
                box[k], cells[k] = own.value(np.array(ends)), min(ends[1] - ends[0], 2**40)
        shape = cells.astype(int) + (is_exact | (states.walls != PERIODIC))
        return Mesh(states, box, tuple(shape.tolist()), is_exact, np.zeros(len(box)))

    def _probe(self, mesh: Mesh, shares: np.ndarray | None = None) -> tuple[np.ndarray, Branches]:
        """The sound branches from some points, by default corners and middles, and where each is from."""
        box, actions, limits = mesh.box, self._actions, self._system.constraints
        if shares is None and len(box) > MOST_REAL:
            shares = np.random.default_rng(0).integers(0, 3, (len(box), 3**MOST_REAL)) / 2
        elif shares is None:
            shares = lattice([np.array([0.0, 0.5, 1.0])] * len(box))
        states = box[:, :1] + np.diff(box) * shares
        for k, own in enumerate(mesh.states.lattices):
            states[k] = own.nearest(states[k]) if own and mesh.is_exact[k] else states[k]
        states, actions = states.repeat(actions.shape[1], axis=1), np.tile(actions, states.shape[1])
        points = np.vstack([states, limits.nearest(states, actions) if limits else actions])
        found = self._dynamics.branches(self._theta, mesh, points)
        found = found.only(np.isfinite(found.reward)[found.owners])
        return states[:, found.owners], found

    def _reach(self, mesh: Mesh, chance: float = 0.0) -> np.ndarray:
        """The box, with all that one step from it reaches with more than this chance."""
        _, found = self._probe(mesh)
        found = found.only(found.rates > chance * found.total(1.0)[found.owners])
        targets = np.hstack([mesh.box, found.targets, mesh.box if found.sources is None else found.sources])
        return np.column_stack([targets.min(axis=1), targets.max(axis=1)])

    def mesh(self, box: np.ndarray, step: np.ndarray | None = None) -> Mesh:
        mesh = self._bare(box, step)
        sources, found = self._probe(mesh)
        rewards, width = found.reward[np.isfinite(found.reward)], mesh.width
        worst, best = (rewards.min(), rewards.max()) if len(rewards) else (0.0, 0.0)
        spread = float(best - worst) or abs(float(best)) or 1.0
        moves = zip(found.targets - sources, width, strict=True)
        speeds = np.array([(np.abs(found.total(m)) + found.total(m * m) / w).mean() for m, w in moves])
        tolls = np.where(speeds > 0, _TOLL * spread / speeds, 0.0)
        return replace(
            mesh, tolls=tolls, pace=float((speeds / width).sum()) or 1.0, worst=worst, spread=spread
        )

    def first(self, most_nodes: int) -> Mesh:
        """Finite ranges are covered whole, unless it is much quicker to widen a box towards them."""
        states, ends = self._system.states, self._limits
        box = np.column_stack([states.start, states.start])
        for _ in range(_FIRST_STEPS):
            box = self._reach(self._bare(box), _LIKELY)
        is_still = box[:, 0] == box[:, 1]
        box[is_still] += np.where(box[:, 1:] < ends[:, 1:], [0, 1], [-1, 0])[is_still]
        box[states.walls == PERIODIC] = ends[states.walls == PERIODIC]
        for k, own in self._pinned.items():
            box[k] = box[k] if states.walls[k] == PERIODIC else own
        is_finite = np.isfinite(ends).all(axis=1) & self.is_free
        mesh = self._bare(np.where(is_finite[:, None], ends, box))
        if mesh.size > (_MOST_WHOLE if max(mesh.shape, default=1) <= _SHORT else _MOST_WHOLE / 5):
            mesh = self._bare(np.where((is_finite & ~self._is_exact)[:, None], ends, box))
        if mesh.size <= most_nodes:
            return self.mesh(mesh.box)
        message = f"a plan for this model needs at least {mesh.size:,} states, and can have {most_nodes:,}"
        raise ModelError(message, Place(self._system.file), "use fewer states, or narrower ranges")

    def with_prize(self, field: Field, reach: float) -> Mesh | None:
        """A box that holds the place outside that pays most, if it pays more than the gain.

        Finite ranges are searched in whole, and others for `reach` widths of the box.
        """
        mesh, is_finite = field.mesh, np.isfinite(self._limits)
        ends = mesh.is_cut & self.is_free[:, None] & (is_finite | (reach > 0))
        if not (ends.any() and (ends := ends & self.open_ends(mesh)).any()):
            return None
        far = np.where(ends, np.where(is_finite, self._limits, widened(mesh.box, reach)), mesh.box)
        shares = np.random.default_rng(0).random((len(far), _PROBES))
        states, found = self._probe(self._bare(far), shares)
        rewards = np.where(mesh.holds(states), -np.inf, found.reward[found.owners])
        if not rewards.max(initial=-np.inf) > field.gain:
            return None
        box = hull(mesh.box, states[:, [rewards.argmax()] * 2])
        box = np.where(box != mesh.box, widened(box, 2 * RIM), box)
        return self.mesh(box, mesh.step)

    def open_ends(self, mesh: Mesh) -> np.ndarray:
        """The cut ends that some action can cross."""
        if not mesh.is_cut.any():
            return mesh.is_cut
        return mesh.is_cut & (np.abs(self._reach(mesh) - mesh.box) > 1e-6 * mesh.step[:, None])

    def wider(self, mesh: Mesh, ends: np.ndarray) -> Mesh:
        """By whole cells. An end stops where nothing crosses it, as the model may be undefined beyond."""
        most = 1.0 if len(mesh.shape) == 1 else 0.5
        box, is_moving = mesh.box, ends
        for share in (most / 8, most / 2, most):
            cells = np.maximum(np.ceil(share * mesh.cells), 2)
            box = np.where(is_moving, mesh.box + np.outer(cells * mesh.step, [-1, 1]), box)
            is_moving = is_moving & self.open_ends(self._bare(box, mesh.step))
        return replace(self.mesh(box, mesh.step), order=mesh.order)

    def trimmed(self, field: Field) -> Mesh | None:
        """A box about the start and the mass, if they fill little of this one along some axis."""
        mesh, box = field.mesh, field.mesh.box.copy()
        for k in np.flatnonzero(mesh.is_cut.any(axis=1) & self.is_free):
            held = mesh.axes[k][np.abs(field.marginals[k]) > 1e-5]
            own = hull(held[None, [0, -1]], np.full((1, 2), mesh.states.start[k]))
            own = widened(own + mesh.step[k] * np.array([-1, 1]), 0.5)[0].clip(*box[k])
            box[k] = (
                own if np.ptp(own) < mesh.width[k] / 2 - CUBIC * mesh.step[k] * mesh.is_exact[k] else box[k]
            )
        return None if np.array_equal(box, mesh.box) else replace(self.mesh(box), order=mesh.order)


@lru_cache(maxsize=16)
def _probing(system: System) -> Dynamics:
    return Dynamics(system, "jump", 0, 1e-6)


def exact_axes(system: System, equation: str) -> np.ndarray:
    states = system.states
    is_exact = states.is_whole.copy()
    for k, own in enumerate(states.lattices):
        if own and equation == "jump":
            is_exact[k] |= own.last - own.first < _MOST_VALUES or own.denominator <= 10
    if (count := int((~is_exact).sum())) > MOST_REAL:
        message = f"a model with events or draws can be planned with {MOST_REAL} real states, not {count}"
        raise ModelError(message, Place(system.file))
    return is_exact


def rim_mass(field: Field, rim: float = RIM) -> np.ndarray:
    """For each end of each axis, the share of time that is spent near it, if it is cut."""
    masses = np.zeros((len(field.marginals), 2))
    for k, marginal in enumerate(field.marginals):
        count = int(rim * len(marginal)) + 1
        masses[k] = abs(marginal[:count].sum()), abs(marginal[-count:].sum())
    return masses * field.mesh.is_cut


class Domain(NamedTuple):
    field: Field
    error: float  # what the box may cut off
    reason: str | None
    narrower: Field  # on the last box but one, if that was wide enough too


def settle(
    survey: Survey,
    field: Field,
    solve: Callable[[Mesh, Field], Field],
    request: Request,
    may_grow: Callable[[Mesh], bool],
    patience: int,
) -> Domain:
    """A state that sits at the rim of `patience` boxes in a row is taken to run off."""
    tol, effort = request.tol, request.effort
    while field.is_solved and (mesh := survey.trimmed(field)):
        if not (closer := solve(mesh, field)).is_solved:
            break
        field, change = closer, abs(closer.gain - field.gain)
        if change <= tol * field.scale / 8:  # or else a state that keeps to one point would never be done
            break
    stuck, change, narrower = 0, np.inf, field
    while field.is_solved:
        ends = survey.open_ends(field.mesh) & survey.is_free[:, None]
        masses = rim_mass(field) * ends
        if not ends.any():
            return Domain(field, 0.0, None, field)
        if change <= tol * field.scale / 8 and (rim_mass(field, RIM / 2) * ends).max() <= tol:
            return Domain(field, change, None, narrower)
        stuck = stuck + 1 if masses.max() > STUCK else 0
        # Where no end is crowded, all move: the tolls may be what keeps the state away.
        is_crowded = masses > max(tol / 100, masses.max() / 1000)
        mesh = survey.wider(field.mesh, is_crowded if is_crowded.any() else ends)
        name = field.mesh.states.names[masses.max(axis=1).argmax()]
        if stuck > patience or (stuck > 1 and not may_grow(mesh)):
            return Domain(field, np.inf, shortfalls.runs_off(name), field)
        if not may_grow(mesh):
            error = min(change, _at_stake(field, masses.sum()))
            reason = effort.reason if effort.is_spent else shortfalls.cut_off(is_pinned=False)
            return Domain(field, error, reason if error > tol * field.scale / 2 else None, field)
        narrower, field = field, solve(mesh, field)
        change = abs(field.gain - narrower.gain)
        if not mesh.is_exact.all():  # the change is then partly that of the cells
            is_out = ~narrower.mesh.holds(mesh.nodes, ends * RIM / 2)
            change = min(change, _at_stake(field, abs(field.mass[is_out].sum())))
    return Domain(field, np.inf, shortfalls.UNSETTLED, field)


def _at_stake(field: Field, mass: float) -> float:
    """What a share of the time at the rim may do to the gain."""
    return _TOLL * mass * field.mesh.spread
