"""Agents that are told a set point and the weather, on plants that are written without ofusym."""

import itertools
import math

import numpy as np
import pytest
from exporting.compiling import actions_of
from planning.test_feedback import OVEN, run_oven

import ofusym
from ofusym.planning.scheduling import planner

ROOM = """
state  temp = 17
input  outside
input  target in [16, 24] = 20
action heat in [0, 1]
param  loss in [0.1, 1]
param  power in [5, 15]
clock  euler(0.05)
d(temp) = (loss*(outside - temp) + power*heat)*dt + 0.2*dW
cost = (temp - target)^2
"""
UNBOUNDED = ROOM.replace("heat in [0, 1]", "heat")


def drive(agent, inputs, temp=17.0, seed=0):
    rng, temps = np.random.default_rng(seed), []
    for outside, target in inputs:
        heat = agent.act([temp], inputs=[outside, target])
        temps.append(temp + 0.05 * (0.3 * (outside - temp) + 9 * heat[0]) + 0.2 * 0.05**0.5 * rng.normal())
        agent.observe([temp], heat, [temp := temps[-1]])
    return np.array(temps)


@pytest.mark.parametrize(
    ("text", "name"), [(ROOM, "greedy"), (UNBOUNDED, "ofu")], ids=["scheduled", "linear"]
)
def test_it_learns_through_the_weather_and_follows_a_new_set_point(text, name, tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_MOST_NODES", (9, 9))
    agent = ofusym.Agent(ofusym.parse(text), agent=name)
    drive(agent, [(5 + 4 * (step // 100 % 2), 20) for step in range(1100)])
    assert agent.estimate == pytest.approx({"loss": 0.3, "power": 9}, rel=0.15)
    replans = agent.replans
    hotter, colder = (agent.act([20.0], inputs=[7, target]).item() for target in (23, 17))
    assert hotter >= 1 and colder <= 0 and agent.replans == replans
    agent.save(tmp_path / "agent")
    later = [(6.5, 22.3)] * 300
    temps = drive(agent, later)
    assert (drive(ofusym.Agent.load(tmp_path / "agent"), later) == temps).all()
    assert temps[100:].mean() == pytest.approx(22.3, abs=0.02) and agent.state == temps[-1]


def test_inputs_are_checked_and_hold_until_others_are_given():
    agent = ofusym.Agent(ofusym.parse(UNBOUNDED))
    for inputs, says in ((None, "no values yet"), ([1], "2 numbers"), ([np.nan, 20], "finite")):
        with pytest.raises(ofusym.ModelError, match=says):
            agent.act([17.0], inputs)
    assert agent.act([17.0], [5, 20]) == agent.act([17.0]) != agent.act([17.0], [5, 21])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_with_a_deadline_it_controls_through_a_sensor_and_saves_and_exports(tmp_path):
    agent, targets = ofusym.Agent(ofusym.parse(OVEN), deadline=0.002), np.repeat([40, 60, 35], 150)

    def observe(*step):
        agent.observe(*step)
        if next(counter) % 50 == 0:  # the simulated plant must not outrun the learner altogether
            assert agent.replans

    counter = itertools.count(1)
    probe, *_ = run_oven(agent.act, targets, [20] * 450, {250: -999.0, 260: np.nan}, observe)
    assert np.abs(probe.T - targets).reshape(3, -1)[1:, 90:].max() < 0.3
    assert agent.state[1] == pytest.approx(35, abs=0.3)
    agent.save(tmp_path / "agent")
    assert ofusym.Agent.load(tmp_path / "agent", deadline=math.inf).act([35.1]) == pytest.approx(
        agent.act([35.1])
    )

    agent.export(tmp_path / "controller.c")
    agent.reset()
    assert actions_of(tmp_path, [[21.0, 22.0]])[0] == pytest.approx(agent.act([21.0], [22.0]))
