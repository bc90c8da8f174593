"""Ctrl-C while Numba works.

LLVM calls back into Python, and an exception raised there is lost, along with the code that was
being handed over. So while the main thread holds the compiler's lock, an interrupt is only noted;
it is raised between two passes, or when the lock is released.
"""

import signal
import threading
from typing import Any

from numba.core import event


class _Postponer(event.Listener):
    def __init__(self) -> None:
        self._depth, self._is_holding, self._is_pending = 0, False, False

    def on_start(self, happening: Any) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if happening.kind == "numba:run_pass":
            self._deliver()
            return
        if not self._depth and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._note)
            self._is_holding = True
        self._depth += 1

    def on_end(self, happening: Any) -> None:
        if threading.current_thread() is not threading.main_thread() or happening.kind == "numba:run_pass":
            return
        self._depth = max(0, self._depth - 1)
        if not self._depth and self._is_holding:
            self._is_holding = False
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._deliver()

    def _note(self, *_: Any) -> None:
        self._is_pending = True

    def _deliver(self) -> None:
        if self._is_pending:
            self._is_pending = False
            raise KeyboardInterrupt


def postpone_while_compiling() -> None:
    postponer = _Postponer()
    event.register("numba:compiler_lock", postponer)
    event.register("numba:run_pass", postponer)
