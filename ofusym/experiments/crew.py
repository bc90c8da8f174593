"""Runs on all the cores of this machine.

This process takes tasks from a queue, and hires workers to share the queue once it sees enough work
ahead to repay their start. So a small experiment starts no process, and on a cold cache the workers
load what this process compiled.
"""

import math
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from ofusym.experiments.job import Finish, Job, Progress, Task
from ofusym.experiments.results import Run
from ofusym.experiments.worker import Worker
from ofusym.runtime.cache import on_compile

_SETTLED_SECONDS = 0.2  # of running without compiling, before the pace is judged
_START_SECONDS = 1.0  # about what it takes to start a worker
_POLL_SECONDS = 0.1


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


class Crew:
    """`finish` is called once for each task, from any thread but never from two at once."""

    def __init__(
        self, job: Job, tasks: Sequence[Task], most: int, finish: Finish, progress: Progress
    ) -> None:
        self._job, self._vacancies, self._finish, self._progress = job, most - 1, finish, progress
        self._waiting, self._total, self._finished = deque(tasks), len(tasks), 0
        self._under_way: dict[Task, float] = {}
        self._hired: list[tuple[Worker, threading.Thread]] = []
        self._changed = threading.Condition()
        self._failure: BaseException | None = None
        self._own_tasks, self._started = 0, time.monotonic()
        self._last_compiled, self._compiling_seconds, self._is_compiling = self._started, 0.0, False

    def work(self) -> None:
        try:
            with on_compile(self._note_compiling):
                while self._finished < self._total:
                    if task := self._take():
                        self._deliver(task, self._job.perform(task, partial(self._advance, task)))
                        self._own_tasks += 1
                    else:
                        with self._changed:
                            self._changed.wait_for(lambda: self._finished == self._total, _POLL_SECONDS)
                    if self._finished < self._total:
                        self._report()
            self._progress(1.0)
        finally:
            self._dismiss()

    def _take(self) -> Task | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def _deliver(self, task: Task, run: Run) -> None:
        with self._changed:
            self._finish(task, run)
            self._under_way.pop(task, None)
            self._finished += 1
            self._changed.notify()

    def _report(self) -> None:
        if self._failure:
            raise self._failure
        with self._changed:
            done = self._finished + sum(self._under_way.copy().values())
        self._progress(done / self._total)

    def _note_compiling(self, is_compiling: bool) -> None:
        now = time.monotonic()
        self._compiling_seconds += self._is_compiling * (now - self._last_compiled)
        self._last_compiled, self._is_compiling = now, is_compiling

    def _advance(self, task: Task, fraction: float) -> None:
        self._under_way[task] = fraction
        self._report()
        now = time.monotonic()
        if self._vacancies and self._waiting and now > self._last_compiled + _SETTLED_SECONDS:
            # A run's first events are its slowest, so a small fraction says little.
            each = (now - self._started - self._compiling_seconds) / max(self._own_tasks + fraction, 0.5)
            waiting = len(self._waiting)
            wanted = min(waiting, int(waiting * each / _START_SECONDS)) - len(self._hired)
            for _ in range(min(wanted, self._vacancies)):
                self._hire()

    @cached_property
    def _packed_job(self) -> bytes | None:
        try:
            return self._job.packed()
        except Exception as error:  # pickling runs the user's objects' own code
            self._go_alone(repr(error))
            return None

    def _go_alone(self, reason: str) -> None:
        self._vacancies = 0
        warnings.warn(
            f"an agent cannot be sent to other processes, so one core is used: {reason}", stacklevel=2
        )

    def _hire(self) -> None:
        if (packed := self._packed_job) and self._vacancies > 0:
            self._vacancies -= 1
            worker = Worker()
            thread = threading.Thread(target=self._feed, args=[worker, packed], daemon=True)
            self._hired.append((worker, thread))
            thread.start()

    def _feed(self, worker: Worker, packed_job: bytes) -> None:
        try:
            if reason := worker.prepare(packed_job):
                self._go_alone(reason)
                return
            while task := self._take():
                if run := worker.perform(task, partial(self._under_way.__setitem__, task)):
                    self._deliver(task, run)
                else:
                    # Run again in this process, it raises the same exception with a whole traceback.
                    self._waiting.appendleft(task)
                    return
        except BaseException as error:
            self._failure = self._failure or error

    def _dismiss(self) -> None:
        for worker, _ in self._hired:
            worker.kill()
        for worker, thread in self._hired:
            if thread.is_alive():
                thread.join()
            worker.close()
