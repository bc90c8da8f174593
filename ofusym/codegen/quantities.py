"""Drift, noise and reward with their derivatives, as sparse arrays of expressions."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import sympy as sp

from ofusym.language import Model
from ofusym.language import functions as fn
from ofusym.language.calculus import Degree, Differentiator, Partials
from ofusym.language.effects import effects

# At a base of zero the textbook forms give 0*inf, though sqrt(k*x) and x^n do not move with k or n there.
AT_ZERO: dict[type, Partials] = {
    fn.Sqrt: lambda x: (fn.Where(x, 1 / (2 * fn.Sqrt(x)), 0),),
    fn.Power: lambda b, e: tuple(fn.Where(b, slope, 0) for slope in fn.Power.partials(b, e)),
}


@dataclass(frozen=True)
class Quantity:
    shape: tuple[int, ...]
    entries: Mapping[Any, sp.Expr]  # by index tuple


class Quantities:
    """Holds the model's expressions and nothing else of it: in particular, no true values."""

    def __init__(self, model: Model) -> None:
        self.groups: dict[str, list[sp.Symbol]] = {
            "states": [state.symbol for state in model.states],
            "actions": [action.symbol for action in model.actions],
            "parameters": [parameter.symbol for parameter in model.parameters],
        }
        rows = list(enumerate(model.equations))
        noise = {(i, draw): scale for i, equation in rows for draw, scale in equation.noise.items()}
        priors = {(i,): state.prior for i, state in enumerate(model.states) if state.prior}
        arguments = {
            (j, k): draw.arguments[k].expression if k < len(draw.arguments) else sp.S.Zero
            for j, draw in enumerate(model.randoms)
            for k in range(2)
        }
        events = effects(model)
        jumps = {(k, i): change for k, event in enumerate(events) for i, change in event.changes.items()}
        self._known = {
            "law": Quantity((len(model.randoms), 2), arguments),
            "rate": _vector([event.rate for event in events]),
            "pays": _vector([event.pays for event in events]),
            "jump": Quantity((len(events), len(rows)), jumps),
            "drift": Quantity((len(rows),), {(i,): equation.drift for i, equation in rows}),
            "noise": Quantity((len(rows), len(model.draws)), noise),
            "reward": Quantity((), {(): model.reward.expression if model.reward else sp.S.Zero}),
            "limit": _vector([slack.expression for slack in model.constraints]),
            "reading": _vector([sensor.law.mean.expression for sensor in model.sensors]),
            "reading_noise": _vector([sensor.law.deviation.expression for sensor in model.sensors]),
            "start": Quantity((len(rows),), {i: law.mean.expression for i, law in priors.items()}),
            "start_noise": Quantity((len(rows),), {i: law.deviation.expression for i, law in priors.items()}),
        }
        self._continuous = {action.symbol for action in model.actions if action.choices is None}

    def with_entries(self, entries: Mapping[str, Mapping[Any, sp.Expr]]) -> "Quantities":
        other = copy.copy(self)
        other._known = {
            name: Quantity(self[name].shape, entries.get(name, self[name].entries))
            for name in ("drift", "noise", "reward")
        }
        return other

    def __getitem__(self, name: str) -> Quantity:
        if name == "covariance" and name not in self._known:
            self._known[name] = covariance_of(self["noise"])
        elif name == "ridge" and name not in self._known:
            self._known[name] = _vector([*self["limit"].entries.values(), *self._diagonal_kinks()])
        elif name == "argument" and name not in self._known:
            self._known[name] = _vector(self._affine_arguments())
        elif name not in self._known:
            parent, group = name.rsplit("/", 1)
            self._known[name] = self._derivative(self[parent], group)
        return self._known[name]

    def _diagonal_kinks(self) -> list[sp.Expr]:
        """What is zero on each kink or jump that runs across several continuous actions."""
        written = (entry for name in ("reward", "drift", "noise") for entry in self[name].entries.values())
        found: dict[sp.Expr, None] = {}
        for node in nodes(written):
            if isinstance(node, fn.Abs | fn.Sign | fn.Min | fn.Max | fn.Where):
                margin = node.args[0] - node.args[1] if isinstance(node, fn.Min | fn.Max) else node.args[0]
                if len(self._continuous.intersection(nodes([margin]))) > 1:
                    found[margin] = None
        return list(found)

    def _affine_arguments(self) -> list[sp.Expr]:
        """The affine functions of the states that enter the model through something non-linear.

        A plain square in the reward does not count, since a quadratic bias already holds it.
        """
        degree = Degree(self.groups["states"])
        curved = [
            node
            for node in nodes(self["reward"].entries.values())
            if isinstance(node, fn.Elementary) or (node.is_Pow and (node.exp != 2 or degree(node.base) > 1))
        ]
        inner = nodes([*self["drift"].entries.values(), *self["noise"].entries.values(), *curved])
        functions = (node for node in inner if isinstance(node, fn.Elementary) or node.is_Pow)
        return list(dict.fromkeys(part for node in functions for part in node.args if degree(part) == 1))

    def _derivative(self, parent: Quantity, group: str) -> Quantity:
        position = {symbol: index for index, symbol in enumerate(self.groups[group])}
        gradient = Differentiator(position, AT_ZERO if group == "parameters" else None)
        entries = {
            (*index, position[symbol]): slope
            for index, expression in parent.entries.items()
            for symbol, slope in gradient(expression).items()
        }
        return Quantity((*parent.shape, len(position)), dict(sorted(entries.items())))


def _vector(entries: Sequence[sp.Expr]) -> Quantity:
    return Quantity((len(entries),), {(k,): entry for k, entry in enumerate(entries)})


def covariance_of(noise: Quantity) -> Quantity:
    columns, products = defaultdict(list), defaultdict(list)
    for (i, draw), scale in noise.entries.items():
        columns[draw].append((i, scale))
        for k, other in columns[draw]:
            products[i, k].append(scale * other)
    return Quantity((noise.shape[0],) * 2, {pair: sp.Add(*products[pair]) for pair in sorted(products)})


def mentioned(expressions: Sequence[sp.Expr], symbols: Sequence[sp.Symbol]) -> np.ndarray:
    """For each expression and each symbol, whether it occurs there."""
    bits = {symbol: 1 << position for position, symbol in enumerate(symbols)}

    def bits_of(node: sp.Expr) -> int:
        if node not in bits:
            bits[node] = reduce(or_, map(bits_of, node.args), 0)
        return bits[node]

    table = [[own >> position & 1 for position in range(len(symbols))] for own in map(bits_of, expressions)]
    return np.array(table, dtype=bool).reshape(len(expressions), len(symbols))


def nodes(expressions: Iterable[sp.Expr]) -> Iterator[sp.Expr]:
    """Each distinct subexpression once, in a fixed order."""
    seen = set()
    pending = list(expressions)[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending.extend(node.args[::-1])
            yield node
