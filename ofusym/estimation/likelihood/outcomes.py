"""The channel of draws, counts and the times of events. The states may have a Gaussian one beside it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ofusym.estimation.likelihood import densities
from ofusym.estimation.likelihood.coordinates import Coordinates
from ofusym.estimation.likelihood.densities import Densities, Observed
from ofusym.estimation.likelihood.gaussian import GaussianSteps
from ofusym.runtime import laws
from ofusym.runtime.jit import Routine
from ofusym.runtime.system import System
from ofusym.runtime.terms import EXACT, MOVING, Term
from ofusym.runtime.tiles import LANES, doubles


class Predicted(NamedTuple):
    """A term's values in some records, and its arguments there."""

    term: Term
    values: np.ndarray
    a: np.ndarray
    b: np.ndarray

    @np.errstate(all="ignore")
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Observed less expected, and its variance. It is 0 for no value, and NaN for an impossible one."""
        (_, x, a, b), kind = self, self.term.kind
        if kind <= laws.LOGNORMAL:
            errors, variances, is_possible = (x if kind == laws.NORMAL else np.log(x)) - a, b**2, b >= 0
        elif kind == laws.UNIFORM:
            errors, variances, is_possible = x - (a + b) / 2, (b - a) ** 2 / 12, (a <= x) & (x <= b)
        elif kind == EXACT:
            return x - b, np.zeros(len(x))
        elif kind == MOVING:
            errors, variances, is_possible = x - a, a, (a >= 0) & (b >= 0) & ((b > 0) | (x == 0))
        else:
            is_chance = kind in (laws.BERNOULLI, laws.BINOMIAL)
            errors, variances = (
                x - a * b,
                a * b * (1 - b if is_chance else 1.0 if kind == laws.POISSON else b),
            )
            is_possible = (a >= 0) & (b >= 0) & ((b > 0) | (x == 0))
            if is_chance:
                is_possible &= (x <= a) & ((b < 1) | ((b == 1) & (x == a)))
        errors[~is_possible] = np.nan
        if not (is_missing := np.isnan(x)).any():
            return errors, variances
        return np.where(is_missing, 0.0, errors), np.where(is_missing, 0.0, variances)


class OutcomeTerms:
    """Holds scratch space. `states` and `uses` have an entry for each term, the Gaussian ones last."""

    has_walls, has_unknown_noise, is_correlated = False, True, False

    def __init__(self, system: System, coordinates: Coordinates) -> None:
        assert system.given
        self.terms = terms = system.terms
        self.gaussian = None
        if (
            not (system.is_event_driven or system.is_filtered)
            and system.parameters_in("drift", "noise").any()
        ):
            self.gaussian = GaussianSteps(system.given, False)
        parts = np.cumsum([term.kind == EXACT for term in terms.members], dtype=int).tolist()
        self.parts = self.gaussian.parts if self.gaussian else 1 + max(parts, default=0)
        rows = [np.isin(np.arange(len(system.parameters)), term.parameters) for term in terms.members]
        self.uses = np.array([*rows, *(self.gaussian.uses if self.gaussian else ())], bool)
        self.states = np.arange(len(self.uses))
        self._tile = np.zeros((terms.tile_rows + 1, LANES))  # the last row stays zero
        values, slopes = terms.compiled(has_slopes=False), terms.compiled(has_slopes=True)
        self._carried = slopes.carried
        self.work = 20 + terms.work + int((self.uses.sum(axis=-1) ** 2).sum())
        self.work += self.gaussian.work if self.gaussian else 0
        self.routine: Routine = densities.add
        has_laws = any(term.kind not in (laws.POISSON, MOVING) for term in terms.members)
        self.data = Densities(
            values=values,
            slopes=slopes,
            tile=self._tile,
            size=len(terms.members),
            terms=list(map(self._observed, terms.members, parts)),
            parameters=len(system.parameters),
            axes=coordinates.axes(system.parameters),
            theta=np.zeros(2 * len(system.parameters)),
            scratch=np.zeros((densities.SCRATCH_ROWS, LANES)),
            of_law=densities.of_law.address if has_laws else 0,
        )

    def _observed(self, term: Term, part: int) -> Observed:
        return Observed(
            kind=term.kind,
            part=part if term.kind == EXACT else 0,
            value=self._tile[self.terms.first_record_row + term.value],
            arguments=self._tile[term.first : term.first + 2],
            reference=np.zeros((2, LANES)),
            size=len(term.parameters),
            parameters=term.parameters,
            slopes=term.slopes % len(self._tile),
            has_first=bool((term.slopes[:, 0] >= 0).any()),
        )

    def in_argument(self, kinds: tuple[int, ...], sides: slice = slice(None)) -> np.ndarray:
        """The parameters that move these arguments of some kinds of term."""
        own = (
            t.parameters[(t.slopes[:, sides] >= 0).any(axis=1)] for t in self.terms.members if t.kind in kinds
        )
        return np.unique(np.concatenate([np.empty(0, int), *own]))

    def start(self, thetas: np.ndarray) -> np.ndarray:
        """A carry that has been moved on without slopes must not be used with them."""
        return np.zeros((len(thetas), self._carried and 1 + self._carried))

    def predicted(
        self, table: np.ndarray, theta: np.ndarray, stride: int, carry: np.ndarray | None = None
    ) -> Iterator[Predicted]:
        size, carry = table.shape[1], self.start(theta[None]) if carry is None else carry[None].copy()
        found = np.empty((len(self.terms.members), 2, size))
        for first in range(0, size, stride):
            last = min(first + stride, size)
            densities.fill_arguments(self.data.address, table, first, last, doubles(theta), carry, found)
        return (
            Predicted(term, table[term.value], *own)
            for term, own in zip(self.terms.members, found, strict=True)
        )

    def residuals(self, table: np.ndarray, theta: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The error and the variance of each term, in rows."""
        pairs = [own.errors() for own in self.predicted(table, theta, stride)]
        pairs += [self.gaussian.residuals(table, theta, stride)] if self.gaussian else []
        return np.vstack([errors for errors, _ in pairs]), np.vstack([variances for _, variances in pairs])
