"""`export`, and the file that it shares with `Agent.export`."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place
from ofusym.exporting.program import c_program
from ofusym.files import PathLike, replacing, require_distinct
from ofusym.language import Model
from ofusym.planning import Plan, output, planner_for, solve
from ofusym.planning.adapted import is_scheduled
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller


def export(
    model: Model,
    out: PathLike,
    tol: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Plan:
    """Solve the model at its true parameters, and write the controller to a .c or a .csv file."""
    require_distinct(model=model.source.file, output=out)
    with writing(compile_model(model), out) as write:
        _require_covered(model, ranges or {})
        plan = solve(model, tol=tol, ranges=ranges, time_limit=time_limit, progress=progress).scheduled()
        write(plan.controller, "\n".join([str(plan), *plan.warnings]))
    return plan


def _require_covered(model: Model, ranges: Mapping[str, tuple[float, float]]) -> None:
    """A controller that ignored an input would seem to work until that changed."""
    system = compile_model(model)
    for k in system.states.inputs:
        name, width = system.states.names[k], system.states.high[k] - system.states.low[k]
        stem = name.partition("[")[0]
        if not (width < math.inf or {name, stem} & ranges.keys()) and is_scheduled(planner_for(system)):
            cure = f"write 'input {stem} in [low, high]', or pass --range {stem}=LOW:HIGH"
            message = f"input '{name}' has no range, so a controller for this model cannot cover it"
            raise ModelError(message, model.states[k].place, cure)


@contextmanager
def writing(system: System, path: PathLike) -> Iterator[Callable[[Controller, str], None]]:
    """Yield a function that takes a controller and an account of it. A bad path is refused at once."""
    if (suffix := Path(path).suffix.lower()) not in (".c", ".csv"):
        raise ModelError(
            "a controller is written as C or as a table", Place(str(path)), "end the name in .c or .csv"
        )
    if not system.actions:
        raise ModelError("the model has no action, and so no controller", Place(system.file))
    if system.is_tracked:
        cure = "declare each with 'state', and work it out in the program that calls the controller"
        raise ModelError(
            "an exported controller cannot track hidden states by events", Place(system.file), cure
        )
    if suffix == ".csv" and system.is_filtered:
        cure = "export it to a .c file; solve --out tabulates its policy on the filtered states"
        raise ModelError("this controller has a filter, which no table can hold", Place(system.file), cure)
    with replacing(path) as temporary:

        def write(controller: Controller, account: str) -> None:
            if suffix == ".c":
                temporary.write_text(c_program(system, controller, account), encoding="ascii")
            else:
                output.write_controller(system, controller, temporary)

        yield write
