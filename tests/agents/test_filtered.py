"""Agents that see a lagging, noisy probe, on a heater that is written without ofusym."""

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation import filtered_history
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.online import estimator_for
from ofusym.runtime.records import Records

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXT = """
hidden air
hidden probe
action heat
input  outside = 0
param  loss in [0.05, 1] = 0.3
param  power in [1, 10] = 6
clock  euler(0.1)
d(air) = (power*heat + loss*(outside - air))*dt + 0.2*dW
d(probe) = 2*(air - probe)*dt
sensor y ~ normal(probe, 0.05)
cost = (air - 20)^2 + 0.3*heat^2
"""
MODEL = ofusym.parse(TEXT)


class Heater:
    def __init__(self, seed=0, loss=0.3, power=6):
        self.rng, self.loss, self.power = np.random.default_rng(seed), loss, power
        self.air = self.probe = self.reading = 15.0

    def step(self, heat):
        shocks = self.rng.standard_normal(2)
        change = 0.1 * (self.power * heat - self.loss * self.air) + 0.2 * 0.1**0.5 * shocks[0]
        self.air, self.probe = self.air + change, self.probe + 0.2 * (self.air - self.probe)
        self.reading = self.probe + 0.05 * shocks[1]

    def drive(self, agent, steps, false=None):
        actions = []
        for step in range(steps):
            actions.append(agent.act([before := self.reading])[0])
            self.step(actions[-1])
            self.reading = (false or {}).get(step, self.reading)
            agent.observe([before], actions[-1:], [self.reading])
        return actions

    def is_known_to(self, agent):
        (low, high), (least, most) = agent.interval.values()
        return low < self.loss < high < 2 * low and least < self.power < most


def test_false_stuck_and_missing_readings_and_a_jump_do_no_lasting_harm():
    agent, plant = ofusym.Agent(MODEL, agent="greedy"), Heater()
    false = {5: 85.0, 100: -999.0, **dict.fromkeys(range(200, 250), 0.0), 300: np.nan, 301: np.nan}
    actions = plant.drive(agent, 600, false)
    assert (agent.set_aside, agent.events) == (52, 548) and np.ptp(actions[50:200]) < 1
    plant.air -= 8
    plant.drive(agent, 300)
    assert agent.set_aside < 65 and not agent.changes and agent.contradiction is None
    assert plant.is_known_to(agent) and agent.state == pytest.approx([plant.air, plant.probe], abs=0.3)


def test_a_false_first_reading_which_nothing_can_judge_is_got_over():
    agent, plant = ofusym.Agent(MODEL, agent="greedy"), Heater()
    plant.reading = 40.0
    plant.drive(agent, 300)
    assert agent.set_aside == 4 and plant.is_known_to(agent) and not agent.changes


def test_a_change_is_found_through_the_filter_even_across_a_save(tmp_path):
    agent, plant, twin = ofusym.Agent(MODEL, agent="greedy"), Heater(), Heater(seed=1, loss=0.5)
    plant.drive(agent, 1000)
    plant.loss = 0.5
    plant.drive(agent, 40)
    agent.save(tmp_path / "agent")
    loaded = ofusym.Agent.load(tmp_path / "agent")
    vars(twin).update(vars(plant), rng=twin.rng)
    plant.rng = np.random.default_rng(1)
    assert plant.drive(agent, 400) == twin.drive(loaded, 400)
    assert len(agent.changes) == 1 and 1000 <= agent.changes[0] < 1300 and loaded.changes == agent.changes
    assert agent.interval.loss[0] < 0.5 < agent.interval.loss[1]


def kalman_loss(readings, heats, loss, power):
    """From the third reading on, with a start that is as good as unknown."""
    move, noise = np.array([[1 - 0.1 * loss, 0], [0.2, 0.8]]), np.diag([0.004, 0])
    mean, spread, total = np.zeros(2), 1e8 * np.eye(2), 0.0
    for step, (reading, heat) in enumerate(zip(readings, [*heats, 0], strict=True)):
        error, variance = reading - mean[1], spread[1, 1] + 0.05**2
        total += 0.5 * (error**2 / variance + np.log(variance)) if step >= 2 else 0.0
        gain = spread[:, 1] / variance
        mean = move @ (mean + gain * error) + [0.1 * power * heat, 0]
        spread = move @ (spread - variance * np.outer(gain, gain)) @ move.T + noise
    return total


def test_the_loss_is_the_kalman_filter_s_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(filtered_history, "MOST_RECORDS", 2048)
    monkeypatch.setattr(filtered_history, "SPARED_RECORDS", 256)
    system, plant = compile_model(MODEL), Heater()
    heats, readings = np.repeat(plant.rng.uniform(0.5, 1.5, 12), 1000), [plant.reading]
    for heat in heats:
        plant.step(heat)
        readings.append(plant.reading)
    seen = np.array([readings, np.zeros(len(readings))])
    estimator, loaded = (estimator_for(Likelihood(system), 0.05, (0, 0)) for _ in range(2))
    estimator.study(Records.of(system.rows, seen[:, :-1], heats, seen[:, 1:], 0.1))
    loaded.restore(arrays := estimator.arrays())
    assert sum(array.size for array in arrays.values()) < 4 * len(heats)
    region = loaded.belief().likelihood_set
    assert region.contains(np.array([0.3, 6]))
    for theta in ([0.3, 6], *region.members(2, plant.rng)):
        assert region.loss.value(np.array(theta)) == pytest.approx(
            kalman_loss(readings, heats, *theta), abs=1
        )


def test_regret_is_against_the_oracle_on_the_same_noise_and_inputs(tmp_path):
    weather = {"outside": 5 * np.sin(np.arange(301) / 20)}
    result = ofusym.learn(MODEL, agent=["greedy", "oracle"], runs=2, inputs=weather, workers=1, out=tmp_path)
    assert result.paired and result.horizon == pytest.approx(30) and result.agents.greedy.coverage == 1
    assert abs(result.agents.oracle.regret.worst) < 1e-6 * result.agents.greedy.regret.median
    best = ofusym.simulate(MODEL, inputs=weather, record=True).runs[0].trajectory
    run = result.agents.greedy.runs[0]
    assert run.regret == pytest.approx(0.1 * (best.rewards - run.trajectory.rewards).sum())
    assert ofusym.read_experiment(tmp_path).inputs.transitions == 301
    assert "Sensors" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(ofusym.ModelError, match="log of inputs differs"):
        ofusym.learn(MODEL, result.horizon, out=tmp_path)
    with pytest.raises(ofusym.ModelError, match="needs every state to be seen"):
        ofusym.learn(MODEL, agent="ofu-paper")
