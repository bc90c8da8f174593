"""Runs on all the cores of this machine.

This process takes batches from a queue, and starts workers to share the queue once it sees enough work
ahead to repay their start. So a small experiment starts no process, and on a cold cache the workers
load what this process compiled. They are loky's, which neither forks nor imports the user's script.
"""

import multiprocessing
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ofusym.errors import ModelError
from ofusym.experiments import worker
from ofusym.experiments.job import REPORT_SECONDS, Batch, Finish, Job, Progress
from ofusym.experiments.results import Outcome
from ofusym.runtime.cache import on_compile

_SETTLED_SECONDS = 0.2  # of running without compiling, before the pace is judged
_START_SECONDS = 1.0  # about what it takes to start a worker


class Pool:
    """`finish` is called once for each batch, from any thread but never from two at once."""

    def __init__(
        self, job: Job, batches: Sequence[Batch], processes: int, finish: Finish, progress: Progress
    ) -> None:
        self._job, self._finish, self._progress = job, finish, progress
        self._waiting, self._unfinished, self._count = deque(batches), set(batches), len(batches)
        self._fractions: dict[Batch, float] = {}  # of those that are under way
        self._unstarted = processes - 1
        self._feeders: list[Future[None]] = []
        self._obstacle: Exception | None = None  # why no worker can take part
        self._finishing, self._cleanup = threading.Lock(), ExitStack()
        self._settled_since, self._done_by_then = time.monotonic(), 0.0

    def work(self) -> None:
        with self._cleanup, on_compile(self._note_compiling):
            while self._unfinished:
                if batch := self._take():
                    self._deliver(batch, self._job.perform(batch, partial(self._advance, batch)))
                else:
                    wait(self._feeders, REPORT_SECONDS)
                self._report()
        self._progress(1.0)

    def _take(self) -> Batch | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _deliver(self, batch: Batch, outcomes: list[Outcome]) -> None:
        with self._finishing:
            self._finish(batch, outcomes)
            self._fractions.pop(batch, None)
            self._unfinished.remove(batch)

    @property
    def _done(self) -> float:
        with self._finishing:
            return self._count - len(self._unfinished) + sum(self._fractions.values())

    def _report(self) -> None:
        for feeder in filter(Future.done, self._feeders):
            feeder.result()  # raises what went wrong there
        if obstacle := self._obstacle:
            self._obstacle = None
            warnings.warn(f"no other process can do runs, so one core is used: {obstacle!r}", stacklevel=1)
        self._progress(self._done / self._count)

    def _note_compiling(self, _: bool) -> None:
        self._settled_since, self._done_by_then = time.monotonic(), self._done

    def _advance(self, batch: Batch, fraction: float) -> None:
        self._fractions[batch] = fraction
        self._report()
        if self._unstarted and (seconds := time.monotonic() - self._settled_since) > _SETTLED_SECONDS:
            # A run's first events are its slowest, so a small fraction says little.
            each = seconds / max(self._done - self._done_by_then, 0.5)
            if len(self._waiting) * each > _START_SECONDS:
                count, self._unstarted = min(self._unstarted, len(self._waiting)), 0
                try:
                    self._start(count)
                except Exception as error:  # pickling runs the user's objects' own code
                    self._obstacle = error

    def _start(self, count: int) -> None:
        from loky import ProcessPoolExecutor

        # A long log would fill the executor's pipe, whose writer is stuck for good once workers are killed.
        job_file = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="ofusym-"))) / "job"
        job_file.write_bytes(self._job.packed())
        near, far = multiprocessing.Pipe()
        executor = ProcessPoolExecutor(
            count, initializer=worker.attach, initargs=[far, job_file], env=worker.SETTINGS
        )
        threads = ThreadPoolExecutor(count + 1, initializer=worker.shield_from_ctrl_c)
        self._cleanup.enter_context(threads)  # they end once the workers and the pipe have
        self._cleanup.enter_context(far)
        self._cleanup.callback(executor.shutdown, kill_workers=True)
        threads.submit(self._listen, near)
        self._feeders = [threads.submit(self._feed, executor) for _ in range(count)]

    def _listen(self, pipe: Any) -> None:
        with pipe, suppress(EOFError):
            while True:
                batch, fraction = pipe.recv()
                with self._finishing:
                    if batch in self._unfinished:
                        self._fractions[batch] = fraction

    def _feed(self, executor: Executor) -> None:
        """Keep one worker busy. It gets no batch until it is ready, as this process may be free sooner."""
        try:
            executor.submit(worker.prepare).result()
        except Exception as error:
            self._obstacle = error
            return
        while batch := self._take():
            try:
                outcomes = executor.submit(worker.perform, batch).result()
            except BrokenExecutor as error:
                raise _death(batch, error) from None
            except Exception:
                # Run again in this process, it raises the same exception where a debugger can see it.
                self._waiting.appendleft(batch)
                return
            self._deliver(batch, outcomes)


def _death(batch: Batch, error: BrokenExecutor) -> ModelError:
    status = re.search(r"\((-?\d+)\)}", str(error))  # loky gives it only in its message, and not on Windows
    cause = f" (exit status {status[1]})" if status else ""
    cure = "if memory ran out, use fewer --workers; with --workers 1 every run is in this process"
    return ModelError(f"a worker process died during {batch}{cause}", cure=cure)
