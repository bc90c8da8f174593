"""The generated filter's likelihood against filters written out in NumPy and SciPy."""

import numpy as np
import pytest
from filtering import kalman
from scipy.integrate import solve_ivp

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, LOSS
from ofusym.runtime.records import Records

ROWS = 150
MIXED = """
state  air
hidden wall ~ normal(first, 0.5)
hidden load ~ normal(0, 1)
sensor probe ~ normal(wall + 0.5*air, sv)
input  outside interpolated
action heat
param  k in [0.1, 10] = 2
param  first in [-5, 5] = 1
param  sv in [0, 1] = 0.2
clock  fixed(0.5)
d(air)  = (k*(wall - air) + heat + load)*dt + 0.3*dW1
d(wall) = (air + outside - 2*wall)*dt + 0.2*dW2
next(load) = 0.9*load + 0.1*wall + 0.4*dW2
"""
PENDULUM = """
hidden angle
hidden speed
sensor seen ~ normal(angle, sv)
action push
param  pull in [1, 20] = 6
param  sv in [0.01, 1] = 0.05
clock  {}(0.2)
d(angle) = speed*dt
d(speed) = (push - pull*sin(angle) - 0.3*speed)*dt + 0.4*dW
"""


def records_of(system, visible, actions, durations):
    return Records.of(system.rows, visible[:, :-1], actions[:, :-1], visible[:, 1:], durations)


def log_likelihood(likelihood, records, theta):
    sums = likelihood.sums(records.table, theta[None])[0, 0]
    return -sums[LOSS] - 0.5 * np.log(2 * np.pi) * sums[COUNT]


@pytest.fixture(scope="module")
def mixed():
    rng, system = np.random.default_rng(0), compile_model(ofusym.parse(MIXED))
    visible, actions = rng.normal(size=(3, ROWS)), rng.normal(size=(1, ROWS))
    visible[0, 0], visible[0, 5::7], visible[1, 2::3] = 0.0, np.nan, np.nan
    return Likelihood(system), records_of(system, visible, actions, 0.5), visible, actions[0]


def test_a_linear_filter_is_exact_with_seen_held_and_missing_states_and_ramps(mixed):
    likelihood, records, visible, heat = mixed
    # The variables are air, wall, load, its next value, outside, its slope, and heat.
    slopes, noise = np.zeros((7, 7)), np.zeros((7, 2))
    slopes[0, [0, 1, 2, 6]], slopes[1, [0, 1, 4]], slopes[4, 5] = (-2, 2, 1, 1), (1, -2, 1), 1
    noise[0, 0], noise[[1, 3], 1] = 0.3, (0.2, 0.4)
    matrix, added = kalman.discretised(slopes, noise @ noise.T, 0.5)
    opening, kept = np.vstack([np.eye(3), [0, 0.1, 0.9], np.zeros((3, 3))]), [0, 1, 3]

    def predict(k, mean, covariance):
        given = [visible[2, k], (visible[2, k + 1] - visible[2, k]) / 0.5, heat[k]]
        step = (matrix @ opening)[kept]
        return step @ mean + matrix[kept, 4:] @ given, step @ covariance @ step.T + added[kept][:, kept], step

    sights = np.array([[1, 0, 0], [0.5, 1, 0]])
    expected = kalman.filtered(
        np.array([0, 1, 0]), np.diag([0, 0.25, 1]), visible[:2].T, sights, [0, 0.2], predict
    )
    assert log_likelihood(likelihood, records, np.array([2, 1, 0.2])) == pytest.approx(expected[0], rel=1e-11)


