"""A few weighted records that stand for many, when steps are linear in the states and the actions.

The loss is then a quadratic function of a record, whatever theta is. So among records of one duration,
only their mean and their scatter matter, and two records on each axis of the scatter reproduce both.
"""

from typing import Any

import numpy as np

from ofusym.runtime.records import Records

# Durations closer than this share are the same but for the rounding of time stamps.
_SAME_DURATION = 1e-6
# A QR factorisation of so many records stays in cache.
_BLOCK = 4096


def condensed(records: Records, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table and its weights. Records whose duration is rare stay as they are, and come last."""
    table, durations, fewest = records.table, records.durations, 4 * len(records.table)
    if records.size < fewest:
        return table, weights
    if np.ptp(durations) <= _SAME_DURATION * durations[0]:
        return _on_axes(records, weights)
    classes = np.rint(np.log(durations) / _SAME_DURATION)
    order = classes.argsort(kind="stable")
    _, firsts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    groups = (
        order[first : first + count]
        for first, count in zip(firsts[counts >= fewest], counts[counts >= fewest], strict=True)
    )
    parts = [_on_axes(records.take(group), weights[group]) for group in groups]
    rare = np.sort(order[np.repeat(counts < fewest, counts)])
    tables, all_weights = zip(*parts, (table[:, rare], weights[rare]), strict=True)
    return np.concatenate(tables, axis=1), np.concatenate(all_weights)


def _on_axes(records: Records, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square root of the scatter keeps the residuals' digits, where the scatter itself would lose them."""
    total = weights.sum()
    mean = records.table @ weights / total
    root: Any = np.empty((0, len(mean)))
    for first in range(0, records.size, _BLOCK):
        block = slice(first, first + _BLOCK)
        offsets = (records.table[:, block] - mean[:, None]) * np.sqrt(weights[block])
        offsets[records.rows.duration] = 0.0
        root = np.linalg.qr(np.concatenate([root.T, offsets], axis=1).T, mode="r")
    axes = root.T * np.sqrt(len(root) / total)
    return mean[:, None] + np.hstack([axes, -axes]), np.full(2 * len(root), total / (2 * len(root)))
