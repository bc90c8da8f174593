"""Expressions to lines of Python, with each repeated subexpression computed once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import sympy as sp

from ofusym.codegen.quantities import nodes
from ofusym.language.calculus import value_of
from ofusym.language.functions import Elementary

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_RENAMED = {"min": "minimum", "max": "maximum"}
_QUICK = ("abs", "sign", "min", "max", "where", "clipped")
_WIDEST = 70


@dataclass(frozen=True)
class _Text:
    """Code for `-code` if `negated`, else for `code`; `wait` is roughly the cycles until it is ready."""

    code: str
    binding: int = _ATOM
    wait: int = 0
    negated: bool = False

    def within(self, binding: int) -> str:
        if self.negated:
            signed = f"-{self.code}" if self.binding > _SUM else f"-({self.code})"
            return signed if binding == _SUM else f"({signed})"
        return self.code if self.binding >= binding else f"({self.code})"


class Printer:
    """Prints the given expressions, one at a time; temporaries go to `lines` as they arise.

    Sums and products take their slowest operand last, since one run's speed is set by latency.
    """

    def __init__(
        self,
        names: Mapping[sp.Symbol, str],
        varying: Iterable[sp.Symbol],
        expressions: list[sp.Expr],
        lines: list[str],
    ) -> None:
        self._names, self._lines = names, lines
        self._known = {symbol: _Text(names[symbol], wait=1) for symbol in varying}
        self._uses = Counter([*expressions, *(part for node in nodes(expressions) for part in node.args)])
        self._temporaries = 0

    def __call__(self, expression: sp.Expr) -> str:
        return self._text(expression).within(_SUM)

    def define(self, symbol: sp.Symbol, expression: sp.Expr) -> None:
        text = self._text(expression)
        self._lines.append(f"{self._names[symbol]} = {text.within(_SUM)}")
        self._known[symbol] = _Text(self._names[symbol], wait=text.wait)

    def _text(self, node: sp.Expr) -> _Text:
        if node not in self._known:
            text = self._print(node)
            if node.args and (self._uses[node] > 1 or len(text.code) > _WIDEST):
                text = self._bind(text)
            self._known[node] = text
        return self._known[node]

    def _bind(self, text: _Text) -> _Text:
        if text.code.isidentifier():
            return text
        self._temporaries += 1
        self._lines.append(f"t{self._temporaries} = {text.code}")
        return replace(text, code=f"t{self._temporaries}", binding=_ATOM)

    def _print(self, node: sp.Expr) -> _Text:
        if node.is_Symbol:
            return _Text(self._names[node])
        if node.is_Rational:
            return _Text(repr(abs(value_of(node))), negated=bool(node < 0))
        if node.is_Add:
            return self._sum([self._text(term) for term in node.args])
        if node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp < 0):
            return self._product(sp.Mul.make_args(node))
        if node.is_Pow and node.exp.is_Integer:
            base = self._text(node.base)
            return _Text(f"{base.within(_ATOM)}**{node.exp}", _POWER, base.wait and base.wait + 4)
        if isinstance(node, Elementary):
            arguments = [self._text(argument) for argument in node.args]
            wait = max(argument.wait for argument in arguments)
            cost = 3 if node.label in _QUICK else 50
            listed = ", ".join(argument.within(_SUM) for argument in arguments)
            return _Text(f"{_RENAMED.get(node.label, node.label)}({listed})", wait=wait and wait + cost)
        raise TypeError(f"cannot generate code for {type(node).__name__}")

    def _sum(self, terms: list[_Text]) -> _Text:
        terms = sorted(terms, key=lambda term: term.wait)
        if len(terms) > 2 and sum(len(term.code) + 3 for term in terms) > _WIDEST:
            split = len(terms) - 1 if terms[-1].wait > terms[-2].wait + 10 else len(terms) // 2
            halves = terms[:split], terms[split:]
            terms = [self._bind(self._sum(half)) if half[1:] else half[0] for half in halves]
        code, wait = terms[0].within(_SUM), terms[0].wait
        for term in terms[1:]:
            code += f" {'-' if term.negated else '+'} {replace(term, negated=False).within(_PRODUCT)}"
            wait = term.wait and max(wait, term.wait) + 3
        return _Text(code, _SUM, wait)

    def _product(self, factors: tuple[sp.Expr, ...]) -> _Text:
        above, below = [], []
        for factor in factors:
            if factor.is_Pow and factor.exp < 0:
                self._uses[factor.base**-factor.exp] += max(0, self._uses[factor] - 1)
                below.append(self._text(factor.base**-factor.exp))
            else:
                above.append(self._text(factor))
        negated = sum(factor.negated for factor in (*above, *below)) % 2 == 1
        top, bottom = (self._unsigned_product(side) for side in (above, below))
        if not below:
            return replace(top, negated=negated)
        wait = max(top.wait, bottom.wait)
        return _Text(
            f"{top.within(_PRODUCT)} / {bottom.within(_POWER)}", _PRODUCT, wait and wait + 13, negated
        )

    def _unsigned_product(self, factors: list[_Text]) -> _Text:
        kept = [replace(factor, negated=False) for factor in factors if factor.code != "1.0"]
        product, *rest = sorted(kept, key=lambda factor: factor.wait) or [_Text("1.0")]
        for factor in rest:
            product = self._bind(product) if len(product.code) > _WIDEST else product
            code = f"{product.within(_PRODUCT)} * {factor.within(_POWER)}"
            product = _Text(code, _PRODUCT, factor.wait and factor.wait + 3)
        return product
