"""False readings and changing plants, on a room that is written without ofusym."""

import numpy as np
import pytest

import ofusym

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROOM = """
state temp = 17
action heat in [0, 1]
param loss in [0.1, 1]
param power in [2, 10]
clock euler(0.05)
d(temp) = (loss*(8 - temp) + power*heat)*dt + 0.5*dW
reward = exp(-(temp - 21)^2) - 0.2*heat^2
"""
UNKNOWN_NOISE = ROOM.replace("euler", "fixed").replace("0.5*dW", "s*dW\nparam s in [0.01, 3]")


def drive(agent, steps, loss=0.3, power=6, noise=0.5, false=None, seed=0):
    rng, temp, seen, actions = np.random.default_rng(seed), 21.0, 21.0, []
    for step in range(steps):
        actions.append(agent.act([seen])[0])
        temp += 0.05 * (loss * (8 - temp) + power * actions[-1]) + noise * 0.05**0.5 * rng.standard_normal()
        before, seen = seen, (false or {}).get(step, temp)
        agent.observe([before], actions[-1:], [seen])
    return actions


def holds(agent, loss, power):
    return (
        agent.interval.loss[0] < loss < agent.interval.loss[1]
        and agent.interval.power[0] < power < agent.interval.power[1]
    )


@pytest.mark.parametrize("text", [ROOM, UNKNOWN_NOISE], ids=["known", "unknown"])
def test_false_and_stuck_readings_are_set_aside(text):
    agent = ofusym.Agent(ofusym.parse(text))
    actions = drive(
        agent, 2000, false={0: -999.0, 500: 85.0, 900: 23.0, **dict.fromkeys(range(1200, 1500), 0.0)}
    )
    assert (agent.set_aside, agent.events, agent.changes) == (307, 1693, ())
    assert holds(agent, 0.3, 6) and agent.contradiction is None
    assert 0.3 < actions[501] < 0.9


@pytest.mark.parametrize(("loss", "power"), [(0.4, 6), (0.9, 2.5)], ids=["slight", "abrupt"])
def test_a_change_is_found_soon_and_learned_again(loss, power, tmp_path):
    agent = ofusym.Agent(ofusym.parse(ROOM.replace("0.5*dW", "0.2*dW")))
    drive(agent, 5000, noise=0.2)
    drive(agent, 70, loss, power, noise=0.2, seed=1)
    agent.save(tmp_path / "agent")
    loaded = ofusym.Agent.load(tmp_path / "agent")
    assert drive(agent, 1500, loss, power, 0.2, seed=2) == drive(loaded, 1500, loss, power, 0.2, seed=2)
    assert len(agent.changes) == 1 and 5000 <= agent.changes[0] < 5400 and loaded.changes == agent.changes
    assert holds(agent, loss, power) and agent.events + agent.set_aside == 6570


def test_understated_noise_is_neither_false_nor_a_change():
    agent = ofusym.Agent(ofusym.parse(ROOM.replace("0.5*dW", "0.02*dW")))
    drive(agent, 3000)
    assert agent.set_aside < 150 and "than its noise allows" in agent.contradiction
    assert agent.estimate == pytest.approx({"loss": 0.3, "power": 6}, rel=0.15) and not agent.changes


def test_a_step_at_which_only_the_estimate_is_undefined_refutes_it():
    lines = "state x in [1, 4] = 2", "action u in [0, 2]", "param c in [0, 10] = 0.5", "clock euler(0.1)"
    model = ofusym.parse(
        "\n".join([*lines, "d(x) = (u - sqrt(x - c))*dt + 0.2*dW", "cost = (x - 2)^2 + 0.1*u^2"])
    )
    run = ofusym.learn(model, horizon=500).agents.ofu.runs[0]
    assert run.covered and run.estimate.c == pytest.approx(0.5, abs=0.1)


def test_a_misfit_is_reported_for_as_long_as_it_lasts(tmp_path):
    agent, rng, temp = ofusym.Agent(ofusym.parse(ROOM)), np.random.default_rng(0), 21.0
    draws, reports = rng.standard_normal(25_000), []
    for step in range(25_000):
        heat, echo = agent.act([temp])[0], 0.15 if 4096 <= step < 16_384 else 0.0
        gust = draws[step] + echo * draws[step - 4]
        before, temp = temp, temp + 0.05 * (0.3 * (8 - temp) + 6 * heat) + 0.5 * 0.05**0.5 * gust
        agent.observe([before], [heat], [temp])
        if step == 10_000:
            agent.save(tmp_path / "agent")
            agent = ofusym.Agent.load(tmp_path / "agent")
        if step % 2048 == 0:
            reports.append(agent.contradiction)
    assert [bool(report) for report in reports] == [False] * 4 + [True] * 6 + [False] * 3
    assert "at lag 4" in reports[4] and not agent.changes


def test_a_plant_with_less_noise_than_its_model_is_no_misfit():
    agent = ofusym.Agent(ofusym.parse(ROOM))
    drive(agent, 1100, noise=0.0)
    assert agent.contradiction is None
