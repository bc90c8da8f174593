"""A linear-quadratic model around the best steady state that is in reach: the first policy, and all scales.

Differences are taken over the spread that the last round predicts, which smooths kinks over. The reward is
made concave, and an action costs more until its feedback mostly keeps within its range.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ofusym.planning.lq.equations import NoOptimum, stabilising_solution, stationary_covariance
from ofusym.planning.ridge.dynamics import Dynamics
from ofusym.runtime.walls import PERIODIC

_ROUNDS = 40
_FLATTEST = 1e-3  # of the largest curvature, in units of the spreads
_STIFFNESS = 1e3  # of the demand that the drift be zero
_DISCOUNTS = 10.0 ** np.arange(-5, 1)  # for each step: the first at which the model can be stabilised is used
_MOST_BOOST = 4  # an unstable plant needs its feedback whatever that costs
_SLOWEST = 30  # times the median time constant; anything slower hardly moves while it matters
_STIRRED = 0.05, 100  # a state that no noise reaches spreads over this share of its size in so many steps


@dataclass(frozen=True, eq=False)
class Start:
    """Its bias is slope.(x - centre) - (x - centre)'curvature(x - centre)."""

    centre: np.ndarray
    rest: np.ndarray  # the action there
    slope: np.ndarray
    curvature: np.ndarray
    covariance: np.ndarray
    action_spread: np.ndarray
    stir: np.ndarray  # noise to be added, so that samples vary in every state
    closed: np.ndarray  # the drift's Jacobian under feedback
    pushes: np.ndarray  # and in the actions

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def times(self, eps: float) -> tuple[float, float]:
        """The shortest and the longest time constant."""
        rates = np.linalg.eigvals(self.closed)
        decays = 1 / np.abs(rates.real)
        return float(1 / np.abs(rates).max()), max(
            float(min(decays.max(), _SLOWEST * np.median(decays))), eps
        )


class _Expansion(NamedTuple):
    """In units of the steps, about `point`."""

    point: np.ndarray
    drift: np.ndarray
    jacobian: np.ndarray
    slope: np.ndarray
    cost: np.ndarray  # the negated Hessian of the reward, made positive
    noise: np.ndarray  # the covariance


def start_of(dynamics: Dynamics, origin: np.ndarray | None = None) -> Start:
    """It is sought from the origin, or the model's start. Raises NoOptimum if there is none."""
    states, actions, d = dynamics.system.states, dynamics.system.actions, len(dynamics.system.states)
    is_open = np.append(states.walls == PERIODIC, np.zeros(len(actions), bool))
    low, high = np.append(states.low, actions.low), np.append(states.high, actions.high)
    width, low, high = high - low, np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)
    origin = states.start if origin is None else origin
    point = np.append(origin, np.where(width[d:] < np.inf, (low + high)[d:] / 2, dynamics.idle))
    point = _turned(dynamics, point)
    size = np.minimum(np.maximum(np.abs(point), 1.0), np.where(width > 0, width, 1.0))
    most = np.where(width > 0, width / 4, 1e-9)
    steps = np.minimum(np.append(0.1 * size[:d], np.where(width < np.inf, most, size)[d:]), most)
    boost, stir, reach, last = np.ones(len(actions)), np.zeros(d), 2.0, np.zeros(len(point))
    for _ in range(_ROUNDS):
        model = _expansion(dynamics, point, steps, low, high)
        bounds = np.maximum((low - point) / steps, -reach), np.minimum((high - point) / steps, reach)
        move = _towards_steady(model, (point - model.point) / steps, *bounds)
        reach = reach / 2 if move @ last < 0 else reach * 2 if np.abs(move).max() > 0.99 * reach else reach
        is_travelling = (np.abs(move) > 0.5) & (move * last > 0)
        point, last = point + steps * move, move
        start = _regulate(dynamics, model, point, steps, width, boost, stir)
        spread = np.append(start.spread, start.action_spread)
        is_unreached = spread[:d] < 1e-4 * np.minimum(steps, _STIRRED[0] * size)[:d]
        stir = np.where(
            is_unreached, _STIRRED[0] * size[:d] / np.sqrt(_STIRRED[1] * dynamics.system.eps), stir
        )
        is_saturated = (spread > width / 2)[d:] & (width[d:] > 0) & (boost < _MOST_BOOST)
        boost = np.where(is_saturated, 2 * boost, boost)
        wanted = np.where(spread > 0, spread.clip(steps / 8, 8 * steps), steps)
        # Under little noise, steps of one spread would never get there.
        wanted = np.minimum(np.where(is_travelling, 4 * steps, wanted), most)
        wanted[d:] = np.where(width < np.inf, most, wanted)[d:]
        is_steady = np.abs(move).max() < 0.2 and np.abs(np.log(wanted / steps)).max() < 0.3
        if is_steady and not (is_saturated.any() or is_unreached.any()):
            break
        steps = np.where(
            np.append(is_unreached, np.zeros(len(actions), bool)), steps, np.sqrt(wanted * steps)
        )
    if not (start.spread > 0).all():
        raise NoOptimum("some state does not vary at all")
    return start


def _turned(dynamics: Dynamics, point: np.ndarray) -> np.ndarray:
    """With each angle where the reward is highest: a pendulum has no steady states on its way up."""
    states = dynamics.system.states
    for k in np.flatnonzero(states.walls == PERIODIC):
        tried, period = np.repeat(point[:, None], 16, axis=1), states.high[k] - states.low[k]
        tried[k] = states.low[k] + (point[k] - states.low[k] + period * np.arange(16) / 16) % period
        rewards = dynamics.rewards(*np.split(tried, [len(states)]))
        point = tried[:, np.nan_to_num(rewards, nan=-np.inf).argmax()]
    return point


