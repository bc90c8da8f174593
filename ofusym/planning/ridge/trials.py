"""The actions that the law's search tries, in rounds that each start from the best so far."""

import itertools
import math

import numpy as np

from ofusym.runtime.system import Actions

_MOST_TOGETHER = 64  # combinations of finite actions that are all tried; past that, one changes at a time
_SCANNED = 7
_LADDER = np.array([0.0, 1, -1, 2, -2, 3.5, -3.5, 6, -6, 10, -10])  # spreads, for an action with no range
_HALVINGS = 5  # the last step is 1/200 of the range, which loses about 1e-4 of what the action can earn

Trial = dict[int, tuple[float, float]]  # for the actions that change, the share kept and what is added


def table(actions: Actions, rest: np.ndarray, spread: np.ndarray, is_limited: bool) -> np.ndarray:
    """In the form that `choosing.by_search` describes."""
    scans, steps = [], {}
    for j in (j for j, choices in enumerate(actions.choices) if choices is None):
        values, steps[j] = rest[j] + spread[j] * _LADDER, spread[j]
        if (width := actions.high[j] - actions.low[j]) < np.ptp(values):
            values, steps[j] = np.linspace(actions.low[j], actions.high[j], _SCANNED), width / (_SCANNED - 1)
        scans.append([{j: (0.0, x)} for x in np.unique(values.clip(actions.low[j], actions.high[j]))])
    polishing = [
        [{j: (1.0, sign * step / 2**halving)} for sign in (-1, 1)]
        for halving in range(1, 1 + _HALVINGS)
        for j, step in steps.items()
    ]
    finite = _finite_rounds(actions, is_limited)
    rounds = [*finite, *scans, *(finite if scans else []), *polishing]
    rows = []
    for trials in rounds:
        for position, trial in enumerate(trials):
            changes = (trial.get(j, (1.0, 0.0)) for j in range(len(actions)))
            rows.append([position == 0, *itertools.chain(*changes)])
    return np.array(rows, dtype=float)


def _finite_rounds(actions: Actions, is_limited: bool) -> list[list[Trial]]:
    each = [
        [{j: (0.0, x)} for x in choices] for j, choices in enumerate(actions.choices) if choices is not None
    ]
    if not each:
        return []
    if len(each) == 1 or math.prod(map(len, each)) <= _MOST_TOGETHER:
        return [[{j: x for part in parts for j, x in part.items()} for parts in itertools.product(*each)]]
    if not is_limited:
        return each * 2
    # The first action would otherwise take what a limit leaves, so the best single change is made each time.
    least = {j: x for trials in each for j, x in trials[0].items()}
    return [[least], *[list(itertools.chain(*each))] * len(each)]
