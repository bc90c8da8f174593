"""Inputs, hidden states and sensors, as the prover takes them."""

from collections.abc import Iterator
from dataclasses import fields, replace

from ofusym.language.calculus import Substitution
from ofusym.language.model import Action, Formula, Model, Requirement, Sensor
from ofusym.proof.arithmetic.algebra import symbols


def fully_observed(model: Model) -> Model:
    """Inputs become the last actions, which no policy sets. A policy reads each sensor's mean."""
    inputs = model.with_role("input")
    kept = [i for i, state in enumerate(model.states) if state.role != "input"]
    # A parsed model travels as its text, which does not describe this one.
    return replace(
        Model(**{field.name: getattr(model, field.name) for field in fields(model)}),
        states=tuple(model.states[i] for i in kept),
        equations=tuple(model.equations[i] for i in kept),
        actions=(*model.actions, *(Action(s.name, s.symbol, s.low, s.high, s.place, None) for s in inputs)),
        feedback=model.feedback and tuple(_with_exact_readings(formula, model) for formula in model.feedback),
    )


def _with_exact_readings(formula: Formula, model: Model) -> Formula:
    used = _read_by([formula], model)
    means = Substitution({sensor.symbol: sensor.law.mean.expression for sensor in used})
    needs = read(formula.requirements, means), *(sensor.law.mean.requirements for sensor in used)
    return Formula(means(formula.expression), sum(needs, ()), formula.place)


def read(requirements: tuple[Requirement, ...], values: Substitution) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(values(r.expression), r.demand, tuple((values(m), side) for m, side in r.guards))
        for r in requirements
    )


def _read_by(policy: list[Formula], model: Model) -> list[Sensor]:
    needs = [need for formula in policy for need in formula.requirements]
    guards = [margin for need in needs for margin, _ in need.guards]
    used = symbols(*(formula.expression for formula in policy), *(need.expression for need in needs), *guards)
    return [sensor for sensor in model.sensors if sensor.symbol in used]


def reads_sensors(model: Model) -> bool:
    return bool(_read_by(list(model.feedback or ()), model))


def not_covered(model: Model) -> Iterator[str]:
    """What a user might take the verdicts to include."""
    if reads_sensors(model):
        yield "the sensors' noise: the policy is judged as if they read exactly"
    elif model.is_filtered:
        yield "the filter: nothing is said of its error, or of whether the sensors reveal the hidden states"
    is_held = model.feedback or not all(e.is_differential for e in fully_observed(model).equations)
    if is_held and model.clock == "fixed" and any(state.is_interpolated for state in model.states):
        yield "the change of an interpolated input within a step: it is taken to be held"
