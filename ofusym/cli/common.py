"""The options, exit statuses and output that the commands share."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ofusym.errors import ModelError

if TYPE_CHECKING:
    from ofusym.language import Model

REFUTED, BAD_INPUT, UNSETTLED = 1, 2, 3
PIPE_CLOSED = 141  # what a shell reports for SIGPIPE

_SET = "Replace a true value, a constant, a start value or eps."
_PLOT = "Save a picture: .png, .svg or .pdf.  [default: ofusym-plot.png]"
_RANGE = "Fix the box for a state, or what the policy covers of an input."
_TIME_LIMIT = "Begin no finer grid after so much CPU time."
_TIME = "The log's time stamps.  [default: found by name, else the clock's step]"
_UNIT = "The model's unit of time, for stamps whose own is known: s, min, h, day."
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .ofu file.", show_default=False)]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help=_SET)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Horizon = Annotated[float | None, typer.Option(help="In model time.  [default: 100,000 events]")]
Seed = Annotated[int, typer.Option(help="Run i depends only on this and on i.")]
Runs = Annotated[int, typer.Option(help="Independent runs, spread over all cores.")]
Inputs = Annotated[Path | None, typer.Option(metavar="LOG", help="Replay the inputs from this CSV file.")]
Time = Annotated[str | None, typer.Option(metavar="COLUMN", help=_TIME)]
Column = Annotated[
    list[str] | None, typer.Option(metavar="NAME=COLUMN", help="Where the log keeps a variable.")
]
TimeUnit = Annotated[str | None, typer.Option(metavar="UNIT", help=_UNIT)]
Ranges = Annotated[list[str] | None, typer.Option("--range", metavar="NAME=LOW:HIGH", help=_RANGE)]
TimeLimit = Annotated[float, typer.Option(metavar="SECONDS", help=_TIME_LIMIT)]
Plot = Annotated[Path | None, typer.Option(metavar="[FILE]", help=_PLOT)]


def pairs(option: str, texts: Iterable[str] | None, form: str) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option."""
    found = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise ModelError(f"cannot read {option} {text!r}", cure=f"write {option} {form}")
        found[name] = value
    return found


def columns(texts: Iterable[str] | None) -> dict[str, str]:
    return pairs("--column", texts, 'NAME="Column header"')


def ranges(texts: Iterable[str] | None) -> dict[str, tuple[float, float]]:
    found = {}
    for name, text in pairs("--range", texts, "x=-3:3").items():
        try:
            low, high = map(float, text.split(":"))
        except ValueError:
            raise ModelError(f"cannot read the range {text!r}", cure=f"write --range {name}=-3:3") from None
        found[name] = low, high
    return found


def load_model(path: Path, settings: Iterable[str] | None) -> "Model":
    from ofusym.language import load

    return load(path, set=pairs("--set", settings, "NAME=VALUE"))


def print_json(result: Any) -> None:
    from ofusym.results import as_json

    print(json.dumps(as_json(result), indent=2, allow_nan=False))


def show(result: Any, as_json: bool, warnings: Iterable[str] = ()) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        print_json(result)
    else:
        print(result)
