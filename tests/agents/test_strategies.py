"""What a custom strategy may use: scores, noise on the actions, surprise and the horizon."""

import math
from pathlib import Path

import numpy as np
import pytest
from agents import test_filtered, test_inputs
from agents.test_agent import BENIGN, drive
from events.test_learning import HIDDEN, QUEUE
from planning.test_limits import DISPATCH

import ofusym
from ofusym.agents import Choice, Strategy, Watch
from ofusym.agents.strategy import SURPRISE
from ofusym.codegen import compile_model
from ofusym.planning.scheduling import planner
from ofusym.runtime.records import Records
from ofusym.simulation.plant import Plant
from ofusym.simulation.streams import Schedule

REGULATOR = ofusym.load(Path(__file__).parents[1] / "planning" / "models" / "lq1_eps1.ofu")


def spy(situations):
    return Strategy("spy", lambda situation: situations.append(situation) or situation.estimate)


def first_situation(model, state):
    ofusym.Agent(model, agent=spy(situations := [])).act(state)
    return situations[0]


def loss_of(situation, believed, true):
    """In unit time."""
    plan, best = (situation.plan(np.array(theta, float)) for theta in (believed, true))
    return best.gain - situation.score(plan, best.theta)


def test_a_regulator_s_score_is_its_closed_form():
    situation = first_situation(REGULATOR, [0.0])

    def gain(believed, k):
        p = max(np.roots([1, 0.5 - 1 - 0.5 * believed**2, -0.5]))
        feedback = believed * p / (0.5 + p)
        return -(1 + 0.5 * feedback**2) * 0.25 / (1 - (k - feedback) ** 2)

    for believed, k in (0.8, 1.2), (1.5, 0.6), (1.19, 1.2), (1.0, 1.0):
        assert loss_of(situation, [believed], [k]) == pytest.approx(gain(k, k) - gain(believed, k), rel=0.1)
    assert situation.score(situation.plan(np.array([0.5])), [1.5]) == -math.inf
    assert math.isnan(situation.score(situation.plan(np.array([0.5])), [math.nan]))


def test_a_queue_s_score_is_that_of_its_stationary_law():
    situation, arrivals, service = first_situation(ofusym.load(QUEUE), [0]), 1.6, 1.2

    def gain(room):
        shares = (arrivals / service) ** (jobs := np.arange(room + 1))
        return np.average(1.2 * arrivals * (jobs < room) - jobs, weights=shares)

    for believed in [0.5, 3.0], [1.6, 0.3]:  # the second shuts the queue for good
        room = situation.plan(np.array(believed)).controller(np.arange(9.0)[None]).argmin()
        assert room != 1
        assert loss_of(situation, believed, [arrivals, service]) == pytest.approx(
            gain(1) - gain(room), rel=0.1
        )


def test_the_score_with_a_hidden_excitation_is_that_of_a_constant_price():
    prices = np.linspace(0, 3, 3001)
    gains = prices * np.exp(-prices) / (1 - 0.8 * np.exp(-prices))
    loss = loss_of(first_situation(HIDDEN, []), [1, 0], [1, 0.8])
    assert loss == pytest.approx(gains.max() - np.interp(1, prices, gains), rel=0.1)


@pytest.mark.parametrize(
    ("text", "believed", "true"),
    [
        (BENIGN.source.text, [2, 0.3], [0.6, 1.8]),
        (test_filtered.TEXT, [0.33, 5.5], [0.3, 6]),
        (test_filtered.TEXT.replace("action heat", "action heat in [0, 1.2]"), [0.33, 5.5], [0.3, 6]),
        (test_inputs.ROOM.replace("input  outside", "input outside = 5"), [0.15, 14], [0.3, 7]),
    ],
    ids=["grid", "filter", "predictive", "schedule"],
)
def test_a_score_is_what_a_long_run_loses(text, believed, true, monkeypatch):
    monkeypatch.setattr(planner, "_MOST_NODES", (9, 9))
    situation = first_situation(ofusym.parse(text), [0.0])
    system, theta = situation.system, np.array(true, float)
    plant = Plant(system, theta, Schedule.checked(system, None, 1, 7), 0)
    earned, best = (
        plant.preview(situation.plan(np.array(own, float)).controller, 50_000).rewards[1000:].mean()
        for own in (believed, true)
    )
    assert loss_of(situation, believed, true) == pytest.approx(best - earned, rel=0.1)


def jittery(noise, theta=None):
    """It makes one plan."""
    return Strategy("jittery", lambda now: Choice(now.estimate if theta is None else theta, noise, Watch()))


