import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import ofusym
from ofusym.agents import Strategy
from ofusym.experiments import crew

SCRIPT = """
import os, pathlib, signal, sys, time
import ofusym
from ofusym.agents import Strategy
from ofusym.experiments import crew

crew._SETTLED_SECONDS, crew._START_SECONDS = 0, 1e-9
os.environ["PARENT"] = str(os.getpid())
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"

def choose(situation):
    if os.environ["PARENT"] != str(os.getpid()):
        pathlib.Path("busy").touch()
        time.sleep(600)
    return situation.estimate

print("started", flush=True)
ofusym.learn(ofusym.load(sys.argv[1]), 5, Strategy("slow", choose), runs=4, workers=2, out="out",
             progress=lambda done: pathlib.Path("busy").exists() or time.sleep(0.3))
"""


def workers_alive():
    children = (child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children())
    return sum("ofusym.experiments.worker" in " ".join(line) for line in children)


@pytest.fixture
def elsewhere(room, monkeypatch, tmp_path):
    """Run an experiment in which a worker is sure to take part, and to call `act` at each re-plan."""
    monkeypatch.setattr(crew, "_SETTLED_SECONDS", 0)
    monkeypatch.setattr(crew, "_START_SECONDS", 1e-9)
    parent, marker, shares = os.getpid(), tmp_path / "a worker ran", []

    def wait_for_a_worker(share):
        shares.append(share)
        while len(shares) > 2 and workers_alive() and not marker.exists():
            time.sleep(0.02)

    def run(act, workers=2):
        def choose(situation):
            if os.getpid() != parent:
                marker.touch()
                act()
            return situation.belief.posterior_sample(situation.rng)

        agents = [Strategy("mine", choose), "ofu"]
        result = ofusym.learn(room, 5, agents, runs=3, workers=workers, progress=wait_for_a_worker)
        assert marker.exists() == (workers > 1)
        return result, shares

    return run


def test_workers_give_the_serial_result_even_if_a_strategy_prints(elsewhere, bits):
    serial, _ = elsewhere(lambda: None, workers=1)
    parallel, shares = elsewhere(lambda: print("noise"))
    assert bits(parallel) == bits(serial)
    assert shares[-1] == 1 and len(set(shares)) > 8
    assert not workers_alive()


def test_a_worker_that_dies_is_named(elsewhere):
    with pytest.raises(
        ofusym.ModelError, match=r"a worker process died during run \d of mine \(exit status 7"
    ):
        elsewhere(lambda: os._exit(7))
    assert not workers_alive()


def test_a_run_that_raises_in_a_worker_is_tried_again_here(elsewhere, bits):
    serial, _ = elsewhere(lambda: None, workers=1)
    assert bits(elsewhere(lambda: 1 / 0)[0]) == bits(serial)


def test_a_strategy_that_cannot_be_pickled_runs_here(room, monkeypatch):
    monkeypatch.setattr(crew, "_SETTLED_SECONDS", 0)
    monkeypatch.setattr(crew, "_START_SECONDS", 1e-9)
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="one core is used"):
        result = ofusym.learn(room, 5, Strategy("locked", lambda s: lock and s.estimate), runs=2, workers=2)
    assert len(result.agents.locked.runs) == 2


def test_one_run_starts_no_process(room, monkeypatch):
    monkeypatch.setattr(crew, "_SETTLED_SECONDS", 0)
    monkeypatch.setattr(crew, "Worker", None)
    assert ofusym.learn(room, 5, workers=8).agents.ofu.runs[0].events > 0


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_an_unguarded_script_that_is_stopped_keeps_its_runs_and_leaves_no_process(
    room_file, tmp_path, ending
):
    (tmp_path / "script.py").write_text(SCRIPT)
    line = [sys.executable, "script.py", room_file]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as script:
        try:
            while len(list(tmp_path.glob("out/runs/slow/?.json"))) < 3:
                assert script.poll() is None, script.stderr.read()
                time.sleep(0.05)
            assert len(psutil.Process(script.pid).children()) == 1
            script.send_signal(getattr(signal, ending))
            # The worker holds the script's stderr, so this returns only once both have ended.
            output, _ = script.communicate(timeout=100)
        finally:
            script.kill()
    assert output.split() == [b"started"]
    assert len(ofusym.read_experiment(tmp_path / "out").agents.slow.runs) == 3