def test_slopes_divergences_and_carries_agree_with_plain_losses(mixed):
    likelihood, records, *_ = mixed
    table, theta, steps = records.table, np.array([2, 1, 0.2]), 1e-5 * np.eye(3)
    whole = likelihood.sums(table, theta[None])
    losses = likelihood.sums(table, np.vstack([theta + steps, theta - steps]), slopes=False)[:, 0, LOSS]
    at = likelihood.expansion(whole[0, 0])
    np.testing.assert_allclose(at.gradient, (losses[:3] - losses[3:]) / 2e-5, rtol=1e-4)
    carry = likelihood.start(theta[None])
    first = likelihood.sums(table, theta[None], range(70), carry=carry, slopes=False)
    rest = likelihood.sums(table, theta[None], range(70, ROWS - 1), carry=carry)
    np.testing.assert_allclose(rest + likelihood.sums(table, theta[None], range(70)), whole, rtol=1e-10)
    assert first[0, 0, LOSS] + rest[0, 0, LOSS] == pytest.approx(at.loss)
    divergences = likelihood.sums(table, theta + 10 * steps, reference=theta)[:, 0, LOSS]
    np.testing.assert_allclose(divergences, at.rise(10 * steps), rtol=2e-3)


@pytest.mark.parametrize("clock", ["fixed", "euler"])
def test_the_extended_filter_at_irregular_times_from_an_unknown_start(clock):
    rng, system = np.random.default_rng(1), compile_model(ofusym.parse(PENDULUM.format(clock)))
    waits, push = rng.uniform(0.05, 0.4, 60), rng.normal(size=61)
    seen = np.sin(2 * np.append(0, waits.cumsum()) + 1) + 0.05 * rng.normal(size=61)

    def linearised(mean, k):
        drift = np.array([mean[1], push[k] - 6 * np.sin(mean[0]) - 0.3 * mean[1]])
        return drift, np.array([[0, 1], [-6 * np.cos(mean[0]), -0.3]])

    def rates(_, moments, k):
        drift, slopes = linearised(moments, k)
        pull = slopes @ moments[2:].reshape(2, 2)
        return [*drift, *(pull + pull.T + np.diag([0, 0.16])).ravel()]

    def predict(k, mean, covariance):
        if clock == "fixed":
            end = solve_ivp(
                rates, (0, waits[k]), [*mean, *covariance.ravel()], args=(k,), rtol=1e-10, atol=1e-12
            ).y[:, -1]
            return end[:2], end[2:].reshape(2, 2), np.eye(2)
        drift, slopes = linearised(mean, k)
        step = np.eye(2) + waits[k] * slopes
        return mean + waits[k] * drift, step @ covariance @ step.T + np.diag([0, 0.16 * waits[k]]), step

    start = np.full(2, abs(seen[0])), 1e6 * np.eye(2)
    expected = kalman.filtered(*start, seen[:, None], np.eye(2)[:1], [0.05], predict, skipped=2)[0]
    records = records_of(system, seen[None], push[None], waits)
    assert log_likelihood(Likelihood(system), records, np.array([6, 0.05])) == pytest.approx(
        expected, abs=0.01
    )


def test_an_interpreted_filter_gives_the_same_sums(monkeypatch):
    rng, theta, text = np.random.default_rng(2), np.array([[6, 0.05]]), PENDULUM.format("fixed")
    compiled = compile_model(ofusym.parse(text))
    table = records_of(compiled, *0.1 * rng.normal(size=(2, 1, 30)), 0.2).table
    expected = Likelihood(compiled).sums(table, theta)
    monkeypatch.setattr("ofusym.codegen.recorder.MOST_COMPILED_OPERATIONS", 0)
    np.testing.assert_allclose(
        Likelihood(compile_model(ofusym.parse(text))).sums(table, theta), expected, rtol=1e-3
    )


@pytest.mark.parametrize(("wall", "fold"), [("clipped", lambda x: x.clip(0)), ("mirrored", np.abs)])
def test_a_hidden_state_meets_its_wall_with_the_right_mean_and_variance(wall, fold):
    text = f"hidden x in [0, inf] {wall} = 1\nnext(x) = x - 0.8 + dW\nsensor y ~ normal(x, 0.1)"
    system = compile_model(ofusym.parse(text))
    table = records_of(system, np.array([[1.0, 0.0]]), np.empty((0, 2)), 1.0).table
    trace = Likelihood(system).steps.trace(table, np.empty(0))
    states = fold(0.2 + np.random.default_rng(0).normal(size=10**5))
    assert trace.means[0, 1] == pytest.approx(states.mean(), rel=0.05)
    assert trace.variances[0, 1] == pytest.approx(states.var() + 0.01, rel=0.15)
