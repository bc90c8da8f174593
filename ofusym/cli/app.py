"""The `ofusym` command. Each subcommand imports its stage only when it runs, so that --help is quick."""

import sys
from importlib import import_module
from typing import Annotated

import typer

import ofusym
from ofusym.cli.common import BAD_INPUT
from ofusym.errors import ModelError

COMMANDS = (
    "check",
    "solve",
    "simulate",
    "fit",
    "learn",
    "emit",
)

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name in COMMANDS:
    app.command(name)(import_module(f"ofusym.cli.{name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ofusym {ofusym.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Check, solve, simulate, fit and learn to control a noisy system described in an .ofu file."""


def _with_plot_file(arguments: list[str]) -> list[str]:
    """Give a bare --plot its default file, since Typer has no options with an optional value."""
    completed = []
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        is_bare = argument == "--plot" and (following.startswith("-") or following.endswith(".ofu"))
        completed.append("--plot=ofusym-plot.png" if is_bare else argument)
    return completed


def main() -> None:
    try:
        app(_with_plot_file(sys.argv[1:]), prog_name="ofusym")
    except ModelError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
