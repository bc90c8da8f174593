"""What runs in a worker process of the pool."""

import os
import pickle
import shutil
import signal
import threading
from contextlib import suppress
from functools import cache
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

from ofusym.experiments.job import Batch, Job, one_blas_thread, throttled
from ofusym.experiments.results import Outcome

SETTINGS = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # a large grid is not a leak
    "PYTHONSAFEPATH": "1",  # a signal.py in the working folder must not stand in for Python's
    "PYTHONUNBUFFERED": "1",  # a worker is killed in the end, and would lose what a strategy printed
}
_parent: Any  # the pipe to it
_job_file: Path


def shield_from_ctrl_c() -> None:
    """A terminal signals the workers too, even as they import. They inherit the calling thread's mask."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # its start would clear the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def attach(pipe: Any, job_file: Path) -> None:
    global _parent, _job_file
    _parent, _job_file = pipe, job_file
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """The pipe closes however the parent ends. Waiting on stdin instead would hang Windows' DLL loader."""
    with suppress(OSError):
        _parent.poll(None)
    shutil.rmtree(_job_file.parent, ignore_errors=True)
    os._exit(0)


@cache
def _job() -> Job:
    return pickle.loads(_job_file.read_bytes())


def prepare() -> None:
    with one_blas_thread():
        _job().experiments[0].truth(0)  # this loads the compiled code, too


def perform(batch: Batch) -> list[Outcome]:
    with one_blas_thread():
        return _job().perform(batch, throttled(lambda fraction: _parent.send((batch, fraction))))
