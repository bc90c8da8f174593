"""The `ofusym` command. Each subcommand imports its stage only when it runs, so that --help is quick."""

import gc
import io
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

import ofusym
from ofusym.cli.common import BAD_INPUT, PIPE_CLOSED
from ofusym.cli.stopping import stoppable
from ofusym.errors import ModelError
from ofusym.files import require_distinct

COMMANDS = "check", "solve", "simulate", "fit", "learn", "export", "emit"


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Keep a command from writing over its input, and report a failure to print."""

    @wraps(command)
    def run(**options: Any) -> None:
        roles = {"model": "model", "log": "log", "output": "out", "picture": "plot"}
        require_distinct(**{role: options.get(name) for role, name in roles.items()})
        try:
            try:
                command(**options)
            finally:
                print(end="", flush=True)
        except OSError as error:
            # Python flushes again as it exits, and would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(PIPE_CLOSED) from None
            what = error.filename or "cannot write the result"
            raise ModelError(f"{what}: {error.strerror or error}") from None
        except MemoryError:
            raise ModelError("there is not enough memory for this model with these options") from None

    return run


app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    shell = import_module(f"ofusym.cli.{name}").command
    app.command(name, short_help=shell.__doc__)(_guarded(shell))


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
    # Importing and compiling make millions of objects that stay, and collecting often is a waste.
    gc.set_threshold(100_000)
    # A notebook passes on a backend that may not be installed here, and pictures only go to files.
    os.environ.pop("MPLBACKEND", None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stoppable():
            app(_with_plot_file(sys.argv[1:]), prog_name="ofusym")
    except ModelError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()  # skips the collection at exit, which a short command would notice