def actions_at(model, strategy, state, steps=2000, **step):
    agent, actions = ofusym.Agent(model, agent=strategy), []
    for _ in range(steps):
        actions.append(agent.act(state))
        agent.observe(state, actions[-1], state, **step)
    return np.array(actions)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_noise_has_its_level_and_keeps_to_ranges_sets_and_limits():
    [[plain]] = actions_at(BENIGN, jittery(0.0), [0.5], 1)
    slight, wild = (actions_at(BENIGN, jittery(level), [0.5])[:, 0] - plain for level in (0.1, 5.0))
    assert slight.std() == pytest.approx(0.1, rel=0.05) and abs(slight.mean()) < 0.01
    assert abs(np.corrcoef(slight[1:], slight[:-1])[0, 1]) < 0.08
    assert (wild.min() + plain, wild.max() + plain) == pytest.approx((-1, 1))

    admitted = actions_at(ofusym.load(QUEUE), jittery(0.4), [50], 1000, outcomes={}, dt=0)
    assert set(admitted[:, 0]) == {0, 1} and admitted.mean() == pytest.approx(0.4 / 2, abs=0.04)

    powers = actions_at(ofusym.parse(DISPATCH), jittery([10, 0, 0]), [150.0], 200)
    assert powers.sum(axis=1).min() == pytest.approx(150, abs=1e-9) and powers[:, 0].std() > 5


@pytest.mark.parametrize("noise", [-0.1, math.nan, math.inf, [0.1, 0.1]])
def test_bad_noise_is_refused(noise):
    with pytest.raises(ofusym.ModelError, match="'jittery' chose the noise"):
        ofusym.Agent(BENIGN, agent=jittery(noise)).act([0.0])


def test_noise_is_the_same_in_learn_and_by_hand_and_is_not_exported(tmp_path):
    run = ofusym.learn(BENIGN, 30, "decaying-noise").agents["decaying-noise"].runs[0]
    agent, states = ofusym.Agent(BENIGN, agent="decaying-noise"), run.trajectory.states
    for state, action, next_state in zip(states, run.trajectory.actions, states[1:], strict=False):
        assert agent.act(state) == agent.act(state) == pytest.approx(action, abs=1e-5)
        agent.observe(state, action, next_state)
    for noise in 0.0, 0.5:
        ofusym.Agent(BENIGN, agent=jittery(noise)).export(tmp_path / f"{noise}.csv")
    assert (tmp_path / "0.0.csv").read_bytes() == (tmp_path / "0.5.csv").read_bytes()


def test_a_filter_knows_of_the_noise_in_learn_by_hand_and_after_a_save(tmp_path):
    model, strategy = test_filtered.MODEL, jittery(0.5, np.array([0.3, 6]))
    run = ofusym.learn(model, 30, strategy).agents.jittery.runs[0].trajectory
    agent, system = ofusym.Agent(model, agent=strategy), compile_model(model)
    plant = Plant(system, model.truth(), Schedule.checked(system, 30, 1, 0), 0)
    readings = plant.preview(run.actions.T, 300).records.states[:1].T
    for step, (seen, action, after) in enumerate(zip(readings, run.actions, readings[1:], strict=False)):
        if step == 200:
            agent.save(tmp_path / "agent")
            agent = ofusym.Agent.load(tmp_path / "agent", strategy)
        assert agent.act(seen) == pytest.approx(action, abs=1e-6)
        agent.observe(seen, action, after)
    assert run.actions[100:].std() > 0.5


def test_a_surprise_ends_an_episode_on_a_changed_plant_and_seldom_by_chance():
    """From a fit to 100 steps of x' = k x + u + noise, whose prior pulls next to nothing."""
    estimator = ofusym.Agent(REGULATOR, agent="greedy")._supervisor.learner.estimator
    rows, rng = estimator.likelihood.system.rows, np.random.default_rng(0)

    def records(k, count):
        x = rng.standard_normal((1, count))
        return Records.of(rows, x, 0 * x, k * x + 0.5 * rng.standard_normal((1, count)), 1.0)

    def steps_until_surprised(k):
        own = estimator.successor()
        for steps, watch in (records(1.0, 100), Watch()), (records(k, 3**7), Watch(surprise=SURPRISE)):
            own.begin(own.belief(), watch)
            taken = own.observe(steps)
        return taken if own.is_due else math.inf

    assert max(steps_until_surprised(1.5) for _ in range(20)) <= 81
    assert np.isfinite([steps_until_surprised(1.0) for _ in range(500)]).mean() < 0.01


def test_the_horizon_counts_down_in_model_time_and_is_saved(tmp_path):
    strategy = Strategy("spy", spy(seen := []).choose, replan=lambda now, _: Watch(events=now.events + 10))
    drive(agent := ofusym.Agent(BENIGN, agent=strategy, horizon=5), 25)
    agent.save(tmp_path / "agent")
    drive(ofusym.Agent.load(tmp_path / "agent", strategy), 50)
    drive(ofusym.Agent.load(tmp_path / "agent", strategy, horizon=9), 10)
    assert [now.horizon for now in seen] == pytest.approx([5, 4, 3, 2, 1, 0, 1, 2, 8.5], abs=1e-9)
    seen.clear()
    ofusym.learn(REGULATOR, 25, strategy)
    assert [now.horizon for now in seen] == [25, 15, 5]
    assert first_situation(BENIGN, [0.0]).horizon == math.inf


@pytest.mark.parametrize("horizon", [0, -1, "long", math.nan, -math.inf])
def test_a_bad_horizon_is_refused(horizon):
    with pytest.raises(ofusym.ModelError, match="horizon"):
        ofusym.Agent(BENIGN, horizon=horizon)
