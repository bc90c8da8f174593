"""Sets that have forgotten most of their records, against the loss on all of them."""

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation import history
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.online import estimator_for
from ofusym.runtime.records import Records

A, B, STEPS, ROOM = 1.3, 0.7, 60_000, 4096
HEAD = "state x = 0\naction u in [-1, 1]\nparam a in [0.2, 2]\nparam b in [0.2, 3]\nnext(x) = 0.5*dW + "
MEANS = {
    "a curved valley": ("a*b*u + 0.01*a*u^2", lambda u: A * B * u + 0.01 * A * u**2),
    "a jump": ("a*where(u > b, 1, 0)", lambda u: A * (u > B)),
    "a rare event": ("a^2*u + b^2*where(u > 0.999, 5, 0)", lambda u: A**2 * u + 5 * B**2 * (u > 0.999)),
}


@pytest.mark.parametrize("name", MEANS)
def test_the_loss_is_kept_in_bounded_memory(name, monkeypatch):
    monkeypatch.setattr(history, "MOST_RECORDS", ROOM)
    (text, mean), rng = MEANS[name], np.random.default_rng(0)
    system, u = compile_model(ofusym.parse(HEAD + text)), rng.uniform(-1, 1, (1, STEPS))
    seen = mean(u) + 0.5 * rng.standard_normal(STEPS)
    records = Records.of(system.step.rows, 0 * u, u, seen, 1.0)
    estimator, loaded = (estimator_for(Likelihood(system), 0.05, (0, 0)) for _ in range(2))
    estimator.study(records.take(slice(STEPS // 2)))
    loaded.restore(estimator.arrays())
    for each in (estimator, loaded):
        each.study(records.take(slice(STEPS // 2, None)))
    assert sum(array.size for array in estimator.arrays().values()) < 8 * ROOM
    region = estimator.belief().likelihood_set
    assert region.limit == loaded.belief().likelihood_set.limit and region.contains(np.array([A, B]))
    assert region.loss.value(np.array([A, B])) == pytest.approx(2 * np.sum((seen - mean(u)) ** 2), abs=0.5)
    members = region.members(16, rng)
    whole = estimator.likelihood.sums(records.table, members, slopes=False)[:, 0, 1]
    assert region.loss.values(members) == pytest.approx(whole, abs=0.2 * region.slack)
