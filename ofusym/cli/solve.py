from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import UNSETTLED, AsJson, ModelPath, Plot, Ranges, Settings, load_model, show

_EQUATION = "The model's own steps, or their limit as eps -> 0."
_METHOD = "auto uses Riccati for linear-quadratic models, and otherwise a grid or, for many states, ridges."
_TOL = "The gain's error, relative to the size of the reward.  [default: 1e-4, or 1e-2 by ridges]"


def command(
    model: ModelPath,
    equation: Annotated[str, typer.Option(metavar="jump|diffusion", help=_EQUATION)] = "jump",
    method: Annotated[str, typer.Option(metavar="auto|grid|ridge|riccati", help=_METHOD)] = "auto",
    tol: Annotated[float | None, typer.Option(help=_TOL)] = None,
    ranges: Ranges = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the policy as CSV.")] = None,
    plot: Plot = None,
    time_limit: common.TimeLimit = 120,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Find the best long-run reward and the policy that earns it, with an error estimate."""
    boxes = common.ranges(ranges)
    loaded = load_model(model, settings)
    from ofusym.cli.status import working
    from ofusym.planning import solve

    with working("solving") as progress:
        plan = solve(loaded, equation, method, tol, boxes, out, plot, time_limit, progress)
    show(plan, as_json, plan.warnings)
    if not plan.converged:
        raise typer.Exit(UNSETTLED)
