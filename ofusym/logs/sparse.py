"""Logs that do not write every variable on every row."""

from collections.abc import Collection, Mapping

import numpy as np

# Readings this share of a step apart belong to one round of a logger's polling.
_SAME_ROUND = 0.25
# The share of a variable's entries that lie apart. A state is not lost that often.
_APART = 0.9
# An action with an entry for this share of the steps was meant to have one for each.
_NEARLY_ALL = 0.8
# A logger that writes on change may repeat a value now and then, as when it restarts.
_REPEATS = 0.05
# The share of entries that an empty cell follows. Lost cells are rarer than that. Less is enough when
# the values recur, since a setting that is written on every row would then often repeat.
_MOSTLY_FOLLOWED, _OFTEN_FOLLOWED = 0.5, 0.2


def filled_down(values: np.ndarray, is_source: np.ndarray) -> np.ndarray:
    return values[np.maximum.accumulate(np.where(is_source, np.arange(len(values)), 0))]


def completed(values: np.ndarray, times: np.ndarray, is_interpolated: bool) -> np.ndarray:
    """An input on every row. Before its first entry, that one stands."""
    is_written = np.isfinite(values)
    if is_interpolated:
        return np.where(is_written, values, np.interp(times, times[is_written], values[is_written]))
    return values[np.maximum.accumulate(np.where(is_written, np.arange(len(values)), is_written.argmax()))]


def input_at(stamps: np.ndarray, times: np.ndarray, values: np.ndarray, is_interpolated: bool) -> np.ndarray:
    """An input with stamps of its own; infinite before its first."""
    slack = _SAME_ROUND * np.median(np.diff(stamps)) if len(stamps) > 1 else 0.0
    last = times.searchsorted(stamps + slack, "right") - 1
    return np.where(last < 0, np.inf, np.interp(stamps, times, values) if is_interpolated else values[last])


def held(action: np.ndarray, is_same_run: np.ndarray) -> np.ndarray | None:
    """The action on every row, if it was written only when it changed. The last row of a run needs none."""
    if not np.isnan(action[:-1]).any():
        return None
    is_written = ~np.isnan(action)
    is_needed = np.append(is_same_run, False)
    if not (is_missed := is_needed & ~is_written).any():
        return None
    filled = filled_down(action, is_written | np.append(True, ~is_same_run))
    entries = action[is_written & is_needed]
    repeats = np.count_nonzero((action[1:] == filled[:-1]) & is_same_run)
    followed = np.count_nonzero(is_written[:-1] & is_missed[1:] & is_same_run)
    share = _OFTEN_FOLLOWED if len(np.unique(entries)) < len(entries) / 4 else _MOSTLY_FOLLOWED
    return filled if repeats <= _REPEATS * len(entries) and followed > share * len(entries) else None


def is_scattered(variables: Collection[np.ndarray]) -> bool:
    """Whether some variable is written on rows of its own, apart from the first."""
    first, *others = variables
    if not (is_empty := np.isnan(first)).any() or is_empty.all():
        return False
    written = (~np.isnan(other) for other in others)
    return any((is_written & is_empty).sum() > _APART * is_written.sum() for is_written in written)


def _lifetime(times: np.ndarray, values: np.ndarray, steps: int) -> float:
    """How long an action's entry holds: until the next, unless they come regularly and so can be missed."""
    repeats = np.count_nonzero(values[1:] == values[:-1])
    is_regular = repeats > _REPEATS * len(values) or len(values) > max(_NEARLY_ALL * steps, 1)
    return float(np.median(np.diff(times))) if is_regular else np.inf


def at_stamps(
    stamps: np.ndarray, series: Mapping[str, tuple[np.ndarray, np.ndarray]], actions: Collection[str]
) -> dict[str, np.ndarray]:
    """Each series of increasing times and values, brought to these stamps; infinite where it is unknown."""
    waits = np.diff(stamps)
    slack = _SAME_ROUND * np.minimum(np.append(waits, np.inf), np.median(waits) if len(waits) else 0)
    found = {}
    for name, (own_times, own_values) in series.items():
        times, values = np.append(-np.inf, own_times), np.append(np.inf, own_values)
        last = np.searchsorted(times, stamps + slack, "right") - 1
        if name in actions:  # it must hold throughout the step
            changes = np.append(0, np.cumsum(values[1:] != values[:-1]))
            ends = np.append(stamps[1:], stamps[-1]) - slack
            is_known = changes[np.searchsorted(times, ends, "right") - 1] <= changes[last]
            is_known &= stamps - times[last] <= np.maximum(
                _lifetime(own_times, own_values, len(stamps)) - slack, slack
            )
        else:
            last = np.searchsorted((times[1:] + times[:-1]) / 2, stamps)
            is_known = abs(times[last] - stamps) <= slack
        found[name] = np.where(is_known, values[last], np.inf)
    return found
