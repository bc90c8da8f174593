"""How long a solve may go on, and who hears of its progress."""

import math
import time
from collections.abc import Callable


class Effort:
    """The limit is in CPU seconds, so that other work on the machine does not change the result."""

    def __init__(self, seconds: float = math.inf, progress: Callable[[str], None] | None = None) -> None:
        self.seconds, self._end, self._progress = seconds, time.process_time() + seconds, progress

    @property
    def is_spent(self) -> bool:
        return time.process_time() > self._end

    def report(self, stage: str) -> None:
        if self._progress:
            self._progress(stage)
