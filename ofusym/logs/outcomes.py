"""The log of a model with events or draws.

On a stepping clock, a row holds a state, the action, and the outcomes that followed. Under `clock events`,
it is the moment just after an event, and holds the draws of the step which that event ended.
"""

import numpy as np

from ofusym.errors import ModelError, Place, did_you_mean
from ofusym.logs import clock
from ofusym.logs.columns import Columns
from ofusym.logs.names import EVENT, TIME, listed
from ofusym.logs.pairing import Log, Pairing
from ofusym.logs.timeline import Timeline
from ofusym.results import counted
from ofusym.runtime.records import Records
from ofusym.runtime.system import System


def outcome_log(system: System, columns: Columns, scale: float | None) -> Log:
    if system.is_event_driven and TIME not in columns.values:
        cure = "name the column of times with --time"
        raise ModelError(
            "under 'clock events', the log needs the time of each row", columns.origin.header, cure
        )
    names = [*system.visible.names, *system.actions.names, *system.outcomes.names]
    variables = [TIME] if system.is_event_driven else [name for name in names if name in columns.values]
    return _Outcomes(system, columns, Timeline(system, columns, scale, variables, False)).log(
        scale is not None
    )


class _Outcomes(Pairing):
    def log(self, has_unit: bool) -> Log:
        system = self._system
        if not system.is_event_driven and not system.visible.inputs.start:
            self._close_runs()
        is_same_run, outcomes = self._is_kept, self._outcomes()
        self._hold_actions()
        self._complete(list(self._inputs))
        if self._waits is not None and not system.is_event_driven and len(system.states) > len(self._inputs):
            self._drop(clock.gaps(system, self._waits, has_unit, self._warnings), "across a gap in time")
        self._drop_incomplete()
        self._keep_to_ranges()
        self._drop(
            np.isnan(outcomes[system.outcomes.events.start :]).any(axis=0), "with no count of an event"
        )
        if not self._is_kept.any():
            reasons = "\n".join(self._warnings) or "each run needs at least two rows"
            raise ModelError("the log has no usable transition", Place(self._origin.file), reasons)
        kept = slice(None) if self._is_kept.all() else self._is_kept
        rows = self._rows[:-1][kept]
        records = Records.empty(system.rows, len(rows))
        for i, name in enumerate(system.visible.names):
            records.states[i], records.next_states[i] = (
                self._values[name][:-1][kept],
                self._values[name][1:][kept],
            )
        for i, name in enumerate(system.actions.names):
            records.actions[i] = self._values[name][:-1][kept]
        records.outcomes[:] = outcomes[:, kept]
        records.durations[:] = (
            self._waits[kept] if system.is_event_driven and self._waits is not None else system.eps
        )
        if system.is_filtered:
            records.begins[:] = np.append(True, ~self._is_kept[:-1])[kept]
            if breaks := np.count_nonzero(self._is_kept[1:] & is_same_run[:-1] & ~self._is_kept[:-1]):
                self._warn(f"the hidden states start afresh after {counted(int(breaks), 'break')} in the log")
        return Log(records, self._dropped, tuple(self._warnings), self._origin, rows)

    def _close_runs(self) -> None:
        """With no state to be seen, the last row of a run is a whole step too. A copy of it marks the end."""
        lasts = np.flatnonzero(np.append(~self._is_kept, True))
        written = [
            ~np.isnan(self._values[name][lasts])
            for name in self._system.outcomes.names
            if name in self._values
        ]
        lasts = lasts[np.any(written, axis=0)] if written else lasts[:0]
        order = np.insert(np.arange(len(self._rows)), lasts, lasts)
        self._values.update({key: values[order] for key, values in self._values.items()})
        self._rows, self._is_kept = self._rows[order], np.insert(self._is_kept, lasts, True)
        if self._waits is not None:
            self._waits = np.insert(self._waits, lasts, np.nan)

    def _outcomes(self) -> np.ndarray:
        """A column for each pair of rows, with NaN where a value is missing. They leave the other values."""
        box, is_event_driven = self._system.outcomes, self._system.is_event_driven
        found = np.full((len(box), len(self._is_kept)), np.nan)
        for j in box.draws if is_event_driven else range(len(box)):
            if (values := self._values.pop(box.names[j], None)) is not None:
                self._require_possible(j, values := np.where(np.isfinite(values), values, np.nan))
                found[j] = values[1:] if is_event_driven else values[:-1]
        if is_event_driven:
            found[box.events.start :] = self._kinds() == np.arange(len(box.events))[:, None]
        return found

    def _require_possible(self, j: int, values: np.ndarray) -> None:
        box = self._system.outcomes
        if (is_wrong := box.is_impossible(j, values)).any():
            row, header = int(is_wrong.argmax()), self._columns.headers[box.names[j]]
            message = f"column {header!r} holds {values[row]:.10g}, but {box.demand(j)}"
            raise self._origin.error(int(self._rows[row]), message)

    def _kinds(self) -> np.ndarray:
        """The event of each row but the first, or -1."""
        if (codes := self._values.pop(EVENT, None)) is None:
            return np.zeros(1)
        names = list(self._system.outcomes.names[self._system.outcomes.events.start :])
        kinds = {"": -1} | {f"{k}{tail}": k for k in range(len(names)) for tail in ("", ".0")}
        kinds |= {name.casefold(): k for k, name in enumerate(names)}
        labels, codes = [*self._columns.labels, ""], np.nan_to_num(codes, nan=-1).astype(int)
        known = [
            names.index(label) if label in names else kinds.get(label.casefold(), -2) for label in labels
        ]
        found = np.array(known)[codes]
        if (
            is_unknown := (found == -2) & np.append(False, self._is_kept)
        ).any():  # a run's first is not counted
            label = labels[codes[row := int(is_unknown.argmax())]][:40]
            cure = (
                did_you_mean(label, names)
                or f"the events are: {listed(names)}; leave the cell empty for none"
            )
            raise self._origin.error(int(self._rows[row]), f"the model has no event {label!r}", cure)
        return found[1:]
