"""The optimal policy of any linear-quadratic model, singular or not, and its gain from the start.

In the terms of `tracking`, the gain is minus tr(P SS'), less the mean cost of the steady motion.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ofusym.planning import laws
from ofusym.planning.lq.equations import NoOptimum, stationary_covariance
from ofusym.planning.lq.exogenous import Exosystem
from ofusym.planning.lq.loop import ClosedLoop
from ofusym.planning.lq.reduction import reduce
from ofusym.planning.lq.scaled import Scaled
from ofusym.planning.lq.subspaces import NEGLIGIBLE
from ofusym.planning.lq.tracking import track
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

_ROUNDING = 1e-13  # of the terms of a sum: some hundreds of their last bits


class Start(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray


class Servo:
    """Raises NoOptimum if no policy is best with a finite gain, and other ValueErrors if rounding wins."""

    def __init__(self, system: System, model: Scaled, is_quick: bool, start: Start) -> None:
        self._system, self._model, self._reduction = system, model, reduce(model)
        self._units = model.units.variables[: len(model.drift), None]
        self._start = start.mean / self._units[:, 0]
        self._solution, self._multiplier, self._dynamics, self._to_e, self._to_w, self._lift, self._steady = (
            track(model, self._reduction, self._start, is_quick)
        )
        self._noise = self._to_e[:, :-1] @ model.spread @ self._to_e[:, :-1].T
        self._steady_cost = self._steady.T @ model.cost @ self._steady
        # What a held state's wandering costs on the way is counted, but not where it might lead.
        is_moving = ~system.is_held
        self._exosystem = self._followed_from_start(model.spread * np.outer(is_moving, is_moving))
        if not self._exosystem.is_bounded:
            raise NoOptimum(self._why_unbounded())
        departures = self._to_w[:, :-1] * (start.deviation / self._units[:, 0])
        self._moment = self._exosystem.second_moment(departures)
        self._noise_cost = float(np.vdot(self._solution.curvature, self._noise))
        self.gain = 0.0 - self._noise_cost - float(np.vdot(self._steady_cost, self._moment))

    @property
    def depends_on_wandering(self) -> bool:
        """Whether the steady cost changes as the held states wander."""
        rows, sizes = self._to_w[:, :-1] * self._system.is_held, np.abs(self._steady)
        change = rows @ self._model.spread @ rows.T
        terms = np.vdot(sizes.T @ np.abs(self._model.cost) @ sizes, np.abs(change))
        return bool(abs(np.vdot(self._steady_cost, change)) > NEGLIGIBLE * terms)

    def _followed_from_start(self, noise: np.ndarray) -> Exosystem:
        rows = self._to_w[:, :-1]
        spread = rows @ noise @ rows.T
        # Noise may cancel, as in a conserved total, or leak in through the rounding of W.
        leak = self._reduction.precision.of_size(1).floor
        floor = _ROUNDING * np.abs(rows) @ np.abs(noise) @ np.abs(rows.T) + leak**2 * noise.trace()
        start = self._to_w @ np.append(self._start, 1)
        return Exosystem(
            self._dynamics,
            spread * (np.abs(spread) > floor),
            start,
            self._model.eps,
            self._reduction.precision,
        )

    def _why_unbounded(self) -> str:
        change, rows = self._exosystem.late_growth, self._to_w[:, :-1]
        name = self._system.states.names[np.einsum("ji,jk,ki->i", rows, change, rows).argmax()]
        cause = f"{name} runs off without bound, and no action holds it or makes up for it"
        rise, sizes = np.vdot(self._steady_cost, change), np.abs(self._steady)
        if not abs(rise) > NEGLIGIBLE * np.vdot(sizes.T @ np.abs(self._model.cost) @ sizes, np.abs(change)):
            return f"the mean reward never settles: {cause}"
        return f"the gain is {'minus' if rise > 0 else 'plus'} infinity: {cause}"

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of e. Raises LinAlgError if rounding has left the loop unstable."""
        closed = self._solution.closed
        return stationary_covariance(closed, self._noise, self._model.eps) if closed.size else closed

    @cached_property
    def _law(self) -> np.ndarray:
        """The optimal (x, u, 1) from (x, 1)."""
        return self._lift @ self._to_e + self._steady @ self._to_w

    @property
    def variance(self) -> float:
        (p, _, _, closed), eps, noise = self._solution, self._model.eps, self._noise
        on_e, on_w = p + eps * p @ closed, self._multiplier + eps * self._multiplier @ self._dynamics
        slopes = on_e @ self.covariance @ on_e.T + on_w @ self._moment @ on_w.T
        return float(4 * np.vdot(slopes, noise) + 2 * eps * np.vdot(p @ noise, noise @ p))

    @cached_property
    def feedback(self) -> np.ndarray:
        """The actions from (x, 1). One that occurs nowhere is left at its allowed value nearest to zero."""
        n, actions, system = len(self._start), self._system.actions, self._system
        rows = self._model.units.variables[n:, None] * self._law[n:-1]
        rows[:, :-1] /= self._units.T
        for index in np.flatnonzero(system.unused_actions):
            choices, rows[index] = actions.choices[index], 0
            nearest = np.clip(0, actions.low[index], actions.high[index])
            rows[index, -1] = nearest if choices is None else choices[np.abs(choices).argmin()]
        return rows

    @cached_property
    def controller(self) -> Controller:
        n, rows = len(self._start), np.roll(self.feedback, 1, axis=1)
        return Controller(laws.affine, np.concatenate([[n, len(rows)], np.zeros(n), rows.ravel()]), len(rows))

    @property
    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the model's units: the next mean from (x, 1) and from the actions, and a departure's cost."""
        n, model = len(self._start), self._model
        moves = model.eps * self._units * model.drift / np.append(model.units.variables, 1)
        actions = model.units.variables[n:]
        own = np.delete(moves, np.s_[n:-1], axis=1) + np.eye(n, n + 1)
        return own, moves[:, n:-1], self._solution.stiffness / np.outer(actions, actions)

    @property
    def noise(self) -> np.ndarray:
        """The covariance of a step, in the model's units."""
        return self._model.eps * self._model.spread * self._units * self._units.T

    @property
    def action_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The long-run mean and standard deviation of each action."""
        n, moment = len(self._start), self._moment
        steady, lift, units = self._steady[n:-1], self._lift[n:-1], self._model.units.variables[n:]
        mean = steady @ moment[:, -1] / np.sqrt(moment[-1, -1])
        squares = (steady @ moment * steady).sum(axis=1) + (lift @ self.covariance * lift).sum(axis=1)
        return units * mean, units * np.sqrt(np.maximum(squares - mean**2, 0))

    def _points(self, states: np.ndarray) -> np.ndarray:
        return np.vstack([states / self._units, np.ones(states.shape[1])])

    def bias(self, states: np.ndarray) -> np.ndarray:
        """With a long-run mean of zero. Each value of a set point is measured against its own gain."""
        points, p = self._points(states), self._solution.curvature
        e, w = self._to_e @ points, self._to_w @ points
        to_come = (e * (p @ e + 2 * self._multiplier @ w)).sum(axis=0)
        to_come += (w * (self._exosystem.swing(self._steady_cost) @ w)).sum(axis=0)
        return np.vdot(p, self.covariance) - to_come

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._model.eps * self.loss_rates(states, actions)

    def loss_rates(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        n, model = len(states), self._model
        departure = actions / model.units.variables[n:, None] - self._law[n:-1] @ self._points(states)
        pinned = self._reduction.pinning[:, n:]
        stiffness = self._solution.stiffness - pinned.T @ pinned
        return np.maximum((departure * (stiffness @ departure)).sum(axis=0), 0)

    @cached_property
    def _loop(self) -> ClosedLoop:
        model, n, units = self._model, len(self._start), self._units
        closed, steady = model.drift @ self._law, self._steady[:n]
        lasting = np.hstack([self._reduction.unseen, steady[:, :-1]])
        rest = steady[:, -1] * self._to_w[-1, -1]
        return ClosedLoop(closed[:, :-1], closed[:, -1], model.spread, model.eps, rest, lasting, units)

    def density(self, states: np.ndarray) -> np.ndarray:
        return self._loop.density(states)

    @property
    def box(self) -> np.ndarray:
        """A state that stands still is given a unit either side."""
        box = self._loop.box(self._start, self._reduction.precision)
        widths = box[:, 1] - box[:, 0]
        # A width is the root of a variance, and so is its rounding error.
        is_still = widths <= _ROUNDING**0.5 * widths.max() + NEGLIGIBLE * np.abs(box).max()
        box *= self._units
        box[is_still] = box[is_still].mean(axis=1, keepdims=True) + np.array([-1, 1])
        return box

    def is_within(self, tol: float) -> bool:
        """No error is small beside a gain of zero, so there `tol` is taken as absolute."""
        scale = max(abs(self.gain), abs(self._noise_cost))
        return self.error <= tol * scale or scale <= self.error <= tol

    @cached_property
    def error(self) -> float:
        """The mean residual of the unreduced model's equation, and a margin for rounding."""
        model, p, lift, steady = self._model, self._solution.curvature, self._lift, self._steady
        closed = self._to_e[:, :-1] @ model.drift @ lift
        residual = closed.T @ p + p @ closed + model.eps * closed.T @ p @ closed + lift.T @ model.cost @ lift
        moments = np.abs(lift) @ np.abs(self.covariance) @ np.abs(lift.T)
        moments += np.abs(steady) @ np.abs(self._moment) @ np.abs(steady.T)
        terms = np.vdot(np.abs(p), np.abs(self._noise)) + np.vdot(np.abs(model.cost), moments)
        # The steady motion is the best one, so only a drift away from it changes the gain at first order.
        prices = 2 * self._to_e[:, :-1].T @ self._multiplier @ self._moment
        terms += np.vdot(np.abs(prices), np.abs(model.drift) @ np.abs(steady))
        slip = abs(np.vdot(prices, model.drift @ steady))
        return float(np.vdot(np.abs(residual), np.abs(self.covariance)) + slip + _ROUNDING * terms)
