from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli import common
from ofusym.cli.common import AsJson, Delta, Horizon, ModelPath, Runs, Seed, Settings

_AGENTS = "ofu, ofu-full, ofu-paper, greedy, thompson or oracle. Repeat it to compare.  [default: ofu]"


def command(
    model: ModelPath,
    horizon: Horizon = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_AGENTS)] = None,
    runs: Runs = 1,
    seed: Seed = 0,
    delta: Delta = 0.05,
    equation: Annotated[str, typer.Option(help="What agents plan with: jump or diffusion.")] = "jump",
    log: Annotated[Path | None, typer.Option("--from", metavar="LOG", help="Start from this log.")] = None,
    workers: Annotated[int | None, typer.Option(help="The most processes.  [default: one a core]")] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Let an agent learn to control the plant along one trajectory."""
    loaded = common.load_model(model, settings)
    from ofusym.cli.status import working
    from ofusym.experiments import learn

    with working("learning") as progress:
        result = learn(
            loaded,
            horizon,
            agent or "ofu",
            runs,
            seed,
            delta,
            equation,
            log,
            progress=progress,
            workers=workers,
        )
    common.warn(result.warnings)
    if as_json:
        common.print_json(result)
    else:
        print(result)
    if not result.converged or any(agent.failures for agent in result.agents.values()):
        raise typer.Exit(common.UNSETTLED)
