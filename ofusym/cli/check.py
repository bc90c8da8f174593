from typing import Annotated

import typer

from ofusym.cli.common import REFUTED, UNSETTLED, AsJson, ModelPath, Settings, load_model, print_json


def command(
    model: ModelPath,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar='"u = ..."', help="Check the closed loop under this policy, held between events."
        ),
    ] = None,
    require: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The conditions that set the exit status. [default: the theorem's five]"
        ),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds after which the rest is undecided.")] = 20.0,
    horizon: Annotated[float, typer.Option(help="The model time for which the radius holds.")] = 10_000.0,
    delta: Annotated[float, typer.Option(help="The chance that the state leaves the radius.")] = 0.05,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Prove or refute that the model is stable, and that the regret theorem covers it."""
    loaded = load_model(model, settings)
    from ofusym.proof import check

    result = check(loaded, policy, require, timeout, horizon, delta)
    if as_json:
        print_json(result)
    else:
        print(result)
    raise typer.Exit({"proved": 0, "refuted": REFUTED, "undecided": UNSETTLED}[result.status])
