"""A worker process, and the handle by which its parent drives it. They exchange pickles over pipes.

It is a fresh interpreter that never imports the user's script, so the script needs no `__main__`
guard; and it is not forked, which is unsafe beside threads such as a notebook's.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any, cast

from ofusym.errors import ModelError
from ofusym.experiments.job import Job, Progress, Task, one_blas_thread
from ofusym.experiments.results import Run

_REPORT_SECONDS = 0.1
_THREAD_SETTINGS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"


class Worker:
    def __init__(self) -> None:
        paths = os.pathsep.join(str(path) or os.getcwd() for path in sys.path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **dict.fromkeys(_THREAD_SETTINGS, "1"), "PYTHONPATH": paths},
            start_new_session=True,  # Ctrl-C goes to the parent alone, which then stops its workers
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def prepare(self, packed_job: bytes) -> str | None:
        """Wait until it is ready for tasks. Returns why it cannot load the job, if it cannot."""
        return self._ask(packed_job, "its start", lambda _: None)

    def perform(self, task: Task, progress: Progress) -> Run | None:
        """None if the run raised an exception."""
        return self._ask(task, str(task), progress)

    def _ask(self, request: object, doing: str, progress: Progress) -> Any:
        try:
            _send(self._requests, request)
            while isinstance(answer := pickle.load(self._answers), float):
                progress(answer)
            return answer
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill()
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            cure = "if memory ran out, use fewer --workers; with --workers 1 every run is in this process"
            raise ModelError(f"a worker process died during {doing} ({cause})", cure=cure) from None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.wait()
        self._answers.close()
        with suppress(OSError):
            self._requests.close()


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """The worker's own side."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a strategy prints must not enter the pipe
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    try:
        with one_blas_thread():
            _answer(requests, answers)
    except BrokenPipeError:
        os._exit(0)


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes however the parent ends, even by kill -9, and the worker ends with it."""
    try:
        with open(0, "rb", closefd=False) as pipe:
            while True:
                requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _answer(requests: queue.SimpleQueue[Any], answers: IO[bytes]) -> None:
    try:
        job: Job = pickle.loads(requests.get())
        _ = job.experiment.optimum
    except Exception as error:
        return _send(answers, repr(error))
    _send(answers, None)
    reported = 0.0

    def report(fraction: float) -> None:
        nonlocal reported
        if (now := time.monotonic()) > reported + _REPORT_SECONDS:
            reported = now
            _send(answers, float(fraction))

    while True:
        run = None
        with suppress(Exception):
            run = job.perform(requests.get(), report)
        _send(answers, run)
