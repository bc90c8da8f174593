"""`fit`'s tests of the model, on an agent's latest steps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ofusym.arrays import stored_array
from ofusym.estimation.diagnostics.misfit import KINDS, Standard, faults
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.estimation.online.estimator import Estimator
from ofusym.runtime.records import Records
from ofusym.runtime.tiles import doubles

# The steps are tested whenever they have doubled from the first of these, and then in blocks of the second.
_FEWEST, _BLOCK = 256, 4096
# Of delta. The tests' levels are those of large samples, and the other alarms need some of it too.
_SHARE = 0.05
# A misfit on the edge of detection must not come and go, so it ends only when a block passes this.
_CLEARING = Standard(chance=0.01, least=0.5)
# In an equation with no noise, errors of this share of the moves may be those of the estimate.
_SLIGHT = 0.1
_TOPPING = 13  # the purpose of a random stream


class Review:
    """On a plant that obeys the model, the chance that the k-th look errs falls as 1/(k(k + 1))."""

    def __init__(self, estimator: Estimator) -> None:
        self.fault: str | None = None
        self._looks = self._findings = 0  # the second counts those in a row that found a fault
        self._rows = estimator.likelihood.system.rows
        self._steps, self._due = bytearray(), self._bytes(_FEWEST)

    def _bytes(self, steps: int) -> int:
        return 8 * self._rows.draws * steps

    def after(self, estimator: Estimator, record: Records) -> bool:
        """Call with each record that `estimator` has learned from. Returns whether a misfit has begun."""
        self._steps += record.table.tobytes()
        if len(self._steps) < self._due:
            return False
        records, had_fault = Records(self._table(), self._rows), bool(self.fault)
        self._looks += 1
        standard = Standard(_SHARE * estimator.delta / (KINDS * self._looks * (self._looks + 1)))
        fault = _fault(estimator, records, _CLEARING if had_fault else standard)
        if fault or records.size == _BLOCK:
            self.fault, self._findings = fault, self._findings + 1 if fault else 0
        if records.size == _BLOCK:
            self._steps = bytearray()
        self._due = self._bytes(min(2 * records.size, _BLOCK))
        return bool(fault) and not had_fault

    def start_again(self) -> None:
        """After a change of the plant. That explains a misfit, unless it was there long before."""
        self._steps, self._due = bytearray(), self._bytes(_FEWEST)
        if self._findings < 2:
            self.fault, self._findings = None, 0

    def _table(self) -> np.ndarray:
        return doubles(np.frombuffer(bytes(self._steps)).reshape(-1, self._rows.draws).T)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "records": self._table(),
            "due": np.array(self._due // self._bytes(1)),
            "looks": np.array(self._looks),
            "findings": np.array(self._findings),
            "fault": np.frombuffer((self.fault or "").encode(), np.uint8),
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        table = stored_array(arrays, "records", (self._rows.draws, None))
        due, self._looks, self._findings = (
            int(stored_array(arrays, name, ())) for name in ("due", "looks", "findings")
        )
        if not (table.shape[1] < due <= _BLOCK and self._looks >= 0):
            raise ValueError("its tests of the model are out of order")
        self._steps, self._due = bytearray(table.T.tobytes()), self._bytes(due)
        self.fault = stored_array(arrays, "fault", (None,)).astype(np.uint8).tobytes().decode() or None


def _fault(estimator: Estimator, records: Records, standard: Standard) -> str | None:
    """One that shows at the estimate, and still does at these records' own, which takes time to find."""
    likelihood = estimator.likelihood

    def fault_at(is_refitted: bool) -> str | None:
        rng, (steps, found) = estimator.rng(_TOPPING), estimator.residuals(records, is_refitted)
        equations = [_topped_up(each, steps, rng) for each in found]
        return next(faults(likelihood, steps, equations, standard), None)

    if likelihood.is_unweighted or not likelihood.parameters:
        return None
    with np.errstate(all="ignore"):
        return fault_at(is_refitted=False) and fault_at(is_refitted=True)


def _topped_up(equation: Residuals, records: Records, rng: np.random.Generator) -> Residuals:
    """A plant with less noise than its model does an agent no harm, nor does a fault far below that noise."""
    scores = equation.scores
    if equation.stated_noise == 0:
        moves = records.next_states[equation.state] - records.states[equation.state]
        scores = scores * min(1.0, float(np.linalg.norm(equation.errors) / np.linalg.norm(_SLIGHT * moves)))
    lacking = 1 - scores @ scores / max(1, equation.count)
    if not (equation.count and lacking > 0):
        return equation
    return replace(
        equation, scores=scores + (scores != 0) * np.sqrt(lacking) * rng.standard_normal(len(scores))
    )
