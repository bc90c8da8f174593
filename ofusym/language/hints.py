"""Cures for the habits that people bring from other languages and from mathematics on paper."""

import re
from collections.abc import Collection

from ofusym.errors import did_you_mean
from ofusym.language.functions import FUNCTION_NAMES

KEYWORDS = (
    *("state", "hidden", "input", "sensor", "action", "param", "const", "let", "random", "event", "clock"),
    *("d", "next", "reward", "cost", "limit", "lyapunov"),
)
CLOCK = "the time step is set by a line such as 'clock fixed(0.05)', or by --set eps=0.05"
_FORMS = {
    "state": "state x = 0, or state x in [0, 1] clipped = 0, or state n in {0..20} = 0",
    "hidden": "hidden x ~ normal(20, 0.5), or hidden x = 20, or hidden x in [0, 10] clipped",
    "input": "input w = 8, or input w in [0, 30] = 8, or input w interpolated = 8",
    "sensor": "sensor y ~ normal(x, 0.1)",
    "action": "action u in [-1, 1], or action u in {-1, 0, 1}, or action n in {0..40}",
    "param": "param k in [0.5, 2] = 1.2",
    "const": "const g = 9.81",
    "let": "let error = x - 1",
    "random": "random demand ~ poisson(10)",
    "event": "event sale(rate=2*exp(-price), pays=price)",
    "clock": "clock fixed(0.1), clock euler(0.1), clock poisson(mean=0.1), or clock events",
    "d": "d(x) = -x*dt + 0.5*dW",
    "next": "next(x) = 0.9*x + dW",
    "reward": "reward = -x^2 - u^2",
    "cost": "cost = x^2 + u^2",
    "limit": "limit u + v <= 1, or limit 0 <= u <= x, or limit u + v = 1",
}
_COMMENT, _NOISE = "a comment starts with #", "noise is written dW, or dW1, dW2, ... for several"
_CONTINUED = "a statement continues on the next line only inside brackets"
# Each pattern is matched against the start of the text in question.
_STARTS = {
    r"(dt|eps)\s*=": CLOCK,
    r"//|%": _COMMENT,
    r"[-+*/]": _CONTINUED,
    r"[^,=(\[]*,[^=]*$": "this looks like a log; a model is an .ofu file, and comes first in a command",
    r"d\w+\s*/\s*dt|\w+'|.*=.*\b(dt|dW)\b": f"write an equation as {_FORMS['d']}, or {_FORMS['next']}",
    r"control\b": "did you mean 'action'?",
    r"(output|measure|observ)": "did you mean 'sensor'?",
    r"(disturbance|exogenous)\b": "write 'input' if it is measured, and 'hidden' if it is not",
    r"(constraint|subject|require)\b": "did you mean 'limit'?",
    r"(maximi|minimi|objective)": "write 'reward = ...' or 'cost = ...'",
}
_INTRUDERS = {
    r"(if|else)\b|\?": "write where(a < b, p, q)",
    r"(and|or)\b|&|\|\|": "a condition is a comparison or a chain of them, as in where(0 < x < 1, p, q)",
    r"\|": "write abs(x)",
    r"~": "only 'random', 'hidden' and 'sensor' take a law, as in sensor y ~ normal(x, 0.1)",
    r"%": "there is no remainder; a 'periodic' state wraps around",
    r"\.[A-Za-z]": "write a function's bare name, as in exp(x)",
}
_NAMES = {
    r"e$": "write exp(1), or exp(x) for e^x",
    r"(t|time)$": "a model does not see the time; declare a state for it, with d(t) = dt",
    r"(dB|dZ|xi|noise|randn?|normal)$": _NOISE,
    r".*[²³]$": "write a power with ^, as in x^2",
}
_FUNCTIONS = {r"pow$": "write x^p", r"(randn?|normal|gauss)$": _NOISE}
_OTHER_SPELLINGS = {"ln": "log", "arctan": "atan", "arcsin": "asin", "arccos": "acos", "clamp": "clip"}


def _first(cures: dict[str, str], text: str) -> str | None:
    return next((cure for pattern, cure in cures.items() if re.match(pattern, text[:200])), None)


def for_start(text: str, word: str) -> str:
    """For a statement whose first word is no keyword."""
    cure = _first(_STARTS, text.lstrip()) or did_you_mean(word, KEYWORDS)
    if not cure and re.match(r"\s*\w+\s*=", text):
        return f"write 'const {word[:40]} = ...' or 'let {word[:40]} = ...'"
    return cure or f"a statement starts with one of: {', '.join(KEYWORDS)}"


def for_end(text: str, keyword: str | None) -> str | None:
    return _CONTINUED if text.rstrip()[-1:] in "+-*/" else _form(keyword)


def for_intruder(before: str, rest: str, keyword: str | None, follows_operand: bool) -> str | None:
    """For text that the grammar does not expect. `keyword` is None in an option's assignment."""
    if cure := _first(_INTRUDERS, rest):
        return cure
    if before.endswith("/") and rest.startswith("/"):
        return _COMMENT
    if rest.startswith(("==", "!=")) and keyword != "limit":
        return "compare with <, <=, > or >="
    if rest.startswith(("interpolated", "clipped", "mirrored", "periodic")):
        return _form(keyword)
    if follows_operand and re.match(r"(?!in\b)[\w(]", rest):
        return "an operator is missing: write 2*x, not 2x"
    if before[-1:].isdigit() and re.match(r",\d", rest):
        return "decimals take a point: write 0.5, not 0,5"
    if rest.startswith((",", ";")):
        if keyword is None:
            return "repeat --set for each name; separate the assignments of --policy with ';'"
        if rest[0] == ";" or "=" not in before:
            return "write one statement a line, and one name in each"
    return _form(keyword)


def _form(keyword: str | None) -> str | None:
    return f"the form is: {_FORMS[keyword]}" if keyword in _FORMS else None


def for_name(name: str, known: Collection[str]) -> str:
    for cut in range(1, min(len(name), 60)):
        if name[:cut] in known and name[cut:] in known:
            return f"to multiply, write {name[:cut]}*{name[cut:]}"
    cure = _first(_NAMES, name) or did_you_mean(name, known)
    return cure or "declare it with 'state', 'action', 'param', 'const' or 'let'"


def for_function(name: str) -> str:
    cure = _first(_FUNCTIONS, name) or did_you_mean(_OTHER_SPELLINGS.get(name, name), FUNCTION_NAMES)
    return cure or f"the functions are: {' '.join(FUNCTION_NAMES)}"
