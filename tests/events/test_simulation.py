"""Simulation of events and draws, against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import ofusym
from ofusym.runtime import laws

QUEUE = """
state  jobs in {0..inf} = 0
action admit in {0, 1}
param  arrivals in [0.5, 3] = 1.6
param  service in [0.05, 3] = 1.2
clock  events
event  arrive(rate=arrivals*admit, pays=10)
event  leave(rate=service)
d(jobs) = arrive - leave
cost = jobs
"""
HAWKES = """
state  echo = 0
param  base in [0.01, 5] = 0.6
param  boost in [-1, 5] = 0.8
param  fade in [0.02, 10] = 1.3
clock  events
event  hit(rate=base + echo)
d(echo) = -fade*echo*dt + boost*hit
reward = echo
"""
# A part wears out, and fails only during a short window of each day.
WEAR = """
state  age = 0
state  hour in [0, 24] periodic = 0
const  wear = 0.5
const  rush = 0
clock  events
event  fail(rate=wear*age^2 + where(7 < hour < 7.1, rush, 0), pays=1)
d(age) = dt - age*fail
d(hour) = dt
"""
BANDIT = """
action bid in [0, 2]
random won ~ bernoulli(bid)
random value ~ normal(3*won, 1)
reward = value - won*bid
"""


def _agrees(result, truth):
    return abs(result.mean_reward - truth) < 4 * result.standard_error < 0.05 * abs(truth)


@pytest.mark.parametrize(
    ("law", "a", "b", "truth"),
    [
        (laws.LOGNORMAL, 0.5, 2, stats.lognorm(2, scale=math.exp(0.5))),
        (laws.UNIFORM, -1, 3, stats.uniform(-1, 4)),
        (laws.EXPONENTIAL, 2, 0, stats.expon(scale=2)),
        (laws.GAMMA, 0.7, 3, stats.gamma(0.7, scale=3)),
        (laws.BERNOULLI, 0.3, 0, stats.bernoulli(0.3)),
        *((laws.POISSON, mean, 0, stats.poisson(mean)) for mean in (0.2, 24, 26, 3e4)),
        *((laws.BINOMIAL, n, p, stats.binom(n, p)) for n, p in ((9, 0.5), (70, 0.45), (900, 0.93))),
    ],
)
def test_values_are_the_quantiles_of_their_laws(law, a, b, truth):
    z = np.random.default_rng(0).uniform(-5, 5, 2000)
    values = laws.quantiles(law, a, b, z)
    assert values == pytest.approx(truth.ppf(special.ndtr(z)), rel=1e-8)
    assert laws.cumulative(law, a, b, values) == pytest.approx(truth.cdf(values), abs=1e-9)


def test_a_queue_earns_naors_gain_alone_and_side_by_side():
    model, policy = ofusym.parse(QUEUE), "admit = where(jobs < 3, 1, 0)"
    many = ofusym.simulate(model, policy, horizon=2e4, runs=32)
    assert _agrees(many, (16 * 111 - 324) / 175)
    alone = ofusym.simulate(model, policy, horizon=2e4, record=True)
    assert (alone.mean_reward, alone.events) == (many.runs[0].mean_reward, many.runs[0].events)
    assert alone.runs[0].trajectory.states.min() == 0


def test_a_hawkes_process_has_its_stationary_rate():
    result = ofusym.simulate(ofusym.parse(HAWKES), horizon=2e4, runs=3)
    rate = 0.6 / (1 - 0.8 / 1.3)
    assert result.events / 6e4 == pytest.approx(rate, rel=0.03)
    assert result.mean_reward == pytest.approx(rate - 0.6, rel=0.04)


def test_a_supercritical_process_stops():
    result = ofusym.simulate(ofusym.parse(HAWKES, {"boost": 2}), horizon=1e3)
    assert "the events explode: 'hit'" in result.failure
    assert "<model>:7" in result.failure


def test_a_wait_follows_the_drift():
    life, _ = integrate.quad(lambda t: math.exp(-0.5 * t**3 / 3), 0, np.inf)
    assert _agrees(ofusym.simulate(ofusym.parse(WEAR), horizon=2e3, runs=3), 1 / life)
    rushed = ofusym.simulate(ofusym.parse(WEAR, {"wear": 0, "rush": 5}), horizon=24 * 2000)
    assert rushed.events == pytest.approx(1000, abs=4 * math.sqrt(1000))


def test_a_rate_that_turns_negative_during_a_wait_is_named():
    result = ofusym.simulate(ofusym.parse(WEAR, {"wear": 0, "rush": -1}), horizon=100)
    assert "the rate of 'fail' is negative (-1) at age = 7, hour = 7 (<model>:7)" in result.failure


def test_a_model_with_no_state_draws_in_order():
    model = ofusym.parse(BANDIT)
    assert _agrees(ofusym.simulate(model, "bid = 0.4", horizon=2e4, runs=8), 0.4 * 2.6)
    failure = ofusym.simulate(model, "random", horizon=100).failure
    assert "'won' cannot be drawn from bernoulli(1." in failure
    assert "must lie in [0, 1] (<model>:3)" in failure


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("clock events\nevent a(rate=1)\nd(x) = -x + a", "neither dt nor an event"),
        ("clock events\nevent a(rate=1)\nd(x) = dW + a", "there is no dW"),
        ("clock events\nevent a(rate=1)\nd(x) = a\nreward = a", "the reward cannot use an event"),
        ("clock events\nd(x) = -x*dt", "needs an event"),
        ("clock fixed(1)\nevent a(rate=1)\nd(x) = dt - x*a", "depends on a state that moves"),
        ("event a(rate=-1)\nnext(x) = a", "a rate cannot be negative"),
        ("event a(pays=1)\nnext(x) = a", "has no rate"),
        ("random a ~ poison(1)\nnext(x) = a", "did you mean 'poisson'"),
        ("random a ~ gamma(1)\nnext(x) = a", r"write gamma\(shape, scale\)"),
        ("random a ~ poisson(1)\nevent b(rate=a)\nnext(x) = b", "a rate cannot depend on the draw 'a'"),
        ("state n in {0..5}\nrandom a ~ normal(0, 1)\nnext(x) = x\nnext(n) = a", "fractional value"),
    ],
)
def test_mistakes_are_named(lines, message):
    with pytest.raises(ofusym.ModelError, match=message):
        ofusym.parse(f"state x = 0\n{lines}")
