"""A model as mathematics, for notebooks and reports."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import sympy as sp
from sympy.printing.latex import LatexPrinter

from ofusym.language.calculus import Substitution, value_of
from ofusym.language.scope import PI

if TYPE_CHECKING:
    from ofusym.language.model import Model, Variable


class _Printer(LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        name, _, index = symbol.name.removesuffix("]").partition("[")
        if name == "eps":
            return r"\varepsilon"
        if noise := re.fullmatch(r"dW_?(.*)", name):
            name, index = "dW", ",".join(filter(None, (noise[1], index)))
        elif numbered := re.fullmatch(r"([^\W\d_]+)([0-9]+)", name):
            name, index = numbered[1], ",".join(filter(None, (numbered[2], index)))
        # Names hold only letters, digits and underscores, so an underscore is all there is to escape.
        greek = name in GREEK
        text = rf"\{name}" if greek else name if len(name) == 1 else rf"\mathit{{{name}}}"
        text = text.replace("_", r"\_")
        return rf"{text}_{{{index.replace('_', ' ')}}}" if index else text


GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu", "nu"),
    *("xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega"),
)


def latex_lines(model: Model) -> list[tuple[str, str]]:
    """Each line of the model as a left side and a right side that starts with its relation."""
    show = _Printer({"mul_symbol": r"\,"}).doprint
    literals = {symbol: _decimal(exact) for symbol, exact in model.numbers.items() if symbol.name[0] == "#"}
    numeric = Substitution(literals)

    def within(variable: Variable) -> str:
        return rf"\in \left[{show(_decimal(variable.low))}, {show(_decimal(variable.high))}\right]"

    lines = []
    for state, equation in zip(model.states, model.equations, strict=True):
        parts = [rf"\left({show(numeric(equation.drift))}\right) dt"]
        for draw, scale in equation.noise.items():
            factor = show(numeric(scale))
            factor = rf"\left({factor}\right)" if scale.is_Add or factor.startswith("-") else factor
            parts.append(rf"{'' if factor == '1' else factor}\, {show(sp.Symbol(model.draws[draw]))}")
        lines.append((rf"d\,{show(state.symbol)}", "= " + " + ".join(parts)))
    for label, formula in (("reward", model.reward), ("lyapunov", model.lyapunov)):
        if formula:
            lines.append((rf"\mathrm{{{label}}}", "= " + show(numeric(formula.expression))))
    for state in model.states:
        if (state.low, state.high) != (-sp.oo, sp.oo):
            lines.append((show(state.symbol), rf"{within(state)}\ \mathrm{{{state.wall}}}"))
    for action in model.actions:
        choices = [show(_decimal(choice)) for choice in action.choices or ()]
        listed = ", ".join(choices if len(choices) < 8 else [*choices[:2], r"\ldots", choices[-1]])
        lines.append((show(action.symbol), rf"\in \left\{{{listed}\right\}}" if choices else within(action)))
    lines += [(show(parameter.symbol), within(parameter)) for parameter in model.parameters]
    for symbol, exact in model.numbers.items():
        if symbol not in literals and symbol != PI:
            lines.append((show(symbol), "= " + show(_decimal(exact))))
    return lines


def latex(model: Model) -> str:
    rows = r" \\ ".join(f"{left} &{right}" for left, right in latex_lines(model))
    return rf"\begin{{aligned}} {rows} \end{{aligned}}"


def _decimal(exact: sp.Expr) -> sp.Expr:
    return sp.Float(value_of(exact), 12) if exact.is_Rational and not exact.is_Integer else exact
