"""One implicit step along dW/dt = h - gain: damped least squares on h + (L - discount) dW - gain.

The discount is the inverse of the step's length. Without it this is plain residual minimisation, which
diverges. The change of policy is held to a trust region.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.bumps import BUMPS
from ofusym.planning.ridge.dynamics import Move
from ofusym.planning.ridge.particles import Particles, oddness
from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.tiles import Controller

NO_TURNS = np.zeros(0, dtype=np.int64)
FIRST_DAMPING, _LEAST_DAMPING = 1e-3, 5e-5  # single precision can bear little less
_NOISE_DAMPING = 0.02  # times the squared misfit: what the ridges cannot explain is noise in each step
_DECAY = 1e-6  # of the heights, so that bumps with few samples under them stay low
_ODD_RESIDUAL, _ODD_SIZE = 10.0, 2.0  # robust deviations, from which a state counts less
_LEVEL_POWER = 0.6  # where actions saturate, W grows as the cube of the distance and r as its square
_CRITIC_POWER = 0.5  # of the weights. With none at all, a few wild states decide the fit.
_TRUST = 0.15  # the evidence that tells two policies apart in one span, for each state
_TESTED = 1024  # particles on which a step is tried
_BLOCK = 256  # rows of the normal equations that one task fills


def weights_of(rewards: np.ndarray, levels: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Errors count relative to the size of r or W where those are large, and wild ones only as their root."""
    sizes = np.nan_to_num([rewards, levels], posinf=0.0, neginf=0.0)
    odd = np.abs(oddness(sizes, 1e-2 * sizes[:, :_TESTED].std(1, keepdims=True) + 1e-300))
    odd_size, odd_residual = np.maximum(odd[0], odd[1] ** _LEVEL_POWER), oddness(np.nan_to_num(residuals))
    weights = 1 / np.sqrt(np.hypot(1, odd_residual / _ODD_RESIDUAL)) / np.hypot(1, odd_size / _ODD_SIZE)
    return np.where(np.isfinite(residuals), weights, 0.0)


@dataclass(frozen=True, eq=False)
class Linearised:
    """The residual at some states under the actions played there, and its normal equations."""

    residuals: np.ndarray  # zero where they are undefined
    weights: np.ndarray
    jacobian: np.ndarray
    gram: np.ndarray  # its upper triangle
    sizes: np.ndarray  # that damping is relative to

    @classmethod
    def of(
        cls,
        problem: Problem,
        bias: Bias,
        moves: list[Move],
        turning: np.ndarray,
        discount: float,
        power: float = 1.0,
    ) -> "Linearised":
        count = sum(len(move.rewards) for move in moves)
        parts = problem.in_chunks(lambda own: bias.sides(moves[_index(own, moves)]), count)
        levels, residuals = np.hstack(parts)
        weights = weights_of(np.concatenate([move.rewards for move in moves]), levels, residuals) ** power
        jacobian = np.empty((bias.unknowns(len(turning)), count), np.float32)

        def fill(own: slice) -> None:
            jacobian[:, own] = bias.jacobian(moves[_index(own, moves)], turning, discount, weights[own])

        problem.in_chunks(fill, count)
        jacobian[:, weights == 0] = 0.0
        gram = np.zeros((len(jacobian),) * 2, np.float32)

        @np.errstate(all="ignore")
        def multiply(first: int) -> None:
            own, rest = slice(first, first + _BLOCK), slice(first + _BLOCK, None)
            gram[own, own], gram[own, rest] = (
                jacobian[own] @ jacobian[own].T,
                jacobian[own] @ jacobian[rest].T,
            )

        list(problem.workers.map(multiply, range(0, len(gram), _BLOCK)))
        return cls(np.where(weights > 0, residuals, 0.0), weights, jacobian, gram, _sizes(bias, gram))

    def factor(self, damping: np.ndarray) -> np.ndarray | None:
        matrix = self.gram.copy()
        matrix[np.diag_indices(len(matrix))] += damping
        factor, has_failed = lapack.spotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
        return None if has_failed else factor

    def deviation(self, values: np.ndarray) -> float:
        """The weighted standard deviation of values at the first so many states."""
        squares = self.weights[: len(values)] ** 2
        values, total = np.where(squares > 0, values, 0.0), squares.sum()
        return float(np.sqrt(squares @ (values - squares @ values / total) ** 2 / total))

    def pull(self, residuals: np.ndarray) -> np.ndarray:
        return self.jacobian @ np.nan_to_num(self.weights * residuals, posinf=0, neginf=0).astype(np.float32)


def solved(factor: np.ndarray, known: np.ndarray) -> np.ndarray:
    return lapack.spotrs(factor, known.astype(np.float32), lower=1)[0].astype(float)


def _index(own: slice, moves: list[Move]) -> int:
    return own.start // len(moves[0].rewards)


