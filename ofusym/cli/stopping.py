"""Ctrl-C and `kill`: the command unwinds as from any exception, and is cut off if that takes too long.

Python acts on a signal only between instructions, and LLVM or a factorisation can keep it waiting.
A second thread hears of the signal at once, through the wakeup socket.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from ofusym.files import discard_unfinished

_PATIENCE_SECONDS = 1.0
# What must be undone even if the command cannot unwind.
cleanups: list[Callable[[], object]] = [discard_unfinished]


@contextmanager
def stoppable() -> Iterator[None]:
    """Once a signal has come, the process ends with the shell's status for it, whatever else happens."""
    listener, bell = socket.socketpair()
    bell.setblocking(False)
    heard: list[int] = []

    def watch() -> None:
        while (number := listener.recv(1)) and number[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        if number:
            heard.append(number[0])
            time.sleep(_PATIENCE_SECONDS)
            _leave(number[0])

    def report_unless_stopping(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is not KeyboardInterrupt and not heard:
            sys.__unraisablehook__(lost)

    signal.set_wakeup_fd(bell.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = report_unless_stopping
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        signal.set_wakeup_fd(-1)
        bell.close()
        while watcher.is_alive() and not heard:
            watcher.join(0.005)
        if heard:
            _leave(heard[0])
        listener.close()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)


def _leave(number: int) -> NoReturn:
    for cleanup in cleanups.copy():
        with suppress(OSError):
            cleanup()
    os._exit(128 + number)
