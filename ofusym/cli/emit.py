from pathlib import Path
from typing import Annotated

import typer

from ofusym.cli.common import ModelPath, Settings, load_model
from ofusym.files import replacing


def command(
    model: ModelPath,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the module here.")] = None,
    settings: Settings = None,
) -> None:
    """Print the Numba module that the model compiles to."""
    loaded = load_model(model, settings)
    from ofusym.codegen import emit

    source = emit(loaded)
    if out is None:
        print(source, end="")
        return
    with replacing(out) as temporary:
        temporary.write_text(source, encoding="utf-8")
