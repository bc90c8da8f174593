"""The high end: an estimate of what a better policy could add.

The policy's true bias is W + U, where U adds up h - gain along its runs. So one step of policy iteration
would gain the mean of the best action's advantage under W + U. A twin of a run plays another action once
and then meets the same noise; the difference in their sums of h is what that action does to U. It is noisy,
which flatters the best action. Comparing half the replicas of each pair with all of them shows by how much.
"""

import math
from functools import partial

import numpy as np

from ofusym.planning.challenger import admissible, advantages
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.dynamics import degree_in_actions
from ofusym.planning.ridge.earnings import Earnings
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.stretches import Mean
from ofusym.runtime.tiles import Controller
from ofusym.simulation.loops import fill_with_normals

_STARTS, _REPLICAS, _MOST_BATCHES, _CHALLENGED = 128, 4, 4, 256
_CLOSER = 8  # one start in so many gets so many times the replicas
_CHANGES = np.outer([1, -1], 2.0 ** np.arange(1, -7.5, -0.75)).ravel()  # in scales of an action
_NUDGE = 0.5  # of its scale
_APART = 0.25  # spreads
_MET = 0.15  # twins are followed until this share of their distance is left, or it stops shrinking
_FEWEST_SPANS, _MOST_SPANS = 3, 10


