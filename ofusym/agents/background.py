"""A `Supervisor` in another process, behind calls that never wait long for it.

A thread would not do: planning and compiling hold the GIL for many milliseconds at a time, and so does the
garbage collector that they set off. The one thread here only carries bytes.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from ofusym.agents.supervisor import Settings, Supervisor
from ofusym.agents.worker import Report
from ofusym.estimation.online.screening import Doubted
from ofusym.language.model import Source
from ofusym.planning.noise import wind
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import LANES, Controller

_PATIENCE = 0.25  # of the deadline; the rest is for the operating system to be late in waking the caller
_MOST_WAITING = 2**23  # numbers, or 64 MB; only a simulated plant can outrun the learner for so long
_FEW_STEPS = 16  # for a filter to follow while `act` has to wait
_ENDED = "the process in which the agent learns has ended"


class Background:
    """It goes on from `start`, and is ready once there is a first plan."""

    def __init__(self, start: Supervisor, source: Source, settings: Settings, deadline: float) -> None:
        self._system, self._likelihood = start.learner.system, start.learner.estimator.likelihood
        self._patience, self.notices = _PATIENCE * deadline, start.notices
        self._step, self._doubted = Records.empty(self._system.rows, 1), Doubted(self._likelihood)
        self._is_screened, self._blind_steps, self._steps = True, 0, start.learner.steps
        self._asking = threading.Lock()
        # The courier shares what follows.
        self._changed = threading.Condition()
        self._waiting, self._question, self._sent_at = array("d"), "", 0.0
        self._is_behind, self._has_ended = False, False
        self._error: Exception | None = None
        self._policy: Controller | np.ndarray
        self._report: Report
        opening = cloudpickle.dumps((source, settings, start.learned))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from ofusym.agents.worker import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        try:
            threading.Thread(target=self._carry, args=(opening,), name="ofusym courier", daemon=True).start()
            self.ask("events")
            self._raise_any_error()
            self._rehearse()
        except BaseException:
            self.close()
            raise

    def _rehearse(self) -> None:
        """Whatever screening and random actions need is compiled now, and not within a deadline."""
        if self._system.constraints:
            self._system.constraints.nearest(
                self._system.states.start[:, None], np.zeros_like(self._step.actions)
            )
        if self._system.is_filtered:
            return
        self._step.table[:], theta = self._system.eps, self._report.yardstick[0]
        self._is_surprise(*self._report.yardstick)
        Doubted(self._likelihood).add(self._step, theta)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _carry(self, opening: bytes) -> None:
        requests, reports = self._process.stdin, self._process.stdout
        assert requests and reports
        try:
            with suppress(EOFError, OSError, pickle.UnpicklingError), requests, reports:
                requests.write(opening)
                while request := self._next_request():
                    pickle.dump(request, requests, protocol=5)
                    requests.flush()
                    self._receive(pickle.load(reports), was_asked=bool(request[1]))
        finally:
            self.notices.append(f"{_ENDED}, so it keeps to its last plan")
            self.close()

    def _next_request(self) -> tuple[pickle.PickleBuffer, str] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._question or self._has_ended)
            steps, self._waiting, self._sent_at = self._waiting, array("d"), time.perf_counter()
            return None if self._has_ended else (pickle.PickleBuffer(steps), self._question)

    def _receive(self, report: Report, was_asked: bool) -> None:
        if isinstance(policy := report.policy, Controller):
            self._compile(policy)
        followed = self._follow_backlog(policy, 0)
        with self._changed:
            if policy is not None:
                self._follow_backlog(policy, followed, least=1)
                self._policy, self._blind_steps = policy, 0
            if was_asked:
                self._question, self._answer = "", report.answer
            self.notices += report.notices
            self._report, self._error, self._is_behind = (
                report,
                report.error or self._error,
                bool(self._waiting),
            )
            self._changed.notify_all()

    def _compile(self, policy: Any) -> None:
        """Here, and not in `act`."""
        _, rows = policy.law.address, self._step.rows
        if policy.memory:
            policy.started().choose(np.zeros((rows.next_states, LANES)))
            policy.witness(np.empty((0, rows.draws)), rows)

    def _follow_backlog(self, policy: Any, first: int, least: int = _FEW_STEPS) -> int:
        """Show a new plan's filter the steps since its request, but for a few. Returns where it ends."""
        width = self._step.rows.draws
        while getattr(policy, "memory", 0) and len(self._waiting) >= first + least * width:
            steps = self._waiting[first:]
            policy.witness(np.frombuffer(steps).reshape(-1, width), self._step.rows)
            first += len(steps)
        return first

    def cover(self, inputs: Sequence[float]) -> None:
        """The learner hears of them with the step."""

    def policy(self) -> Controller | np.ndarray:
        if isinstance(policy := self._policy, np.ndarray):
            return policy[:, self._blind_steps % policy.shape[1] :]
        wind(policy, self._steps)
        return policy

    def believed(self, observation: list[float]) -> list[float]:
        """The learner gets a moment to judge the last step and to plan. If it is late, we judge."""
        if not self._is_screened:
            with self._changed:
                left = self._sent_at + self._patience - time.perf_counter()
                is_judged = self._changed.wait_for(lambda: not self._is_behind, left)
            self._is_screened, report, doubted = True, self._report, self._doubted
            if self._system.is_filtered:
                return observation
            if is_judged:
                doubted.restore(report.doubted)
            elif not doubted.is_sequel(self._step, 0) and self._is_surprise(*report.yardstick):
                doubted.add(self._step, report.yardstick[0])
        return self._doubted.believed(observation)

    def _is_surprise(self, estimate: np.ndarray, allowed: np.ndarray) -> bool:
        return self._likelihood.gauge(self._step.table, estimate, allowed).is_surprised

    def observe(self, step: Sequence[float]) -> None:
        self._step.table[:, 0], self._is_screened, self._steps = step, False, self._steps + 1
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < _MOST_WAITING or self._has_ended)
            if getattr(policy := self._policy, "memory", 0):
                policy.witness(self._step.table.reshape(1, -1), self._step.rows)  # type: ignore[union-attr]
            if not self._has_ended:
                self._waiting.extend(step)
                self._sent_at = self._sent_at if self._is_behind else time.perf_counter()
            self._is_behind, self._blind_steps = True, self._blind_steps + 1
            self._changed.notify_all()
        self._raise_any_error()

    def ask(self, question: str) -> Any:
        """It waits until every step so far has been learned from. Any thread may ask."""
        with self._asking, self._changed:
            self._changed.wait_for(lambda: not self._question or self._has_ended)  # one cut short by Ctrl-C
            self._question = question
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._question or self._has_ended)
            if self._question:
                raise RuntimeError(_ENDED)
            if isinstance(self._answer, Exception):
                raise self._answer
            return self._answer

    def _raise_any_error(self) -> None:
        if error := self._error:
            self._error = None
            raise error
