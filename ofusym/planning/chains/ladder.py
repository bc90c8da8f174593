"""From nothing to a solved field: the box, and then ever finer meshes and rules until the gain settles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from ofusym.planning import shortfalls
from ofusym.planning.chains.domain import FIRST_CELLS, Domain, Survey, settle
from ofusym.planning.chains.dynamics import Dynamics
from ofusym.planning.chains.iteration import Field, iterate
from ofusym.planning.chains.mesh import LINEAR, Mesh
from ofusym.planning.chains.policy import refined
from ofusym.planning.chains.problem import Problem
from ofusym.planning.chains.rules import TooManyCases
from ofusym.planning.chains.search import CAREFUL_SCAN, QUICK_SCAN
from ofusym.planning.interface import Request

MOST_LEVEL = 10
_BETTER = 1e-3  # of the scale


class Care(NamedTuple):
    is_thorough: bool
    scan: int
    floor: float  # the chance of the rarest outcome that counts
    most_nodes: int
    most_branches: float  # of one policy, on a mesh that is refined
    reach: float  # widths of the box, within which a better place is looked for
    patience: int  # widenings of the box, with the state at its rim
    rungs: int  # the fewest refinements of the mesh and of the rules


CAREFUL = Care(True, CAREFUL_SCAN, 1e-13, 1_100_000, 4e6, 30, 12, 2)
QUICK = Care(False, QUICK_SCAN, 1e-9, 100_000, 3e4, 0, 6, 1)


class Found(NamedTuple):
    field: Field
    error: float
    reason: str | None


@dataclass(frozen=True, eq=False)
class Ladder:
    dynamics: Dynamics
    theta: np.ndarray
    request: Request
    care: Care

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.dynamics, self.theta, self.request.pinned)

    @property
    def tolerance(self) -> float:
        """Of policy iteration."""
        return max(self.request.tol / 20, 1e-12)

    def solve(self, mesh: Mesh, near: Field | None, level: int | None = None) -> Field:
        """Cubics can keep policy iteration from settling. Straight lines cannot, and take over for good."""
        self.request.effort.report(f"a grid of {' x '.join(map(str, mesh.shape)) or 1} nodes")
        if level is None:
            level = near.problem.dynamics.level if near else 0
        problem = Problem(self.dynamics.at_level(level), self.theta, mesh)
        # A finite chain has no other source of error, so policy iteration gets more of the tolerance.
        is_finite = (
            self.care.is_thorough and self.dynamics.is_exact and mesh.is_exact.all() and not mesh.is_cut.any()
        )
        field = iterate(problem, near, self.tolerance * (5 if is_finite else 1), self.care.scan)
        if not field.is_solved and mesh.order != LINEAR and not mesh.is_exact.all():
            problem = replace(problem, mesh=replace(mesh, order=LINEAR))
            field = iterate(problem, near, self.tolerance, self.care.scan)
        return field

    def _may_grow(self, mesh: Mesh) -> bool:
        return mesh.size <= self.care.most_nodes and not self.request.effort.is_spent

    def _domain(self, start: Field | None) -> Domain:
        field = start or self.solve(self.survey.first(self.care.most_nodes), None)
        limits = self.request, self._may_grow, self.care.patience
        found = settle(self.survey, field, self.solve, *limits)
        if found.reason or not (mesh := self.survey.with_prize(found.field, self.care.reach)):
            return found
        # The place may be too dear to reach or to stay at, and the wider mesh is rough.
        least = found.field.gain + _BETTER * found.field.scale
        if not (
            self._may_grow(mesh) and (field := self.solve(mesh, found.field)).is_solved and field.gain > least
        ):
            return found
        other = settle(self.survey, field, self.solve, *limits)
        return other if other.field.gain > least else found

    def _pinned_error(self, field: Field) -> float:
        """What a box that the user fixed cuts off."""
        ends = self.survey.open_ends(field.mesh) & ~self.survey.is_free[:, None]
        if not ends.any():
            return 0.0
        if not self._may_grow(mesh := self.survey.wider(field.mesh, ends)):
            return math.inf
        return 2 * abs((wider := self.solve(mesh, field)).gain - field.gain) + wider.error

    def climb(self, start: Field | None = None) -> Found:
        """`start` is a solved field, on a box that may be too narrow."""
        field, cut_off, reason, narrower = self._domain(start)
        field = field if self.care.is_thorough else narrower
        if not cut_off < math.inf:
            return Found(field, math.inf, reason)
        if (pinned := self._pinned_error(field)) > self.request.tol * field.scale:
            reason = shortfalls.cut_off(is_pinned=True)
        cut_off += pinned
        # The mesh and the rules are refined apart, since either may be far nearer its limit.
        changes: dict[str, list[float]] = {} if self.dynamics.is_exact else {"rules": []}
        if not field.mesh.is_exact.all():
            field, changes["mesh"] = self._from_coarser(field)
        while True:
            errors = {part: self._error(own) for part, own in changes.items()}
            error, allowed = sum(errors.values()) + field.error, self.request.tol * field.scale
            if not errors or error <= max(allowed - cut_off, cut_off / 4, 2 * field.error):
                return Found(field, error + cut_off, reason)
            part = max(errors, key=errors.__getitem__)
            if (finer := self._finer(field, part, errors[part] == math.inf)) is None or not finer.is_solved:
                return Found(
                    field, error + cut_off, reason or self._shortfall(finer, (error + cut_off) / field.scale)
                )
            changes[part].append(change := abs(finer.gain - field.gain))
            field = finer if self.care.is_thorough or change > allowed / 2 else field

    def _error(self, changes: list[float]) -> float:
        """They fall by 8 or more, and with kinks by about 4, but one may be small by chance."""
        if len(changes) < self.care.rungs:
            return math.inf
        if not self.care.is_thorough:
            return changes[-1]
        return max(changes[-1], changes[-2] / (8 if self.dynamics.is_smooth else 3))

    def _from_coarser(self, field: Field) -> tuple[Field, list[float]]:
        """Widening keeps the size of the cells, which the wider box may not need.

        So a careful ladder takes its first rungs from below, and a quick one starts as low as will serve.
        """
        if self.care.is_thorough:
            gains = [field.gain, *(own.gain for own in islice(self._coarser(field), self.care.rungs))]
            return field, np.abs(np.diff(gains[::-1])).tolist()
        gain, allowed = field.gain, self.request.tol * field.scale / 4
        return [field, *takewhile(lambda own: abs(own.gain - gain) < allowed, self._coarser(field))][-1], []

    def _coarser(self, field: Field) -> Iterator[Field]:
        """Down to about the cells of a first box."""
        is_real, factor = ~field.mesh.is_exact, 1 / _ratio(field.mesh)
        fewest = FIRST_CELLS[is_real.sum()] - 1
        while (mesh := refined(field.mesh, factor)).cells[is_real].min() >= fewest:
            if not (field := self.solve(mesh, field)).is_solved:
                return
            yield field

    def _finer(self, field: Field, part: str, is_needed: bool) -> Field | None:
        """None if that would cost too much. What an error estimate needs may cost more."""
        mesh, level = field.mesh, field.problem.dynamics.level + (part == "rules")
        if part == "mesh":
            mesh = refined(mesh, _ratio(mesh))
        if level > MOST_LEVEL or not self._may_grow(mesh):
            return None
        try:
            problem = replace(field.problem, dynamics=self.dynamics.at_level(level))
            branches = mesh.size * problem.fanout(field.mesh.nodes, field.actions)
            if branches > self.care.most_branches * (10 if is_needed else 1):
                return None
            return self.solve(mesh, field, level)
        except TooManyCases:
            return None

    def _shortfall(self, failed: Field | None, relative_error: float) -> str:
        if self.request.effort.is_spent:
            return self.request.effort.reason
        return shortfalls.UNSETTLED if failed else shortfalls.too_coarse(relative_error)


def _ratio(mesh: Mesh) -> float:
    """Of the cells along each real axis, from one rung to the next."""
    return 2 if (~mesh.is_exact).sum() < 3 else 1.5
