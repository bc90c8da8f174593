"""A model as mathematics, for notebooks."""

import re

import sympy as sp
from sympy.printing.latex import LatexPrinter

from ofusym.language.calculus import Substitution, value_of
from ofusym.language.model import Model, Variable
from ofusym.language.scope import PI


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
        text = rf"\{name}" if name in GREEK else name if len(name) == 1 else rf"\mathit{{{name}}}"
        text = text.replace("_", r"\_")
        return rf"{text}_{{{index.replace('_', ' ')}}}" if index else text


GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu", "nu"),
    *("xi", "pi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega"),
)


def latex(model: Model) -> str:
    show = _Printer({"mul_symbol": r"\,"}).doprint
    literals = {symbol: _decimal(exact) for symbol, exact in model.numbers.items() if symbol.name[0] == "#"}
    numeric = Substitution(literals)

    def within(variable: Variable) -> str:
        low, high = show(_decimal(variable.low)), show(_decimal(variable.high))
        return rf"{show(variable.symbol)} &\in \left[{low}, {high}\right]"

    lines = []
    for state, equation in zip(model.states, model.equations, strict=True):
        if state.role == "input":
            continue
        parts = [rf"\left({show(numeric(equation.drift))}\right) dt"]
        for draw, scale in equation.noise.items():
            factor = show(numeric(scale))
            factor = rf"\left({factor}\right)" if scale.is_Add or factor.startswith("-") else factor
            parts.append(rf"{'' if factor == '1' else factor}\, {show(sp.Symbol(model.draws[draw]))}")
        if equation.jump != 0:
            parts = [*parts[equation.drift == 0 :], rf"\left({show(numeric(equation.jump))}\right)"]
        lines.append(rf"d\,{show(state.symbol)} &= {' + '.join(parts)}")
    laws = [(show(sensor.symbol), sensor.law) for sensor in model.sensors]
    laws += [(f"{show(state.symbol)}(0)", state.prior) for state in model.states if state.prior]
    for label, law in laws:
        mean, deviation = (show(numeric(part.expression)) for part in (law.mean, law.deviation))
        lines.append(rf"{label} &\sim \mathrm{{normal}}\left({mean}, {deviation}\right)")
    for own in model.randoms:
        arguments = ", ".join(show(numeric(argument.expression)) for argument in own.arguments)
        lines.append(rf"{show(own.symbol)} &\sim \mathrm{{{own.law}}}\left({arguments}\right)")
    for event in model.events:
        for label, part in (("rate", event.rate), ("pays", event.pays)):
            if part:
                lines.append(rf"\mathrm{{{label}}}({show(event.symbol)}) &= {show(numeric(part.expression))}")
    for label, formula in (("reward", model.reward), ("lyapunov", model.lyapunov)):
        if formula:
            lines.append(rf"\mathrm{{{label}}} &= {show(numeric(formula.expression))}")
    for state in model.states:
        if state.is_whole:
            span = rf"\left\{{{show(state.low)}, \ldots, {show(state.last)}\right\}}"
            lines.append(rf"{show(state.symbol)} &\in {span}\ \mathrm{{{state.wall}}}")
        elif (state.low, state.high) != (-sp.oo, sp.oo):
            word = "input" if state.role == "input" else state.wall
            lines.append(rf"{within(state)}\ \mathrm{{{word}}}")
    for action in model.actions:
        choices = [show(_decimal(choice)) for choice in action.choices or ()]
        listed = ", ".join(choices if len(choices) < 8 else [*choices[:2], r"\ldots", choices[-1]])
        lines.append(rf"{show(action.symbol)} &\in \left\{{{listed}\right\}}" if choices else within(action))
    lines += [rf"0 &\le {show(numeric(slack.expression))}" for slack in model.constraints]
    lines += map(within, model.parameters)
    for symbol, exact in model.numbers.items():
        if symbol not in literals and symbol != PI:
            lines.append(f"{show(symbol)} &= {show(_decimal(exact))}")
    return r"$$\begin{aligned} " + r" \\ ".join(lines) + r" \end{aligned}$$"


def _decimal(exact: sp.Expr) -> sp.Expr:
    return sp.Float(value_of(exact), 12) if exact.is_Rational and not exact.is_Integer else exact
