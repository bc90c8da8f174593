"""The process in which an agent with a deadline learns. It answers each request on stdin with a `Report`."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import cloudpickle
import numpy as np

from ofusym.agents import portable
from ofusym.agents.supervisor import Supervisor
from ofusym.codegen import compile_model
from ofusym.language.loading import from_source
from ofusym.runtime.tiles import Controller

_NICENESS = 3  # the plant's loop comes first, yet on a busy machine the learner still gets a third of a core


class Report(NamedTuple):
    policy: Controller | np.ndarray | None  # None if it is as before
    yardstick: tuple[np.ndarray, np.ndarray]
    doubted: dict[str, np.ndarray]
    notices: list[str]
    answer: Any
    error: Exception | None


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches this process too, and its user may go on
    with suppress(AttributeError, OSError):
        os.nice(_NICENESS)
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a custom strategy may print
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the agent's process has ended
        _answer_all(sys.stdin.buffer, reports)
    os._exit(0)


def _answer_all(requests: BinaryIO, reports: BinaryIO) -> None:
    source, settings, learned = pickle.load(requests)
    system = compile_model(from_source(source))
    supervisor, sent = Supervisor(system, settings), None
    supervisor.restore(*learned)
    while True:
        steps, question = pickle.load(requests)
        policy = answer = error = None
        try:
            supervisor.catch_up(np.frombuffer(steps).reshape(-1, system.rows.draws))
            if (latest := supervisor.policy()) is not sent:
                policy = sent = latest
        except Exception as failure:
            error = _sendable(failure)
        if question:  # what was learned can still be saved after a strategy has failed
            try:
                answer = supervisor.ask(question)
            except Exception as failure:
                answer = _sendable(failure)
        estimator, notices, supervisor.notices = supervisor.learner.estimator, supervisor.notices, []
        report = Report(policy, supervisor.yardstick, estimator.doubted.arrays(), notices, answer, error)
        reports.write(portable.dumps(report))
        reports.flush()


def _sendable(failure: Exception) -> Exception:
    """With its traceback as a note. Not every exception survives pickling."""
    try:
        copy = pickle.loads(cloudpickle.dumps(failure))
    except Exception:
        copy = RuntimeError(repr(failure))
    copy.add_note("In the background:\n" + "".join(traceback.format_tb(failure.__traceback__)))
    return copy
