import sys
from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import AsJson, Horizon, ModelPath, Plot, Runs, Seed, Settings

_POLICY = 'optimal, random, or a formula such as "u = -2*x".'
_TOL = "To which the optimal policy is solved, as for solve."
_OUT = "Log every event to this CSV file."


def command(
    model: ModelPath,
    policy: Annotated[str, typer.Option(help=_POLICY)] = "optimal",
    horizon: Horizon = None,
    runs: Runs = 1,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=_OUT)] = None,
    plot: Plot = None,
    tol: Annotated[float | None, typer.Option(help=_TOL)] = None,
    inputs: common.Inputs = None,
    time: common.Time = None,
    column: common.Column = None,
    time_unit: common.TimeUnit = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run the true plant under a policy."""
    loaded = common.load_model(model, settings)
    from ofusym.cli.status import working
    from ofusym.simulating import simulate

    with working("simulating") as progress:
        result = simulate(
            loaded,
            policy,
            horizon,
            runs,
            seed,
            out=out,
            plot=plot,
            progress=progress,
            tol=tol,
            inputs=inputs,
            time=time,
            column=common.columns(column),
            time_unit=time_unit,
        )
    common.show(result, as_json, result.warnings)
    if result.diverged:
        print(f"stopped: {result.failure}", file=sys.stderr)
        raise typer.Exit(common.UNSETTLED)
