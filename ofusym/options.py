"""Checks and defaults for the options that several entry points share."""

import math
import numbers
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ofusym.errors import ModelError, did_you_mean


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ModelError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def positive(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < below:
        span = "a positive, finite number" if below == math.inf else f"above 0 and below {below:g}"
        raise ModelError(f"{name} must be {span}, not {value!r}")
    return float(value)


def one_of(name: str, value: Any, known: Collection[str]) -> str:
    if value not in known:
        cure = did_you_mean(str(value), known) or f"choose from: {', '.join(known)}"
        raise ModelError(f"unknown {name} {value!r}", cure=cure)
    return value


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, or "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
