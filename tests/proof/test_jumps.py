"""The verdicts on models with events or draws."""

from pathlib import Path

import pytest
import sympy as sp
from proof.audit import audit_jumps
from scipy import stats

import ofusym
from ofusym.language.calculus import value_of
from ofusym.proof.jumps.changes import moment

MODELS = Path(__file__).parents[2] / "models"


def verdicts(name, policy=None, *changes):
    text = (MODELS / f"{name}.ofu").read_text("utf-8")
    return ofusym.check(ofusym.parse(text.replace(*changes) if changes else text), policy).conditions


@pytest.mark.parametrize(("most", "status"), [(0.999, "proved"), (1, "refuted"), (1.2, "refuted")])
def test_a_hawkes_process_is_stable_while_its_branching_ratio_is_under_one(most, status):
    found = verdicts("word_of_mouth", None, "[0, 0.9]", f"[0, {most}]")
    assert found.rates.is_proved and found.drift.status == status
    assert status == "proved" or found.drift.witness.point.boost >= 1


def test_a_queue_is_stable_only_under_a_policy_that_turns_jobs_away():
    assert verdicts("admission", "admit = where(jobs < 5, 1, 0)").drift.is_proved
    for policy in (None, "admit = 1", "admit = where(jobs > 5, 1, 0)"):
        assert verdicts("admission", policy).drift.for_every_lyapunov


def test_a_held_action_is_not_judged_as_if_it_followed_the_state():
    found = verdicts("word_of_mouth", "price = min(buzz, 3)", "[0, 0.9]", "[0, 2]")
    assert found.limit_drift.is_proved and found.drift.status == "undecided"


@pytest.mark.parametrize(("restart", "status"), [("z^2", "proved"), ("exp(2*z)", "undecided")])
def test_a_rise_with_no_finite_mean_is_not_proved_stable(restart, status):
    text = "state x in [0, inf] clipped = 0\nrandom z ~ exponential(1)\n"
    text += f"next(x) = where(x < 1, {restart}, x - 1)"
    assert ofusym.check(ofusym.parse(text)).conditions.drift.status == status


def test_bad_rates_and_probabilities_have_witnesses():
    assert verdicts("word_of_mouth", None, "exp(-price)", "(2 - price)").rates.witness.point.price > 2
    assert verdicts("word_of_mouth", None, "+ boost*sale", "- boost*sale").rates.witness.point.buzz < 0
    assert verdicts("bidding", None, "sigmoid((bid - rival)/0.2)", "bid").rates.witness.point.bid > 1


@pytest.mark.parametrize(
    ("law", "arguments", "peer"),
    [
        ("normal", (2, 3), stats.norm(2, 3)),
        ("lognormal", (1, 1), stats.lognorm(1, scale=float(sp.E))),
        ("uniform", (2, 5), stats.uniform(2, 3)),
        ("exponential", (3,), stats.expon(scale=3)),
        ("gamma", (2, 3), stats.gamma(2, scale=3)),
        ("binomial", (5, sp.Rational(1, 4)), stats.binom(5, 0.25)),
        ("poisson", (3,), stats.poisson(3)),
    ],
)
def test_moments(law, arguments, peer):
    for k in range(5):
        assert value_of(moment(law, tuple(map(sp.sympify, arguments)), k)) == pytest.approx(peer.moment(k))


@pytest.mark.parametrize("seed", range(11, 18))
def test_the_audit_finds_no_contradiction(seed):
    found, contradicted = audit_jumps(seed)
    assert not contradicted and (found.rates.is_refuted or found.drift.status != "undecided")