def _sizes(bias: Bias, gram: np.ndarray) -> np.ndarray:
    """Each unknown's own effect, with the bumps in the tails held as firmly as those in the middle."""
    first, end, diagonal = bias.first_height, bias.unknowns(), gram.diagonal().astype(float)
    sizes = np.maximum(diagonal - gram[0].astype(float) ** 2 / diagonal[0], 0.05 * diagonal)
    sizes[:first] = 0.1 * (sizes[:first] + 1e-3 * np.median(sizes[:first]))
    sizes[first:end] = np.repeat(sizes[first:end].reshape(-1, BUMPS).max(1), BUMPS)
    if end < len(sizes):
        turns = sizes[end:].reshape(len(bias.slope), -1)
        turns += 0.1 * turns.mean(1, keepdims=True)
    sizes[0] = 0.0
    return sizes + 1e-12 * sizes.max()


class Fit(NamedTuple):
    bias: Bias
    damping: float = FIRST_DAMPING
    misfit: float = np.inf  # the weighted deviation of h, over that of the reward


def improved(
    fit: Fit,
    controller_of: Callable[[Bias], Controller],
    particles: Particles,
    turning: np.ndarray,
    discount: float,
    share: float = 1.0,
) -> Fit:
    """A `share` below one averages out the noise of the last samples, and is taken untried."""
    problem, states, bias, damping = particles.problem, particles.states, fit.bias, fit.damping
    controller, tested = controller_of(bias), states[:, :_TESTED]
    moves = problem.moves(states, controller)
    linear, old = Linearised.of(problem, bias, moves, turning, discount), moves[0]
    heights, decay = slice(bias.first_height, bias.unknowns()), np.zeros(len(linear.sizes))
    decay[heights] = _DECAY * linear.sizes[heights]
    pull = linear.pull(linear.residuals - np.median(linear.residuals)).astype(float)
    pull[heights] += decay[heights] * bias.heights.ravel()
    squares, level = linear.weights[:_TESTED] ** 2, bias(old.before)

    def move_under(other: Bias) -> Move:
        return problem.move(tested, controller_of(other)(tested))

    def is_better(other: Bias, move: Move) -> bool:
        levels, residuals = other.sides(move)
        return linear.deviation(residuals - discount * (levels - level)) < before

    before = linear.deviation(linear.residuals[:_TESTED])
    misfit = before / (linear.deviation(old.rewards) + 1e-300)
    for _ in range(3):
        if (factor := linear.factor(damping * linear.sizes + decay)) is not None:
            step = -np.nan_to_num(solved(factor, pull), posinf=0.0, neginf=0.0)
            new = move_under(bias.moved(step, turning))
            most = min(1.0, np.sqrt(_TRUST / (_evidence(problem, old, new, squares) + 1e-300)))
            for part in (min(most, share), min(most, share) / 2):
                other = bias.moved(part * step, turning)
                is_forced = share < 1 or (part < most and not len(turning))
                if is_forced or is_better(other, new if part == 1 else move_under(other)):
                    is_whole = part == min(most, share) and most > 0.5
                    least = np.clip(_NOISE_DAMPING * misfit**2, _LEAST_DAMPING, 2 * FIRST_DAMPING)
                    return Fit(other, max(damping / 5, least) if is_whole else min(3 * damping, 1.0), misfit)
        damping = min(8 * damping, 1.0)
    return Fit(bias, damping, misfit)


def critic(bias: Bias, controller: Controller, particles: Particles) -> Bias:
    """The same ridges, fitted to the bias of a policy that stays as it is.

    A policy needs small relative errors, since its actions saturate where W is large. The check needs small
    absolute ones, since a few costly states would otherwise make most of its noise.
    """
    problem = particles.problem
    linear = Linearised.of(
        problem, bias, problem.moves(particles.states, controller), NO_TURNS, 0.0, _CRITIC_POWER
    )
    pull = linear.pull(linear.residuals - np.median(linear.residuals))
    for damping in _LEAST_DAMPING, FIRST_DAMPING:
        if (factor := linear.factor(damping * linear.sizes)) is not None:
            return bias.moved(-np.nan_to_num(solved(factor, pull), posinf=0.0, neginf=0.0), NO_TURNS)
    return bias


def _evidence(problem: Problem, old: Move, new: Move, weights: np.ndarray) -> float:
    """The divergence between two policies' runs for each coordinate, as if some noise reached them all.

    A state counts for one at most, or an action that switches would forbid every step.
    """
    noise = old.mean_covariance().diagonal() / old.length + 0.5 / problem.span
    changes = problem.span / 2 * (((new.after - old.after) / old.length) ** 2 / noise[:, None]).mean(0)
    return float(weights @ np.fmin(changes, 1.0) / weights.sum())
