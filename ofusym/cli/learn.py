import logging
from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import AsJson, Horizon, Inputs, ModelPath, Plot, Runs, Seed, Settings

_AGENTS = "ofu, ofu-full, ofu-paper, greedy, thompson or oracle. Repeat it to compare.  [default: ofu]"
_AS_FOR_FIT = "How to read the log, as for fit."
_OUT = "Store the runs, tables and an HTML report here. The same command resumes."


def command(
    model: ModelPath,
    horizon: Horizon = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_AGENTS)] = None,
    runs: Runs = 1,
    seed: Seed = 0,
    delta: Annotated[float, typer.Option(help="The chance that the confidence set misses the truth.")] = 0.05,
    equation: Annotated[str, typer.Option(help="What agents plan with: jump or diffusion.")] = "jump",
    log: Annotated[Path | None, typer.Option("--from", metavar="LOG", help="Start from this log.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help=_AS_FOR_FIT)] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME=COLUMN", help=_AS_FOR_FIT)] = None,
    time_unit: Annotated[str | None, typer.Option(metavar="UNIT", help=_AS_FOR_FIT)] = None,
    inputs: Inputs = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)] = None,
    plot: Plot = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    workers: Annotated[int | None, typer.Option(help="The most processes.  [default: one a core]")] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Let an agent learn to control the plant along one trajectory."""
    loaded = common.load_model(model, settings)
    from ofusym.cli.status import working
    from ofusym.experiments import learn
    from ofusym.figures import figure_file

    if scheduler:
        logging.disable()  # Dask logs tracebacks for the failures that learn reports in a line
    columns = common.pairs("--column", column, 'NAME="Column header"')
    with figure_file(plot) as figure, working("learning") as progress:
        study = horizon, agent or "ofu", runs, seed, delta, equation, log, time, columns, time_unit
        result = learn(
            loaded, *study, progress=progress, workers=workers, scheduler=scheduler, out=out, inputs=inputs
        )
        if figure is not None:
            result.draw(figure)
    common.show(result, as_json, result.warnings)
    if out and result.agents and not as_json:
        print(f"\nreport: {out / 'report.html'}")
    if not result.converged or any(agent.failures for agent in result.agents.values()):
        raise typer.Exit(common.UNSETTLED)
