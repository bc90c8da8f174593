"""Agents that learn in another process. Only the benchmarks judge milliseconds."""

import gc
import math
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from agents.test_faults import ROOM, drive, holds

import ofusym
from ofusym.agents import Strategy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODEL = ofusym.parse(ROOM)


def process_of(agent):
    return psutil.Process(agent._supervisor._process.pid)


def test_given_time_it_plays_and_saves_as_it_would_with_no_deadline(tmp_path):
    agent, plain = (ofusym.Agent(MODEL, agent="decaying-noise", deadline=d) for d in (100, None))
    false = {150: -999.0}
    assert agent.act([21.0]) == agent.act([21.0])
    with pytest.warns(UserWarning, match="set aside"):
        actions = drive(agent, 300, false=false)
    assert actions == drive(plain, 300, false=false)
    assert (agent.estimate, agent.interval, agent.set_aside) == (plain.estimate, plain.interval, 2)
    agent.save(tmp_path / "agent")
    loaded = ofusym.Agent.load(tmp_path / "agent", deadline=math.inf)
    assert drive(loaded, 300, seed=1) == drive(plain, 300, seed=1)
    worker = process_of(agent)
    del agent
    gc.collect()
    assert not worker.is_running()


def test_it_acts_while_the_learner_is_busy_has_failed_or_is_gone(tmp_path):
    def choose(situation):
        while (tmp_path / "busy").exists():
            time.sleep(0.01)
        if (tmp_path / "broken").exists():
            raise LookupError("no theta today")
        return situation.estimate

    agent = ofusym.Agent(MODEL, agent=Strategy("moody", choose), deadline=0.01)
    drive(agent, 500)
    replans, usual = agent.replans, agent.act([21.0])
    (tmp_path / "busy").touch()
    actions = drive(agent, 3000, false={2500: -999.0})
    assert actions[2501] < 1 == agent.act([-999.0])  # the false reading was not acted on
    (tmp_path / "busy").unlink()
    assert agent.events == 3498 and agent.replans > replans and holds(agent, 0.3, 6)

    (tmp_path / "broken").touch()
    with pytest.raises(LookupError, match="no theta today"):
        for seed in range(100):
            drive(agent, 1000, seed=seed)
            agent.save(tmp_path / "agent")
    process_of(agent).kill()
    with pytest.raises(RuntimeError, match="has ended"):
        agent.save(tmp_path / "agent")
    agent._supervisor._error = None
    assert np.isfinite(drive(agent, 10)).all() and agent.act([21.0]) == pytest.approx(usual, abs=0.2)
    assert ofusym.Agent.load(tmp_path / "agent", Strategy("moody", choose), math.inf).events > 3498


def test_a_script_ends_at_once_and_leaves_no_process_in_the_middle_of_a_plan():
    script = f"""
import time, ofusym.agents
slow = ofusym.agents.Strategy("slow", lambda now: time.sleep(100 * now.events) or now.estimate)
agent = ofusym.Agent(ofusym.parse({ROOM!r}), agent=slow, deadline=0.1)
agent.observe([20.0], agent.act([20.0]), [20.1])
agent.act([20.1])
print(agent._supervisor._process.pid)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "") and not psutil.pid_exists(int(done.stdout))


@pytest.mark.parametrize("deadline", [0, -1, "soon", math.nan])
def test_a_bad_deadline_is_refused(deadline):
    with pytest.raises(ofusym.ModelError, match="deadline"):
        ofusym.Agent(MODEL, deadline=deadline)
