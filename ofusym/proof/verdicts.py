"""What a check says of one condition."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Context
from typing import Any, Literal

import sympy as sp
from flint import fmpq

from ofusym.proof.arithmetic.intervals import decimal_above, decimal_below, to_float
from ofusym.proof.arithmetic.paths import Path
from ofusym.proof.arithmetic.space import Point, approximate
from ofusym.results import ByName

_SHOWN = 8


@dataclass(frozen=True)
class Witness:
    """Where a condition fails. A variable that is not named may take any value in its range.

    A `pair` is `point` and `other`. On a `ray` or towards a `limit`, each variable in `speed` is at
    point + speed·t^power as t grows without bound.
    """

    kind: Literal["point", "pair", "ray", "limit"]
    text: str
    point: ByName[float]
    other: ByName[float] | None = None
    speed: ByName[float] | None = None
    power: ByName[int] | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Verdict:
    status: Literal["proved", "refuted", "undecided"]
    reason: str
    witness: Witness | None = None
    rate: float | None = None
    constants: ByName[float] = field(default_factory=ByName)
    lyapunov: str | None = None  # a line to paste, whose function was found and proved to work
    for_every_lyapunov: bool = False  # refuted whatever the function
    diverges: bool = False  # and some run was proved to leave every bounded set
    largest_step: float | None = None  # this step and all shorter ones are proved to contract

    @property
    def is_proved(self) -> bool:
        return self.status == "proved"

    @property
    def is_refuted(self) -> bool:
        return self.status == "refuted"

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def proved(reason: str, rate: float | None = None, **constants: float) -> Verdict:
    return Verdict("proved", reason, rate=rate, constants=ByName(constants))


def refuted(claim: str, witness: Witness, for_every_lyapunov: bool = False) -> Verdict:
    """`claim` has {} where the witness goes."""
    return Verdict(
        "refuted", claim.replace("{}", witness.text), witness, for_every_lyapunov=for_every_lyapunov
    )


def undecided(reason: str) -> Verdict:
    return Verdict("undecided", reason)


def first_failure(verdicts: Iterable[Verdict]) -> Verdict | None:
    """The first refutation, or else the first undecided verdict."""
    doubt = None
    for verdict in verdicts:
        if verdict.is_refuted:
            return verdict
        doubt = doubt or (None if verdict.is_proved else verdict)
    return doubt


def at_most(bound: fmpq, digits: int = 3) -> float:
    return to_float(decimal_above(bound, digits))


def at_least(bound: fmpq, digits: int = 3) -> float:
    return to_float(decimal_below(bound, digits))


def number(value: sp.Expr) -> str:
    """An exact constant as the language would write it."""
    if not value.is_Rational:
        return str(value).replace("**", "^")
    if pow(10, value.q.bit_length(), value.q):
        return f"{value.p}/{value.q}"
    exact = Context(prec=value.p.bit_length() + value.q.bit_length())
    decimal = exact.divide(value.p, value.q).normalize(exact)
    return format(decimal, "f" if abs(decimal.adjusted()) < 9 else "e")


def _listed(parts: Mapping[sp.Symbol, str]) -> str:
    shown = [f"{x.name} = {text}" for x, text in parts.items()]
    return ", ".join(shown if len(shown) <= _SHOWN else [*shown[:_SHOWN], "..."])


def _values(point: Point) -> dict[sp.Symbol, str]:
    return {x: number(value) for x, value in point.items()}


def _floats(point: Mapping[sp.Symbol, Any]) -> ByName[float]:
    return ByName({x.name: approximate(value) for x, value in point.items()})


def _with(point: Point, named: Iterable[sp.Symbol]) -> str:
    hidden = set(named)
    rest = {x: value for x, value in point.items() if x not in hidden}
    return f", with {_listed(_values(rest))}" if rest else ""


def at(point: Point) -> Witness:
    return Witness("point", f"at {_listed(_values(point))}" if point else "everywhere", _floats(point))


def between(a: Point, b: Point) -> Witness:
    moved = [x for x in a if a[x] != b[x]]
    first, second = (_listed(_values({x: point[x] for x in moved})) for point in (a, b))
    if len(moved) > 1:
        first, second = f"({first})", f"({second})"
    return Witness("pair", f"between {first} and {second}{_with(a, moved)}", _floats(a), other=_floats(b))


def located(points: tuple[Point, ...]) -> Witness:
    return at(*points) if len(points) == 1 else between(*points)


def along(path: Path) -> Witness:
    speeds = {x: speed for x, (speed, _) in path.moves.items()}
    powers = ByName({x.name: power for x, (_, power) in path.moves.items()})
    is_ray = max(powers.values()) > 0
    if len(speeds) == 1:
        ((x, speed),) = speeds.items()
        end = (
            ("inf" if speed > 0 else "-inf") if is_ray else number(path.base[x]) + ("+" if speed > 0 else "-")
        )
        text = f"as {x.name} -> {end}"
    else:
        curve = {x: _term(path.base[x], speed, power) for x, (speed, power) in path.moves.items()}
        text = f"along {_listed(curve)} as t -> inf"
    text = f"{text} {path.phase}".rstrip() + _with(path.base, speeds)
    return Witness("ray" if is_ray else "limit", text, _floats(path.base), None, _floats(speeds), powers)


def _term(base: sp.Expr, speed: sp.Expr, power: int) -> str:
    factor = {1: "", -1: "-"}.get(speed, f"{number(speed)}*")
    return factor + ("t" if power == 1 else f"t^{power}") + (f" + {number(base)}" if base != 0 else "")
