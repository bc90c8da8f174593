"""A model with its numbers, and its policy if it has one, put in exactly."""

from collections.abc import Iterable, Mapping

import sympy as sp

from ofusym.language.model import Action, Formula, Model, Requirement
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import constant_range
from ofusym.proof.arithmetic.space import Axis, Space
from ofusym.proof.lazy import lazy
from ofusym.proof.regularity import Domain, Formulas
from ofusym.proof.verdicts import Verdict, first_failure

Written = Mapping[str, tuple[sp.Expr, Iterable[Requirement]]]


def free_actions(model: Model) -> tuple[Action, ...]:
    """A policy sets the first ones."""
    return model.actions[len(model.feedback or ()) :]


class System:
    def __init__(self, model: Model, copies: Mapping[sp.Symbol, sp.Symbol] | None = None) -> None:
        self.model = model
        # For some states, the action that stands for its value at the start of the step.
        self.copies = copies or {}
        self.states = [state.symbol for state in model.states]
        self.start = {state.symbol: state.start for state in model.states}
        self.actions = [action.symbol for action in free_actions(model)]
        self.eps = model.numbers[model.eps]
        # What contracts at a step does so, at the same rate, at every shorter one.
        self.step = constant_range(self.eps).high
        # The kind of wall of each state that has one.
        self.walls = {s.symbol: s.wall for s in model.states if (s.low, s.high) != (-sp.oo, sp.oo)}

    @lazy
    def space(self) -> Space:
        model = self.model
        axes = {state.symbol: Axis(state.low, state.high) for state in model.states}
        axes |= {a.symbol: Axis(a.low, a.high, a.choices) for a in free_actions(model)}
        return Space(axes | {p.symbol: Axis(p.low, p.high) for p in model.parameters})

    @lazy
    def domain(self) -> Domain:
        return Domain(self.space, self.states, [x for x, wall in self.walls.items() if wall == "periodic"])

    @lazy
    def _feedback(self) -> dict[sp.Symbol, Formula]:
        return dict(
            zip((action.symbol for action in self.model.actions), self.model.feedback or (), strict=False)
        )

    @lazy
    def _numbers(self) -> Rewrite:
        return Rewrite(self.model.numbers, self.space.box)

    @lazy
    def exact(self) -> Rewrite:
        actions = {action: self._numbers(formula.expression) for action, formula in self._feedback.items()}
        return Rewrite({**self.model.numbers, **actions}, self.space.box)

    def _formulas(self, written: Written, extra: Iterable[tuple[str, Requirement]] = ()) -> Formulas:
        needs = [*extra, *((name, need) for name, (_, group) in written.items() for need in group)]
        used = symbols(*(form for form, _ in written.values()), *(need.expression for _, need in needs))
        for action, formula in self._feedback.items():
            needs += [("the policy", need) for need in formula.requirements if action in used]
        exact = self.exact
        distinct = {
            Requirement(
                exact(need.expression), need.demand, tuple((exact(m), side) for m, side in need.guards)
            ): name
            for name, need in reversed(needs)
        }
        named = {name: exact(form) for name, (form, _) in written.items()}
        return Formulas(self.domain, named, [(name, need) for need, name in reversed(distinct.items())])

    @lazy
    def drift(self) -> Formulas:
        pairs = zip(self.states, self.model.equations, strict=True)
        return self._formulas({f"the drift of {x.name}": (e.drift, e.requirements) for x, e in pairs})

    @lazy
    def noise(self) -> Formulas:
        pairs = list(zip(self.states, self.model.equations, strict=True))
        draws = self.model.draws
        return self._formulas(
            {f"the noise {draws[k]} on {x.name}": (s, ()) for x, e in pairs for k, s in e.noise.items()},
            [(f"the noise on {x.name}", need) for x, e in pairs for need in e.noise_requirements],
        )

    @lazy
    def defined(self) -> Verdict:
        """Whether every step can be taken."""
        return first_failure([self.drift.defined, self.noise.defined]) or self.drift.defined

    @lazy
    def noise_rows(self) -> dict[sp.Symbol, dict[int, sp.Expr]]:
        """The entries of S that are not zero."""
        rows = ({k: self.exact(s) for k, s in equation.noise.items()} for equation in self.model.equations)
        return {x: {k: s for k, s in row.items() if s != 0} for x, row in zip(self.states, rows, strict=True)}

    @lazy
    def velocity(self) -> dict[sp.Symbol, sp.Expr]:
        return dict(zip(self.states, self.drift.expressions, strict=True))

    @lazy
    def far_velocity(self) -> dict[sp.Symbol, sp.Expr]:
        """Like `mean` and `far_noise`, in the form that suits arguments about growth."""
        return {x: self.domain.tamed(f) for x, f in self.velocity.items()}

    @lazy
    def mean(self) -> dict[sp.Symbol, sp.Expr]:
        """The next state, before noise and walls."""
        return {x: x + self.eps * f for x, f in self.far_velocity.items()}

    @lazy
    def far_noise(self) -> dict[sp.Symbol, dict[int, sp.Expr]]:
        return {x: {k: self.domain.tamed(s) for k, s in row.items()} for x, row in self.noise_rows.items()}

    @lazy
    def at_start(self) -> list[sp.Expr]:
        """The drift at the start state."""
        start = Rewrite(self.start, self.space.box)
        return [start(f) for f in self.drift.expressions]

    @lazy
    def reward(self) -> Formulas | None:
        return self._single("the reward", self.model.reward)

    @lazy
    def slacks(self) -> Formulas:
        """Those of the limits."""
        limits = enumerate(self.model.constraints, 1)
        return self._formulas({f"limit {k}": (limit.expression, limit.requirements) for k, limit in limits})

    @lazy
    def lyapunov(self) -> Formulas | None:
        return self._single("V", self.model.lyapunov)

    @lazy
    def lyapunov_anywhere(self) -> sp.Expr | None:
        """V without the simplifications that hold only within the ranges, as differences need it."""
        return self.model.lyapunov and Rewrite(self.model.numbers)(self.model.lyapunov.expression)

    def _single(self, name: str, formula: Formula | None) -> Formulas | None:
        return self._formulas({name: (formula.expression, formula.requirements)}) if formula else None

    @lazy
    def has_free_step(self) -> bool:
        """Whether the step can change while f stays as it is."""
        policies = (formula.expression for formula in self._feedback.values())
        return self.model.eps not in symbols(*(e.drift for e in self.model.equations), *policies)
