import io
import json
import math
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ofusym
from ofusym.agents import Strategy

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / "benchmarks" / "models"
BENIGN, NONLINEAR = (ofusym.load(MODELS / f"{name}.ofu") for name in ("benign", "nonlinear"))


def drive(agent, steps, seed=0, drift=lambda x, u: -1.5 * x + u, noise=0.5):
    """A plant written without ofusym. Returns the actions played."""
    rng, x, actions = np.random.default_rng(seed), np.zeros(1), []
    for _ in range(steps):
        u = agent.act(x)
        moved = x + 0.1 * drift(x, u) + noise * math.sqrt(0.1) * rng.standard_normal(1)
        agent.observe(x, u, moved)
        x = moved
        actions.append(u.item())
    return actions


def test_it_plays_as_learn_does_and_never_reads_the_truth():
    run = ofusym.learn(BENIGN, horizon=100).agents.ofu.runs[0]
    agent = ofusym.Agent(
        ofusym.parse(BENIGN.source.text.replace("= 1.713", "").replace("= 0.787", "")), horizon=100
    )
    states, actions = run.trajectory.states, run.trajectory.actions
    for state, action, next_state in zip(states, actions, states[1:], strict=False):
        assert agent.act(state) == pytest.approx(action, abs=1e-5)
        agent.observe(state, action, next_state)
    assert agent.replans == run.replans


def test_it_learns_from_actions_and_steps_that_it_did_not_choose():
    agent, rng = (
        ofusym.Agent(ofusym.parse(BENIGN.source.text.replace("poisson(mean=", "euler("))),
        np.random.default_rng(0),
    )
    for x, u, dt in rng.uniform([-3, -1, 0.05], [3, 1, 0.4], (4000, 3)):
        agent.observe([x], [u], [x + dt * (-0.7 * x + 1.9 * u) + 0.5 * math.sqrt(dt) * rng.normal()], dt=dt)
    assert agent.estimate == pytest.approx({"k": 0.7, "b": 1.9}, abs=0.08)
    assert agent.interval.b[0] < 1.9 < agent.interval.b[1] and agent.contradiction is None


def test_bad_input_is_rejected_without_damage():
    harmed, spared = ofusym.Agent(BENIGN), ofusym.Agent(BENIGN)
    drive(harmed, 32), drive(spared, 32)
    for bad in ([np.nan], [np.inf], [1, 2], [], [[1]], ["a"], None, [[1], [1, 2]]):
        for position in range(3):
            with pytest.raises(ofusym.ModelError, match=("state", "action", "next_state")[position]):
                harmed.observe(*(bad if k == position else [0.1] for k in range(3)))
        with pytest.raises(ofusym.ModelError):
            harmed.act(bad)
    assert drive(harmed, 100) == drive(spared, 100)


@pytest.mark.parametrize(
    ("plant", "says"),
    [({"drift": lambda x, u: -6 * x + u}, "range of k"), ({"noise": 2}, "than its noise allows")],
)
def test_it_says_when_no_theta_explains_the_data(plant, says):
    agent = ofusym.Agent(BENIGN)
    with pytest.warns(UserWarning, match="contradict every theta"):
        actions = drive(agent, 3000, **plant)
    assert says in agent.contradiction and 0.5 <= agent.estimate.k <= 2
    assert np.abs(actions).max() <= 1 and agent.replans < 100 and not agent.changes


@pytest.mark.parametrize("steps", [0, 64, 150])
@pytest.mark.parametrize(
    ("model", "name"),
    [(BENIGN, "ofu"), (NONLINEAR, "thompson"), (BENIGN, "ofu-paper"), (BENIGN, "decaying-noise")],
)
def test_a_loaded_agent_continues_exactly(model, name, steps, tmp_path):
    agent = ofusym.Agent(model, seed=3, agent=name)
    drive(agent, steps)
    agent.save(tmp_path / "agent")
    loaded = ofusym.Agent.load(tmp_path / "agent")
    assert agent.estimate  # looking must change nothing
    assert drive(loaded, 300, seed=1) == drive(agent, 300, seed=1)
    assert (loaded.estimate, loaded.replans) == (agent.estimate, agent.replans)


def test_memory_does_not_grow_when_the_drift_is_affine(tmp_path):
    agent, sizes = ofusym.Agent(BENIGN), []
    for steps in (100, 4096):
        drive(agent, steps)
        agent.save(tmp_path / "agent")
        sizes.append((tmp_path / "agent").stat().st_size)
    assert sizes[1] < sizes[0] + 4000


def test_it_starts_from_a_log(tmp_path):
    ofusym.simulate(NONLINEAR, "random", horizon=3000, out=tmp_path / "log.csv")
    agent = ofusym.Agent(NONLINEAR, agent="ofu-biased", log=tmp_path / "log.csv")
    assert agent.estimate == pytest.approx({"a": 1.463, "w": 2.171}, rel=0.1)
    assert agent.act([0.5]) == pytest.approx(ofusym.solve(NONLINEAR).policy([0.5]), abs=0.05)


def test_a_custom_agent_is_named_in_its_file_but_not_stored(tmp_path):
    strategy = Strategy("mine", lambda situation: situation.estimate)
    ofusym.Agent(BENIGN, agent=strategy).save(tmp_path / "agent")
    with pytest.raises(ofusym.ModelError, match="custom agent 'mine'"):
        ofusym.Agent.load(tmp_path / "agent")
    assert ofusym.Agent.load(tmp_path / "agent", agent=strategy).events == 0


def test_damaged_foreign_and_future_files_are_refused(tmp_path):
    agent, path = ofusym.Agent(NONLINEAR), tmp_path / "agent"
    drive(agent, 50)
    agent.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())

    def with_array(name, array):
        file = io.BytesIO()
        np.savez(file, **{**arrays, name: array})
        return file.getvalue()

    future = json.dumps({**json.loads(arrays["header"].tobytes()), "version": 99}).encode()
    contents = [b"", whole[: len(whole) // 2], pickle.dumps(print), with_array("header", np.array([print]))]
    contents += [with_array(name, np.zeros((3, 2, 7))) for name in arrays]
    for content in [*contents, with_array("header", np.frombuffer(future, np.uint8))]:
        path.write_bytes(content)
        with pytest.raises(ofusym.ModelError, match=r"damaged|version 99"):
            ofusym.Agent.load(path)


@pytest.mark.parametrize("path", sorted((HERE / "format1").glob("*.npz")), ids=lambda path: path.stem)
def test_agents_saved_in_format_1_still_open_whole(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    agent = ofusym.Agent.load(path)
    assert agent.events == expected["events"]
    assert agent.estimate == pytest.approx(expected["estimate"], rel=1e-3, abs=1e-3)
    assert agent.act(expected["state"]) == pytest.approx(expected["action"], abs=1e-3)


def test_an_agent_of_format_1_keeps_its_euler_step_when_saved_again(tmp_path):
    ofusym.Agent.load(HERE / "format1" / "two_states.npz").save(tmp_path / "agent")
    assert ofusym.Agent.load(tmp_path / "agent").model.clock == "euler"


def test_fields_from_a_later_release_are_ignored(tmp_path):
    agent = ofusym.Agent(BENIGN)
    drive(agent, 50)
    agent.save(tmp_path / "agent")
    np.savez(tmp_path / "later.npz", **np.load(tmp_path / "agent"), **{"estimator.novelty": np.ones(3)})
    assert drive(ofusym.Agent.load(tmp_path / "later.npz"), 50) == drive(agent, 50)
