"""The equation within one step: dz = F(z, z₀)·dt + S(z, z₀)·dW, where z₀ is the state at its start.

A policy reads z₀, and every equation reads a `next` state from z₀. A `next` equation reads nothing else,
so its state moves at a constant velocity to where it would have jumped, with the same law.
"""

from dataclasses import replace

import sympy as sp

from ofusym.language.calculus import Substitution
from ofusym.language.model import Action, Equation, Model
from ofusym.proof.arithmetic.algebra import Rewrite, symbols
from ofusym.proof.arithmetic.evaluation import constant_range
from ofusym.proof.budget import tick
from ofusym.proof.lazy import lazy
from ofusym.proof.matrices.family import Matrix, jacobian
from ofusym.proof.matrices.loops import Loop
from ofusym.proof.matrices.shapes import Growth
from ofusym.proof.observation import read
from ofusym.proof.regularity import Domain, Formulas
from ofusym.proof.system import System, free_actions
from ofusym.proof.verdicts import Verdict, first_failure, undecided


class Hold:
    def __init__(self, system: System) -> None:
        self.system = system  # has f(z) = F(z, z)
        self.step = constant_range(system.eps)
        pairs = zip(system.states, system.model.equations, strict=True)
        self.flowing = [x for x, equation in pairs if equation.is_differential]

    @lazy
    def within(self) -> System:
        """Has F, with z₀ as further actions: what is proved for all its actions holds for the true z₀."""
        system = self.system
        if not system.model.feedback and self.flowing == system.states:
            return system
        copies = {x: sp.Symbol(f"held({x.name})") for x in system.states}
        return System(_with_copies(system.model, copies, self.flowing), copies)

    @lazy
    def reaches_drift(self) -> bool:
        return not symbols(*self.within.velocity.values()).isdisjoint(self.within.copies.values())

    @lazy
    def defined(self) -> Verdict:
        if not self.system.defined.is_proved or self.within.defined.is_proved:
            return self.system.defined
        # A step need not reach the pair of states at which it fails.
        return undecided(f"a step may fail on its way: {self.within.defined.reason}")

    @lazy
    def domain(self) -> Domain:
        """With both z and z₀ as states."""
        within = self.within
        return (
            Domain(within.space, [*within.states, *within.copies.values()], [])
            if within.copies
            else within.domain
        )

    @lazy
    def drift(self) -> Formulas:
        return Formulas(self.domain, self.within.drift.named, []) if self.within.copies else self.within.drift

    @lazy
    def growth(self) -> Growth:
        """In the unbounded states, and then their copies."""
        return Growth(self.domain, self.domain.unbounded)

    def at_start(self, matrix: Matrix) -> Matrix:
        """With z₀ = z."""
        same = Rewrite({copy: x for x, copy in self.within.copies.items()})
        return {position: same(entry) for position, entry in matrix.items()}

    def _loop(self, live: Matrix, held: Matrix, size: int) -> Loop:
        return Loop(live, held, size, self.domain, self.flowing, self.step)

    def tangents(self, states: list[sp.Symbol]) -> Loop:
        """The slopes of some states' drifts, in those states and in their copies."""
        within = self.within
        gradients = [self.domain.slopes(within.velocity[x]) for x in states]
        copies = [within.copies[x] for x in states if within.copies]
        return self._loop(jacobian(gradients, states), jacobian(gradients, copies), len(states))

    @lazy
    def _is_noise_sublinear(self) -> bool:
        rows = (self.within.noise_rows[x] for x in self.system.domain.unbounded)
        return all(self.growth.is_below(scale, 1) for row in rows for scale in row.values())

    @lazy
    def far_secants(self) -> Loop | None:
        """A and B such that far out F is Az + Bz₀ plus less, and the noise is less too."""
        states = self.system.domain.unbounded
        if not self._is_noise_sublinear:
            return None
        both = self.growth.linear_part([self.within.velocity[x] for x in states])
        if both is None:
            return None
        live = {(i, j): entry for (i, j), entry in both.items() if j < len(states)}
        held = {(i, j - len(states)): entry for (i, j), entry in both.items() if j >= len(states)}
        return self._far_loop(self._loop(live, held, len(states)))

    @lazy
    def far_tangents(self) -> Loop | None:
        """The same, with A and B averages of the slopes."""
        system = self.system
        if not self._is_noise_sublinear or first_failure(self.drift.regularity()):
            return None
        if not all(system.domain.range(f).is_finite for f in system.at_start):
            return None
        return self._far_loop(self.tangents(system.domain.unbounded))

    def _far_loop(self, loop: Loop) -> Loop | None:
        """Beyond a wall the equations read the wall, so a term in such a state is not linear."""
        states = self.system.domain.unbounded
        return None if any(states[j] in self.system.walls for _, j in loop.live) else loop


def _with_copies(model: Model, copies: dict[sp.Symbol, sp.Symbol], flowing: list[sp.Symbol]) -> Model:
    at_start = Substitution(copies)
    policy = {
        action.symbol: at_start(formula.expression)
        for action, formula in zip(model.actions, model.feedback or (), strict=False)
    }
    in_flow = Substitution(policy | {x: copy for x, copy in copies.items() if x not in flowing})
    in_jump = Substitution(policy | copies)
    held = [
        Action(copies[s.symbol].name, copies[s.symbol], s.low, s.high, s.place, None) for s in model.states
    ]
    return replace(
        model,
        actions=(*free_actions(model), *held),
        equations=tuple(_read(e, in_flow if e.is_differential else in_jump) for e in model.equations),
        feedback=None,
    )


def _read(equation: Equation, values: Substitution) -> Equation:
    tick()
    return replace(
        equation,
        drift=values(equation.drift),
        noise={draw: values(scale) for draw, scale in equation.noise.items()},
        requirements=read(equation.requirements, values),
        noise_requirements=read(equation.noise_requirements, values),
    )
