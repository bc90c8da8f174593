import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from ofusym.cli import common
from ofusym.cli.common import AsJson, Inputs, ModelPath, Plot, Runs, Seed, Settings
from ofusym.errors import ModelError

_HORIZON = (
    "In model time. Agents are told it, and ofu explores less in a short one.  [default: 100,000 events]"
)
_AGENTS = (
    "ofu, which experiments when that will repay its cost, or a baseline: ofu-biased, ofu-full, ofu-paper, "
    "greedy, thompson, decaying-noise or oracle. Repeat it to compare.  [default: ofu]"
)
_TRUTHS = "declared, or random to draw each run's truth from the parameters' ranges."
_SWEEP = "Repeat the experiment at each value of a constant, a true value or eps."
_AS_FOR_FIT = "How to read the log, as for fit."
_OUT = "Store the runs, tables and an HTML report here. The same command resumes."


def command(
    model: ModelPath,
    horizon: Annotated[float | None, typer.Option(help=_HORIZON)] = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_AGENTS)] = None,
    runs: Runs = 1,
    seed: Seed = 0,
    truths: Annotated[str, typer.Option(help=_TRUTHS)] = "declared",
    sweep: Annotated[list[str] | None, typer.Option(metavar="NAME=A,B,...", help=_SWEEP)] = None,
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
    swept = _swept(sweep) if sweep else None
    loaded = common.load_model(model, settings)
    from ofusym import experiments
    from ofusym.cli.status import working
    from ofusym.figures import figure_file

    if scheduler:
        logging.disable()  # Dask logs tracebacks for the failures that learn reports in a line
    options: dict[str, Any] = {
        "horizon": horizon,
        "agent": agent or "ofu",
        "runs": runs,
        "seed": seed,
        "truths": truths,
        "delta": delta,
        "equation": equation,
        "log": log,
        "time": time,
        "column": common.columns(column),
        "time_unit": time_unit,
        "inputs": inputs,
        "workers": workers,
        "scheduler": scheduler,
        "out": out,
    }
    result: experiments.Learning | experiments.Sweep
    with figure_file(plot) as figure, working("learning") as progress:
        if swept:
            result = experiments.sweep(loaded, *swept, progress=progress, **options)
            parts = result.results
        else:
            result = experiments.learn(loaded, progress=progress, **options)
            parts = (result,)
        if figure is not None:
            result.draw(figure)
    common.show(result, as_json, result.warnings)
    agents = [own for part in parts for own in part.agents.values()]
    if out and agents and not as_json:
        print(f"\nreport: {out / 'report.html'}")
    if not result.converged or any(own.failures for own in agents):
        raise typer.Exit(common.UNSETTLED)


def _swept(texts: list[str]) -> tuple[str, list[float]]:
    form = "eps=0.05,0.1,0.2"
    if len(texts) > 1:
        raise ModelError("--sweep varies one name", cure=f"give it once, with all the values: --sweep {form}")
    [(name, values)] = common.pairs("--sweep", texts, form).items()
    try:
        return name, [float(value) for value in values.split(",")]
    except ValueError:
        raise ModelError(f"cannot read the values {values!r}", cure=f"write --sweep {form}") from None
