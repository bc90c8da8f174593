"""A model as MathML, in the form in which it was written: vectors stay vectors, and `let`s keep their names.

Browsers never break a formula, so each line is a series of pieces with a break allowed between any
two. Nothing needs a font with mathematical tables; the page's style draws italics and matrices' brackets.
"""

import re
import unicodedata
from collections.abc import Iterable
from html import escape

from ofusym.language.display import GREEK
from ofusym.language.model import Model
from ofusym.language.syntax import Node, statements

_MOST_ENTRIES = 10  # along each side of an array
_MOST_PIECES = 400  # in one line
_GROUPS = {
    **dict.fromkeys(("equation", "let"), "Dynamics"),
    "objective": "Objective",
    **{"state": "States", "action": "Actions", "limit": "Limits"},
    **{
        "hidden": "Hidden states",
        "input": "Inputs",
        "sensor": "Sensors",
        "random": "Draws",
        "event": "Events",
    },
    **{"param": "Unknowns", "const": "Constants"},
    **{"clock": "Clock", "lyapunov": "Lyapunov function"},
}
_SIGNS = {"PLUS": "+", "MINUS": "−", "<=": "≤", ">=": "≥"}
_SPECIAL = {"eps": "ε", "inf": "∞", "lambda": "λ"}
_LEAVES = "number", "name", "call", "array", "index"
_THIN, _WIDE = '<mspace width="0.2em"/>', '<mspace width="0.8em"/>'
Pieces = list[str]


def mathml(model: Model) -> dict[str, list[str]]:
    """Lines of HTML under headings. All of the user's text in them is escaped."""
    groups: dict[str, list[str]] = {heading: [] for heading in _GROUPS.values()}
    for statement in statements(model.source.text, model.source.file):
        pieces = _statement(statement.tree)
        if len(pieces) > _MOST_PIECES:
            pieces = [*pieces[:_MOST_PIECES], _operator("…")]
        line = "<wbr>".join(f'<math displaystyle="true">{piece}</math>' for piece in pieces)
        groups[_GROUPS[statement.tree.data]].append(line)
    return {heading: lines for heading, lines in groups.items() if lines}


def _statement(node: Node) -> Pieces:
    equals = _operator("=")
    match node.data, node.children:
        case "equation", [kind, target, value]:
            name = _indexed(_name(target.children[0]), target.children[1])
            if kind.type == "NEXT" or len(_letter(target.children[0].rstrip("0123456789"))) > 1:
                name = _fenced("(", name, ")")
            return [_word(kind.lower()) + name + equals, *_pieces(value)]
        case "objective", [kind, value]:
            return [_word(kind.lower()) + equals, *_pieces(value)]
        case "limit", [value, other]:
            return [*_pieces(value), *(_prefixed(equals, _pieces(other)) if other else [])]
        case "lyapunov", [value]:
            return [_name("V") + equals, *_pieces(value)]
        case "const" | "let", [name, _, value]:
            return [_name(name) + equals, *_pieces(value)]
        case "input", [name, shape, domain, kind, value]:
            return [
                _member(name, shape, domain),
                *([_WIDE + _text(kind)] if kind else []),
                *_remark("at", value),
            ]
        case "event", [name, _, *arguments]:
            parts = (argument.children for argument in arguments)
            shown = (_remark(labels[0].lower() if labels else "rate", value) for *labels, value in parts)
            return [_name(name), *(piece for pieces in shown for piece in pieces)]
        case "clock", [_, None]:
            return [_text("At each event")]
        case "sensor" | "random", [name, _, law]:
            return [_name(name) + _operator("∼") + _law(law)]
        case "state" | "hidden", [name, shape, domain, wall, start]:
            usual = "clipped" if domain and domain.data == "span" else "mirrored"
            ends = [_WIDE + _text(wall or usual)] if domain else []
            return [_member(name, shape, domain), *ends, *_remark("starts at", start)]
        case "action", [name, shape, domain]:
            return [_member(name, shape, domain)]
        case "param", [name, shape, domain, truth]:
            return [_member(name, shape, domain), *_remark("truth", truth)]
    kind, (*key, value) = node.children[0], node.children[1].children
    side = _word("rate") if key and key[0].lower() == "rate" else _name("eps")
    return [_text(kind.capitalize()) + _WIDE + side + equals, *_pieces(value)]


