"""A second channel, with a filter to carry, against the same sum written in NumPy."""

import numpy as np
import pytest
from fitting import plants

from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import LOSS, PLAIN, Batch
from ofusym.estimation.online import Watch, estimator_for
from ofusym.logs import read_log
from ofusym.runtime.jit import Routine
from ofusym.runtime.structs import Struct


class Smoothing(Struct):
    rate: float


def add_smoothed(smoothing, batch):
    """Predicts the first state by smoothing it, from a start of theta[0]."""
    for lane in range(batch.count):
        error = batch.records[lane] - batch.carry[0]
        batch.carry[0] += smoothing.rate * error
        if batch.purpose == PLAIN:
            batch.sums[LOSS] += 0.5 * error**2


class Smoothed:
    routine, data = Routine(add_smoothed, Smoothing.type, Batch.type), Smoothing(rate=0.1)

    def start(self, thetas):
        return thetas[:, :1]


def smoothed_loss(states, level):
    total = 0.0
    for state in states:
        total, level = total + 0.5 * (state - level) ** 2, level + 0.1 * (state - level)
    return total


@pytest.fixture
def setting():
    system = compile_model(plants.KNOWN.model)
    return (
        Likelihood(system),
        Likelihood(system, others=[Smoothed()]),
        read_log(system, plants.KNOWN.log()).records,
    )


def test_channels_add_up_and_carry_across_calls(setting):
    alone, both, records = setting
    thetas = np.array([[1.0, 1.0], [3.0, 0.5]])
    expected = alone.sums(records.table, thetas)[:, 0, LOSS] + [
        smoothed_loss(records.states[0], k) for k in (1, 3)
    ]
    carry = both.start(thetas)
    pieces = [
        both.sums(records.table, thetas, span, carry=carry) for span in (range(7), range(7, records.size))
    ]
    assert sum(pieces)[:, 0, LOSS] == pytest.approx(expected, rel=1e-12)


def test_an_episode_that_ends_within_a_tile_carries_only_what_it_took(setting):
    _, both, records = setting
    estimator = estimator_for(both, 0.05, (0, 0))
    estimator.begin(belief := estimator.belief(), Watch(information=30.0))
    taken = estimator.observe(records)
    assert 1 < taken < records.size and taken % 64
    expected = both.sums(records.table, belief.estimate[None], range(taken))[0]
    np.testing.assert_allclose(estimator.arrays()["sums"], expected, rtol=1e-12)
