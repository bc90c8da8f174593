"""Planning with events or draws: once and carefully for `solve`, or again and again for an agent."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning import shortfalls
from ofusym.planning.chains.checking import check
from ofusym.planning.chains.domain import RIM, STUCK, Survey, rim_mass
from ofusym.planning.chains.dynamics import Dynamics
from ofusym.planning.chains.iteration import Field, iterate
from ofusym.planning.chains.ladder import CAREFUL, QUICK, Ladder
from ofusym.planning.chains.optimum import ChainOptimum
from ofusym.planning.chains.solution import TOLERANCE, ChainSolution, restored
from ofusym.planning.interface import Outcome, Request
from ofusym.planning.verification import Verdict
from ofusym.runtime import laws
from ofusym.runtime.system import System
from ofusym.simulation import faults

_USABLE = 0.1  # of the scale: the error past which a plan is not worth playing
_RESIZED = 3  # a state whose deviation has changed by this factor needs another mesh
_REACHED = 1e-7  # a share of the time that is more than interpolation leaks to nodes that are never visited
_RUNAWAY = 1e12  # an action
_FINER_SCAN, _FINER_TOLERANCE = 16, 10


class _Repair(NamedTuple):
    name: str
    change: Callable[[Ladder], Ladder]


def _with_finer_search(ladder: Ladder) -> Ladder:
    return replace(ladder, care=ladder.care._replace(scan=_FINER_SCAN * ladder.care.scan))


def _with_finer_grid(ladder: Ladder) -> Ladder:
    """Coarse meshes or rules can all miss something thin alike. The box widens with the tolerance too."""
    request = replace(ladder.request, tol=ladder.request.tol / _FINER_TOLERANCE)
    return replace(ladder, request=request, care=ladder.care._replace(rungs=2 * ladder.care.rungs))


# By whether the check found better actions.
_REPAIRS = {
    True: _Repair("a finer search for actions", _with_finer_search),
    False: _Repair("a finer grid", _with_finer_grid),
}


class ChainPlanner:
    method = "grid"

    def __init__(self, system: System, equation: str, method: str = "auto") -> None:
        if method not in ("auto", "grid"):
            raise ModelError(
                f"a model with events or draws is planned on a grid, not by {method}", Place(system.file)
            )
        if equation != "jump" and (place := system.outcomes.stepped):
            raise ModelError("a 'next' equation has no diffusive limit", place, "use the jump equation")
        self._system, self._equation = system, equation
        self._quick = Dynamics(system, equation, 0, QUICK.floor)

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        """A plan that fails its check gets each repair once, if its fault calls for it."""
        ladder = Ladder(Dynamics(self._system, self._equation, 0, CAREFUL.floor), theta, request, CAREFUL)
        found, verdict = self._checked(ladder, request.tol)
        repairs = dict(_REPAIRS)
        while verdict and verdict.fault and not request.effort.is_spent:
            if (repair := repairs.pop(verdict.has_better_actions, None)) is None:
                break
            tried, verdict = self._checked(ladder := repair.change(ladder), request.tol)
            if verdict and not verdict.fault:
                found = tried._replace(repair=repair.name)
        return found

    def _checked(self, ladder: Ladder, tol: float) -> tuple[Outcome, Verdict | None]:
        field, error, reason = ladder.climb()
        if (point := _undefined(field)) is not None:
            reason, error = self._cause(ladder.theta, point), math.inf
        elif len(runaway := np.flatnonzero((np.abs(field.actions) > _RUNAWAY).any(axis=1))):
            reason, error = shortfalls.ever_larger(self._system.actions.names[runaway[0]]), math.inf
        elif tol > ladder.request.tol and error <= tol * field.scale:  # a repair aims at more than is asked
            reason = None
        found = Outcome(field.gain, error, reason, field.mesh.box, field.mesh.shape)
        if (
            not field.is_solved
            or point is not None
            or (error == math.inf and _is_leaving(field, ladder.survey))
        ):
            return found._replace(gain=math.nan), None
        plan = ChainOptimum(ladder, field, field.gain, error, field.scale)
        if error == math.inf:
            return found._replace(optimum=plan), None
        ladder.request.effort.report("the check")
        verdict = check(plan, tol)
        return found._replace(optimum=plan, bounds=verdict.bounds, reason=verdict.fault or reason), verdict

    def _cause(self, theta: np.ndarray, point: np.ndarray) -> str:
        """Raises the simulator's own error, if it has one for this point."""
        system = self._system
        state, given = point[: len(system.states)], system.idle
        given[: len(system.actions)] = point[len(state) :]
        for j, law in enumerate(system.outcomes.laws):
            a, b = system.equations.value("law", state, given, theta)[j]
            given[len(system.actions) + j] = laws.quantiles(law, a, b, 0.0)
        if error := faults.of_draws(system, state, given, theta) or faults.of_rates(
            system, state, given, theta
        ):
            raise error
        return shortfalls.not_finite(system.states.names, state)

    @np.errstate(all="ignore")
    def solve(
        self, theta: np.ndarray, near: ChainSolution | None = None, is_optional: bool = False
    ) -> ChainSolution | None:
        ladder = Ladder(self._quick, np.array(theta, dtype=float), Request(TOLERANCE), QUICK)
        start = None
        if near is not None:
            problem = replace(near.solved.problem, theta=ladder.theta)
            field = iterate(problem, near.solved, ladder.tolerance, QUICK.scan)
            if field.is_solved and _undefined(field) is None and _is_resolved(field, near):
                if not _is_crowded(field, near, ladder.survey):
                    return replace(near, solved=field)
                start = field
        field, error, _ = ladder.climb(start)
        if not error < _USABLE * field.scale or _undefined(field) is not None:
            return None
        return ChainSolution(field, ladder.survey.open_ends(field.mesh), field.deviations)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> ChainSolution:
        return restored(self._quick, arrays)


def _is_leaving(field: Field, survey: Survey) -> bool:
    return bool((rim_mass(field) * survey.open_ends(field.mesh) > STUCK).any())


def _is_resolved(field: Field, near: ChainSolution) -> bool:
    """Whether the mass has not shrunk much since the mesh was chosen."""
    mesh = field.mesh
    if mesh.is_exact.all() and not mesh.is_cut.any():
        return True
    return bool((_RESIZED * field.deviations > near.deviations).all())


def _is_crowded(field: Field, near: ChainSolution, survey: Survey) -> bool:
    """An end that nothing crossed at another theta may have opened."""
    is_near = rim_mass(field, RIM / 2) > TOLERANCE
    return bool(
        (is_near & near.open_ends).any() or (is_near.any() and survey.open_ends(field.mesh)[is_near].any())
    )


def _undefined(field: Field) -> np.ndarray | None:
    """The commonest state and action of the policy at which the model is undefined, if there is one."""
    problem, mesh = field.problem, field.mesh
    nodes = np.flatnonzero((field.mass > _REACHED) & (field.reward < mesh.worst - mesh.spread))
    points = np.vstack([mesh.nodes[:, nodes], field.actions[:, nodes]])
    if len(nodes):
        nodes = nodes[~np.isfinite(problem.dynamics.branches(problem.theta, mesh, points).reward)]
    if not len(nodes):
        return None
    node = nodes[field.mass[nodes].argmax()]
    return np.append(mesh.nodes[:, node], field.actions[:, node])
