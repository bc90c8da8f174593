"""A quick part of the audit, and what agents and the ledger of regret need of every plan."""

import numpy as np
import pytest
from planning import audit
from planning.random_models import generate

import ofusym

# Cheap families, with walls, kinks, a trap, a switch, a far start, two states and wild units among them.
SEEDS = [0, 1, 24, 38, 53, 1324]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(seed):
    model = ofusym.parse(generate(seed)[1])
    plan = ofusym.solve(model)
    assert plan.converged
    assert audit.contradiction(model, plan) is None
    assert audit.agents_fault(model, plan) is None


def test_a_policy_comes_back_from_beyond_its_box():
    """At the box's edge the queue is served slowly, since the grid holds it there for nothing."""
    model = ofusym.parse(generate(2)[1])
    plan = ofusym.solve(model)
    ((_, edge),) = plan.box.values()
    assert not plan.warnings
    assert (plan.policy(edge * np.array([[1.1], [3], [30]])) > model.truth()).all()
