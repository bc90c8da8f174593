"""How long a solve may go on, and who hears of its progress."""

import math
import time
from collections.abc import Callable

OUT_OF_TIME = "the time limit was reached; raise it, or the tolerance"


class Effort:
    """The limit is in CPU seconds, so that other work on the machine does not change the result.

    Agents, whose plans must be reproducible, limit the `failures` of policy iteration instead.
    """

    def __init__(
        self,
        seconds: float = math.inf,
        progress: Callable[[str], None] | None = None,
        failures: float = math.inf,
    ) -> None:
        self._end, self._progress, self._failures_left = time.process_time() + seconds, progress, failures

    @property
    def is_spent(self) -> bool:
        return self._failures_left <= 0 or time.process_time() > self._end

    def note_failure(self) -> None:
        self._failures_left -= 1

    def report(self, stage: str) -> None:
        if self._progress:
            self._progress(stage)
