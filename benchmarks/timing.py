"""What every benchmark shares: a timer and a row of the table."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One figure. With a target, the figure must be at least `at_least` or at most `at_most`."""

    name: str
    figure: float
    unit: str = "x"
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        verdict = ""
        if self.at_least is not None:
            verdict = f">= {self.at_least:g} {'met' if self.figure >= self.at_least else 'MISSED'}"
        elif self.at_most is not None:
            verdict = f"<= {self.at_most:g} {'met' if self.figure <= self.at_most else 'MISSED'}"
        return f"{self.name:<58} {self.figure:>8.3g} {self.unit:<6} {verdict:<14} {self.detail}"


def best_of(
    work: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The least time in seconds, after one call that warms caches and compilers."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)
