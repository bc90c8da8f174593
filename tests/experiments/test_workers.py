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
from ofusym.experiments import pool

SCRIPT = """
import gc, os, pathlib, signal, sys, time
gc.disable()
import ofusym
from ofusym.agents import Strategy
from ofusym.experiments import pool

pool._SETTLED_SECONDS, pool._START_SECONDS = 0, 1e-9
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


def workers_alive(parent=None):
    children = (child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process(parent).children())
    return sum("popen_loky" in " ".join(line) for line in children)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(pool, "_SETTLED_SECONDS", 0)
    monkeypatch.setattr(pool, "_START_SECONDS", 1e-9)


@pytest.fixture
def elsewhere(room, eager, tmp_path):
    """Run an experiment in which a worker is sure to take part, and to call `act` at each re-plan."""
    parent, marker, shares = os.getpid(), tmp_path / "a worker ran", []

    def wait_for_a_worker(share):
        shares.append(share)
        while len(shares) > 2 and workers_alive() and not marker.exists():
            time.sleep(0.02)

    def run(act, workers=2, model=room):
        def choose(situation):
            if os.getpid() != parent:
                marker.touch()
                act()
            return situation.belief.posterior_sample(situation.rng)

        agents = [Strategy("mine", choose), "greedy"]
        result = ofusym.learn(model, 5, agents, runs=3, workers=workers, progress=wait_for_a_worker)
        assert marker.exists() == (workers > 1)
        return result, shares

    return run


def test_workers_give_the_serial_result_even_if_a_strategy_prints(elsewhere, grid_room, bits, tmp_path):
    """Nor do they listen on stdin: on Windows, a pending read there hangs the loading of OpenBLAS."""
    seen, ours = tmp_path / "seen", os.fstat(0)
    serial, _ = elsewhere(lambda: None, 1, grid_room)
    parallel, shares = elsewhere(
        lambda: print(seen.write_text(str(os.path.samestat(os.fstat(0), ours)))), 2, grid_room
    )
    assert bits(parallel) == bits(serial) and seen.read_text() == "True"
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


def test_a_strategy_that_a_worker_cannot_load_runs_here(room, eager):
    class Homebound:
        def __call__(self, situation):
            return situation.estimate

        def __reduce__(self):
            return int, ("not a number",)

    def wait_for_the_warning(_):
        if workers_alive() and not warned:
            time.sleep(0.5)

    with pytest.warns(UserWarning, match="one core is used.*not a number") as warned:
        agent = Strategy("mine", Homebound())
        result = ofusym.learn(room, 5, agent, runs=20, workers=2, progress=wait_for_the_warning)
    assert len(result.agents.mine.runs) == 20


def test_a_strategy_that_cannot_be_pickled_runs_here(room, eager):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="one core is used"):
        result = ofusym.learn(room, 5, Strategy("locked", lambda s: lock and s.estimate), runs=2, workers=2)
    assert len(result.agents.locked.runs) == 2


def test_one_run_starts_no_process(room, eager, monkeypatch):
    started = []
    monkeypatch.setattr(pool.Pool, "_start", started.append)
    assert ofusym.learn(room, 5, workers=8).agents.ofu.runs[0].events > 0
    assert not started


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
            assert workers_alive(script.pid) == 1
            script.send_signal(getattr(signal, ending))
            # The worker holds the script's stderr, so this returns only once both have ended.
            output, _ = script.communicate(timeout=100)
        finally:
            script.kill()
    assert output.split() == [b"started"]
    assert len(ofusym.read_experiment(tmp_path / "out").agents.slow.runs) == 3


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_in_a_terminal_shows_no_traceback_of_a_starting_worker(room_file):
    line = [sys.executable, "-m", "ofusym", "learn", room_file, "--runs", "1000", "--workers", "3"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, process_group=0) as command:
        try:
            while workers_alive(command.pid) < 2:
                assert command.poll() is None, command.stderr.read()
                time.sleep(0.02)
            time.sleep(0.2)  # they are now importing
            os.killpg(command.pid, signal.SIGINT)
            _, errors = command.communicate(timeout=100)
        finally:
            command.kill()
    assert command.returncode == 130
    assert "Traceback" not in errors, errors
