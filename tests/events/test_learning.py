"""Agents on a queue, where a wrong belief can stop all events."""

from pathlib import Path

import numpy as np
import pytest

import ofusym

QUEUE = Path(__file__).parents[2] / "benchmarks" / "models" / "reluctant.ofu"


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
