"""`export`, and the file that it shares with `Agent.export`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place
from ofusym.exporting.program import c_program
from ofusym.files import PathLike, replacing, require_distinct
from ofusym.language import Model
from ofusym.planning import Plan, output, solve
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller


def export(
    model: Model, out: PathLike, tol: float = 1e-4, progress: Callable[[str], None] | None = None
) -> Plan:
    """Solve the model at its true parameters, and write the controller to a .c or a .csv file."""
    require_distinct(model=model.source.file, output=out)
    with writing(compile_model(model), out) as write:
        plan = solve(model, tol=tol, progress=progress)
        write(plan.controller, str(plan))
    return plan


@contextmanager
def writing(system: System, path: PathLike) -> Iterator[Callable[[Controller, str], None]]:
    """Yield a function that takes a controller and an account of it. A bad path is refused at once."""
    if (suffix := Path(path).suffix.lower()) not in (".c", ".csv"):
        raise ModelError(
            "a controller is written as C or as a table", Place(str(path)), "end the name in .c or .csv"
        )
    if not system.actions:
        raise ModelError("the model has no action, and so no controller", Place(system.file))
    with replacing(path) as temporary:

        def write(controller: Controller, account: str) -> None:
            if suffix == ".c":
                temporary.write_text(c_program(system, controller, account), encoding="ascii")
            else:
                output.write_controller(system, controller, temporary)

        yield write
