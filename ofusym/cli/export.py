import math
import zipfile
from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import UNSETTLED, Settings, load_model, show
from ofusym.errors import ModelError

_SOURCE = "An .ofu file, or a saved agent."
_TOL = "To which a model is solved, as for solve."


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL|AGENT", help=_SOURCE, show_default=False)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .c or a .csv file.", show_default=False)],
    tol: Annotated[float | None, typer.Option(help=_TOL)] = None,
    ranges: common.Ranges = None,
    time_limit: common.TimeLimit = 120,
    settings: Settings = None,
) -> None:
    """Write a controller as one C file with no dependencies, or as a table."""
    from ofusym.cli.status import working

    if model.suffix == ".npz" or zipfile.is_zipfile(model):
        if settings or ranges or tol is not None:
            raise ModelError("--set, --range and --tol are for a model; an agent is exported as it was saved")
        from ofusym.agents import Agent

        with working("exporting"):
            Agent.load(model, deadline=math.inf).export(out)
        return
    loaded = load_model(model, settings)
    from ofusym.exporting import export

    with working("solving") as progress:
        plan = export(loaded, out, tol, common.ranges(ranges), time_limit, progress)
    show(plan, False, plan.warnings)
    if not plan.converged:
        raise typer.Exit(UNSETTLED)
