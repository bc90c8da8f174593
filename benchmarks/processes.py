"""Whole processes: what one costs from start to exit."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of resident memory


def python(folder: Path, *arguments: object) -> Cost:
    """Run the interpreter in a folder that also holds its compiled code."""
    environment = {**os.environ, "OFUSYM_CACHE": str(folder / "cache")}
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    line = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(line, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise AssertionError(f"{' '.join(line)} failed:\n{output.read()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, megabytes)


def ofusym(folder: Path, *arguments: object) -> Cost:
    return python(folder, "-m", "ofusym", *arguments)
