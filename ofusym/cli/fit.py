from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli.common import UNSETTLED, AsJson, ModelPath, Plot, Settings, load_model, pairs, show

_LOG = "A CSV file with a column for each state and action."
_TIME = "The time stamps.  [default: found by name, else the clock's step]"
_COLUMN = "Where the log keeps a state or an action."
_UNIT = "The model's unit of time, for stamps whose own is known: s, min, h, day."


def command(
    model: ModelPath,
    log: Annotated[Path, typer.Argument(metavar="LOG", help=_LOG, show_default=False)],
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help=_TIME)] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME=COLUMN", help=_COLUMN)] = None,
    time_unit: Annotated[str | None, typer.Option(metavar="UNIT", help=_UNIT)] = None,
    delta: Annotated[float, typer.Option(help="The chance that an interval misses its parameter.")] = 0.05,
    plot: Plot = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the parameters from a log, and test the model against it."""
    loaded = load_model(model, settings)
    columns = pairs("--column", column, 'NAME="Column header"')
    from ofusym.cli.status import working
    from ofusym.fitting import fit

    with working("fitting"):
        result = fit(loaded, log, time, columns, time_unit, delta, plot)
    show(result, as_json, result.warnings)
    if not result.converged:
        raise typer.Exit(UNSETTLED)
