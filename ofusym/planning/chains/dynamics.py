"""The branches that leave a state under an action, for each kind of clock."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ofusym.planning.chains.mesh import Mesh
from ofusym.planning.chains.rules import Cases, Rule
from ofusym.planning.chains.waits import stations
from ofusym.runtime import walls
from ofusym.runtime.system import System

_BATCH = 2**16  # branches at a time, so that they stay in cache
_NUDGE = 1e-3  # of a cell: two steps this short along the drift read the slope of W
_FORFEIT = 1e3  # times the reward's spread, where the model is undefined


class Branches(NamedTuple):
    """Of several points. The branches are in the order of their owners, and states are columns."""

    reward: np.ndarray  # in unit time, for each point
    owners: np.ndarray
    rates: np.ndarray
    targets: np.ndarray
    lumps: np.ndarray  # what each pays; `reward` already holds their mean
    sources: np.ndarray | None = None  # where each sets out from, if the state has moved on by then

    def total(self, values: np.ndarray | float) -> np.ndarray:
        """For each point, the sum over its branches of the rate times a value."""
        return np.bincount(self.owners, self.rates * values, len(self.reward))

    def only(self, is_kept: np.ndarray) -> "Branches":
        parts = (part[..., is_kept] for part in self[1:] if part is not None)
        return Branches(self.reward, *parts)


class Dynamics:
    """A higher `level` has finer rules, and outcomes rarer than `floor` are left out."""

    def __init__(self, system: System, equation: str, level: int, floor: float) -> None:
        self.system, self.equation, self.level, self.floor = system, equation, level, floor
        self._rule, self._size = Rule(system, level, floor), len(system.states)
        self._levels = {level: self}
        is_chain = system.is_event_driven and not system.event_step.flowing  # which is its own limit
        self.is_limit = equation == "diffusion" and not is_chain
        self.flows = system.is_event_driven and not (is_chain or self.is_limit)
        self.is_stepped = equation == "jump" and not system.is_event_driven
        self.is_smooth = not (self._rule.is_rough or system.constraints)
        self._fanout = _BATCH / 4  # branches of a point, as last seen; it only sizes the batches

    @property
    def is_exact(self) -> bool:
        """Whether the level makes no difference."""
        return bool(self.system.outcomes.is_whole.all()) and not (self.flows or self._has_noise)

    @property
    def _has_noise(self) -> bool:
        return len(self.system.equations.entries("noise")) > 0

    def at_level(self, level: int) -> "Dynamics":
        if level not in self._levels:
            self._levels[level] = Dynamics(self.system, self.equation, level, self.floor)
        return self._levels[level]

    def batches(self, theta: np.ndarray, mesh: Mesh, points: np.ndarray) -> Iterator[tuple[slice, Branches]]:
        """`points` holds states and actions. Where the model is undefined, a run pays dearly and restarts."""
        first = 0
        while first < points.shape[1]:
            part = slice(first, first := min(first + int(_BATCH / self._fanout) + 1, points.shape[1]))
            found = self.branches(theta, mesh, points[:, part])
            self._fanout = max(len(found.owners) / len(found.reward), self._fanout / 8, 1.0)
            yield part, _forfeited(found, mesh)

    def branches(self, theta: np.ndarray, mesh: Mesh, points: np.ndarray) -> Branches:
        """The reward is NaN where the model is undefined, or a rate is negative."""
        cases, count = self._rule.over_outcomes(theta, points, self.is_stepped), points.shape[1]
        if self.is_stepped:
            found = self._steps(theta, cases, count)
        elif self.is_limit:
            found = self._limit(theta, mesh, cases, count)
        elif self.flows:
            found = self._events(theta, self._waits(theta, mesh, cases), count)
        else:
            found = self._events(theta, cases, count)
        if not np.isfinite(found.targets.sum() + found.rates.sum() + points.sum()):
            is_sound = np.isfinite(found.total(found.targets.sum(axis=0)) + points.sum(axis=0))
            found.reward[~is_sound] = np.nan
        return found

    def _walled(self, targets: np.ndarray, kind: int | None = None) -> np.ndarray:
        """With a `kind`, every wall but a seam is of that kind."""
        states = self.system.states
        kinds = states.walls
        if kind is not None:
            kinds = np.where(np.isin(kinds, [walls.CLIPPED, walls.MIRRORED]), kind, kinds)
        return walls.applied(targets, kinds, states.low, states.high)

    def _steps(self, theta: np.ndarray, cases: Cases, count: int) -> Branches:
        eps, (states, given) = self.system.eps, np.split(cases.points, [self._size])
        drift, noise, rewards = self.system.step.kernel("drift", "noise", "reward")(states, given, theta)
        owners, chances, targets = cases.owners, cases.chances, states + eps * drift
        reward = np.bincount(owners, chances * rewards, count)
        if self._has_noise:
            parents, chances, draws = self._rule.over_noise(chances, noise.shape[1])
            owners, rewards = owners[parents], rewards[parents]
            targets = targets[:, parents] + np.sqrt(eps) * (noise[..., parents] * draws).sum(axis=1)
        return Branches(reward, owners, chances / eps, self._walled(targets), eps * rewards)

    def _lumps(self, theta: np.ndarray, cases: Cases) -> tuple[np.ndarray, ...]:
        """The reward between events, and each event's rate, payment and jump."""
        code, (states, given) = self.system.equations, np.split(cases.points, [self._size])
        if self.system.is_event_driven:
            return code.kernel("reward", "rate", "pays", "jump")(states, given, theta)
        kernel, events = code.kernel("drift", "noise", "reward"), self.system.outcomes.events
        drift, _, reward = kernel(states, given, theta)
        pays, jumps = np.empty((len(events), len(reward))), np.empty((len(events), *states.shape))
        for k in range(len(events)):
            counted = given.copy()
            counted[len(given) - len(events) + k] = 1.0
            moved, _, paid = kernel(states, counted, theta)
            pays[k], jumps[k] = self.system.eps * (paid - reward), self.system.eps * (moved - drift)
        return reward, code.kernel("rate")(states, given, theta)[0], pays, jumps

    def _events(self, theta: np.ndarray, cases: Cases, count: int) -> Branches:
        rewards, rates, pays, jumps = self._lumps(theta, cases)
        rewards = np.where((rates >= 0).all(axis=0), rewards, np.nan)
        case, event = np.divmod(np.flatnonzero(rates.T > 0), max(len(rates), 1))
        entry = event * len(rewards) + case
        sources = cases.points[: self._size].take(case, axis=1)
        moves = jumps.swapaxes(0, 1).reshape(self._size, rates.size).take(entry, axis=1)
        found = Branches(
            np.bincount(cases.owners, cases.chances * rewards, count),
            cases.owners[case],
            cases.chances[case] * rates.take(entry),
            self._walled(sources + moves),
            pays.take(entry),
            sources,
        )
        return found._replace(reward=found.reward + found.total(found.lumps))

    def _waits(self, theta: np.ndarray, mesh: Mesh, cases: Cases) -> Cases:
        """By the share of the expected wait, so the semi-Markov equation is divided by that."""
        case, times, states = stations(self.system, theta, cases.points, mesh.width, mesh.pace, self.level)
        owners, times = cases.owners[case], times * cases.chances[case]
        points = np.vstack([states, cases.points[self._size :].take(case, axis=1)])
        return Cases(owners, times / np.bincount(owners, times)[owners], points)

    def stays(self, theta: np.ndarray, mesh: Mesh, points: np.ndarray) -> Cases:
        """Where a state that flows spends the waits that begin at some points."""
        return self._waits(theta, mesh, self._rule.over_outcomes(theta, points, False))

    def _limit(self, theta: np.ndarray, mesh: Mesh, cases: Cases, count: int) -> Branches:
        """The events keep their jumps. The drift and the noise become differences on the mesh."""
        jumps, (states, given) = self._events(theta, cases, count), np.split(cases.points, [self._size])
        drift, noise, _ = self.system.equations.kernel("drift", "noise", "reward")(states, given, theta)

        def cells(vector: np.ndarray) -> np.ndarray:
            return np.maximum(np.abs(vector / mesh.step[:, None]).max(axis=0, initial=0.0), 1e-100)

        speed = cells(drift) / _NUDGE
        ahead = (self._walled(states + k * drift / speed, walls.CLIPPED) for k in (1, 2))
        parts = list(zip((2 * speed, -speed / 2), ahead, strict=True))
        for push in (*noise.swapaxes(0, 1), *-noise.swapaxes(0, 1)):
            parts.append((cells(push) ** 2 / 2, self._walled(states + push / cells(push), walls.MIRRORED)))
        for rates, targets in parts:
            jumps = _joined(jumps, cases.owners, cases.chances * rates, targets)
        return jumps


def _joined(found: Branches, owners: np.ndarray, rates: np.ndarray, targets: np.ndarray) -> Branches:
    """With some more branches, which pay nothing."""
    order = np.argsort(owners := np.append(found.owners, owners), kind="stable")
    lumps, rates = np.append(found.lumps, np.zeros(len(rates))), np.append(found.rates, rates)
    targets = np.hstack([found.targets, targets]).take(order, axis=1)
    return Branches(found.reward, owners[order], rates[order], targets, lumps[order])


def _forfeited(found: Branches, mesh: Mesh) -> Branches:
    if (is_sound := np.isfinite(found.reward)).all():
        return found
    lost = np.flatnonzero(~is_sound)
    reward = np.where(is_sound, found.reward, mesh.worst - _FORFEIT * mesh.spread)
    found = found.only(is_sound[found.owners])._replace(reward=reward)
    return _joined(found, lost, np.full(len(lost), mesh.pace), np.tile(mesh.states.start[:, None], len(lost)))
