"""Agents on a queue, where a wrong belief can stop all events, and on a Hawkes process."""

from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.codegen import compile_model
from ofusym.estimation import filtered_history
from ofusym.planning import planner_for
from ofusym.planning.feedback.tracker import Tracked
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.streams import Schedule

QUEUE = Path(__file__).parents[2] / "benchmarks" / "models" / "reluctant.ofu"
MODELS = Path(__file__).parents[2] / "models"
HIDDEN = ofusym.parse((MODELS / "word_of_mouth.ofu").read_text("utf-8").replace("state  buzz", "hidden buzz"))


def _after_a_slow_job(name):
    agent = ofusym.Agent(ofusym.load(QUEUE), agent=name)
    agent.observe([0], [1], [1], outcomes={"arrive": 1}, dt=0.5)
    agent.observe([1], [0], [0], outcomes={"leave": 1}, dt=4.0)
    for wait in 2.0 ** np.arange(3, 9):
        agent.observe([0], [0], [0], outcomes={}, dt=wait)
    return agent


def test_ofu_admits_again_where_greedy_has_stopped(tmp_path):
    assert _after_a_slow_job("greedy").act([0]) == [0]
    (agent := _after_a_slow_job("ofu")).save(tmp_path / "agent")
    assert agent.act([0]) == ofusym.Agent.load(tmp_path / "agent").act([0]) == [1]
    with pytest.raises(ofusym.ModelError, match="needs its wait"):
        agent.observe([0], [1], [1], outcomes={"arrive": 1})
    with pytest.raises(ofusym.ModelError, match="did you mean 'arrive'"):
        agent.observe([0], [1], [1], outcomes={"arive": 1}, dt=1)


def test_an_experiment_counts_regret_in_time(tmp_path):
    model = ofusym.load(QUEUE)
    result = ofusym.learn(model, 500, ["ofu", "oracle"], workers=1, out=tmp_path / "out")
    ofu, oracle = (agent.runs[0] for agent in result.agents.values())
    assert result.gain == pytest.approx(1.6 * (1.2 * 1.2 - 1) / 2.8)
    assert oracle.expected_regret == pytest.approx(0, abs=1e-6)
    assert ofu.covered
    assert ofu.expected_regret < 0.2 * 500 * result.gain
    assert ofu.curve.times[-1] == 500
    assert "theorem's quantities" not in (tmp_path / "out" / "report.html").read_text("utf-8")
    with pytest.raises(ofusym.ModelError, match="only for Gaussian steps"):
        ofusym.learn(model, 500, "ofu-paper")


def _echoes(boost, sales, waits):
    """The excitation before each step, and after the last."""
    found = [0.0]
    for sale, wait in zip(sales, waits, strict=True):
        found.append(found[-1] * np.exp(-wait) + boost * sale)
    return np.array(found)


def test_a_controller_tracks_a_hidden_excitation_by_its_own_theta():
    """The policy is borrowed from a model whose best action depends on the state."""
    system, other = compile_model(HIDDEN), ofusym.load(MODELS / "bidding.ofu")
    policy = planner_for(compile_model(other)).solve(other.truth()).controller
    plant = EventPlant(system, HIDDEN.truth(), Schedule.checked(system, 1e4, 1, 0), 0)
    controller, tables = Tracked.of(system, np.array([1, 0.5]), policy), []
    for count in (70, 100):
        plant.accept(stretch := plant.preview(controller, 100), count)
        tables.append(stretch.records.table[:, :count])
    prices, sales, waits, _ = np.hstack(tables)
    assert prices.std() > 0.01
    assert prices == pytest.approx(policy(_echoes(0.5, sales, waits)[None, :-1])[0])


def test_an_agent_learns_a_hidden_excitation_and_forgets_in_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr(filtered_history, "MOST_RECORDS", 1024)
    monkeypatch.setattr(filtered_history, "SPARED_RECORDS", 256)
    system, boost = compile_model(HIDDEN), 0.6
    plant = EventPlant(system, np.array([1, boost]), Schedule.checked(system, 1e4, 1, 0), 0)
    _, sales, waits, _ = plant.preview(np.zeros((1, 1500)), 1500).records.table
    log = {"time": np.append(0, waits[:-50].cumsum()), "price": np.zeros(1451)}
    agent = ofusym.Agent(HIDDEN, agent="greedy", log=log)
    assert agent.interval.boost[0] < boost < agent.interval.boost[1] < agent.interval.boost[0] + 0.4
    agent.save(tmp_path / "agent")
    for each in (agent, loaded := ofusym.Agent.load(tmp_path / "agent")):
        for wait in waits[-50:]:
            each.observe([], [0.0], [], dt=wait)
    assert agent.state == loaded.state == pytest.approx(_echoes(boost, sales, waits)[-1], rel=0.2)
    with pytest.raises(ofusym.ModelError, match="cannot track hidden states"):
        agent.export(tmp_path / "controller.c")