def _expansion(dynamics: Dynamics, point: np.ndarray, steps: np.ndarray, *ends: np.ndarray) -> _Expansion:
    d, size = len(dynamics.system.states), len(point)
    centre, (i, j) = point.clip(ends[0] + steps, ends[1] - steps), np.tril_indices(size)
    for share in 0.5 ** np.arange(12):
        axes = share * np.diag(steps)
        points = centre[:, None] + np.hstack([axes, -axes, np.zeros((size, 1))])
        drifts, places, values = dynamics.rates(points[:d], points[d:])
        corners = [centre[:, None] + (a * axes[:, i] + b * axes[:, j]) / 2 for a in (1, -1) for b in (1, -1)]
        rewards = dynamics.rewards(*np.split(np.hstack(corners), [d])).reshape(4, -1)
        if all(np.isfinite(part).all() for part in (drifts, values, rewards)):
            break
    else:
        raise NoOptimum("the model is not finite near its best steady state")
    cost, noise = np.zeros((size, size)), np.zeros((d, d))
    cost[i, j] = cost[j, i] = np.array([-1, 1, 1, -1]) @ rewards / share**2
    noise[tuple(places.T)] = noise[tuple(places.T[::-1])] = values.mean(1)
    slope = (rewards[0] - rewards[3])[i == j] / (2 * share)
    # A linear cost acts on the spread much as this curvature would.
    cost += np.diag(np.where(np.abs(cost.diagonal()) < 0.05 * np.abs(slope), np.abs(slope), 0.0))
    bends, axes = np.linalg.eigh(cost)
    cost = (axes * np.maximum(np.abs(bends), _FLATTEST * np.abs(bends).max() or 1.0)) @ axes.T
    drifts = drifts / steps[:d, None]
    jacobian = (drifts[:, :size] - drifts[:, size:-1]) / (2 * share)
    return _Expansion(centre, drifts[:, -1], jacobian, slope, cost, noise / np.outer(steps[:d], steps[:d]))


def _towards_steady(model: _Expansion, offset: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The move that earns most while the drift is zero, as far as any move can make it so."""
    scale = np.abs(model.cost).max()
    root, lengths = np.linalg.cholesky(model.cost / scale).T, np.linalg.norm(model.jacobian, axis=1)
    weights = np.where(lengths > 1e-9 * lengths.max(), _STIFFNESS / lengths, 0.0)
    matrix = np.vstack([root, weights[:, None] * model.jacobian])
    target = np.append(np.linalg.solve(root.T, model.slope / scale), -weights * model.drift) - matrix @ offset
    free = np.linalg.lstsq(matrix, target)[0]
    if ((low <= free) & (free <= high)).all():
        return free
    from scipy.optimize import lsq_linear  # its import takes a quarter of a second

    return lsq_linear(matrix, target, (low, np.maximum(high, low + 1e-9)), method="bvls").x


def _regulate(
    dynamics: Dynamics,
    model: _Expansion,
    point: np.ndarray,
    steps: np.ndarray,
    width: np.ndarray,
    boost: np.ndarray,
    stir: np.ndarray,
) -> Start:
    d, offset, eps = len(stir), (point - model.point) / steps, dynamics.length
    units, room, identity = steps[:d], (width / steps)[:d], np.eye(d, len(point))
    # A range holds a state as a decay would: one that diffuses across it, and one that goes round and round.
    circling = np.where(dynamics.system.states.walls == PERIODIC, 2 * np.pi / room, 0.0)
    circling *= np.abs(model.drift + model.jacobian @ offset)
    circling = np.minimum(circling, 0.5 / dynamics.system.eps)
    decay = np.minimum(circling + model.noise.diagonal() * (np.pi / room) ** 2 / 2, 0.5 / dynamics.system.eps)
    noise = model.noise + np.diag((stir / units) ** 2 + np.where(circling > 0, circling * room**2 / 6, 0.0))
    cost = model.cost + np.diag(np.append(np.zeros(d), boost - 1) * model.cost.diagonal())
    for discount in _DISCOUNTS / dynamics.system.eps:
        try:
            drift = model.jacobian - (decay + discount)[:, None] * identity
            curvature, feedback, _, closed = stabilising_solution(drift, cost / 2, eps, is_quick=True)
            covariance = stationary_covariance(closed, noise, eps)
            break
        except np.linalg.LinAlgError:
            continue
    else:
        raise NoOptimum("no feedback holds the state near its best steady state")
    shrink = np.minimum(1.0, room / 3 / np.sqrt(np.maximum(covariance.diagonal(), 1e-300)))
    covariance = covariance * np.outer(shrink, shrink)
    return Start(
        centre=point[:d],
        rest=point[d:],
        slope=np.linalg.lstsq(model.jacobian.T, model.cost @ offset - model.slope, rcond=1e-6)[0] / units,
        curvature=curvature / np.outer(units, units),
        covariance=covariance * np.outer(units, units),
        action_spread=steps[d:] * np.sqrt(np.abs(np.einsum("ij,jk,ik->i", feedback, covariance, feedback))),
        stir=stir,
        closed=closed * units[:, None] / units,
        pushes=model.jacobian[:, d:] * units[:, None] / steps[d:],
    )
