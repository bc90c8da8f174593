"""The functions of the language, as SymPy nodes that never rewrite themselves.

SymPy's own functions simplify on construction (sqrt(x)^2 to x, sqrt(-x^2) to i|x|), and query
assumptions slowly. With these, an expression holds only symbols, rationals, sums, products, whole
powers and the nodes below, and SymPy applies nothing but the laws of a field.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import sympy as sp


class Elementary(sp.Function):
    """A real function, its value in floating point, and its partial derivatives where they exist."""

    label: ClassVar[str]
    plain: ClassVar[Callable[..., float]]
    partials: ClassVar[Callable[..., tuple[sp.Expr | int, ...]]]
    latex: ClassVar[str]

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S(type(self).partials(*self.args)[argindex - 1])

    def _eval_evalf(self, prec: int) -> None:
        return None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = self.latex % tuple(printer._print(argument) for argument in self.args)
        return text if exp is None else rf"{{{text}}}^{{{exp}}}"


def _define(
    label: str, plain: Callable[..., Any], partials: Callable[..., tuple[Any, ...]], latex: str = ""
) -> Any:
    arity = partials.__code__.co_argcount
    latex = latex or rf"\operatorname{{{label}}}\left({', '.join(['%s'] * arity)}\right)"
    members = {"label": label, "plain": staticmethod(plain), "partials": staticmethod(partials)}
    return type(label, (Elementary,), {**members, "nargs": arity, "latex": latex})


class Where(Elementary):
    """Where(m, p, q) is p if m > 0 and q otherwise. `where(a <= b, p, q)` is Where(a - b, q, p)."""

    nargs = 3
    label = "where"
    latex = r"\operatorname{where}\left(%s > 0, %s, %s\right)"

    @classmethod
    def eval(cls, margin: sp.Expr, above: sp.Expr, otherwise: sp.Expr) -> sp.Expr | None:
        if margin.is_Rational:
            return above if margin > 0 else otherwise
        return above if above == otherwise else None

    @staticmethod
    def plain(margin: float, above: float, otherwise: float) -> float:
        return math.nan if math.isnan(margin) else above if margin > 0 else otherwise

    @staticmethod
    def partials(margin: sp.Expr, above: sp.Expr, otherwise: sp.Expr) -> tuple[sp.Expr | int, ...]:
        return 0, Where(margin, 1, 0), Where(margin, 0, 1)


Sin: Any = _define("sin", np.sin, lambda x: (Cos(x),))
Cos: Any = _define("cos", np.cos, lambda x: (-Sin(x),))
Tan: Any = _define("tan", np.tan, lambda x: (1 + Tan(x) ** 2,))
Asin: Any = _define("asin", np.arcsin, lambda x: (1 / Sqrt(1 - x**2),))
Acos: Any = _define("acos", np.arccos, lambda x: (-1 / Sqrt(1 - x**2),))
Atan: Any = _define("atan", np.arctan, lambda x: (1 / (1 + x**2),))
Atan2: Any = _define("atan2", np.arctan2, lambda y, x: (x / (x**2 + y**2), -y / (x**2 + y**2)))
Sinh: Any = _define("sinh", np.sinh, lambda x: (Cosh(x),))
Cosh: Any = _define("cosh", np.cosh, lambda x: (Sinh(x),))
Tanh: Any = _define("tanh", np.tanh, lambda x: (Sech(x) ** 2,))
Sech: Any = _define("sech", lambda x: 1 / np.cosh(x), lambda x: (-Sech(x) * Tanh(x),))
Exp: Any = _define("exp", np.exp, lambda x: (Exp(x),))
Log: Any = _define("log", np.log, lambda x: (1 / x,))
Sqrt: Any = _define("sqrt", np.sqrt, lambda x: (1 / (2 * Sqrt(x)),), r"\sqrt{%s}")
Abs: Any = _define("abs", np.abs, lambda x: (Sign(x),), r"\left|%s\right|")
Sign: Any = _define("sign", np.sign, lambda x: (0,))
Min: Any = _define("min", np.minimum, lambda a, b: (Where(a - b, 0, 1), Where(a - b, 1, 0)))
Max: Any = _define("max", np.maximum, lambda a, b: (Where(b - a, 0, 1), Where(b - a, 1, 0)))
Sigmoid: Any = _define("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda x: (Sigmoid(x) * Sigmoid(-x),))
Softplus: Any = _define("softplus", lambda x: np.logaddexp(0, x), lambda x: (Sigmoid(x),))
# b^e for any exponent but a whole number: defined for b > 0, and for b = 0 when e >= 0.
Power: Any = _define(
    "power",
    lambda b, e: np.where(b >= 0, np.power(b, e), math.nan),
    lambda b, e: (e * Power(b, e - 1), Power(b, e) * Log(b)),
    r"\left(%s\right)^{%s}",
)

# Only generated code holds these. A wall takes a state and the two ends of its range.
ZeroIfNan: Any = _define("zero_if_nan", np.nan_to_num, lambda x: (1,))
Snapped: Any = type(
    "snapped", (Elementary,), {"label": "snapped", "partials": staticmethod(lambda *_: (1, 0))}
)
WALLS = {
    name: type(name, (Elementary,), {"label": name, "partials": staticmethod(lambda *_: (1, 0, 0))})
    for name in ("clipped", "mirrored", "periodic")
}

# The functions that users call by name and that act on each entry alone.
_TRIGONOMETRIC = Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Tanh, Sech
ELEMENTWISE = {f.label: f for f in (*_TRIGONOMETRIC, Exp, Log, Sqrt, Abs, Sign, Sigmoid, Softplus)}
FUNCTION_NAMES = (*ELEMENTWISE, "min", "max", "clip", "where", "sum", "norm")
