from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import AsJson, ModelPath, Plot, Settings


def command(
    model: ModelPath,
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="A CSV file with a column for each state and action.", show_default=False
        ),
    ],
    time: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="The time stamps.  [default: one named time, else the clock's step]"
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=COLUMN", help="Where the log keeps a state or an action."),
    ] = None,
    time_unit: Annotated[
        str | None,
        typer.Option(metavar="UNIT", help="The model's unit of time, if the log has dates: s, min, h, day."),
    ] = None,
    delta: Annotated[float, typer.Option(help="The chance that an interval misses its parameter.")] = 0.05,
    plot: Plot = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the parameters from a log, and test the model against it."""
    loaded = common.load_model(model, settings)
    columns = common.pairs("--column", column, 'NAME="Column header"')
    from ofusym.cli.status import working
    from ofusym.fitting import fit

    with working("fitting"):
        result = fit(loaded, log, time, columns, time_unit, delta, plot)
    common.warn(result.warnings)
    if as_json:
        common.print_json(result)
    else:
        print(result)
    if not result.converged:
        raise typer.Exit(common.UNSETTLED)
