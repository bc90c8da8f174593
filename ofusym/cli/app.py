"""The `ofusym` command. Each subcommand imports its stage only when it runs, so that --help is quick."""

import sys
from importlib import import_module
from typing import Annotated

import typer

import ofusym
from ofusym.cli.common import BAD_INPUT
from ofusym.errors import ModelError

COMMANDS = ("emit",)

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


def main() -> None:
    try:
        app(prog_name="ofusym")
    except ModelError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
