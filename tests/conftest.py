import gc
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
from hypothesis import settings

# Every core has a worker already, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Otherwise each of some sixty processes would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(100_000)  # as the command does: SymPy makes many objects and little garbage
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep the tests' compiled code out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ.setdefault("OFUSYM_CACHE", str(config.cache.mkdir("ofusym")))


@pytest.fixture(autouse=True)
def frugal_experiments(monkeypatch):
    """`learn` starts processes only if a test asks it to, and leaves long proofs to the prover's tests."""
    monkeypatch.setattr("ofusym.experiments.driver.usable_cores", lambda: 1)
    monkeypatch.setattr("ofusym.experiments.study._CHECK_SECONDS", 0.05)
    monkeypatch.setattr("ofusym.experiments.study._REPORT_CHECK_SECONDS", 0.05)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `ofusym ARGUMENTS` in the test's own folder. Only a changed environment needs a new process."""

    def in_this_process(line):
        from ofusym.cli import app

        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", line)
            # These take over the process. test_commands.py tries them in real ones.
            patch.setattr(app, "stoppable", nullcontext)
            patch.setattr(gc, "freeze", lambda: None)
            app.main()
        return subprocess.CompletedProcess(line, ending.value.code, *capsys.readouterr())

    def run(*arguments, **environment):
        line = ["ofusym", *map(str, arguments)]
        if not environment:
            return in_this_process(line)
        options = {"cwd": tmp_path, "env": {**os.environ, **environment}, "timeout": 200}
        done = subprocess.run([sys.executable, "-m", *line], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