class Twins:
    """`bias` is the W of h, and `actor` the one on which the controller chooses its actions."""

    def __init__(
        self,
        problem: Problem,
        bias: Bias,
        actor: Bias,
        controller: Controller,
        earned: Earnings,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._bias, self._controller, self._rng = problem, bias, controller, rng
        self._runs, is_usual = problem.runs(problem.sampled, controller, rng), earned.is_usual
        self._visited, residuals = earned.visited[:, is_usual], earned.residuals[is_usual]
        # A twin on a rare excursion would swamp all the others, so h is kept to what is usual.
        self._range = residuals.min(), residuals.max()
        # Most is to be gained where h is furthest from the gain, so more twins start there.
        errors = np.abs(residuals - earned.gain)
        self._chances = (errors + errors.mean() + 1e-300) / (errors + errors.mean() + 1e-300).sum()
        self._prizes = np.zeros((2, 0))
        self._challenged = self._challenge(actor) if problem.system.actions else 0.0

    def shortfall(self, precision: float) -> Mean:
        """`precision` is the standard error that is wanted."""
        if not self._problem.system.actions:
            return Mean(0.0, 0.0)
        while True:
            if count := self._prizes.shape[1]:
                single, averaged = self._prizes
                unbiased = 2 * averaged - single
                noise = float(unbiased.std()) / math.sqrt(count)
                if noise <= precision or count >= _MOST_BATCHES * _STARTS:
                    return Mean(max(float(unbiased.mean()), self._challenged), noise)
            self._prizes = np.hstack([self._prizes, self._batch()])

    def _worth(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._problem.residuals(self._bias, states, actions)

    def _challenge(self, actor: Bias) -> float:
        """What moving all the actions at once adds under the W that chose them."""
        states = np.ascontiguousarray(
            self._visited[:, self._rng.integers(self._visited.shape[1], size=_CHALLENGED)]
        )
        system, scales = self._problem.system, 2 * self._problem.action_scales
        return float(
            advantages(
                partial(self._problem.residuals, actor),
                system,
                scales,
                states,
                self._controller(states),
                self._rng,
            ).mean()
        )

    def _batch(self) -> np.ndarray:
        """The largest prizes are mostly noise, so they are measured afresh with many more replicas."""
        picked = self._rng.choice(len(self._chances), _STARTS, p=self._chances)
        varied = (self._prizes.shape[1] + np.arange(_STARTS)) % len(self._problem.system.actions)
        prizes = self._measured(picked, varied, _REPLICAS)
        largest = np.argsort(-prizes[0])[: _STARTS // _CLOSER]
        prizes[:, largest] = self._measured(picked[largest], varied[largest], _CLOSER * _REPLICAS)
        return prizes

    def _measured(self, picked: np.ndarray, varied: np.ndarray, replicas: int) -> np.ndarray:
        """For each start, the prize for changing one action, as judged by half the replicas and by all."""
        states, scales, count = self._visited[:, picked], self._problem.action_scales[:, None], len(picked)
        played = self._controller(states)
        tried = np.stack([self._changed(states, played, varied, change) for change in _CHANGES], axis=1)
        rises = self._worth(np.tile(states, len(_CHANGES)), tried.reshape(len(played), -1)).reshape(-1, count)
        rises = np.nan_to_num(rises - self._worth(states, played), nan=-np.inf, neginf=-np.inf)
        changes = np.nan_to_num((tried - played[:, None]) / scales[:, None])
        sizes = np.linalg.norm(changes, axis=0)
        nudges = np.where((sizes > 0) & (rises > -np.inf), np.abs(np.log(sizes / _NUDGE)), np.inf).argmin(0)
        nudge = changes[:, nudges, np.arange(count)]
        shares = np.einsum("jcn,jn->cn", changes, nudge) / np.maximum((nudge**2).sum(0), 1e-300)
        halves = (
            self._effects(states, played, played + scales * nudge, replicas).reshape(2, -1, count).mean(1)
        )
        prizes = np.maximum((rises + shares * np.vstack([halves, halves.mean(0)])[:, None]).max(1), 0.0)
        weights = len(scales) / (len(self._chances) * self._chances[picked])
        return weights * np.array([prizes[:2].mean(0), prizes[2]])

    def _changed(
        self, states: np.ndarray, played: np.ndarray, varied: np.ndarray, change: float
    ) -> np.ndarray:
        system, actions = self._problem.system, played.copy()
        actions[varied, np.arange(len(varied))] += change * self._problem.action_scales[varied]
        actions = admissible(system.actions, actions)
        return system.constraints.nearest(states, actions) if system.constraints else actions

    def _effects(
        self, states: np.ndarray, played: np.ndarray, nudged: np.ndarray, replicas: int
    ) -> np.ndarray:
        """For each replica and each start, what the nudge adds to E U(x')/eps."""
        problem, plant = self._problem, self._problem.sampled
        # If the action changes the noise, its first draw goes both ways, or the noise would swamp the effect.
        signs = np.array([1.0, -1.0] if degree_in_actions(problem.system, "noise") else [1.0])
        shape = 2, len(signs), replicas, states.shape[1]  # the twin, the sign, the replica and the start
        # One step may move a twin by less than a switch of the action does later, so the move is magnified.
        shift = plant.eps * (
            problem.dynamics.rates(states, nudged)[0] - problem.dynamics.rates(states, played)[0]
        )
        lengths = np.linalg.norm(shift / problem.start.spread[:, None], axis=0)
        gains = np.where((lengths > 0) & (len(signs) == 1), np.maximum(_APART / lengths, 1.0), 1.0)
        pairs = (states, problem.inside(states + (gains - 1) * shift)), (played, nudged)
        states, actions = (np.hstack([np.tile(own, replicas * len(signs)) for own in pair]) for pair in pairs)
        draws, total, apart = np.empty((plant.draws, 1, 1, *shape[2:])), np.zeros(shape[1:]), []
        for step in range(math.ceil(_MOST_SPANS * problem.span / plant.eps)):
            fill_with_normals(self._rng, draws.reshape(-1))
            shared = np.broadcast_to(draws if step else draws * signs[:, None, None], (plant.draws, *shape))
            states = self._runs.step_from(states, actions, shared.reshape(plant.draws, states.shape[1]))[0]
            actions, stride = self._controller(states), 2 ** min(step // 16, 2)
            if step % stride == stride // 2:
                own, twin = self._worth(states, actions).clip(*self._range).reshape(shape)
                total += stride * np.nan_to_num(twin - own, posinf=0.0, neginf=0.0)
                distances = np.linalg.norm(np.subtract(*np.split(problem.chart(states), 2, axis=1)), axis=0)
                apart.append(float(np.nanmean(distances)))
                is_late = step * plant.eps > _FEWEST_SPANS * problem.span
                if apart[-1] <= _MET * max(apart) or (is_late and apart[-1] > 0.8 * apart[len(apart) // 2]):
                    break
        return total.mean(0) / gains
