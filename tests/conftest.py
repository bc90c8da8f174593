import gc
import os
import subprocess
import sys

import pytest
from hypothesis import settings

# Every core has a worker already, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(100_000)  # as the command does: SymPy makes many objects and little garbage
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep the tests' compiled code out of the user's own cache."""
    if hasattr(config, "cache"):
        os.environ.setdefault("OFUSYM_CACHE", str(config.cache.mkdir("ofusym")))


@pytest.fixture
def command(tmp_path):
    """Run `ofusym ARGUMENTS` in a new process, in the test's own folder."""

    def run(*arguments, **environment):
        line = [sys.executable, "-m", "ofusym", *map(str, arguments)]
        options = {"cwd": tmp_path, "env": {**os.environ, **environment}, "timeout": 200}
        done = subprocess.run(line, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
