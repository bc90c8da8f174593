"""The likelihood of events and draws, against sums written out by hand."""

import numpy as np
import pytest
from scipy import optimize, stats

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import GRADIENT, LOSS
from ofusym.logs import read_log

HAWKES = """
hidden echo = boost
param  base in [0.01, 5]
param  boost in [0, 5]
param  fade in [0.02, 10]
clock  events
event  hit(rate=base + echo)
d(echo) = -fade*echo*dt + boost*hit
"""
QUEUE = """
state  jobs in {0..inf} = 0
param  arrivals in [0.1, 9]
param  service in [0.1, 9]
clock  events
event  arrive(rate=arrivals)
event  leave(rate=service)
d(jobs) = arrive - leave
"""
DRAWS = """
param  m in [-3, 3]
param  s in [0.1, 5]
param  k in [0.1, 10]
param  p in [0, 1]
random size ~ lognormal(m, s)
random wait ~ gamma(k, s)
random tries ~ poisson(2*k)
random wins ~ binomial(tries, p)
"""


def _clusters(rng, horizon=600):
    """A Hawkes process as immigrants and their offspring, with base 0.6, boost 0.8 and fade 1.3."""
    times = [generation := np.append(0.0, rng.uniform(0, horizon, rng.poisson(0.6 * horizon)))]
    while len(generation):
        parents = generation.repeat(rng.poisson(0.8 / 1.3, len(generation)))
        times.append(generation := parents + rng.exponential(1 / 1.3, len(parents)))
    times = np.sort(np.concatenate(times))
    return times[times < horizon]


def test_a_hawkes_fit_is_the_maximum_of_the_double_sum():
    times = _clusters(np.random.default_rng(0), horizon=200)
    lags = np.where(times[1:, None] > times, times[1:, None] - times, np.inf)

    def loss(theta):
        base, boost, fade = theta
        integral = base * times[-1] + boost / fade * (1 - np.exp(-fade * (times[-1] - times))).sum()
        return integral - np.log(base + boost * np.exp(-fade * lags).sum(axis=1)).sum()

    best = optimize.minimize(loss, [0.6, 0.8, 1.3], bounds=[(0.1, 5)] * 3, tol=1e-12)
    fit = ofusym.fit(ofusym.parse(HAWKES), {"time": times})
    assert list(fit.estimate.values()) == pytest.approx(best.x, rel=2e-3)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert fit.intervals_valid


def test_rescaled_waits_expose_events_that_are_too_regular():
    times = np.random.default_rng(0).gamma(3, 1, 500).cumsum()
    fit = ofusym.fit(ofusym.parse(HAWKES), {"time": times})
    assert not fit.intervals_valid
    assert "'hit' does not follow its law" in " ".join(fit.warnings)


def test_a_queue_is_served_only_while_it_is_busy():
    model = ofusym.parse(QUEUE)
    log = {"time": [0, 1, 1.5, 2, 4, 6], "event": ["leave", "arrive", "arrive", "leave", "leave", ""]}
    fit = ofusym.fit(model, log | {"jobs": [0, 1, 2, 1, 0, 0]})
    assert dict(fit.estimate) == pytest.approx({"arrivals": 2 / 6, "service": 2 / 3}, rel=1e-5)
    lost = ofusym.fit(model, log | {"jobs": [0, 1, 3, 2, 1, 1]})
    assert "'jobs' does not move as the events say in 1 step, first from row 1" in " ".join(lost.warnings)
    with pytest.raises(ofusym.ModelError, match=r"(?s)row 1: the model has no event 'arive'.*'arrive'"):
        ofusym.fit(model, {"time": [0, 1], "event": ["", "arive"], "jobs": [0, 1]})


def test_the_densities_and_divergences_of_draws():
    rng, model, count = np.random.default_rng(0), ofusym.parse(DRAWS), 4000
    tries = rng.poisson(4, count)
    log = {"size": rng.lognormal(1, 0.5, count), "wait": rng.gamma(2, 0.5, count), "tries": tries}
    log |= {"wins": rng.binomial(tries, 0.3)}
    log["size"][::7] = np.nan

    def density(m, s, k, p):
        sizes, waits = stats.lognorm(s, scale=np.exp(m)), stats.gamma(k, scale=s)
        counts = stats.poisson(2 * k).logpmf(tries) + stats.binom(tries, p).logpmf(log["wins"])
        return np.nansum(sizes.logpdf(log["size"])) + (waits.logpdf(log["wait"]) + counts).sum()

    fit = ofusym.fit(model, log)
    best = np.array(list(fit.estimate.values()))
    assert fit.transitions == count
    assert fit.log_likelihood == pytest.approx(density(*best), rel=1e-10)
    system, other = compile_model(model), best * [1.1, 1.2, 0.9, 1.1]
    likelihood, table = Likelihood(system), read_log(system, log).records.table
    slopes = likelihood.sums(table, other[None])[0, 0, GRADIENT:][:4]
    assert slopes == pytest.approx(
        optimize.approx_fprime(other, lambda theta: -density(*theta), 1e-7), rel=1e-3
    )
    divergence = likelihood.sums(table, other[None], reference=best)[0, 0, LOSS]
    assert divergence == pytest.approx(density(*best) - density(*other), rel=0.15)
