from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli.common import UNSETTLED, AsJson, ModelPath, Plot, Settings, load_model, pairs, show
from ofusym.errors import ModelError

_EQUATION = "The model's own steps, or their limit as eps -> 0."
_METHOD = "auto uses Riccati for linear-quadratic models."
_TIME_LIMIT = "Begin no finer grid after so much CPU time."
_BOX = "Fix the box for a state."


def command(
    model: ModelPath,
    equation: Annotated[str, typer.Option(metavar="jump|diffusion", help=_EQUATION)] = "jump",
    method: Annotated[str, typer.Option(metavar="auto|grid|riccati", help=_METHOD)] = "auto",
    tol: Annotated[float, typer.Option(help="The gain's error, relative to the size of the reward.")] = 1e-4,
    ranges: Annotated[list[str] | None, typer.Option("--range", metavar="STATE=LOW:HIGH", help=_BOX)] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the policy as CSV.")] = None,
    plot: Plot = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help=_TIME_LIMIT)] = 120,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Find the best long-run reward and the policy that earns it, with an error estimate."""
    boxes = {name: _ends(name, text) for name, text in pairs("--range", ranges, "x=-3:3").items()}
    loaded = load_model(model, settings)
    from ofusym.cli.status import working
    from ofusym.planning import solve

    with working("solving") as progress:
        plan = solve(loaded, equation, method, tol, boxes, out, plot, time_limit, progress)
    show(plan, as_json, plan.warnings)
    if not plan.converged:
        raise typer.Exit(UNSETTLED)


def _ends(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ModelError(f"cannot read the range {text!r}", cure=f"write --range {name}=-3:3") from None
    return low, high
