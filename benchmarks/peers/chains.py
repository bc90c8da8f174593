"""The coupled particles as a finite Markov decision process, for QuantEcon and mdpsolver.

Both need the actions on a grid too. The chain is `howard`'s, with one time step for all states.
"""

import itertools

import numpy as np
from scipy import sparse

from benchmarks.peers import howard


def process(dim, cells, levels):
    """Rewards (states, actions), transitions with a row for each such pair, and the time step."""
    h = (howard.BOX[1] - howard.BOX[0]) / cells
    index = np.indices((cells,) * dim).reshape(dim, -1)
    drift, reward = howard.problem(howard.BOX[0] + (index + 0.5) * h)
    actions = np.array(list(itertools.product(np.linspace(-2, 2, levels), repeat=dim)))
    rates = sparse.vstack([howard.generator(drift + a[:, None], index, cells, h) for a in actions]).tocsr()
    step = 0.99 / -rates.min()
    moves = sparse.vstack([sparse.identity(len(reward))] * len(actions)).tocsr() + step * rates
    by_state = np.arange(moves.shape[0]).reshape(len(actions), -1).T.ravel()
    return step * (reward[:, None] - 0.5 * (actions**2).sum(1)), moves[by_state], step


def _gain(rewards, moves, step, values):
    best = (rewards + (moves @ values).reshape(rewards.shape)).max(1)
    return (best - values)[values.argmax()] / step


def quantecon(dim, cells, levels):
    """It has no average-reward criterion, so the discount is made negligible."""
    from quantecon.markov import DiscreteDP

    rewards, moves, step = process(dim, cells, levels)
    states, actions = np.indices(rewards.shape).reshape(2, -1)
    solved = DiscreteDP(rewards.ravel(), moves, 1 - 1e-5 * step, states, actions).solve("policy_iteration")
    return _gain(rewards, moves, step, solved.v)


def mdpsolver(dim, cells, levels):
    from mdpsolver import model

    rewards, moves, step = process(dim, cells, levels)
    count, ends = rewards.shape[1], moves.indptr.tolist()

    def nested(flat):
        rows = [flat[first:end] for first, end in itertools.pairwise(ends)]
        return [rows[first : first + count] for first in range(0, len(rows), count)]

    solver = model()
    probabilities, columns = nested(moves.data.tolist()), nested(moves.indices.tolist())
    solver.mdp(rewards=rewards.tolist(), tranMatProbs=probabilities, tranMatColumns=columns)
    solver.solve(criterion="average", tolerance=1e-4 * step, parallel=False)
    return _gain(rewards, moves, step, np.array(solver.getValueVector()))
