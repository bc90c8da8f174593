"""The commands in real processes, when things go wrong around them."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ofusym
from ofusym.figures import figure_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, modes and limits")
MODEL = """
state θ = 0
action u in [-1, 1]
param k in [0.5, 2] = 1
clock euler(0.1)
d(θ) = (u - k*θ)*dt + dW
reward = exp(-θ^2)
"""
SIMULATE = ("simulate", "m.ofu", "--policy", "random")
# Runs the command with one of its functions replaced by a wait, after saying that it got there.
STALLED = """
import ctypes, importlib, sys, time
module, name, is_deaf = sys.argv.pop(1).split()
def stall(*arguments, **options):
    print("waiting", flush=True)
    if is_deaf == "deaf":
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        ctypes.CDLL(None).sleep(1000)
    time.sleep(1000)
setattr(importlib.import_module(module), name, stall)
from ofusym.cli.app import main
main()
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "m.ofu").write_text(MODEL, encoding="utf-8")
    (tmp_path / "log.csv").write_text("θ,u\n0,0\n1,0\n0.5,1\n", encoding="utf-8")
    started = []

    def start(*arguments, python=("-m", "ofusym"), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        started.append(subprocess.Popen([sys.executable, *python, *arguments], cwd=tmp_path, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def ending(process):
    """The status and the messages. The timeout only keeps a failure from hanging the suite."""
    errors = process.communicate(timeout=120)[1]
    assert "Traceback" not in errors and "Exception" not in errors, errors
    return process.returncode, errors


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@posix
@pytest.mark.parametrize(
    ("stalled", "line"),
    [
        ("ofusym.proof.checking Judge hearing", "check m.ofu"),
        ("ofusym.planning.driver figure_file hearing", "solve m.ofu"),
        ("ofusym.fitting.driver read_log hearing", "fit m.ofu log.csv --plot fit.png"),
        ("ofusym.experiments.driver Study deaf", "learn m.ofu --plot learn.png"),
    ],
)
def test_ctrl_c_stops_a_command_even_in_code_that_does_not_listen(start, tmp_path, stalled, line):
    before, process = files(tmp_path), start(stalled, *line.split(), python=("-c", STALLED))
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert ending(process) == (130, "")
    assert files(tmp_path) == before


@posix
def test_stopping_in_mid_compile_and_in_a_loop_leaves_the_old_log_and_a_usable_cache(start, tmp_path):
    before, fresh = files(tmp_path), {**os.environ, "OFUSYM_CACHE": str(tmp_path / "cache")}
    process = start(*SIMULATE, "--horizon", "1e6", "--out", "log.csv", env=fresh)
    assert process.stderr.readline().startswith("compiling")
    process.send_signal(signal.SIGINT)
    assert ending(process)[0] == 130
    assert files(tmp_path) == before

    process = start(*SIMULATE, "--horizon", "1e6", "--out", "log.csv", env=fresh)
    while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*.csv")):
        time.sleep(0.02)
    process.terminate()
    assert ending(process)[0] == 143
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    ["emit m.ofu --out ./m.ofu", "solve m.ofu --out link.csv", "fit m.ofu log.csv --plot log.png"],
)
def test_an_output_never_replaces_an_input(start, tmp_path, line):
    os.link(tmp_path / "m.ofu", tmp_path / "link.csv")
    os.link(tmp_path / "log.csv", tmp_path / "log.png")
    before = files(tmp_path)
    status, errors = ending(start(*line.split()))
    assert status == 2 and "given both as" in errors
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": "absent/log.csv"}, "no such folder"),
        ({"out": "."}, "not a regular file"),
        ({"out": "other.ofu"}, "never written"),
        ({"out": "both.png", "plot": "both.png"}, "given both as"),
        ({"out": "log.csv", "runs": 10**6}, "too little room"),
    ],
)
def test_a_bad_output_is_refused_before_a_run_that_would_never_end(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ofusym.ModelError, match=cause):
        ofusym.simulate(ofusym.parse(MODEL), "random", horizon=1e11, **options)
    assert not files(tmp_path)


def test_a_picture_is_drawn_from_a_notebook_cell(command, tmp_path):
    (tmp_path / "m.ofu").write_text(MODEL, encoding="utf-8")
    backend = "module://matplotlib_inline.backend_inline"
    assert command(*SIMULATE, "--horizon", 1, "--plot", "run.png", MPLBACKEND=backend).returncode == 0


def test_a_picture_is_refused_at_once_on_a_full_disk(tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=4096)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(ofusym.ModelError, match="too little room"), figure_file(tmp_path / "plot.png"):
        pytest.fail("the work began")


@posix
def test_a_write_that_fails_half_way_keeps_the_old_file(start, tmp_path):
    import resource

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = files(tmp_path)
    status, errors = ending(start("emit", "m.ofu", "--out", "log.csv", preexec_fn=small_files))
    assert status == 2 and "log.csv: error: cannot write here" in errors
    assert files(tmp_path) == before


@posix
def test_a_closed_pipe_ends_the_command_quietly(start):
    reader, writer = os.pipe()
    os.close(reader)
    assert ending(start("check", "m.ofu", stdout=writer)) == (141, "")
    os.close(writer)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_result_that_cannot_be_printed_is_an_error(start):
    with open("/dev/full", "w") as full:
        status, errors = ending(start("check", "m.ofu", stdout=full))
    assert status == 2 and "No space left" in errors


@posix
def test_a_read_only_install_runs_with_no_cache_on_an_ascii_terminal(start, tmp_path):
    install, package = tmp_path / "install", Path(ofusym.__file__).parent
    shutil.copytree(package, install / "ofusym", ignore=shutil.ignore_patterns("__pycache__"))
    if (package.parent / "grammars").is_dir():
        shutil.copy(package.parent / "grammars" / "ofu.lark", install / "ofusym" / "language")
    paths = sorted(install.rglob("*"))
    for path in paths:
        path.chmod(0o555)
    settings = {"PYTHONPATH": str(install), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "ascii"}
    environment = {**os.environ, **settings, "OFUSYM_CACHE": str(tmp_path / "m.ofu" / "cache")}
    process = start(*SIMULATE, "--horizon", "10", "--runs", "2", env=environment)
    first_line = process.stdout.readline()
    for path in paths:
        path.chmod(0o755)
    status, errors = ending(process)
    assert status == 0 and "OFUSYM_CACHE" in errors
    assert first_line.startswith("mean reward") and "standard error" in first_line
    assert sorted(install.rglob("*")) == paths