def _remark(label: str, value: Node) -> Pieces:
    shown = _law if value and value.data == "law" else _row
    return [] if value is None else [_WIDE + _text(label) + _THIN * 2 + shown(value)]


def _law(node: Node) -> str:
    name, *arguments = node.children
    return _word(name) + _fenced("(", _listed(map(_row, arguments)), ")")


def _member(name: str, shape: Node, domain: Node) -> str:
    if domain is None:
        space = _word("ℝ")
    elif domain.data == "interval":
        space = _fenced("[", _listed(map(_row, domain.children)), "]")
    elif domain.data == "span":
        space = _fenced("{", _listed([_row(domain.children[0]), "<mo>…</mo>", _row(domain.children[1])]), "}")
    else:
        space = _fenced("{", _listed(_row(c) if c else "<mo>…</mo>" for c in _some(domain.children)), "}")
    if shape:
        space = f"<msup>{space}<mrow>{'<mo>×</mo>'.join(map(_row, shape.children))}</mrow></msup>"
    return _name(name) + _operator("∈") + space


def _row(node: Node) -> str:
    return f"<mrow>{''.join(_pieces(node))}</mrow>"


def _pieces(node: Node) -> Pieces:
    first, *rest = node.children
    match node.data:
        case "number":
            digits, _, exponent = first.lower().partition("e")
            power = exponent.replace("-", "−").lstrip("+")
            scale = f"<mo>×</mo><msup><mn>10</mn><mn>{power}</mn></msup>" if power else ""
            return [f"<mn>{digits}</mn>{scale}"]
        case "name":
            return [_name(first)]
        case "index":
            return [_indexed(_base(first), rest[0])]
        case "power":
            return [f"<msup>{_base(first)}{_row(rest[0])}</msup>"]
        case "signed":
            sign = f'<mo lspace="0" rspace="0">{_SIGNS[first.type]}</mo>'
            return _prefixed(sign, _grouped(rest[0], "sum", "signed"))
        case "sum" | "comparison":
            pieces = _pieces(first)
            for sign, term in zip(rest[::2], rest[1::2], strict=True):
                between = _operator(_SIGNS.get(sign.type) or _SIGNS.get(sign, sign))
                pieces += _prefixed(between, _grouped(term, node.data, "signed"))
            return pieces
        case "product":
            return _product(first, rest)
        case "array":
            return [_array(node.children)]
    return _call(first, [argument for argument in rest if argument is not None])


def _product(first: Node, rest: list[Node]) -> Pieces:
    pieces, previous, is_lone_sum = _grouped(first, "sum"), first, first.data == "sum"
    for sign, factor in zip(rest[::2], rest[1::2], strict=True):
        if sign.type == "OVER":
            above = _row(first) if is_lone_sum else f"<mrow>{''.join(pieces)}</mrow>"
            pieces = [f"<mfrac>{above}{_row(factor)}</mfrac>"]
        else:
            following = _grouped(factor, "sum", "signed", "product")
            pieces += _prefixed(_times(previous, sign, factor, following[0]), following)
        previous, is_lone_sum = factor, False
    return pieces


def _times(left: Node, sign: Node, right: Node, right_start: str) -> str:
    """Side by side, two words or two numbers would read as one, and a word and a bracket as a function."""
    if sign.type == "AT":
        return '<mo lspace="0.15em" rspace="0.15em">•</mo>'
    is_differential = right.data == "name" and re.match(r"dt$|dW", right.children[0])
    has_word = left.data != "number" and not is_differential and (_is_word(left) or _is_word(right))
    is_dotted = has_word or re.match(r"(<m\w+>)*<mn>", right_start)
    return '<mo lspace="0.15em" rspace="0.15em">·</mo>' if is_dotted else _THIN


