from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import UNSETTLED, AsJson, ModelPath, Plot, Settings, load_model, show

_LOG = "A CSV file with a column for each seen state, sensor, input and action."
_VALIDATE = "Report one-step and free-run errors on this other log."
_CRITERION = "likelihood, or simulation for the least error of a free run."
_OUT = "Write the smoothed hidden states, with their bands, to this CSV file."


def command(
    model: ModelPath,
    log: Annotated[Path, typer.Argument(metavar="LOG", help=_LOG, show_default=False)],
    time: common.Time = None,
    column: common.Column = None,
    time_unit: common.TimeUnit = None,
    delta: Annotated[float, typer.Option(help="The chance that an interval misses its parameter.")] = 0.05,
    validate: Annotated[Path | None, typer.Option(metavar="LOG", help=_VALIDATE)] = None,
    criterion: Annotated[str, typer.Option(help=_CRITERION)] = "likelihood",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=_OUT)] = None,
    plot: Plot = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the parameters from a log, and test the model against it."""
    loaded = load_model(model, settings)
    columns = common.columns(column)
    from ofusym.cli.status import working
    from ofusym.fitting import fit

    with working("fitting"):
        result = fit(loaded, log, time, columns, time_unit, delta, plot, validate, criterion, out)
    show(result, as_json, result.warnings)
    if not result.converged:
        raise typer.Exit(UNSETTLED)
