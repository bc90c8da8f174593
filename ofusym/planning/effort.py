"""How long a solve may go on, and who hears of its progress."""

import math
import time
from collections.abc import Callable
from typing import Any

_MOST_FAILURES = 16  # enough for three ladders to fail, and the searches for their boxes


class Effort:
    """The limit is in CPU seconds, so that other work on the machine does not change the result.

    The `failures` of policy iteration are limited too. They take longest, and their count is reproducible.
    """

    def __init__(
        self,
        seconds: float = math.inf,
        progress: Callable[[Any], None] | None = None,
        failures: int = _MOST_FAILURES,
    ) -> None:
        self._end, self._progress, self._failures_left = time.process_time() + seconds, progress, failures

    @property
    def is_spent(self) -> bool:
        return self._failures_left <= 0 or time.process_time() > self._end

    @property
    def reason(self) -> str:
        """Why it is spent."""
        if self._failures_left <= 0:
            return "policy iteration failed on one grid after another"
        return "the time limit was reached; raise it, or the tolerance"

    def note_failure(self) -> None:
        self._failures_left -= 1

    def report(self, stage: str | float) -> None:
        """The name of a stage, or the share of it that is done."""
        if self._progress:
            self._progress(stage)