def _is_word(node: Node) -> bool:
    if node.data in ("signed", "power", "index"):
        return _is_word(node.children[node.data == "signed"])
    name = node.children[0]
    return node.data == "name" and len(_letter(name.rstrip("0123456789"))) > 1


def _call(name: str, arguments: list[Node]) -> Pieces:
    if name == "sqrt":
        return [f"<msqrt>{_row(arguments[0])}</msqrt>"]
    if name == "abs":
        return [_fenced("|", _row(arguments[0]), "|")]
    if name == "norm":
        norm = _fenced("‖", _row(arguments[0]), "‖")
        return [f"<msub>{norm}{_row(arguments[1])}</msub>" if arguments[1:] else norm]
    pieces = _pieces(arguments[0])
    for argument in arguments[1:]:
        pieces[-1] += _listed(["", ""])
        pieces += _pieces(argument)
    return _prefixed(_word(name), _bracketed(pieces))


def _array(entries: list[Node]) -> str:
    rows = []
    for entry in _some(entries):
        cells = _some(entry.children) if entry and entry.data == "array" else [entry]
        gap = "<mo>⋯</mo>" if entry else "<mo>⋮</mo>"
        rows.append("".join(f"<mtd>{_row(cell) if cell else gap}</mtd>" for cell in cells))
    return f"<mtable>{''.join(f'<mtr>{row}</mtr>' for row in rows)}</mtable>"


def _some(entries: list[Node]) -> list[Node]:
    """None marks what is left out."""
    return entries if len(entries) <= _MOST_ENTRIES else [*entries[:4], None, entries[-1]]


def _grouped(node: Node, *needing_brackets: str) -> Pieces:
    return _bracketed(_pieces(node)) if node.data in needing_brackets else _pieces(node)


def _base(node: Node) -> str:
    is_whole = node.data in _LEAVES and not (node.data == "number" and "e" in node.children[0].lower())
    return _row(node) if is_whole else _fenced("(", _row(node), ")")


def _bracketed(pieces: Pieces) -> Pieces:
    *others, last = _prefixed(_fence("("), pieces)
    return [*others, last + _fence(")")]


def _prefixed(prefix: str, pieces: Pieces) -> Pieces:
    return [prefix + pieces[0], *pieces[1:]]


def _indexed(base: str, shape: Node) -> str:
    return f"<msub>{base}<mrow>{_listed(map(_row, shape.children))}</mrow></msub>" if shape else base


def _name(name: str) -> str:
    if name == "dt" or name.startswith("dW"):
        stem, mark = name[1], name[2:].removeprefix("_")
        return f"<mrow>{_word('d')}{_subscripted(stem, mark)}</mrow>"
    parts = re.fullmatch(r"([^\W\d_]+)([0-9]+)", name) or re.fullmatch(r"([^\W\d_])_(\D\w*)", name)
    return _subscripted(*parts.groups()) if parts else _subscripted(name, "")


def _subscripted(stem: str, mark: str) -> str:
    letters = f'<mi mathvariant="normal" class="variable">{escape(_letter(stem))}</mi>'
    letters = _word("∞") if stem == "inf" else letters
    return f"<msub>{letters}{_word(mark)}</msub>" if mark else letters


def _letter(name: str) -> str:
    return _SPECIAL.get(name) or (unicodedata.lookup(f"greek small letter {name}") if name in GREEK else name)


def _word(text: str) -> str:
    return f'<mi mathvariant="normal">{escape(text)}</mi>'


def _text(text: str) -> str:
    return f"<mtext>{escape(text)}</mtext>"


def _operator(symbol: str) -> str:
    return f'<mo lspace="0.25em" rspace="0.25em">{escape(symbol)}</mo>'


def _fence(bracket: str) -> str:
    return f'<mo stretchy="false" lspace="0" rspace="0">{bracket}</mo>'


def _fenced(left: str, inside: str, right: str) -> str:
    return f"<mrow>{_fence(left)}{inside}{_fence(right)}</mrow>"


def _listed(items: Iterable[str]) -> str:
    return '<mo lspace="0" rspace="0.25em">,</mo>'.join(items)
